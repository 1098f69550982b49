//! A cycle's whole state between two actions, to go on from later or elsewhere.

use super::stopping::Settling;
use super::{Cycle, Signals, Task, Watchdogs};
use crate::compliance::Compliance;
use crate::limiter::Limiter;
use crate::monitor::{Monitor, Sensing};
use crate::tape::plain;
use awpd_shm_layout::records::{FactKind, RobotState};
use serde::{Deserialize, Serialize};

/// It leaves out the running action, so a cycle that takes it up brakes.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    #[serde(with = "plain")]
    state: RobotState,
    sensing: Sensing,
    watchdogs: Watchdogs,
    limiter: Option<Limiter>,
    monitor: Option<Monitor>,
    compliance: Option<Compliance>,
    settling: Settling,
    epoch: u64,
    signals: Signals,
    heard_ns: Option<u64>,
    last_setpoint: Option<(u16, u64)>,
    unsettled_verdict: bool,
    last_cycle_ns: Option<u64>,
}

impl Cycle {
    pub fn checkpoint(&self) -> Checkpoint {
        let mut settling = self.settling;
        settling.stopping |= self.is_active();
        Checkpoint {
            state: self.state,
            sensing: self.sensing,
            watchdogs: self.watchdogs,
            limiter: self.limiter.clone(),
            monitor: self.monitor.clone(),
            compliance: self.compliance.clone(),
            settling,
            epoch: self.epoch,
            signals: self.signals,
            heard_ns: self.heard_ns,
            last_setpoint: self.last_setpoint,
            unsettled_verdict: self.unsettled_verdict,
            last_cycle_ns: self.last_cycle_ns,
        }
    }

    /// Becomes the cycle that it was taken from, for a replay.
    pub(crate) fn resume(&mut self, checkpoint: Checkpoint) {
        (self.task, self.grip) = (Task::Rest, None);
        Checkpoint {
            state: self.state,
            sensing: self.sensing,
            watchdogs: self.watchdogs,
            limiter: self.limiter,
            monitor: self.monitor,
            compliance: self.compliance,
            settling: self.settling,
            epoch: self.epoch,
            signals: self.signals,
            heard_ns: self.heard_ns,
            last_setpoint: self.last_setpoint,
            unsettled_verdict: self.unsettled_verdict,
            last_cycle_ns: self.last_cycle_ns,
        } = checkpoint;
    }

    /// Takes up a simulated robot's earlier motion, under the orders that stand now.
    /// `restore_driver` does the same for its driver, or returns false.
    pub fn restore(
        &mut self,
        now_ns: u64,
        checkpoint: Option<Checkpoint>,
        restore_driver: impl FnOnce() -> bool,
    ) {
        let Some(checkpoint) = checkpoint.filter(|_| self.is_at_rest() && restore_driver()) else {
            return self.note(FactKind::ResetRefused);
        };
        self.resume(Checkpoint {
            state: RobotState { sampled_ns: now_ns, estop: self.state.estop, ..checkpoint.state },
            epoch: self.epoch,
            signals: self.signals,
            heard_ns: self.heard_ns,
            last_cycle_ns: Some(now_ns),
            ..checkpoint
        });
        self.describe();
        self.note(FactKind::ResetDone);
    }
}
