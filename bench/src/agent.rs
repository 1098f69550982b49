//! A plain AWP client on a WebSocket, the same for awpd and for any other world.

use anyhow::{Context, bail};
use awpd_proto::rpc::{self, Message};
use serde_json::{Value, json};
use std::net::TcpStream;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, WebSocket};

pub type Socket = WebSocket<TcpStream>;

pub fn connect(url: &Value, token: &str) -> anyhow::Result<Socket> {
    let url: tungstenite::http::Uri = url.as_str().context("no URL")?.parse()?;
    let stream = TcpStream::connect(url.authority().context("no host")?.as_str())?;
    stream.set_nodelay(true)?;
    let request = ClientRequestBuilder::new(url)
        .with_sub_protocol("awp")
        .with_header("Authorization", format!("Bearer {token}"));
    Ok(tungstenite::client(request, stream)?.0)
}

pub fn initialize(control: &mut Socket, modalities: &[&str]) -> anyhow::Result<Value> {
    let agent = json!({"name": "bench", "version": "0", "vendor": "awpd"});
    call(
        control,
        "initialize",
        json!({"protocol_versions": ["0.1"], "agent": agent, "consumes_modalities": modalities}),
    )
}

pub fn move_to(number: usize, p_m: [f64; 3]) -> Value {
    let params = json!({"pose": {"frame": "base", "p_m": p_m, "q": [0, 0, 0, 1]}});
    json!({"action_id": format!("a{number}"), "type": "move_to_pose", "params": params})
}

pub fn call(control: &mut Socket, method: &str, params: Value) -> anyhow::Result<Value> {
    call_and_hear(control, method, params, |_| ())
}

/// `hear` gets the params of each notification that comes before the answer.
pub fn call_and_hear(
    control: &mut Socket,
    method: &str,
    params: Value,
    mut hear: impl FnMut(&Value),
) -> anyhow::Result<Value> {
    control.send(rpc::request(1, method, &params).into())?;
    loop {
        match Message::parse(control.read()?.to_text()?) {
            Ok(Message::Response { outcome: Ok(result), .. }) => return Ok(result),
            Ok(Message::Response { outcome: Err(error), .. }) => bail!("{method}: {error}"),
            Ok(Message::Notification { params, .. }) => hear(&params),
            _ => {}
        }
    }
}
