//! The agent's end of the `shm` binding.

use crate::Error;
use crate::control::ANSWER_TIMEOUT;
use crate::order::JointOrder;
use awpd_os::clock::{EarlyRiser, now_ns, sleep_until};
use awpd_os::mapping::{Access, Mapping};
use awpd_os::socket;
use awpd_proto::attach::{FromAgent, FromDaemon, VERSION};
use awpd_proto::frame::{self, Header};
use awpd_proto::packed::{MAX_SETPOINT_BYTES, Proprio, Setpoint};
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::attachment::{Commands, FrameSlot, Observations};
use awpd_shm_layout::records::{Phase, Verdict};
use awpd_shm_layout::slot::Seen;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

/// How long past its due time a frame is polled for without pause.
const SPIN_NS: u64 = 100_000;
const NAP_NS: u64 = 100_000;
/// The longest sleep, after which the caller gets to ping.
const SLEEP_MAX_NS: u64 = 10_000_000;
/// How often the daemon is shown that frames are being read. It slows down after 250 ms without.
const READ_MARK_INTERVAL_NS: u64 = 50_000_000;

/// The arm at one instant. Joint values are in radians or metres.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    proprio: Proprio,
    /// When the arm was sampled, on the session clock.
    pub ts_mono_ns: u64,
    /// How old the sample was when `observe` returned.
    pub age: Duration,
}

impl Observation {
    #[inline]
    pub(crate) fn reorder(&mut self, order: &JointOrder) {
        let Proprio { q, dq, commanded_q, .. } = &mut self.proprio;
        [q, dq, commanded_q].into_iter().for_each(|values| order.for_policy(values));
    }

    /// Control cycles since the daemon's start or the last reset.
    pub fn cycle(&self) -> u64 {
        self.proprio.cycle
    }

    pub fn q(&self) -> &[f64] {
        &self.proprio.q[..self.proprio.joints]
    }

    pub fn dq(&self) -> &[f64] {
        &self.proprio.dq[..self.proprio.joints]
    }

    /// What the limiter last sent to the drives.
    pub fn commanded_q(&self) -> &[f64] {
        &self.proprio.commanded_q[..self.proprio.joints]
    }

    pub fn tip_p_m(&self) -> [f64; 3] {
        self.proprio.p_m
    }

    pub fn tip_q_xyzw(&self) -> [f64; 4] {
        self.proprio.q_xyzw
    }

    pub fn tip_v_mps(&self) -> [f64; 3] {
        self.proprio.v_mps
    }

    /// From 0 (closed) to 1, if the session may see the gripper.
    pub fn gripper(&self) -> Option<f64> {
        self.proprio.gripper
    }

    /// The external force at the tip, if the robot measures it.
    pub fn force_n(&self) -> Option<f64> {
        self.proprio.force_n
    }

    pub fn phase(&self) -> Phase {
        self.proprio.phase
    }

    pub fn is_estop_engaged(&self) -> bool {
        self.proprio.estop
    }

    /// What became of the last setpoint that the daemon took.
    pub fn verdict(&self) -> Verdict {
        self.proprio.verdict
    }
}

/// Stops the arm from any thread or signal handler. Nothing can refuse it.
#[derive(Clone)]
pub struct Stopper {
    commands: Arc<Mapping<Commands>>,
    lane: usize,
}

impl Stopper {
    /// Returns at once; the arm starts braking in the next cycle.
    pub fn stop(&self) {
        self.commands.robots[self.lane].stops.increment();
    }
}

pub struct Regions {
    observations: Mapping<Observations>,
    commands: Arc<Mapping<Commands>>,
    /// The attachment lasts as long as this is open.
    _socket: UnixStream,
}

pub struct Lane {
    pub index: usize,
    pub period_ns: u64,
    pub command_channel: u16,
    /// On our own clock, modulo 2^64.
    pub clock_origin_ns: u64,
}

pub struct Attachment {
    regions: Regions,
    lane: Lane,
    seen: Seen,
    marked_ns: u64,
    sent_seq: u64,
    riser: EarlyRiser,
}

impl Attachment {
    /// Returns the regions, the session clock's origin and the real-time core.
    pub fn handshake(
        socket: UnixStream,
        session_token: String,
    ) -> Result<(Regions, u64, Option<usize>), Error> {
        let unexpected = |message| match message {
            FromDaemon::Refused { reason } => io::Error::other(reason),
            other => io::Error::other(format!("unexpected {other:?}")),
        };
        let attach = || {
            socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            socket::send(&socket, &FromAgent::Attach { version: VERSION, session_token }, &[])?;
            let (message, fds) = socket::receive(&socket)?;
            let (
                &FromDaemon::Regions { clock_origin_ns, realtime_cpu },
                [observations, commands, ..],
            ) = (&message, &fds[..])
            else {
                return Err(unexpected(message));
            };
            let observations = Mapping::open(observations, Access::Read)?;
            let commands = Arc::new(Mapping::open(commands, Access::ReadWrite)?);
            socket::send(&socket, &FromAgent::Mapped, &[])?;
            match socket::receive(&socket)?.0 {
                FromDaemon::Ready => Ok((
                    Regions { observations, commands, _socket: socket },
                    clock_origin_ns,
                    realtime_cpu,
                )),
                message => Err(unexpected(message)),
            }
        };
        attach().map_err(|error| Error::Connect(format!("attaching to shared memory: {error}")))
    }

    pub fn new(regions: Regions, lane: Lane) -> Result<Self, Error> {
        if lane.index >= MAX_ROBOTS {
            return Err(Error::Connect(
                "the arm has no lane in shared memory; use a newer client".into(),
            ));
        }
        Ok(Self {
            regions,
            lane,
            seen: Seen::default(),
            marked_ns: 0,
            sent_seq: 0,
            riser: EarlyRiser::default(),
        })
    }

    pub fn period_ns(&self) -> u64 {
        self.lane.period_ns
    }

    pub fn stopper(&self) -> Stopper {
        Stopper { commands: self.regions.commands.clone(), lane: self.lane.index }
    }

    pub fn session_ns(&self, now_ns: u64) -> u64 {
        now_ns.wrapping_sub(self.lane.clock_origin_ns)
    }

    /// The newest observation, unless it has been returned before or a newer one is overdue.
    #[inline]
    pub fn poll(&mut self) -> Option<Observation> {
        let mut buffer = [0; FrameSlot::CAPACITY_BYTES];
        let bytes = self.regions.observations.robots[self.lane.index]
            .frame
            .read(&mut self.seen, &mut buffer)
            .ok()?;
        let (header, payload) = frame::decode(bytes).ok()?;
        let session_ns = self.session_ns(now_ns());
        let is_fresh =
            session_ns.saturating_sub(header.ts_send_ns?) < self.lane.period_ns.saturating_mul(2);
        if !is_fresh
            || header.flags & frame::RESYNC != 0
            || session_ns.saturating_sub(self.marked_ns) > READ_MARK_INTERVAL_NS
        {
            self.marked_ns = session_ns;
            self.regions.commands.robots[self.lane.index].read_seq.store(header.seq);
        }
        let age = Duration::from_nanos(session_ns.saturating_sub(header.ts_mono_ns));
        Some(Observation {
            proprio: Proprio::decode(payload).filter(|_| is_fresh)?,
            ts_mono_ns: header.ts_mono_ns,
            age,
        })
    }

    /// Sleeps until just before the next frame and polls from there. `None` after a short while without.
    #[inline]
    pub fn wait(&mut self) -> Option<Observation> {
        loop {
            if let Some(observation) = self.poll() {
                return Some(observation);
            }
            let lane = &self.regions.observations.robots[self.lane.index];
            let (due_ns, now) =
                (lane.next_due_ns.load().wrapping_add(self.lane.clock_origin_ns), now_ns());
            if now > due_ns.saturating_add(SPIN_NS) || due_ns > now + SLEEP_MAX_NS {
                sleep_until(now + if now > due_ns { NAP_NS } else { SLEEP_MAX_NS / 2 });
                return self.poll();
            }
            self.riser.sleep_before(due_ns);
            // The clock is slower to read than the slot, so it is read less often.
            let _changed = (0..16).any(|_| lane.frame.poll(self.seen));
        }
    }

    #[inline]
    pub fn send(&mut self, setpoint: &Setpoint, now_ns: u64) {
        self.sent_seq += 1;
        let (channel_id, ts_mono_ns) = (self.lane.command_channel, self.session_ns(now_ns));
        let header = Header { channel_id, seq: self.sent_seq, ts_mono_ns, ..Header::default() };
        let (mut payload, mut buffer) = ([0; MAX_SETPOINT_BYTES], [0; FrameSlot::CAPACITY_BYTES]);
        const { assert!(frame::MAX_OVERHEAD_BYTES + MAX_SETPOINT_BYTES <= FrameSlot::CAPACITY_BYTES) };
        if let Some(frame) = header.encode(setpoint.encode(&mut payload), &mut buffer) {
            self.regions.commands.robots[self.lane.index].frame.write(frame);
        }
    }
}
