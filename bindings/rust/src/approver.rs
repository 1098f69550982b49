//! Deciding the actions that wait for approval.

use crate::control::Control;
use crate::{Error, Options, session};
use awpd_os::paths;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

/// One of AWP's `safety.approval_requested` notifications.
#[derive(Clone, Debug, Deserialize)]
pub struct ApprovalRequest {
    pub approval_id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub params: Value,
    pub requester: Value,
    pub expires_at_ns: u64,
    /// The requester's clock when this was sent.
    #[serde(rename = "x-awpd.now_ns")]
    pub now_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Decision {
    Approve,
    /// Also approve the same session's actions of this type and with these params, for so long
    /// from the request's `now_ns`.
    ApproveFor(Duration),
    Deny,
}

pub struct Approver {
    control: Control,
}

impl Approver {
    /// Needs the approver's token in `options`, or the right to read `approver.token`.
    pub fn connect(options: &Options) -> Result<Self, Error> {
        session::greet(options, paths::APPROVER_TOKEN.as_ref()).map(|(control, _)| Self { control })
    }

    /// The requests that were open on connecting or have come since, and were not returned before.
    pub fn take_requests(&mut self) -> Result<Vec<ApprovalRequest>, Error> {
        // Its answer comes after everything that was sent before.
        self.control.call("ping", &json!({"origin_ns": 0}))?;
        Ok(self.control.inbox().approval_requests.drain(..).collect())
    }

    pub fn decide(&mut self, request: &ApprovalRequest, decision: Decision) -> Result<(), Error> {
        let word = if matches!(decision, Decision::Deny) { "deny" } else { "approve" };
        let mut params = json!({"approval_id": request.approval_id, "decision": word});
        if let Decision::ApproveFor(lasting) = decision {
            let expires_at_ns = (u128::from(request.now_ns) + lasting.as_nanos())
                .min(awpd_proto::MAX_INTEGER.into()) as u64;
            let scope = json!({"type": request.kind, "predicate": {"const": request.params}});
            params["standing"] = json!({"scope": scope, "expires_at_ns": expires_at_ns});
        }
        self.control.call("safety.approval.respond", &params).map(drop)
    }
}
