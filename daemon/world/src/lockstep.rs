//! Lockstep: who may advance the world, and the steps that its robots must take for that.

use crate::control::{Call, parse};
use crate::output::{Order, SessionId};
use crate::outside::Outside;
use crate::session::Session;
use crate::settings::TickAuthority;
use crate::{NS_PER_MS, World};
use awpd_proto::disturbance::Disturbance;
use awpd_proto::messages::{Admin, Tick};
use awpd_proto::rpc::{self, Code, Error};
use awpd_shm_layout::records::{Request, RequestKind};
use serde_json::{Value, json};

/// A `world.tick` that waits for its advances.
pub struct TickCall {
    request: Value,
    advances_left: u64,
}

#[derive(Default)]
pub struct Ticker {
    pub tick: u64,
    /// Staged actions start only while this holds.
    pub is_dispatching: bool,
    /// The step under way is an advance.
    is_advancing: bool,
    /// A replay wants an advance, whoever has called for one.
    pub is_forced: bool,
    disturbances: Vec<(usize, Disturbance)>,
    /// As the last step found it.
    estop: bool,
}

impl World {
    pub fn is_lockstep(&self) -> bool {
        self.catalog.settings.lockstep.is_some()
    }

    pub(crate) fn tick(&self) -> Option<u64> {
        self.is_lockstep().then_some(self.ticker.tick)
    }

    pub(crate) fn call_tick(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let Tick { expected_tick, count } = parse(params)?;
        let session = &self.sessions[&id];
        if !session.drives() {
            return Err(Code::TickNotAuthorized.because("only a session that binds a robot ticks"));
        }
        if !self.has_barrier() && !session.admin.contains(&Admin::Tick) {
            return Err(Code::TickNotAuthorized.because(
                r#"another session had the `tick` grant; for all to tick, set lockstep.tick_authority = "barrier""#,
            ));
        }
        if session.tick_call.is_some() {
            return Err(Code::Busy.because("this session's last world.tick is not answered yet"));
        }
        if expected_tick != self.ticker.tick {
            return Err(self.tick_mismatch());
        }
        if let Some(session) = self.sessions.get_mut(&id) {
            let advances_left = count.map_or(1, u64::from);
            session.tick_call = Some(TickCall { request: call.id.clone(), advances_left });
        }
        Ok(())
    }

    pub(crate) fn has_barrier(&self) -> bool {
        self.catalog.settings.lockstep.is_some_and(|it| it.authority == TickAuthority::Barrier)
    }

    pub(crate) fn tick_mismatch(&self) -> Error {
        let error =
            Code::TickMismatch.because(format_args!("the world is at tick {}", self.ticker.tick));
        Error { tick: self.tick(), ..error }
    }

    /// Whether the calls that an advance needs are there.
    pub fn wants_advance(&self) -> bool {
        let mut drivers = self.sessions.values().filter(|session| session.drives());
        let is_called = drivers.clone().any(|session| session.tick_call.is_some());
        self.ticker.is_forced
            || is_called && (!self.has_barrier() || drivers.all(|it| it.tick_call.is_some()))
    }

    /// The simulated time up to which the robots must now be stepped, if they must. Carry out the
    /// outputs, have them take the step, give the world what they report, and call
    /// [`handle_step_done`](Self::handle_step_done). Give it no other input until this is `None`.
    pub fn poll_step(&mut self, may_advance: bool) -> Option<u64> {
        let tick_ms = self.catalog.settings.lockstep?.tick_ms;
        self.ask_to_settle();
        if !self.out.needs_step {
            (may_advance && self.wants_advance()).then_some(())?;
            self.now_ns += tick_ms * NS_PER_MS;
            self.set_tick(self.ticker.tick + 1);
            let ticker = &mut self.ticker;
            (ticker.is_advancing, ticker.is_dispatching, ticker.is_forced) = (true, true, false);
            self.advance();
            self.ticker.is_dispatching = false;
        }
        self.out.needs_step = false;
        Some(self.now_ns)
    }

    /// The robots have an e-stop or a release to obey.
    pub fn handle_step_wanted(&mut self) {
        self.out.needs_step = true;
    }

    /// Nobody will tick for a robot that is being reset or let go, so its stop takes no time.
    fn ask_to_settle(&mut self) {
        for (index, robot) in self.robots.iter_mut().enumerate() {
            let is_driven =
                robot.holder.and_then(|id| self.sessions.get(&id)).is_some_and(Session::drives);
            if (self.reset.is_some() || !is_driven)
                && std::mem::replace(&mut robot.stops_settled, robot.stops_asked)
                    != robot.stops_asked
            {
                let request = Request {
                    kind: RequestKind::Settle,
                    robot: index as u32,
                    ..Request::default()
                };
                self.out.order(index, Order::Request(request, Vec::new()));
            }
        }
    }

    pub fn handle_disturbance(&mut self, robot: usize, disturbance: Disturbance) {
        self.ticker.disturbances.push((robot, disturbance));
    }

    pub fn handle_step_done(&mut self) {
        let (advanced, estop) =
            (std::mem::take(&mut self.ticker.is_advancing), self.robots[0].estop);
        if std::mem::replace(&mut self.ticker.estop, estop) != estop || advanced {
            let disturbances = std::mem::take(&mut self.ticker.disturbances);
            self.record_for_all(|| Outside::Step { advanced, estop, disturbances });
        }
        if advanced {
            (0..self.robots.len()).for_each(|robot| self.run_action_timers(robot));
            self.advance();
            self.send_fresh_frames();
            self.answer_tick_calls();
        }
    }

    pub(crate) fn set_tick(&mut self, tick: u64) {
        self.ticker.tick = tick;
        self.sessions.values_mut().for_each(|session| session.tick = Some(tick));
    }

    fn answer_tick_calls(&mut self) {
        for session in self.sessions.values_mut() {
            let is_over = |call: &mut TickCall| {
                call.advances_left -= 1;
                call.advances_left == 0
            };
            if let Some(TickCall { request, .. }) = session.tick_call.take_if(is_over) {
                let result = rpc::result(&request, &json!({"tick": self.ticker.tick}));
                session.send(&mut self.out, self.now_ns, result);
            }
        }
    }

    pub(crate) fn refuse_tick_call(&mut self, id: SessionId, error: &Error) {
        if let Some(session) = self.sessions.get_mut(&id)
            && let Some(TickCall { request, .. }) = session.tick_call.take()
        {
            session.send(&mut self.out, self.now_ns, rpc::error(&request, error));
        }
    }
}
