//! Turns the real-time side's plain data into words: the value, the limit and the remedy.

use crate::envelope::guard_and_wall;
use crate::model::Model;
use awpd_shm_layout::records::{Finding, StopCause, Verdict};

/// The joint's quoted name, and its unit.
fn joint(model: &Model, finding: &Finding) -> (String, &'static str) {
    match model.joints.get(finding.index as usize) {
        Some(joint) => (format!("joint {:?}", joint.name), joint.unit()),
        None => (format!("joint {}", finding.index), "rad"),
    }
}

fn degrees_hint(unit: &str, value: f64) -> &'static str {
    if unit == "rad" && value.abs() > std::f64::consts::TAU {
        " (degrees instead of radians?)"
    } else {
        ""
    }
}

pub fn joint_range(model: &Model, finding: &Finding) -> String {
    let ((joint, unit), Finding { seen, limit, .. }) = (joint(model, finding), finding);
    format!(
        "{joint} at {seen:.4} {unit} is past its limit of {limit} {unit}{}",
        degrees_hint(unit, *seen)
    )
}

fn joint_speed(model: &Model, finding: &Finding) -> String {
    let ((joint, unit), Finding { seen, limit, .. }) = (joint(model, finding), finding);
    format!("{joint} at {seen:.3} {unit}/s is over its limit of {limit} {unit}/s")
}

fn point(model: &Model, guard: usize) -> String {
    model
        .guards
        .get(guard)
        .filter(|_| guard > 0)
        .map_or("the tip".into(), |guard| format!("link {:?}", guard.link))
}

pub fn outside_box(model: &Model, finding: &Finding) -> String {
    let ((guard, wall), Finding { seen, limit, .. }) = (guard_and_wall(finding), finding);
    let point = point(model, guard);
    match ["x", "y", "z"].get(wall) {
        Some(axis) => {
            format!("{point} at {axis} = {seen:.4} m is outside the box, which ends at {limit} m")
        }
        None => format!("{point} is {seen:.4} m inside keep-out box {}", wall - 2),
    }
}

fn tip_speed(model: &Model, Finding { index, seen, limit }: &Finding) -> String {
    format!("{} at {seen:.3} m/s is over its limit of {limit} m/s", point(model, *index as usize))
}

fn force(Finding { seen, limit, .. }: &Finding) -> String {
    format!("a force of {seen:.1} N at the tip is over the limit of {limit} N")
}

/// Why a setpoint was refused.
pub fn refusal(model: &Model, verdict: Verdict, finding: &Finding) -> String {
    let Finding { index, seen, limit } = finding;
    match verdict {
        Verdict::None | Verdict::Applied | Verdict::Limited => "it was not refused".into(),
        Verdict::NoStream => "no servo action is executing; submit one first".into(),
        Verdict::Malformed => {
            "it is malformed; send exactly one kind of setpoint, with any quaternion of unit length"
                .into()
        }
        Verdict::WrongLength => format!("it has {seen} values; send {limit}"),
        Verdict::NotFinite => {
            format!("value {index} is {seen:?}; send finite numbers within ±{limit:e}")
        }
        Verdict::OutOfOrder => format!("its seq is {seen}, after {limit}; seq must keep rising"),
        Verdict::Stale => format!("it was {seen:.0} ms old, and the limit is {limit} ms"),
        Verdict::FromFuture => {
            format!("it is stamped {seen:.0} ms in the future; stamp it on the session clock")
        }
        Verdict::Jump => {
            let (joint, unit) = joint(model, finding);
            format!(
                "it is {seen:.3} {unit} from the position before it in {joint}{}, and \
                 max_setpoint_jump_rad is {limit}; get near with move_joints first",
                degrees_hint(unit, *seen)
            )
        }
        Verdict::WrongKind => {
            "impedance setpoints go with the impedance action, and all others with servo".into()
        }
        Verdict::NoGripper => {
            "it sets the gripper; bind the gripper too, with gripper_move granted".into()
        }
        Verdict::GripperRange => format!("gripper is {seen}; give 0 (closed) to 1 (open)"),
        Verdict::Stiffness | Verdict::Damping | Verdict::Torque => {
            let what = format!("{verdict:?}").to_lowercase();
            format!(
                "the {what} of {} is {seen}, past its limit of {limit}",
                joint(model, finding).0
            )
        }
        Verdict::Force => format!("its torques amount to {}", force(finding)),
        Verdict::JointRange => joint_range(model, finding),
        Verdict::JointSpeed => joint_speed(model, finding),
        Verdict::OutsideBox => outside_box(model, finding),
        Verdict::TipSpeed => tip_speed(model, finding),
    }
}

/// Why a robot was stopped.
pub fn stop(model: &Model, cause: StopCause, finding: &Finding) -> String {
    let Finding { index, seen, limit } = finding;
    match cause {
        StopCause::None => "it has not been stopped".into(),
        StopCause::Requested => "its action was cancelled or ended".into(),
        StopCause::AgentWord => "the agent set its stop word".into(),
        StopCause::StreamWatchdog => format!("no valid setpoint came for {limit} ms"),
        StopCause::SessionWatchdog => {
            "the agent was silent on the control channel for watchdog_ms".into()
        }
        StopCause::GatewayLost => "the gateway died or froze".into(),
        StopCause::EStop => "the e-stop is engaged; an operator can run `awpd release`".into(),
        StopCause::Shutdown => "the daemon is shutting down".into(),
        StopCause::OutsideBox => format!("measured: {}", outside_box(model, finding)),
        StopCause::TipSpeed => format!("measured: {}", tip_speed(model, finding)),
        StopCause::JointRange => format!("measured: {}", joint_range(model, finding)),
        StopCause::JointSpeed => format!("measured: {}", joint_speed(model, finding)),
        StopCause::Force => format!("measured: {}", force(finding)),
        StopCause::TrackingError => {
            let (joint, unit) = joint(model, finding);
            format!(
                "{joint} is {seen:.3} {unit} from its command, and the limit is {limit}; look for a collision"
            )
        }
        StopCause::BadSample => {
            format!("the driver's state of {} is not finite", joint(model, finding).0)
        }
        StopCause::DriverFault => match model.fault_names.get(*index as usize) {
            Some(name) => format!("the robot reports: {name}"),
            None => format!("the robot reports fault {index}"),
        },
        StopCause::DriverSilent => {
            "the driver has no recent state; check the robot's power and cable".into()
        }
        StopCause::LoopStalled => {
            format!("the control loop stalled for {seen:.0} ms, and the driver allows {limit} ms")
        }
        StopCause::JournalFull => "the audit log cannot keep up; check its disk".into(),
        StopCause::PathBlocked => {
            "a limit blocked the path; choose a target further from the limits".into()
        }
        StopCause::BadRequest => "the gateway sent an invalid request".into(),
    }
}
