//! The packed twins of `proprio` and `servo_arm`, as `docs/shm-binding.md` defines them.
//! Nothing here allocates.

use crate::frame::{Reader, Writer};
use awpd_shm_layout::MAX_JOINTS;
use awpd_shm_layout::records::{Finding, Phase, RobotState, Verdict};
use bytemuck::checked::try_cast;

pub use awpd_shm_layout::records::SetpointKind;

pub const PROPRIO_MODALITY: &str = "x-awpd.proprio";
pub const SERVO_MODALITY: &str = "x-awpd.servo";
pub const MAX_PROPRIO_BYTES: usize = 128 + 4 * 8 * MAX_JOINTS;
pub const MAX_SETPOINT_BYTES: usize = 24 + 4 * 8 * MAX_JOINTS;
/// No robot has a position or speed this large, and squaring it cannot overflow.
pub const MAX_MAGNITUDE: f64 = 1e6;

/// A pose's values, which an arm with fewer joints must have room for too.
const ASKED_VALUES_MIN: usize = 7;
const FLAG_ESTOP: u8 = 0x01;
const FLAG_GRIPPER: u8 = 0x01;

/// One observation of an arm. The joint arrays hold `joints` values, root to tip.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Proprio {
    pub cycle: u64,
    pub joints: usize,
    pub phase: Phase,
    pub estop: bool,
    /// What became of the setpoint numbered `judged_seq`.
    pub verdict: Verdict,
    pub judged_seq: u64,
    pub p_m: [f64; 3],
    pub q_xyzw: [f64; 4],
    pub v_mps: [f64; 3],
    pub gripper: Option<f64>,
    pub force_n: Option<f64>,
    pub q: [f64; MAX_JOINTS],
    pub dq: [f64; MAX_JOINTS],
    pub commanded_q: [f64; MAX_JOINTS],
    pub asked_kind: Option<SetpointKind>,
    pub asked: [f64; MAX_JOINTS],
    pub asked_gripper: Option<f64>,
}

/// Packs the first `joints` joints of `state`.
pub fn encode_proprio<'b>(
    state: &RobotState,
    joints: usize,
    gripper: Option<f64>,
    buffer: &'b mut [u8; MAX_PROPRIO_BYTES],
) -> &'b [u8] {
    let joints = joints.min(MAX_JOINTS);
    let flags = if state.estop != 0 { FLAG_ESTOP } else { 0 };
    let (asked, mut out) = (&state.asked, Writer::new(buffer));
    let kind = if asked.has_values { asked.kind as u8 } else { 0 };
    out.put(&state.cycle.to_le_bytes());
    out.put(&[joints as u8, state.phase as u8, state.stream.verdict as u8, flags, kind, 0, 0, 0]);
    out.put(&state.stream.judged_seq.to_le_bytes());
    for values in [
        &state.tip_p_m[..],
        &state.tip_q_xyzw,
        &state.tip_v_mps,
        &[gripper.unwrap_or(f64::NAN), state.force_n],
    ] {
        put_floats(&mut out, values);
    }
    for values in [&state.q, &state.dq, &state.commanded_q] {
        put_floats(&mut out, &values[..joints]);
    }
    put_floats(
        &mut out,
        &[gripper.filter(|_| asked.has_gripper).map_or(f64::NAN, |_| asked.gripper)],
    );
    put_floats(&mut out, &asked.values[..joints.max(ASKED_VALUES_MIN)]);
    out.finish().unwrap_or_default()
}

impl Proprio {
    /// Bytes after the known fields are left for later versions, and ignored.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut proprio = Self::default();
        proprio.overwrite(payload).map(|()| proprio)
    }

    /// As `decode`, in place. After `None`, the fields are a mix of old and new.
    #[inline]
    pub fn overwrite(&mut self, payload: &[u8]) -> Option<()> {
        let mut input = Reader(payload);
        self.cycle = u64::from_le_bytes(input.array()?);
        let [joints, phase, verdict, flags, asked_kind, ..] = input.array::<8>()?;
        self.joints = joints.into();
        self.phase = try_cast(u32::from(phase)).ok()?;
        self.estop = flags & FLAG_ESTOP != 0;
        self.verdict = try_cast(u32::from(verdict)).ok()?;
        self.judged_seq = u64::from_le_bytes(input.array()?);
        self.asked_kind = try_cast(u32::from(asked_kind)).ok();
        for values in [&mut self.p_m[..], &mut self.q_xyzw, &mut self.v_mps] {
            take_floats(&mut input, values)?;
        }
        for value in [&mut self.gripper, &mut self.force_n] {
            *value = take_optional(&mut input)?;
        }
        for values in [&mut self.q, &mut self.dq, &mut self.commanded_q] {
            take_floats(&mut input, values.get_mut(..self.joints)?)?;
        }
        self.asked_gripper = take_optional(&mut input)?;
        take_floats(&mut input, &mut self.asked[..self.joints.max(ASKED_VALUES_MIN)])
    }
}

/// A setpoint whose values are finite and as many as its kind needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setpoint {
    pub kind: SetpointKind,
    /// `cycle` of the observation that this setpoint answers; 0 if none.
    pub basis_cycle: u64,
    count: usize,
    /// Only an impedance setpoint has more than the first row.
    rows: [[f64; MAX_JOINTS]; 4],
    gripper: Option<f64>,
}

/// Why a setpoint was refused.
pub type Refusal = (Verdict, Finding);

const MALFORMED: Refusal = (Verdict::Malformed, Finding { index: 0, seen: 0.0, limit: 0.0 });

impl Setpoint {
    /// Checks `values` for a robot with `joints` joints.
    #[inline]
    pub fn new(
        kind: SetpointKind,
        values: &[f64],
        gripper: Option<f64>,
        joints: usize,
    ) -> Result<Self, Refusal> {
        let count = row_length(kind, joints);
        let needed = count * rows_of(kind);
        if values.len() != needed {
            return Err((
                Verdict::WrongLength,
                Finding::new(0, values.len() as f64, needed as f64),
            ));
        }
        let sane = |value: &f64| value.abs() <= MAX_MAGNITUDE; // False for NaN.
        if let Some((index, value)) =
            values.iter().chain(&gripper).enumerate().find(|(_, value)| !sane(value))
        {
            return Err((Verdict::NotFinite, Finding::new(index, *value, MAX_MAGNITUDE)));
        }
        let mut setpoint =
            Self { kind, basis_cycle: 0, count, rows: [[0.0; MAX_JOINTS]; 4], gripper };
        setpoint
            .rows
            .iter_mut()
            .zip(values.chunks_exact(count))
            .for_each(|(row, values)| row[..count].copy_from_slice(values));
        Ok(setpoint)
    }

    /// The values, or an impedance setpoint's targets, padded with zeros.
    pub fn values(&self) -> &[f64; MAX_JOINTS] {
        &self.rows[0]
    }

    /// An impedance setpoint's stiffnesses, dampings and torques.
    pub fn gains(&self) -> [[f64; MAX_JOINTS]; 3] {
        let [_, gains @ ..] = self.rows;
        gains
    }

    pub fn gripper(&self) -> Option<f64> {
        self.gripper
    }

    #[inline]
    pub fn encode<'b>(&self, buffer: &'b mut [u8; MAX_SETPOINT_BYTES]) -> &'b [u8] {
        let (rows, flags) =
            (rows_of(self.kind), if self.gripper.is_some() { FLAG_GRIPPER } else { 0 });
        let mut out = Writer::new(buffer);
        out.put(&self.basis_cycle.to_le_bytes());
        out.put(&[self.kind as u8, (self.count * rows) as u8, flags, 0, 0, 0, 0, 0]);
        self.rows[..rows].iter().for_each(|row| put_floats(&mut out, &row[..self.count]));
        put_floats(&mut out, self.gripper.as_slice());
        out.finish().unwrap_or_default()
    }

    #[inline]
    pub fn decode(payload: &[u8], joints: usize) -> Result<Self, Refusal> {
        let mut input = Reader(payload);
        let basis_cycle = u64::from_le_bytes(input.array().ok_or(MALFORMED)?);
        // Reserved bits must be zero: a command that is only half understood must not run.
        let Some([kind, count, flags @ (0 | FLAG_GRIPPER), 0, 0, 0, 0, 0]) = input.array() else {
            return Err(MALFORMED);
        };
        let kind = try_cast(u32::from(kind)).map_err(|_| MALFORMED)?;
        let (mut values, mut gripper) =
            ([0.0; 4 * MAX_JOINTS], (flags == FLAG_GRIPPER).then_some(0.0));
        let values = values.get_mut(..count.into()).ok_or(MALFORMED)?;
        take_floats(&mut input, values).ok_or(MALFORMED)?;
        take_floats(&mut input, gripper.as_mut_slice())
            .filter(|()| input.0.is_empty())
            .ok_or(MALFORMED)?;
        let mut setpoint = Self::new(kind, values, gripper, joints)?;
        setpoint.basis_cycle = basis_cycle;
        Ok(setpoint)
    }
}

#[inline]
pub fn row_length(kind: SetpointKind, joints: usize) -> usize {
    match kind {
        SetpointKind::Twist => 6,
        SetpointKind::Pose => 7,
        _ => joints.clamp(1, MAX_JOINTS),
    }
}

fn rows_of(kind: SetpointKind) -> usize {
    if kind == SetpointKind::Impedance { 4 } else { 1 }
}

#[inline]
fn put_floats(out: &mut Writer, values: &[f64]) {
    values.iter().for_each(|value| out.put(&value.to_le_bytes()));
}

/// NaN stands for none.
#[inline]
fn take_optional(input: &mut Reader) -> Option<Option<f64>> {
    input.array().map(|bytes| Some(f64::from_le_bytes(bytes)).filter(|value| !value.is_nan()))
}

#[inline]
fn take_floats(input: &mut Reader, values: &mut [f64]) -> Option<()> {
    let (chunks, _) = input.slice(values.len() * 8)?.as_chunks();
    values.iter_mut().zip(chunks).for_each(|(value, bytes)| *value = f64::from_le_bytes(*bytes));
    Some(())
}
