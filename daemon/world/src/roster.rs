//! Who is connected and who holds which robot, and how an operator ends a session.

use crate::output::{Output, SessionId};
use crate::session::Session;
use crate::{NS_PER_MS, World};
use awpd_proto::close;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::fmt;
use std::net::IpAddr;

const TASK_CHARS_MAX: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionSummary {
    pub id: String,
    pub agent: String,
    pub task: Option<String>,
    /// `None` on this machine.
    pub address: Option<IpAddr>,
    /// Empty for an observer.
    pub embodiments: Vec<String>,
    pub suspended: bool,
}

impl fmt::Display for SessionSummary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let place =
            self.address.map_or("on this machine".into(), |address| format!("at {address}"));
        write!(formatter, "{} ({:?} {place})", self.id, self.agent)
    }
}

impl World {
    fn summary(&self, session: &Session) -> SessionSummary {
        SessionSummary {
            id: session.id.to_string(),
            agent: session.agent.clone(),
            task: session
                .task
                .as_ref()
                .map(|task| task.text.chars().take(TASK_CHARS_MAX).collect()),
            address: session.peer.remote_address,
            embodiments: session
                .robots
                .iter()
                .map(|robot| self.catalog.embodiment(*robot).id.clone())
                .collect(),
            suspended: session.connection.is_none(),
        }
    }

    pub(crate) fn publish_roster(&mut self) {
        let roster = self.sessions.values().map(|session| self.summary(session)).collect();
        self.out.push(Output::Roster(roster));
    }

    /// Tells an agent that asked for a robot who holds it, and until when.
    pub(crate) fn describe_hold(&self, holder: &Session, embodiment: &str) -> String {
        let until = match holder.connection.and_then(|id| self.connections.get(&id)) {
            Some(connection) => {
                let silent_ns = self.wall_ns.saturating_sub(connection.heard_wall_ns);
                let left_ms = self.silence_max_ns().saturating_sub(silent_ns) / NS_PER_MS
                    + self.catalog.settings.reconnect_window_ms;
                format!(
                    "until it closes, or for {left_ms} ms more if it stays silent, as it has been for {} ms",
                    silent_ns / NS_PER_MS
                )
            }
            None => format!(
                "for {} ms more, unless it resumes",
                self.window_left_ns(holder) / NS_PER_MS
            ),
        };
        format!(
            "session {} holds {embodiment} {until}; an operator can free it with `awpd kick {}`",
            self.summary(holder),
            holder.id
        )
    }

    /// Closes a session as its agent might have. Its robots are free once they are at rest.
    pub fn handle_kick(&mut self, now_ns: u64, id: SessionId) {
        self.set_time(now_ns);
        if let Some(session) = self.sessions.get_mut(&id) {
            session.announce_event(&mut self.out, self.now_ns, "x-awpd.kicked", &json!({}));
        }
        self.begin_close(id, "session_closed");
        if let Some(closing) =
            self.sessions.get_mut(&id).and_then(|session| session.closing.as_mut())
        {
            closing.hang_up =
                Some((close::POLICY_VIOLATION, "an operator has kicked this session"));
        }
        self.advance();
    }
}
