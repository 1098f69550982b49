//! Moves, chunks and streams.

use crate::pointers::{array, given};
use crate::session::AwpdRobot;
use crate::status::{AwpdStatus, run};
use awpd_client::{Action, Chunk, Error, Setpoint, Timing};
use std::time::Duration;

/// Moves all joints together, and returns once they have arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awpd_move_joints(
    robot: Option<&mut AwpdRobot>,
    q: *const f64,
    count: usize,
) -> AwpdStatus {
    // SAFETY: the caller vouches for the array.
    run(|| given(robot, "robot")?.robot.move_joints(unsafe { array(q, count, "q") }?))
}

/// Moves the tip in a straight line, and returns once it has arrived. `pose` has seven values: the
/// position in metres, and the quaternion as x, y, z, w.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awpd_move_to_pose(
    robot: Option<&mut AwpdRobot>,
    pose: *const f64,
    count: usize,
) -> AwpdStatus {
    run(|| {
        // SAFETY: the caller vouches for the array.
        let [x, y, z, q_xyzw @ ..] = exactly::<7>(unsafe { array(pose, count, "pose") }?)?;
        given(robot, "robot")?.robot.move_to_pose([x, y, z], q_xyzw)
    })
}

fn exactly<const N: usize>(values: &[f64]) -> Result<[f64; N], Error> {
    values
        .try_into()
        .map_err(|_| Error::Invalid(format!("{} values, where {N} are needed", values.len())))
}

/// Starts `points` joint vectors, one after another in `q` and `dt_s` apart, and returns at once.
/// The first is for the moment of the last observation. `gripper` is NULL or has an opening for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awpd_follow_chunk(
    robot: Option<&mut AwpdRobot>,
    q: *const f64,
    gripper: *const f64,
    points: usize,
    dt_s: f64,
    blend: bool,
) -> AwpdStatus {
    run(|| {
        let AwpdRobot { robot, observed, .. } = given(robot, "robot")?;
        let basis =
            observed.as_ref().ok_or_else(|| Error::Invalid("call awpd_observe first".into()))?;
        let dt = Duration::try_from_secs_f64(dt_s)
            .map_err(|_| Error::Invalid(format!("dt_s is {dt_s}")))?;
        // SAFETY: the caller vouches for both arrays.
        let (q, gripper) = unsafe {
            (
                array(q, points * basis.q().len(), "q")?,
                (!gripper.is_null()).then(|| array(gripper, points, "gripper")),
            )
        };
        robot.start(Action::FollowChunk(Chunk {
            basis,
            delay: Duration::ZERO,
            q,
            dt,
            gripper: gripper.transpose()?,
            blend,
        }))
    })
}

/// Waits for the last action to end.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_wait(robot: Option<&mut AwpdRobot>) -> AwpdStatus {
    run(|| given(robot, "robot")?.robot.wait())
}

fn timing(same_cycle: bool) -> Timing {
    if same_cycle { Timing::SameCycle } else { Timing::NextCycle }
}

/// Starts a stream. From now on, send at least once per stream watchdog. With `same_cycle`, a
/// setpoint that is sent within 150 µs takes effect in the cycle whose observation it answers.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_servo(robot: Option<&mut AwpdRobot>, same_cycle: bool) -> AwpdStatus {
    run(|| given(robot, "robot")?.robot.servo(timing(same_cycle)))
}

/// As `awpd_servo`, for setpoints of the kind AWPD_IMPEDANCE.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_impedance(robot: Option<&mut AwpdRobot>, same_cycle: bool) -> AwpdStatus {
    run(|| given(robot, "robot")?.robot.start(Action::Impedance(timing(same_cycle))))
}

/// A position for each joint.
pub const AWPD_POSITION: u32 = 1;
/// A velocity for each joint.
pub const AWPD_VELOCITY: u32 = 2;
/// The tip's linear and then angular velocity: six values.
pub const AWPD_TWIST: u32 = 3;
/// The tip's pose, as for `awpd_move_to_pose`.
pub const AWPD_POSE: u32 = 4;
/// A position for each joint, then a stiffness, a damping and a torque for each.
pub const AWPD_IMPEDANCE: u32 = 5;

/// Hands the daemon a setpoint of one of the kinds above, without waiting. `gripper` is NULL, or
/// points to an opening from 0 (closed) to 1. It allocates nothing unless it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awpd_send(
    robot: Option<&mut AwpdRobot>,
    kind: u32,
    values: *const f64,
    count: usize,
    gripper: Option<&f64>,
) -> AwpdStatus {
    run(|| {
        // SAFETY: the caller vouches for the array.
        let values = unsafe { array(values, count, "values") }?;
        let setpoint = match kind {
            AWPD_POSITION => Setpoint::Position(values),
            AWPD_VELOCITY => Setpoint::Velocity(values),
            AWPD_TWIST => exactly::<6>(values)
                .map(|[x, y, z, w_radps @ ..]| Setpoint::Twist { v_mps: [x, y, z], w_radps })?,
            AWPD_POSE => exactly::<7>(values)
                .map(|[x, y, z, q_xyzw @ ..]| Setpoint::Pose { p_m: [x, y, z], q_xyzw })?,
            AWPD_IMPEDANCE => {
                let row = |index| &values[count * index / 4..count * (index + 1) / 4];
                Setpoint::Impedance {
                    q_rad: row(0),
                    stiffness_nmprad: row(1),
                    damping_nmsprad: row(2),
                    torque_nm: row(3),
                }
            }
            _ => return Err(Error::Invalid(format!("{kind} is no kind of setpoint"))),
        };
        given(robot, "robot")?.robot.send_with_gripper(setpoint, gripper.copied())
    })
}
