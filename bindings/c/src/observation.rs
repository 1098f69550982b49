//! What a controller sees of the arm.

use crate::pointers::given;
use crate::session::AwpdRobot;
use crate::status::{AwpdStatus, run};
use awpd_client::Phase;
use std::mem::MaybeUninit;

pub const AWPD_MAX_JOINTS: usize = 16;

#[repr(C)]
pub enum AwpdPhase {
    Offline = 0,
    Idle = 1,
    Moving = 2,
    Servo = 3,
    Stopping = 4,
}

/// Joint values are in radians or metres, and the tip's are in the base frame.
#[repr(C)]
pub struct AwpdObservation {
    /// Control cycles since the daemon's start or the last reset.
    pub cycle: u64,
    /// When the arm was sampled, on the session clock.
    pub ts_mono_ns: u64,
    pub age_ns: u64,
    pub joint_count: usize,
    pub q: [f64; AWPD_MAX_JOINTS],
    pub dq: [f64; AWPD_MAX_JOINTS],
    /// What the limiter last sent to the drives.
    pub commanded_q: [f64; AWPD_MAX_JOINTS],
    /// The position that the running action asks for, before any limit; NaN if it asks for none.
    pub asked_q: [f64; AWPD_MAX_JOINTS],
    pub tip_p_m: [f64; 3],
    pub tip_q_xyzw: [f64; 4],
    pub tip_v_mps: [f64; 3],
    /// From 0 (closed) to 1; NaN unless the session may see a gripper.
    pub gripper: f64,
    /// At the tip; NaN unless the robot measures it.
    pub force_n: f64,
    pub phase: AwpdPhase,
    /// What became of the last setpoint: 1 is applied, 2 limited, and more a refusal, as
    /// docs/shm-binding.md lists them.
    pub verdict: u32,
    pub is_estop_engaged: bool,
}

/// Waits for an observation newer than the last one. It allocates nothing unless it fails.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_observe(
    robot: Option<&mut AwpdRobot>,
    observation: Option<&mut MaybeUninit<AwpdObservation>>,
) -> AwpdStatus {
    let padded =
        |values: &[f64]| std::array::from_fn(|joint| values.get(joint).copied().unwrap_or(0.0));
    run(|| {
        let (robot, place) = (given(robot, "robot")?, given(observation, "observation")?);
        let seen = robot.observed.insert(robot.robot.observe()?);
        place.write(AwpdObservation {
            cycle: seen.cycle(),
            ts_mono_ns: seen.ts_mono_ns,
            age_ns: seen.age.as_nanos() as u64,
            joint_count: seen.q().len(),
            q: padded(seen.q()),
            dq: padded(seen.dq()),
            commanded_q: padded(seen.commanded_q()),
            asked_q: seen.asked_q().map_or([f64::NAN; AWPD_MAX_JOINTS], padded),
            tip_p_m: seen.tip_p_m(),
            tip_q_xyzw: seen.tip_q_xyzw(),
            tip_v_mps: seen.tip_v_mps(),
            gripper: seen.gripper().unwrap_or(f64::NAN),
            force_n: seen.force_n().unwrap_or(f64::NAN),
            phase: match seen.phase() {
                Phase::Offline => AwpdPhase::Offline,
                Phase::Idle => AwpdPhase::Idle,
                Phase::Moving => AwpdPhase::Moving,
                Phase::Servo => AwpdPhase::Servo,
                Phase::Stopping => AwpdPhase::Stopping,
            },
            verdict: seen.verdict() as u32,
            is_estop_engaged: seen.is_estop_engaged(),
        });
        Ok(())
    })
}
