//! The states of an action, and the transitions that AWP allows between them.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    PendingApproval,
    Queued,
    Accepted,
    Executing,
    Cancelling,
    Rejected,
    Completed,
    Failed,
    Preempted,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    ParamsInvalid,
    Forbidden,
    Envelope,
    ApprovalDenied,
    ApprovalTimeout,
    DeadlineExceeded,
    StaleIntent,
    CancelledByAgent,
    Superseded,
    EStop,
    ConnectionLost,
    SafeState,
    SessionClosed,
    WorldReset,
    Transferred,
    AbortFailed,
    Watchdog,
    WorldError,
}

impl State {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::PendingApproval | Self::Queued | Self::Accepted)
    }

    pub fn is_terminal(self) -> bool {
        !self.is_waiting() && !matches!(self, Self::Executing | Self::Cancelling)
    }

    /// Whether AWP allows a change from this state to `next` for `reason`.
    pub fn may_become(self, next: Self, reason: Option<Reason>) -> bool {
        use {Reason::*, State::*};
        let among = |allowed: &[Reason]| reason.is_some_and(|reason| allowed.contains(&reason));
        let expired = among(&[DeadlineExceeded, StaleIntent]);
        let unfit = expired || among(&[Forbidden, Envelope]);
        let aborted = among(&[CancelledByAgent, SessionClosed, WorldReset]);
        let broken = among(&[EStop, ConnectionLost, WorldError]);
        match (self, next) {
            (PendingApproval, Queued | Accepted)
            | (Queued, Accepted)
            | (Accepted, Executing)
            | (Executing, Completed) => reason.is_none(),
            (PendingApproval, Rejected) => unfit || among(&[ApprovalDenied, ApprovalTimeout]),
            (Queued, Rejected) => unfit,
            (Accepted, Rejected) => expired,
            (PendingApproval | Queued | Accepted, Cancelled) => {
                aborted || among(&[EStop, SafeState, Transferred, Superseded])
            }
            (Executing, Failed) => broken || among(&[DeadlineExceeded, Envelope, Watchdog]),
            (Executing, Preempted) => matches!(reason, None | Some(Transferred)),
            (Executing, Cancelling) | (Cancelling, Cancelled) => aborted,
            (Cancelling, Failed) => broken || among(&[AbortFailed]),
            _ => false,
        }
    }
}

/// Shows the name used on the wire.
impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Shows the name used on the wire.
impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}
