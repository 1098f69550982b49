//! `world.reset` and `world.restore`: stop every simulated robot, then put it somewhere else.

use crate::World;
use crate::control::{Call, parse};
use crate::output::{ConnectionId, Order, SessionId};
use crate::outside::Outside;
use crate::parking::Parking;
use crate::snapshots::Snapshot;
use awpd_control::plan::knot_bytes;
use awpd_proto::lifecycle::Reason;
use awpd_proto::messages::{self, Admin, Restore};
use awpd_proto::rpc::{self, Code, Error};
use awpd_shm_layout::records::{Request, RequestKind};
use serde_json::{Value, json};
use std::sync::Arc;

pub enum Goal {
    Initial(messages::Reset),
    Snapshot(Arc<Snapshot>),
}

pub struct Caller {
    session: SessionId,
    connection: ConnectionId,
    request: Value,
}

pub struct Reset {
    /// A replay has none.
    caller: Option<Caller>,
    goal: Goal,
    /// Robots that have yet to answer; `None` while they are still stopping.
    unanswered: Option<usize>,
    refused: bool,
}

impl World {
    pub(crate) fn reset(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        self.check_admin(id, Admin::Reset)?;
        let (reset, names) = (parse::<messages::Reset>(params)?, self.catalog.initial_states());
        if reset.initial_state.as_deref().is_some_and(|state| !names.contains(&state)) {
            return Err(
                Code::ParamsInvalid.because(format_args!("initial_state must be one of {names:?}"))
            );
        }
        self.take_reset_call(call, id, Goal::Initial(reset))
    }

    pub(crate) fn restore(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        self.check_admin(id, Admin::Restore)?;
        let snapshot =
            self.snapshots.get(&parse::<Restore>(params)?.snapshot_token).ok_or_else(|| {
                Code::ParamsInvalid.because("there is no such snapshot; none outlasts a restart")
            })?;
        self.take_reset_call(call, id, Goal::Snapshot(snapshot.clone()))
    }

    fn take_reset_call(
        &mut self,
        call: &Call,
        session: SessionId,
        goal: Goal,
    ) -> Result<(), Error> {
        if self.robots.iter().any(|robot| robot.estop) {
            return Err(Code::EStopActive.because("release the e-stop first"));
        }
        if self.reset.is_some() {
            return Err(Code::Busy.because("a reset is under way"));
        }
        let caller = Caller { session, connection: call.connection, request: call.id.clone() };
        self.begin_reset(Some(caller), goal);
        Ok(())
    }

    pub(crate) fn begin_reset(&mut self, caller: Option<Caller>, goal: Goal) {
        let (mut detail, outside) = match &goal {
            Goal::Initial(reset) => {
                let state =
                    reset.initial_state.as_deref().unwrap_or(self.catalog.initial_states()[0]);
                (json!({"kind": "reset", "initial_state": state}), Outside::Reset(reset.clone()))
            }
            Goal::Snapshot(snapshot) => {
                (json!({"kind": "restore"}), Outside::Restore(snapshot.clone()))
            }
        };
        detail["initiator"] = caller.as_ref().map(|caller| caller.session.to_string()).into();
        self.record_for_all(|| outside);
        for session in self.sessions.values_mut() {
            session.announce_event(&mut self.out, self.now_ns, "world_resetting", &detail);
        }
        self.reset = Some(Reset { caller, goal, unanswered: None, refused: false });
        for index in 0..self.robots.len() {
            self.abort_all(index, Reason::WorldReset);
            let robot = &mut self.robots[index];
            (robot.parking, robot.allowance) = (Parking::Disarmed, Default::default());
        }
    }

    pub(crate) fn advance_reset(&mut self) {
        let stopped = self
            .robots
            .iter()
            .all(|robot| robot.running.is_none() && robot.stopping_since_ns.is_none());
        let Some(Reset { unanswered: unanswered @ None, goal, .. }) =
            self.reset.as_mut().filter(|_| stopped)
        else {
            return;
        };
        *unanswered = Some(self.robots.len());
        for (index, robot) in self.robots.iter().enumerate() {
            let (kind, bytes) = match goal {
                Goal::Snapshot(snapshot) => (RequestKind::Restore, snapshot.of_robot(index)),
                Goal::Initial(messages::Reset { initial_state, seed }) => {
                    seed.iter().for_each(|seed| self.out.order(index, seeding(index, *seed)));
                    let it = self.catalog.embodiment(index);
                    let q = initial_state.as_ref().and_then(|name| it.initial_states.get(name));
                    (
                        RequestKind::Reset,
                        knot_bytes(&it.model, &[*q.unwrap_or(&it.model.home)], &[]),
                    )
                }
            };
            let request =
                Request { kind, robot: index as u32, epoch: robot.epoch, ..Request::default() };
            self.out.order(index, Order::Request(request, bytes));
        }
    }

    pub(crate) fn take_reset_answer(&mut self, done: bool) {
        let Some(Reset { unanswered: Some(unanswered), refused, .. }) = &mut self.reset else {
            return;
        };
        *unanswered -= 1;
        *refused |= !done;
        let Some(Reset { caller, goal, refused, .. }) =
            self.reset.take_if(|reset| reset.unanswered == Some(0))
        else {
            return;
        };
        if self.is_lockstep() && !refused {
            self.set_tick(if let Goal::Snapshot(snapshot) = goal { snapshot.tick } else { 0 });
            for id in self.sessions.keys().copied().collect::<Vec<_>>() {
                self.refuse_tick_call(id, &self.tick_mismatch());
            }
            self.send_fresh_frames();
        }
        let Some(Caller { connection, request, .. }) = caller else { return };
        let text = match refused {
            true => {
                rpc::error(&request, &Code::Busy.because("a stop interrupted the reset; try again"))
            }
            false => {
                rpc::result(&request, &self.tick().map_or(json!({}), |tick| json!({"tick": tick})))
            }
        };
        self.send(connection, text);
    }
}

/// A seed has 53 bits. The robot's index goes above them, so that no two robots draw alike.
pub fn seeding(robot: usize, seed: u64) -> Order {
    let action = seed ^ (robot as u64) << 56;
    Order::Request(
        Request { kind: RequestKind::Seed, robot: robot as u32, action, ..Request::default() },
        Vec::new(),
    )
}
