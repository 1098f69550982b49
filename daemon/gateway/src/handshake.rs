//! Who may open a WebSocket, and which pages may connect at all.

use crate::link::Network;
use awpd_proto::SUBPROTOCOL;
use awpd_world::{Credential, Peer, World};
use std::net::IpAddr;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response, create_response};
use tokio_tungstenite::tungstenite::http::header::{
    AUTHORIZATION, CONTENT_LENGTH, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL, WWW_AUTHENTICATE,
};
use tokio_tungstenite::tungstenite::http::uri::Authority;
use tokio_tungstenite::tungstenite::http::{self, HeaderName, HeaderValue, StatusCode};

const STREAM_PATH: &str = "/stream";

const UNKNOWN_TOKEN: &str =
    "this is not the daemon's agent.token, nor a token of its that is still valid";

pub enum Purpose {
    Control(Credential, Peer),
    /// With the session token that it presented.
    Stream(String),
}

pub struct Refusal(pub StatusCode, pub &'static str);

pub struct Gate {
    pub network: Network,
}

fn texts(request: &Request, name: HeaderName) -> impl Iterator<Item = &str> {
    request.headers().get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"))
}

fn protocols(request: &Request) -> impl Iterator<Item = &str> {
    texts(request, SEC_WEBSOCKET_PROTOCOL).flat_map(|list| list.split(',')).map(str::trim)
}

fn unauthorised(why: &'static str) -> Refusal {
    Refusal(StatusCode::UNAUTHORIZED, why)
}

pub fn token(request: &Request) -> Result<&str, Refusal> {
    let from_header = texts(request, AUTHORIZATION).find_map(|value| {
        let (scheme, token) = value.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
    });
    from_header
        .or_else(|| protocols(request).find_map(|name| name.strip_prefix("awp.bearer.")))
        .ok_or(unauthorised("send `Authorization: Bearer` with the content of agent.token"))
}

pub fn authenticate(world: &World, token: &str) -> Result<Credential, Refusal> {
    world.authenticate(token).ok_or(unauthorised(UNKNOWN_TOKEN))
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
        world: &World,
        remote_address: Option<IpAddr>,
    ) -> Result<(Purpose, Response), Refusal> {
        if request.uri().query().is_some() {
            return Err(Refusal(
                StatusCode::BAD_REQUEST,
                "a URL takes no query; send the token as a header",
            ));
        }
        let host = texts(request, HOST).next().unwrap_or_default();
        if !texts(request, ORIGIN).all(|origin| self.allows_origin(origin, host)) {
            return Err(Refusal(
                StatusCode::FORBIDDEN,
                "this page's origin is not in the config's network.origins",
            ));
        }
        let token = token(request)?;
        let purpose = match request.uri().path() {
            STREAM_PATH => world
                .stream_session(token)
                .map(|_| Purpose::Stream(token.into()))
                .map_err(unauthorised)?,
            "/" => {
                let credential = authenticate(world, token)?;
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
        if protocols(request).all(|name| name != SUBPROTOCOL) {
            return Err(Refusal(StatusCode::BAD_REQUEST, "offer the subprotocol `awp`"));
        }
        let mut response = create_response(request)
            .map_err(|_| Refusal(StatusCode::BAD_REQUEST, "that is no WebSocket handshake"))?;
        response
            .headers_mut()
            .insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
        Ok((purpose, response))
    }
}

impl From<Refusal> for http::Response<String> {
    fn from(Refusal(status, why): Refusal) -> Self {
        let mut response = Self::new(why.into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_LENGTH, why.len().into());
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
