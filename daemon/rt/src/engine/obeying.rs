//! The stage that takes orders: the e-stop, the stop words and the gateway's requests.

use super::{Engine, Served};
use awpd_control::cycle::Signals;
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::arena::{Lane, TAG_REQUEST};
use awpd_shm_layout::records::{self, Request, RequestKind, StopCause};

const REQUESTS_PER_CYCLE_MAX: usize = 4;
const REQUESTS_PER_STEP_MAX: usize = 8 * MAX_ROBOTS;

impl Served {
    /// Adds what the gateway has stored in `lane` to the signals that all robots share.
    #[inline]
    fn obey(&mut self, now_ns: u64, shared: Signals, lane: &Lane) {
        self.holder = lane.holder.load();
        let (stops, holder_heard_ns) = (lane.stops.load(), lane.holder_heard_ns.load());
        self.cycle.obey(now_ns, &Signals { stops, holder: self.holder, holder_heard_ns, ..shared });
    }
}

impl Engine {
    pub(super) fn take_gateway_estop(&mut self) {
        let estops = self.link.arena.estops.load();
        if std::mem::replace(&mut self.gateway_estops, estops) != estops {
            self.orders.engage_estop();
        }
    }

    /// Takes the stop words, then the gateway's requests.
    pub(super) fn obey(&mut self, now_ns: u64) {
        self.take_gateway_estop();
        let inhibit = match self.is_lockstep() {
            // Nothing moves there unless the gateway asks.
            true => StopCause::None,
            false => self.link.check(now_ns, self.orders.gateway_exits()),
        };
        let inhibit = if self.orders.is_shutting_down() { StopCause::Shutdown } else { inhibit };
        let signals =
            Signals { estop: self.orders.is_estop_engaged(), inhibit, ..Signals::default() };
        let lanes = self.robots.iter_mut().zip(&self.link.arena.lanes);
        for (index, (robot, lane)) in lanes.enumerate() {
            robot.obey(now_ns, signals, lane);
            for attachment in &mut self.attachments {
                match attachment.is_session(robot.holder) {
                    true => attachment.check_stop_word(index, now_ns, &mut robot.cycle),
                    false => attachment.forget_stops(index, lane),
                }
            }
        }
        self.take_requests(now_ns, signals);
    }

    fn take_requests(&mut self, now_ns: u64, signals: Signals) {
        let mut buffer = std::mem::take(&mut self.request_buffer);
        let most = if self.is_lockstep() { REQUESTS_PER_STEP_MAX } else { REQUESTS_PER_CYCLE_MAX };
        for _ in 0..most {
            let requests = &self.link.arena.requests;
            let record = match self.requests.pop(requests, &mut buffer) {
                Ok(None) => break,
                Ok(Some((TAG_REQUEST, record))) => records::split::<Request>(record),
                _ => None,
            };
            requests.release(self.requests.position());
            self.foresight.spoil();
            match record.filter(|(request, _)| (request.robot as usize) < self.robots.len()) {
                Some((request, knots)) => self.take_request(now_ns, signals, &request, knots),
                None => (self.robots.iter_mut())
                    .for_each(|robot| robot.cycle.stop(now_ns, StopCause::BadRequest)),
            }
        }
        self.request_buffer = buffer;
    }

    fn take_request(&mut self, now_ns: u64, signals: Signals, request: &Request, knots: &[u8]) {
        let index = request.robot as usize;
        // What the gateway stored before this request may be newer than the last look.
        self.robots[index].obey(now_ns, signals, &self.link.arena.lanes[index]);
        if !self.obey_in_lockstep(request, knots) {
            let Served { cycle, driver, .. } = &mut self.robots[index];
            match request.kind {
                RequestKind::Seed => driver.seed(request.action),
                _ => cycle.handle_request(now_ns, request, knots, |q| driver.reset(q)),
            }
        }
        // The tape has room for one request of the greatest size.
        self.flush_tape(index);
    }
}
