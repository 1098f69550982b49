//! The tape: everything that a [`Cycle`] was given and what it made of it, so that a run can be
//! replayed bit for bit. `docs/replay.md` defines its format.

use crate::cycle::{Checkpoint, Cycle, Reading, Signals};
use crate::limiter::Command;
use crate::monitor::Sample;
use crate::{Joints, MAX_JOINTS, joints};
use arrayvec::ArrayVec;
use awpd_shm_layout::arena::MAX_RECORD_BYTES;
use awpd_shm_layout::records::{
    Fact, Finding, Request, RequestKind, SetpointKind, StopCause, TapeNote, Verdict,
};
use serde::{Deserialize, Serialize};

const CHECKPOINT_BYTES_MAX: usize = 8192;

/// One value for each joint that the robot has.
pub type Row = ArrayVec<f64, MAX_JOINTS>;

/// Variants are stored by their number, so a new one goes last.
#[derive(Serialize, Deserialize)]
pub enum Entry<'b> {
    /// Starts a stretch without gaps. It stays encoded, so that the rest can be read without it.
    Checkpoint(#[serde(with = "serde_bytes")] &'b [u8]),
    Sample {
        now_ns: u64,
        taken_ns: u64,
        q: Row,
        dq: Row,
        force_n: Option<f64>,
    },
    NoSample {
        now_ns: u64,
        fault: Option<u32>,
    },
    Obey {
        now_ns: u64,
        signals: Signals,
    },
    Request {
        now_ns: u64,
        #[serde(with = "plain")]
        request: Request,
        #[serde(with = "serde_bytes")]
        knots: &'b [u8],
    },
    Setpoint {
        now_ns: u64,
        #[serde(with = "serde_bytes")]
        frame: &'b [u8],
        channel_id: Option<u16>,
    },
    Stop {
        now_ns: u64,
        #[serde(with = "plain")]
        cause: StopCause,
    },
    /// The opening that a gripper's arm gave it, or the end of that.
    Grip(Option<f64>),
    Step {
        now_ns: u64,
    },
    Finish(Outcome),
}

/// What came of one cycle.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// Empty while the robot takes no commands.
    pub commanded_q: Row,
    /// Empty unless the running action asks for joint positions.
    pub asked_q: Row,
    /// Of the whole command, the state and the epoch.
    pub crc32: u32,
}

impl Outcome {
    pub fn of(cycle: &Cycle) -> Self {
        let (state, mut crc) = (cycle.state(), crc32fast::Hasher::new());
        crc.update(bytemuck::bytes_of(state));
        crc.update(&cycle.epoch().to_le_bytes());
        if let Some(command) = cycle.command() {
            let rows = [&command.dq, &command.ddq].into_iter().chain(command.torque_nm());
            rows.for_each(|values| crc.update(bytemuck::cast_slice(values.as_slice())));
        }
        let asks_position = state.asked.has_values
            && matches!(state.asked.kind, SetpointKind::Position | SetpointKind::Impedance);
        let row_if = |holds: bool, values| if holds { row(cycle, values) } else { Row::new() };
        Self {
            commanded_q: row_if(cycle.command().is_some(), &state.commanded_q[..]),
            asked_q: row_if(asks_position, &state.asked.values[..]),
            crc32: crc.finalize(),
        }
    }
}

fn row(cycle: &Cycle, values: &[f64]) -> Row {
    values.iter().take(cycle.model().joints.len().min(MAX_JOINTS)).copied().collect()
}

/// The entries of one record. One that makes no sense is the last.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = postcard::Result<Entry<'_>>> {
    std::iter::from_fn(move || {
        let next = Some(std::mem::take(&mut bytes)).filter(|next| !next.is_empty())?;
        Some(postcard::take_from_bytes(next).map(|(entry, rest)| {
            bytes = rest;
            entry
        }))
    })
}

impl Entry<'_> {
    /// Makes the call that this entry records.
    pub fn play(&self, cycle: &mut Cycle) -> postcard::Result<()> {
        match *self {
            Self::Checkpoint(bytes) => cycle.resume(postcard::from_bytes(bytes)?),
            Self::Sample { now_ns, taken_ns, ref q, ref dq, force_n } => {
                let sample = Sample { taken_ns, q: joints(q), dq: joints(dq), force_n };
                cycle.sense(now_ns, &Reading::Sample(sample));
            }
            Self::NoSample { now_ns, fault } => {
                cycle.sense(now_ns, &fault.map_or(Reading::Nothing, Reading::Fault))
            }
            Self::Obey { now_ns, ref signals } => cycle.obey(now_ns, signals),
            Self::Request { now_ns, ref request, knots } => {
                cycle.handle_request(now_ns, request, knots, |_| false)
            }
            Self::Setpoint { now_ns, frame, channel_id } => {
                cycle.handle_setpoint(now_ns, frame, channel_id);
            }
            Self::Stop { now_ns, cause } => cycle.stop(now_ns, cause, Finding::default()),
            Self::Grip(Some(opening)) => cycle.follow_grip(opening),
            Self::Grip(None) => cycle.drop_grip(),
            Self::Step { now_ns } => drop(cycle.step(now_ns)),
            Self::Finish(_) => cycle.finish(),
        }
        Ok(())
    }
}

/// A cycle that can be changed only through calls that go on its tape.
pub struct Taped {
    cycle: Cycle,
    /// Empty if nothing is ever recorded.
    buffer: Box<[u8]>,
    written_bytes: usize,
    /// Whose log the tape is for. It is 0 from a gap until the next checkpoint.
    session: u64,
    records: u64,
}

impl std::ops::Deref for Taped {
    type Target = Cycle;

    fn deref(&self) -> &Cycle {
        &self.cycle
    }
}

impl Taped {
    /// With `records`, the tape runs while a session holds the robot.
    pub fn new(cycle: Cycle, records: bool) -> Self {
        let capacity = if records { MAX_RECORD_BYTES - size_of::<TapeNote>() } else { 0 };
        Self { cycle, buffer: vec![0; capacity].into(), written_bytes: 0, session: 0, records: 0 }
    }

    /// A copy that can run ahead. There is none with a tape, on which every call must go.
    pub fn twin(&self) -> Option<Self> {
        self.buffer.is_empty().then(|| Self::new(self.cycle.clone(), false))
    }

    #[inline]
    fn write<'b>(&mut self, entry: impl FnOnce(&Cycle) -> Entry<'b>) {
        if self.session != 0 {
            match postcard::to_slice(&entry(&self.cycle), &mut self.buffer[self.written_bytes..]) {
                Ok(bytes) => self.written_bytes += bytes.len(),
                Err(_) => self.cut(),
            }
        }
    }

    fn cut(&mut self) {
        (self.session, self.written_bytes) = (0, 0);
    }

    /// A checkpoint holds no action, so none can be taken while one runs.
    fn start_stretch(&mut self) {
        let holder = self.cycle.signals().holder;
        if holder != 0 && !self.buffer.is_empty() && !self.cycle.is_active() {
            let buffer = &mut [0; CHECKPOINT_BYTES_MAX];
            if let Ok(bytes) = postcard::to_slice(&self.cycle.checkpoint(), buffer) {
                self.session = holder;
                self.write(|_| Entry::Checkpoint(bytes));
            }
        }
    }

    /// Hands what has been written to `record`, which returns false if it has no room.
    #[inline]
    pub fn flush(&mut self, robot: usize, record: impl FnOnce(&TapeNote, &[u8]) -> bool) {
        if self.written_bytes > 0 {
            self.records += 1;
            let note =
                TapeNote { session: self.session, robot: robot as u64, serial: self.records };
            if !record(&note, &self.buffer[..std::mem::take(&mut self.written_bytes)]) {
                self.cut();
            }
        }
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.written_bytes
    }

    #[inline]
    pub fn sense(&mut self, now_ns: u64, reading: &Reading) {
        self.write(|cycle| match *reading {
            Reading::Sample(Sample { taken_ns, ref q, ref dq, force_n }) => {
                let (q, dq) = (row(cycle, q.as_slice()), row(cycle, dq.as_slice()));
                Entry::Sample { now_ns, taken_ns, q, dq, force_n }
            }
            Reading::Nothing => Entry::NoSample { now_ns, fault: None },
            Reading::Fault(code) => Entry::NoSample { now_ns, fault: Some(code) },
        });
        self.cycle.sense(now_ns, reading);
    }

    #[inline]
    pub fn obey(&mut self, now_ns: u64, signals: &Signals) {
        if signals.holder != self.session {
            self.cut();
        } else if signals != self.cycle.signals() {
            self.write(|_| Entry::Obey { now_ns, signals: *signals });
        }
        self.cycle.obey(now_ns, signals);
        if self.session == 0 {
            self.start_stretch();
        }
    }

    pub fn handle_request(
        &mut self,
        now_ns: u64,
        request: &Request,
        knots: &[u8],
        reset: impl FnOnce(&Joints) -> bool,
    ) {
        self.cycle.handle_request(now_ns, request, knots, reset);
        match request.kind {
            RequestKind::Reset => self.start_stretch(),
            _ => self.write(|_| Entry::Request { now_ns, request: *request, knots }),
        }
    }

    pub fn restore(
        &mut self,
        now_ns: u64,
        checkpoint: Option<Checkpoint>,
        restore_driver: impl FnOnce() -> bool,
    ) {
        self.cycle.restore(now_ns, checkpoint, restore_driver);
        self.start_stretch();
    }

    #[inline]
    pub fn handle_setpoint(
        &mut self,
        now_ns: u64,
        frame: &[u8],
        channel_id: Option<u16>,
    ) -> (Verdict, u64) {
        self.write(|_| Entry::Setpoint { now_ns, frame, channel_id });
        self.cycle.handle_setpoint(now_ns, frame, channel_id)
    }

    pub fn stop(&mut self, now_ns: u64, cause: StopCause) {
        self.write(|_| Entry::Stop { now_ns, cause });
        self.cycle.stop(now_ns, cause, Finding::default());
    }

    pub fn follow_grip(&mut self, opening: f64) {
        self.write(|_| Entry::Grip(Some(opening)));
        self.cycle.follow_grip(opening);
    }

    pub fn drop_grip(&mut self) {
        self.write(|_| Entry::Grip(None));
        self.cycle.drop_grip();
    }

    #[inline]
    pub fn step(&mut self, now_ns: u64) -> Option<&Command> {
        self.write(|_| Entry::Step { now_ns });
        self.cycle.step(now_ns)
    }

    #[inline]
    pub fn finish(&mut self) {
        self.cycle.finish();
        self.write(|cycle| Entry::Finish(Outcome::of(cycle)));
    }

    /// This and the facts are outputs, which no later cycle depends on.
    pub fn take_grip(&mut self) -> Option<f64> {
        self.cycle.take_grip()
    }

    pub fn drain_facts(&mut self, record: impl FnMut(&Fact) -> bool) {
        self.cycle.drain_facts(record);
    }
}

/// Stores a shared-memory record as its bytes.
pub(crate) mod plain {
    use bytemuck::{CheckedBitPattern, NoUninit};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<T: NoUninit, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytemuck::bytes_of(value))
    }

    pub fn deserialize<'b, T: CheckedBitPattern, D: Deserializer<'b>>(
        from: D,
    ) -> Result<T, D::Error> {
        bytemuck::checked::try_pod_read_unaligned(<&[u8]>::deserialize(from)?)
            .map_err(D::Error::custom)
    }
}
