//! The real-time end of one session's shared memory.

use crate::gateway_link::GatewayLink;
use awpd_control::PERIOD_NS;
use awpd_control::cycle::Cycle;
use awpd_control::tape::Taped;
use awpd_os::mapping::Mapping;
use awpd_proto::frame::{self, Header};
use awpd_proto::packed::{MAX_PROPRIO_BYTES, encode_proprio};
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::arena::{Arena, Lane};
use awpd_shm_layout::attachment::{Commands, FrameSlot, Observations};
use awpd_shm_layout::records::{FrameNote, Grant, StopCause, Verdict};
use awpd_shm_layout::slot::{Miss, Seen};

/// An agent that has read nothing for this long gets `IDLE_PERIOD_CYCLES`, to spare the audit log.
const IDLE_AFTER_CYCLES: u32 = 250;
const IDLE_PERIOD_CYCLES: u32 = 100;

pub struct Attachment {
    id: u64,
    /// Which of the arena's grants is this attachment's.
    place: usize,
    observations: Mapping<Observations>,
    commands: Mapping<Commands>,
    grant: Grant,
    grant_seen: Seen,
    feeds: [Feed; MAX_ROBOTS],
}

/// The traffic between one attachment and one robot.
#[derive(Clone, Copy, Default)]
struct Feed {
    next_seq: u64,
    cycles_since_frame: u32,
    read_seq: u64,
    unread_cycles: u32,
    stops: u64,
    command_seen: Seen,
}

/// A setpoint that was taken, as it goes into the journal.
pub struct Taken {
    bytes: [u8; FrameSlot::CAPACITY_BYTES],
    len: usize,
    note: FrameNote,
    /// The cycle whose observation the setpoint answers.
    pub basis_cycle: u64,
}

impl Taken {
    pub fn record(&self, link: &mut GatewayLink, verdict: Option<Verdict>) {
        let note = FrameNote { verdict: verdict.unwrap_or(self.note.verdict), ..self.note };
        link.record_frame(&note, self.bytes.get(..self.len).unwrap_or_default());
    }

    pub fn is_accepted(&self) -> bool {
        !self.note.verdict.is_refusal()
    }
}

impl Attachment {
    /// The regions must be sealed and their pages present: the real-time thread takes no fault.
    pub fn new(
        id: u64,
        place: usize,
        observations: Mapping<Observations>,
        commands: Mapping<Commands>,
    ) -> Self {
        let feeds = [Feed { cycles_since_frame: u32::MAX, ..Feed::default() }; MAX_ROBOTS];
        Self {
            id,
            place,
            observations,
            commands,
            grant: Grant::default(),
            grant_seen: Seen::default(),
            feeds,
        }
    }

    /// Takes up any change in the grant. False once the grant is another attachment's.
    pub(crate) fn refresh(&mut self, arena: &Arena) -> bool {
        match arena
            .grants
            .get(self.place)
            .map(|slot| slot.read_record::<Grant>(&mut self.grant_seen))
        {
            Some(Err(Miss::Unchanged | Miss::Torn)) => true,
            Some(Ok(grant)) if grant.attachment == self.id => {
                self.grant = grant;
                true
            }
            _ => {
                // Read the grant afresh next time, should this attachment have to wait to be retired.
                (self.grant, self.grant_seen) = Default::default();
                false
            }
        }
    }

    pub(crate) fn is_session(&self, session: u64) -> bool {
        session != 0 && self.grant.session == session
    }

    /// Writes the observation if one is due, and returns the frame with its note for the journal.
    pub(crate) fn publish<'b>(
        &mut self,
        robot: usize,
        cycle: &Cycle,
        gripper: Option<f64>,
        now_ns: u64,
        buffer: &'b mut [u8; frame::MAX_OVERHEAD_BYTES + MAX_PROPRIO_BYTES],
    ) -> Option<(FrameNote, &'b [u8])> {
        let (grant, feed) = (self.grant.robots.get(robot)?, &mut self.feeds[robot]);
        let read_seq = self.commands.robots[robot].read_seq.load();
        let reading = std::mem::replace(&mut feed.read_seq, read_seq) != read_seq;
        feed.unread_cycles = if reading { 0 } else { feed.unread_cycles.saturating_add(1) };
        feed.cycles_since_frame = feed.cycles_since_frame.saturating_add(1);
        let idle = feed.unread_cycles > IDLE_AFTER_CYCLES;
        let period_cycles = grant.period_cycles.max(if idle { IDLE_PERIOD_CYCLES } else { 1 });
        if grant.observation_channel == 0 || feed.cycles_since_frame < period_cycles {
            return None;
        }
        let ts_mono_ns = cycle.state().sampled_ns.checked_sub(self.grant.clock_origin_ns)?;
        let session_ns = now_ns.saturating_sub(self.grant.clock_origin_ns).max(ts_mono_ns);
        let header = Header {
            // The first frame may be overwritten unread, so its flag stays until one has been read.
            flags: frame::KEYFRAME | if read_seq < grant.first_seq { frame::RESYNC } else { 0 },
            channel_id: grant.observation_channel,
            seq: feed.next_seq.max(grant.first_seq),
            ts_mono_ns,
            ts_send_ns: Some(session_ns),
            ..Header::default()
        };
        let (mut payload, gripper) =
            ([0; MAX_PROPRIO_BYTES], gripper.filter(|_| grant.shows_gripper != 0));
        let bytes = header.encode(
            encode_proprio(cycle.state(), cycle.model().joints.len(), gripper, &mut payload),
            buffer,
        )?;
        self.observations.robots[robot].frame.write(bytes);
        (feed.next_seq, feed.cycles_since_frame) = (header.seq.saturating_add(1), 0);
        Some((
            FrameNote {
                session: self.grant.session,
                session_ns,
                from_agent: 0,
                verdict: Verdict::None,
            },
            bytes,
        ))
    }

    /// Tells the agent when to look for the frame after the one that this cycle published.
    pub(crate) fn announce(&self, robot: usize, next_cycle_ns: u64) {
        if let Some(feed) = self.feeds.get(robot)
            && feed.cycles_since_frame == 0
        {
            let wait_ns =
                u64::from(self.grant.robots[robot].period_cycles.saturating_sub(1)) * PERIOD_NS;
            let due_ns = (next_cycle_ns + wait_ns).saturating_sub(self.grant.clock_origin_ns);
            self.observations.robots[robot].next_due_ns.store(due_ns);
        }
    }

    /// Forgets the stops that it asked for while another session had the robot, or they would hit
    /// its own first action. The holder is read last, so that no stop of that action is forgotten.
    pub(crate) fn forget_stops(&mut self, robot: usize, lane: &Lane) {
        let stops = self.commands.robots[robot].stops.load();
        if self.grant.session != 0 && !self.is_session(lane.holder.load()) {
            self.feeds[robot].stops = stops;
        }
    }

    /// Obeys the stop word. Only for the robot's holder.
    pub(crate) fn check_stop_word(&mut self, robot: usize, now_ns: u64, cycle: &mut Taped) {
        let Some(feed) = self.feeds.get_mut(robot) else { return };
        let stops = self.commands.robots[robot].stops.load();
        if std::mem::replace(&mut feed.stops, stops) != stops {
            cycle.stop(now_ns, StopCause::AgentWord);
        }
    }

    /// Gives `cycle` the newest setpoint, if there is one. Only for the robot's holder.
    #[inline]
    pub(crate) fn take_setpoint(
        &mut self,
        robot: usize,
        now_ns: u64,
        cycle: &mut Taped,
    ) -> Option<Taken> {
        let channel_id = self
            .grant
            .robots
            .get(robot)
            .map(|grant| grant.command_channel)
            .filter(|id| *id != 0)?;
        if !self.commands.robots[robot].frame.poll(self.feeds[robot].command_seen) {
            return None;
        }
        let mut bytes = [0; FrameSlot::CAPACITY_BYTES];
        let len = match self.commands.robots[robot]
            .frame
            .read(&mut self.feeds[robot].command_seen, &mut bytes)
        {
            Ok(frame) => frame.len(),
            Err(Miss::Invalid) => 0,
            Err(Miss::Unchanged | Miss::Torn) => return None,
        };
        let (verdict, basis_cycle) = cycle.handle_setpoint(now_ns, &bytes[..len], Some(channel_id));
        let session_ns = now_ns.saturating_sub(self.grant.clock_origin_ns);
        let note = FrameNote { session: self.grant.session, session_ns, from_agent: 1, verdict };
        Some(Taken { bytes, len, note, basis_cycle })
    }
}
