//! Who may open a WebSocket.

use awpd_proto::SUBPROTOCOL;
use awpd_world::{Credential, World};
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::{
    AUTHORIZATION, CONTENT_LENGTH, ORIGIN, SEC_WEBSOCKET_PROTOCOL, WWW_AUTHENTICATE,
};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode};

pub const STREAM_PATH: &str = "/stream";

const UNKNOWN_TOKEN: &str =
    "this is not the daemon's agent.token, nor a token of its that is still valid";

pub enum Purpose {
    Control(Credential),
    /// With the session token that it presented.
    Stream(String),
}

pub struct Refusal(StatusCode, &'static str);

pub struct Gate {
    own_origins: [String; 3],
}

impl Gate {
    pub fn new(port: u16) -> Self {
        let own_origins =
            ["127.0.0.1", "localhost", "[::1]"].map(|host| format!("http://{host}:{port}"));
        Self { own_origins }
    }

    pub fn admit(
        &self,
        request: &Request,
        response: &mut Response,
        world: &World,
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
        // Any page that the operator has open may try to connect to loopback.
        if !texts(ORIGIN).all(|origin| self.own_origins.iter().any(|own| own == origin)) {
            return Err(Refusal(StatusCode::FORBIDDEN, "pages from other origins may not connect"));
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
            "/" => Purpose::Control(world.authenticate(token).ok_or(unauthorised(UNKNOWN_TOKEN))?),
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
