//! Joins the real-time thread to a thread that talks to a robot, and may block, lock and allocate.
//!
//! Only the newest report and the newest order cross. So that no fault is lost that way, each
//! report counts the faults so far, and an order from before the last is void.

use crate::{Command, Disturbance, Driver, EndState, Health, Profile, Reading, Sample};
use awpd_control::model::{Joint, Model};
use awpd_os::clock::{now_ns, wait_for_change, wake_waiters};
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

/// The first of every bridged driver's faults.
pub const SILENT: u32 = 0;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const STACK_BYTES: usize = 512 * 1024;

#[derive(Clone, Copy)]
struct Report {
    reading: Reading,
    serial: u32,
    faults: u64,
    last_fault: u32,
}

#[derive(Clone, Copy, Default)]
struct Order {
    command: Option<Command>,
    faults: u64,
    written_ns: u64,
}

#[derive(Default)]
struct Shared {
    /// The serial of the newest report, and of the last that an order has answered.
    reported: AtomicU32,
    answered: AtomicU32,
    faults: AtomicU64,
    end: OnceLock<EndState>,
    health: Arc<Health>,
}

/// The real-time thread's end.
pub struct Bridge {
    profile: Profile,
    fault_names: Vec<String>,
    pub limits: Vec<Joint>,
    shared: Arc<Shared>,
    reports: triple_buffer::Output<Report>,
    orders: triple_buffer::Input<Order>,
    disturbances: rtrb::Producer<Disturbance>,
    seen: Report,
    heard_ns: Option<u64>,
    is_silent: bool,
    closed: Option<mpsc::Receiver<io::Result<()>>>,
}

/// The other thread's end, for what the robot says,
pub struct Reporter {
    shared: Arc<Shared>,
    reports: triple_buffer::Input<Report>,
    last: Report,
    wakes: bool,
}

/// and for what it is to do.
pub struct Listener {
    shared: Arc<Shared>,
    orders: triple_buffer::Output<Order>,
    pub disturbances: rtrb::Consumer<Disturbance>,
    max_age_ns: u64,
}

/// `fault_names` starts with the words for [`SILENT`].
pub fn new(profile: Profile, fault_names: Vec<String>) -> (Bridge, Reporter, Listener) {
    let first = Report { reading: Reading::Nothing, serial: 0, faults: 0, last_fault: SILENT };
    let (reporting, reports) = triple_buffer::triple_buffer(&first);
    let (orders, ordered) = triple_buffer::triple_buffer(&Order::default());
    let ((disturbances, disturbed), shared) = (rtrb::RingBuffer::new(8), Arc::<Shared>::default());
    let max_age_ns = profile.sensing.stall_tolerance_ns;
    let bridge = Bridge {
        profile,
        fault_names,
        limits: Vec::new(),
        shared: shared.clone(),
        reports,
        orders,
        disturbances,
        seen: first,
        heard_ns: None,
        is_silent: true,
        closed: None,
    };
    (
        bridge,
        Reporter {
            shared: shared.clone(),
            reports: reporting,
            last: first,
            wakes: profile.paces_loop,
        },
        Listener { shared, orders: ordered, disturbances: disturbed, max_age_ns },
    )
}

impl Bridge {
    /// Starts the thread that talks to the robot. Closing waits for it.
    pub fn spawn(
        &mut self,
        name: &str,
        talk: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (close, closed) = mpsc::channel();
        self.closed = Some(closed);
        let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
        thread.spawn(move || close.send(talk())).map(drop)
    }

    /// Why the thread has ended before it was asked to.
    pub fn failure(&self) -> io::Error {
        let ended = self.closed.as_ref().and_then(|closed| closed.recv().ok()?.err());
        ended.unwrap_or_else(|| io::Error::other("the driver's thread has ended"))
    }

    fn order(&mut self, command: Option<Command>) {
        self.orders.write(Order { command, faults: self.seen.faults, written_ns: now_ns() });
        // Pairs with the Acquire in `wait_for_change`.
        if self.shared.answered.swap(self.seen.serial, Ordering::Release) != self.seen.serial
            && self.profile.paces_loop
        {
            wake_waiters(&self.shared.answered);
        }
    }
}

impl Driver for Bridge {
    fn profile(&self) -> Profile {
        self.profile
    }

    fn fault_names(&self) -> Vec<String> {
        self.fault_names.clone()
    }

    fn health(&self) -> Arc<Health> {
        self.shared.health.clone()
    }

    fn reported_limits(&self, _model: &Model) -> Vec<Joint> {
        self.limits.clone()
    }

    fn wait_for_cycle(&mut self, due_ns: u64, latest_ns: u64) {
        // While the robot is away, the other robots and the watchdogs keep their pace.
        wait_for_change(
            &self.shared.reported,
            self.seen.serial,
            if self.is_silent { due_ns } else { latest_ns },
        );
    }

    fn read(&mut self, now_ns: u64) -> Reading {
        let heard_ns = *self.heard_ns.get_or_insert(now_ns);
        let reading = if self.reports.update() {
            let before = std::mem::replace(&mut self.seen, *self.reports.read());
            let taken_ns = if let Reading::Sample(sample) = self.seen.reading {
                sample.taken_ns
            } else {
                now_ns
            };
            (self.heard_ns, self.is_silent) = (Some(taken_ns), false);
            if self.seen.faults == before.faults {
                self.seen.reading
            } else {
                Reading::Fault(self.seen.last_fault)
            }
        } else if now_ns.saturating_sub(heard_ns) > self.profile.sensing.stall_tolerance_ns {
            // Braking blind would leave the robot a jump to make if it came back meanwhile.
            self.is_silent = true;
            Reading::Fault(SILENT)
        } else {
            Reading::Nothing
        };
        if matches!(reading, Reading::Fault(_)) {
            self.order(None);
        }
        reading
    }

    fn write(&mut self, command: &Command) {
        self.order(Some(*command));
    }

    fn disturb(&mut self, disturbance: &Disturbance) {
        // It is full only if the robot is not listening.
        let _ = self.disturbances.push(*disturbance);
    }

    fn close(self: Box<Self>, end: EndState) -> io::Result<()> {
        self.shared.end.get_or_init(|| end);
        let Some(closed) = self.closed else { return Ok(()) };
        closed
            .recv_timeout(CLOSE_TIMEOUT)
            .map_err(|_| io::Error::other("the robot does not answer"))?
    }
}

impl Reporter {
    pub fn sample(&mut self, sample: Sample) {
        self.publish(Reading::Sample(sample));
    }

    /// Voids every order so far. Repeat it for as long as the fault lasts.
    pub fn fault(&mut self, code: u32) {
        if !self.is_faulted() {
            self.last.faults += 1;
            self.shared.faults.store(self.last.faults, Ordering::Relaxed);
        }
        self.last.last_fault = code;
        self.publish(Reading::Fault(code));
    }

    pub fn is_faulted(&self) -> bool {
        matches!(self.last.reading, Reading::Fault(_))
    }

    pub fn health(&self) -> &Health {
        &self.shared.health
    }

    fn publish(&mut self, reading: Reading) {
        (self.last.reading, self.last.serial) = (reading, self.last.serial.wrapping_add(1));
        self.reports.write(self.last);
        // Pairs with the Acquire in `wait_for_change`.
        self.shared.reported.store(self.last.serial, Ordering::Release);
        if self.wakes {
            wake_waiters(&self.shared.reported);
        }
    }

    /// For a robot that paces the loop: whether the last report has had its order by `deadline_ns`.
    pub fn wait_for_answer(&self, deadline_ns: u64) -> bool {
        loop {
            let answered = self.shared.answered.load(Ordering::Acquire);
            if answered == self.last.serial || now_ns() >= deadline_ns {
                return answered == self.last.serial;
            }
            wait_for_change(&self.shared.answered, answered, deadline_ns);
        }
    }
}

impl Listener {
    /// The newest command, unless it is old, or a fault has come since.
    pub fn command(&mut self) -> Option<Command> {
        let Order { command, faults, written_ns } = *self.orders.read();
        let is_recent = now_ns().saturating_sub(written_ns) <= self.max_age_ns;
        command.filter(|_| is_recent && faults == self.shared.faults.load(Ordering::Relaxed))
    }

    /// Once the daemon is exiting, with the robot at rest.
    pub fn end(&self) -> Option<EndState> {
        self.shared.end.get().copied()
    }
}
