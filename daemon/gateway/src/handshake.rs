//! Who may open a WebSocket, and which pages may connect at all.

use crate::link::Network;
use awpd_proto::SUBPROTOCOL;
use awpd_world::{Credential, Peer, World};
use std::net::IpAddr;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::{
    AUTHORIZATION, CONTENT_LENGTH, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL, WWW_AUTHENTICATE,
};
use tokio_tungstenite::tungstenite::http::uri::Authority;
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode};

const STREAM_PATH: &str = "/stream";

const UNKNOWN_TOKEN: &str =
    "this is not the daemon's agent.token, nor a token of its that is still valid";

pub enum Purpose {
    Control(Credential, Peer),
    /// With the session token that it presented.
    Stream(String),
}

pub struct Refusal(StatusCode, &'static str);

pub struct Gate {
    pub network: Network,
}

impl Gate {
    /// Any page that the operator has open may try to connect. Without TLS, the name in `host`
    /// proves nothing: a page's own name can be made to point at loopback.
    pub fn allows_origin(&self, origin: &str, host: &str) -> bool {
        let is_own = match self.network.tls {
            true => origin.strip_prefix("https://") == Some(host),
            false => ["127.0.0.1", "localhost", "[::1]"]
                .iter()
                .any(|name| origin == format!("http://{name}:{}", self.network.address.port())),
        };
        is_own || self.network.origins.iter().any(|allowed| allowed == origin)
    }

    /// An agent can reach the endpoints by the name that it reached the control channel by, whatever
    /// lies between. On the Unix socket it names no port.
    fn peer(&self, host: &str, remote_address: Option<IpAddr>) -> Peer {
        let (network, own) = (&self.network, self.network.local_address().to_string());
        let named = host
            .parse::<Authority>()
            .ok()
            .filter(|named| named.port().is_some() || remote_address.is_some());
        let host = named.as_ref().map_or(own.as_str(), Authority::as_str);
        Peer {
            remote_address,
            ws_url: network.url(host) + STREAM_PATH,
            // UDP has no refusal from which to learn that `localhost` means the other IP version.
            webtransport_url: network.webtransport_url(if network.tls { host } else { &own }),
        }
    }

    pub fn admit(
        &self,
        request: &Request,
        response: &mut Response,
        world: &World,
        remote_address: Option<IpAddr>,
    ) -> Result<Purpose, Refusal> {
        let texts = |name| {
            request.headers().get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"))
        };
        if request.uri().query().is_some() {
            return Err(Refusal(
                StatusCode::BAD_REQUEST,
                "a URL takes no query; send the token as a header",
            ));
        }
        let host = texts(HOST).next().unwrap_or_default();
        if !texts(ORIGIN).all(|origin| self.allows_origin(origin, host)) {
            return Err(Refusal(
                StatusCode::FORBIDDEN,
                "this page's origin is not in the config's network.origins",
            ));
        }
        let protocols: Vec<_> =
            texts(SEC_WEBSOCKET_PROTOCOL).flat_map(|list| list.split(',')).map(str::trim).collect();
        let from_header = texts(AUTHORIZATION).find_map(|value| {
            value
                .split_once(' ')
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .map(|(_, token)| token.trim())
        });
        let token = from_header
            .or_else(|| protocols.iter().find_map(|name| name.strip_prefix("awp.bearer.")));
        let unauthorised = |why| Refusal(StatusCode::UNAUTHORIZED, why);
        let token = token
            .ok_or(unauthorised("send `Authorization: Bearer` with the content of agent.token"))?;
        let purpose = match request.uri().path() {
            STREAM_PATH => world
                .stream_session(token)
                .map(|_| Purpose::Stream(token.into()))
                .map_err(unauthorised)?,
            "/" => {
                let credential = world.authenticate(token).ok_or(unauthorised(UNKNOWN_TOKEN))?;
                if !world.has_room_for(&credential) {
                    return Err(Refusal(
                        StatusCode::TOO_MANY_REQUESTS,
                        "this token has too many connections; close one",
                    ));
                }
                Purpose::Control(credential, self.peer(host, remote_address))
            }
            _ => return Err(Refusal(StatusCode::NOT_FOUND, "the control channel is at /")),
        };
        if !protocols.contains(&SUBPROTOCOL) {
            return Err(Refusal(StatusCode::BAD_REQUEST, "offer the subprotocol `awp`"));
        }
        response
            .headers_mut()
            .insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
        Ok(purpose)
    }
}

impl From<Refusal> for ErrorResponse {
    fn from(Refusal(status, why): Refusal) -> Self {
        let mut response = Self::new(Some(why.into()));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_LENGTH, why.len().into());
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
