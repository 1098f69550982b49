//! What happens to a lockstep session besides its own actions. Its bundle records each of these,
//! and a replay gives them back to a new world.

use crate::World;
use crate::audit::{Body, Direction};
use crate::output::SessionId;
use crate::reset::Goal;
use crate::snapshots::Snapshot;
use awpd_proto::disturbance::Disturbance;
use awpd_proto::messages::Reset;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outside {
    /// The world as the session found it.
    Start {
        snapshot: Arc<Snapshot>,
        estop: bool,
    },
    /// An advance, or a change of the e-stop between two.
    Step {
        advanced: bool,
        estop: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        disturbances: Vec<(usize, Disturbance)>,
    },
    Reset(Reset),
    Restore(Arc<Snapshot>),
    Transfer {
        robot: usize,
    },
    GrantsEnded,
    Close,
    Shutdown,
}

impl World {
    pub(crate) fn record(&mut self, id: SessionId, outside: Outside) {
        let is_lockstep = self.is_lockstep();
        if let Some(session) = self.sessions.get(&id).filter(|it| is_lockstep && it.is_recorded) {
            session.audit(&mut self.out, self.now_ns, Direction::World, Body::Outside(outside));
        }
    }

    pub(crate) fn record_for_all(&mut self, outside: impl FnOnce() -> Outside) {
        if self.catalog.settings.records_payloads {
            let (outside, ids) = (outside(), self.sessions.keys().copied().collect::<Vec<_>>());
            ids.into_iter().for_each(|id| self.record(id, outside.clone()));
        }
    }

    /// Repeats what a bundle has recorded. The caller gives the robots its e-stop and disturbances.
    pub fn handle_outside(&mut self, outside: Outside) {
        let session = self.sessions.keys().next().copied();
        match (outside, session) {
            (Outside::Start { snapshot, .. } | Outside::Restore(snapshot), _) => {
                self.begin_reset(None, Goal::Snapshot(snapshot))
            }
            (Outside::Reset(reset), _) => self.begin_reset(None, Goal::Initial(reset)),
            (Outside::Step { advanced: true, .. }, _) => self.ticker.is_forced = true,
            (Outside::Step { .. }, _) => self.handle_step_wanted(),
            (Outside::Shutdown, _) => self.handle_shutdown(0, "the daemon is shutting down"),
            (Outside::Transfer { robot }, Some(id)) if robot < self.robots.len() => {
                self.give_up(id, robot)
            }
            (Outside::GrantsEnded, Some(id)) => self.end_grants(id, "expired"),
            (Outside::Close, Some(id)) => self.begin_close(id, "session_closed"),
            _ => {}
        }
        self.advance();
    }
}
