//! Holds a well-formed setpoint against the robot's limits.

use crate::chain::Pose;
use crate::ik::{self, Linearised, Twist};
use crate::limiter::Limiter;
use crate::model::{Model, OnViolation};
use crate::{Joints, Vector3, steer};
use awpd_proto::packed::{Refusal, Setpoint, SetpointKind};
use awpd_shm_layout::records::{Finding, Verdict};

/// Lets a setpoint that is exactly at a limit pass in spite of the sender's rounding.
const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy)]
pub enum Goal {
    Position(Joints),
    Velocity(Joints),
    Twist(Twist),
    Pose(Pose),
}

/// The goal to steer towards, and whether the setpoint was over a limit under `clamp`.
pub fn judge(
    model: &Model,
    limiter: &Limiter,
    setpoint: &Setpoint,
) -> Result<(Goal, bool), Refusal> {
    let (values, now) = (setpoint.values(), &limiter.command().q);
    let first_three = Vector3::new(values[0], values[1], values[2]);
    let (goal, breach) = match setpoint.kind {
        SetpointKind::Position => {
            let target = Joints::from(*values);
            refuse_jump(model, &(target - now))?;
            let breach =
                (model.range_breach(now, &target).map(|finding| (Verdict::JointRange, finding)))
                    .or_else(|| outside_box(model, limiter, &model.chain.position(&target)));
            (Goal::Position(model.within_range(now, &target, 2.0 * steer::JOINT_STANDOFF)), breach)
        }
        SetpointKind::Velocity => {
            let velocity = Joints::from(*values);
            let breach = joint_overspeed(model, &velocity)
                .or_else(|| tip_overspeed(model, &model.chain.tip(now, &velocity).v_mps));
            (Goal::Velocity(velocity), breach)
        }
        SetpointKind::Twist => {
            let angular = Vector3::new(values[3], values[4], values[5]);
            (Goal::Twist(ik::twist(&first_three, &angular)), tip_overspeed(model, &first_three))
        }
        SetpointKind::Pose => {
            let mut target =
                ik::pose(first_three.into(), [values[3], values[4], values[5], values[6]])
                    .ok_or((Verdict::Malformed, Finding::default()))?;
            let here = Linearised::at(model, now);
            let error = ik::between(&here.pose, &target);
            refuse_jump(model, &here.solve(&error))?;
            let breach = outside_box(model, limiter, &first_three);
            if let Some(envelope) = &model.envelope {
                let inner =
                    envelope.keep_in.shrunk(steer::WALL_STANDOFF_M).including(limiter.tip_m());
                target.translation.vector = inner.nearest(&first_three);
            }
            (Goal::Pose(target), breach)
        }
    };
    match (breach, model.on_violation) {
        (Some(refusal), OnViolation::Reject) => Err(refusal),
        _ => Ok((goal, breach.is_some())),
    }
}

/// A distant position is a mistake under either policy: a frame of zeros, or degrees.
fn refuse_jump(model: &Model, step: &Joints) -> Result<(), Refusal> {
    let index = step.iamax();
    if step[index].abs() <= model.max_setpoint_jump {
        return Ok(());
    }
    Err((Verdict::Jump, Finding::new(index, step[index], model.max_setpoint_jump)))
}

fn outside_box(model: &Model, limiter: &Limiter, point_m: &Vector3) -> Option<Refusal> {
    Some((Verdict::OutsideBox, model.envelope?.keep_in.breach(limiter.tip_m(), point_m)?))
}

fn joint_overspeed(model: &Model, velocity: &Joints) -> Option<Refusal> {
    model.joints.iter().zip(velocity).enumerate().find_map(|(index, (joint, velocity))| {
        let finding = Finding::new(index, *velocity, joint.max_velocity);
        (velocity.abs() > joint.max_velocity + TOLERANCE).then_some((Verdict::JointSpeed, finding))
    })
}

fn tip_overspeed(model: &Model, v_mps: &Vector3) -> Option<Refusal> {
    let finding = Finding::new(0, v_mps.norm(), model.envelope?.max_velocity_mps);
    (finding.seen > finding.limit + TOLERANCE).then_some((Verdict::TipSpeed, finding))
}
