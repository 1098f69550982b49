//! The agent's end of the `shm` binding.

use crate::Observation;
use crate::control::{ANSWER_TIMEOUT, Control};
use crate::dial::connect_unix;
use crate::manifest::read;
use crate::transport::Channels;
use awpd_os::clock::{EarlyRiser, now_ns, sleep_until};
use awpd_os::mapping::{Access, Mapping};
use awpd_os::shelves::{Regions, Shelves};
use awpd_os::{paths, socket};
use awpd_proto::MAX_INTEGER;
use awpd_proto::attach::{FromAgent, FromDaemon, VERSION};
use awpd_proto::frame::{self, Header};
use awpd_proto::messages::{Ping, Pong};
use awpd_proto::packed::{MAX_SETPOINT_BYTES, Setpoint};
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::attachment::{Commands, FrameSlot, Observations};
use awpd_shm_layout::slot::Seen;
use serde_json::Value;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// How long past its due time a frame is polled for without pause.
const SPIN_NS: u64 = 100_000;
const NAP_NS: u64 = 100_000;
/// The longest sleep, after which the caller gets to ping.
const SLEEP_MAX_NS: u64 = 10_000_000;
/// How often the daemon is shown that frames are being read. It slows down after 250 ms without.
const READ_MARK_INTERVAL_NS: u64 = 50_000_000;

pub struct Attachment {
    observations: Mapping<Observations>,
    pub commands: Arc<Mapping<Commands>>,
    pub shelves: Arc<Shelves>,
    /// The attachment lasts as long as this is open.
    _socket: UnixStream,
    lane: usize,
    /// On our own clock, modulo 2^64.
    pub clock_origin_ns: u64,
    pub realtime_cpu: Option<usize>,
    seen: Seen,
    marked_ns: u64,
    /// The lengths of the last frames, which tell how much of each slot to fetch ahead.
    read_bytes: usize,
    sent_bytes: usize,
    riser: EarlyRiser,
}

impl Attachment {
    pub fn open(
        control: &mut Control,
        state_dir: &Path,
        ready: &Value,
        lane: usize,
    ) -> Result<Self, String> {
        if lane >= MAX_ROBOTS {
            return Err("the arm has no lane in shared memory; use a newer client".into());
        }
        let (socket, token) =
            (connect_unix(state_dir, paths::SHM_SOCKET)?, ready["session_token"].as_str());
        let mut attachment = Self::handshake(socket, token.unwrap_or_default().into(), lane)
            .map_err(|error| error.to_string())?;
        attachment.check_clock(control).map_err(|error| error.to_string())?;
        Ok(attachment)
    }

    fn handshake(socket: UnixStream, session_token: String, lane: usize) -> io::Result<Self> {
        let unexpected = |message| match message {
            FromDaemon::Refused { reason } => io::Error::other(reason),
            other => io::Error::other(format!("unexpected {other:?}")),
        };
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        socket::send(&socket, &FromAgent::Attach { version: VERSION, session_token }, &[])?;
        let (message, fds) = socket::receive(&socket)?;
        let (
            &FromDaemon::Regions { clock_origin_ns, realtime_cpu },
            [observations, commands, relayed, relaying, frames, ..],
        ) = (&message, &fds[..])
        else {
            return Err(unexpected(message));
        };
        let observations = Mapping::open(observations, Access::Read)?;
        let commands = Arc::new(Mapping::open(commands, Access::ReadWrite)?);
        let gateways = Regions {
            observations: Mapping::open(relayed, Access::Read)?,
            commands: Mapping::open(relaying, Access::ReadWrite)?,
        };
        let shelves = Shelves::open(gateways, frames)?;
        socket::send(&socket, &FromAgent::Mapped, &[])?;
        match socket::receive(&socket)?.0 {
            FromDaemon::Ready => Ok(Self {
                observations,
                commands,
                shelves,
                _socket: socket,
                lane,
                clock_origin_ns,
                realtime_cpu,
                seen: Seen::default(),
                marked_ns: 0,
                read_bytes: 0,
                sent_bytes: 0,
                riser: EarlyRiser::default(),
            }),
            message => Err(unexpected(message)),
        }
    }

    /// The daemon's figure for the clock's origin is exact, unless a time namespace lies between
    /// us; a ping shows which, and then gives the estimate.
    fn check_clock(&mut self, control: &mut Control) -> Result<(), crate::Error> {
        let sent_ns = now_ns();
        let pong: Pong = read(
            &control
                .call("ping", &Ping { origin_ns: sent_ns & MAX_INTEGER, last_status_seq: None })?,
        )?;
        let answered_ns = now_ns();
        if !(sent_ns..=answered_ns).contains(&self.clock_origin_ns.wrapping_add(pong.receive_ns)) {
            self.clock_origin_ns = sent_ns.midpoint(answered_ns).wrapping_sub(pong.receive_ns);
        }
        Ok(())
    }

    pub fn session_ns(&self, now_ns: u64) -> u64 {
        now_ns.wrapping_sub(self.clock_origin_ns)
    }

    /// Starts fetching the frame from the other core.
    #[inline]
    pub fn prepare_read(&self) {
        self.observations.robots[self.lane].frame.prepare_read(self.read_bytes);
    }

    /// Takes the newest observation, unless it has been taken before or a newer one is overdue.
    #[inline]
    pub fn read(&mut self, channels: &Channels, into: &mut Observation) -> Option<()> {
        let mut buffer = [0; FrameSlot::CAPACITY_BYTES];
        let bytes =
            self.observations.robots[self.lane].frame.read(&mut self.seen, &mut buffer).ok()?;
        self.read_bytes = bytes.len();
        // The answer is likely to come next.
        self.commands.robots[self.lane].frame.prepare_write(self.sent_bytes);
        let (header, payload) = frame::decode(bytes).ok()?;
        let session_ns = self.session_ns(now_ns());
        let is_fresh =
            session_ns.saturating_sub(header.ts_send_ns?) < channels.period_ns.saturating_mul(2);
        if !is_fresh
            || header.flags & frame::RESYNC != 0
            || session_ns.saturating_sub(self.marked_ns) > READ_MARK_INTERVAL_NS
        {
            self.marked_ns = session_ns;
            self.commands.robots[self.lane].read_seq.store(header.seq);
        }
        let age = Duration::from_nanos(session_ns.saturating_sub(header.ts_mono_ns));
        (into.ts_mono_ns, into.tick, into.age) = (header.ts_mono_ns, None, age);
        is_fresh.then(|| into.proprio.overwrite(payload))?
    }

    /// Sleeps until just before the next frame and polls from there. `None` after a short while without.
    #[inline]
    pub fn wait(&mut self, channels: &Channels, into: &mut Observation) -> Option<()> {
        while self.read(channels, into).is_none() {
            let lane = &self.observations.robots[self.lane];
            let (due_ns, now) =
                (lane.next_due_ns.load().wrapping_add(self.clock_origin_ns), now_ns());
            if now > due_ns.saturating_add(SPIN_NS) || due_ns > now + SLEEP_MAX_NS {
                sleep_until(now + if now > due_ns { NAP_NS } else { SLEEP_MAX_NS / 2 });
                return self.read(channels, into);
            }
            self.riser.sleep_before(due_ns);
            // The clock is slower to read than the slot, so it is read less often.
            let _changed = (0..16).any(|_| lane.frame.poll(self.seen));
        }
        Some(())
    }

    #[inline]
    pub fn send(&mut self, header: &Header, setpoint: &Setpoint) {
        let (mut payload, mut buffer) = ([0; MAX_SETPOINT_BYTES], [0; FrameSlot::CAPACITY_BYTES]);
        const { assert!(frame::MAX_OVERHEAD_BYTES + MAX_SETPOINT_BYTES <= FrameSlot::CAPACITY_BYTES) };
        if let Some(frame) = header.encode(setpoint.encode(&mut payload), &mut buffer) {
            self.commands.robots[self.lane].frame.write(frame);
            self.sent_bytes = frame.len();
        }
    }
}
