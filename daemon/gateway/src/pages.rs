//! What a plain GET can have: the console's files, which hold no data, and behind a token the
//! daemon's status and metrics.

use crate::handshake::{self, Refusal};
use crate::hub::SharedHub;
use awpd_world::Credential;
use tokio_tungstenite::tungstenite::handshake::server::Request;
use tokio_tungstenite::tungstenite::http::{Response, StatusCode, header};

macro_rules! files {
    ($url:literal, $dir:literal: $($name:literal)*) => {
        [$((concat!($url, $name), include_str!(concat!($dir, $name)))),*]
    };
}

const CONSOLE: [(&str, &str); 7] = files!("/", "../console/": "index.html" "console.css" "main.js" "cameras.js" "panels.js" "plot.js" "scene.js");
const CLIENT: [(&str, &str); 10] = files!("/awpd/", "../../../bindings/web/src/":
    "actions.js" "clock.js" "control.js" "errors.js" "frames.js" "index.js" "mailbox.js" "robot.js" "session.js" "streams.js");

/// No script but the daemon's own, and no page of another's around it to steal a click.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; connect-src 'self' https: wss: ws:; \
                      form-action 'none'; base-uri 'none'; frame-ancestors 'none'";
const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn get(hub: &SharedHub, request: &Request) -> Result<Response<String>, Refusal> {
    let (kind, body) = match request.uri().path() {
        "/metrics" => {
            watcher(hub, request)?;
            (METRICS_TYPE, overview(hub).await.metrics)
        }
        "/status" => {
            let may_approve = watcher(hub, request)? == Credential::Approver;
            let status = overview(hub).await.status_json;
            let requests = hub.borrow_mut().with_world(|world, _| {
                may_approve.then(|| world.approval_requests().collect::<Vec<_>>())
            });
            (
                "application/json",
                format!(r#"{{"status":{status},"approvals":{}}}"#, serde_json::json!(requests)),
            )
        }
        path => file(if path == "/" { "/index.html" } else { path })?,
    };
    let response = Response::builder()
        .header(header::CONTENT_TYPE, kind)
        .header(header::CONTENT_LENGTH, body.len())
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::CONNECTION, "close");
    Ok(response.body(body).expect("the headers are valid"))
}

fn file(path: &str) -> Result<(&'static str, String), Refusal> {
    let found = CONSOLE.iter().chain(&CLIENT).find(|(url, _)| *url == path);
    let (_, text) = found.ok_or(Refusal(
        StatusCode::NOT_FOUND,
        "the console is at /, and the metrics at /metrics",
    ))?;
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        _ => "text/html; charset=utf-8",
    };
    Ok((kind, (*text).into()))
}

/// The request's credential, if it may see every robot.
fn watcher(hub: &SharedHub, request: &Request) -> Result<Credential, Refusal> {
    let token = handshake::token(request)?;
    let credential =
        hub.borrow_mut().with_world_as_is(|world, _| handshake::authenticate(world, token))?;
    let why = "this token is limited to some channels or robots; make one with --observe-only";
    credential.sees_everything().then_some(credential).ok_or(Refusal(StatusCode::FORBIDDEN, why))
}

/// The handshake's time limit bounds this wait.
async fn overview(hub: &SharedHub) -> crate::link::Overview {
    let mut overviews = hub.borrow().ask_for_overview();
    // The hub, which has the sender, outlives every connection.
    let _ = overviews.changed().await;
    overviews.borrow().clone()
}
