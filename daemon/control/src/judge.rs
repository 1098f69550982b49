//! Holds a well-formed setpoint against the robot's limits.

use crate::chain::Pose;
use crate::compliance::Gains;
use crate::ik::{self, Linearised, Twist};
use crate::limiter::Limiter;
use crate::model::Model;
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

/// Collects the limits that a setpoint is over.
pub struct Judge<'m> {
    model: &'m Model,
    limiter: &'m Limiter,
    /// The setpoint was over a limit under `clamp`.
    pub clamped: bool,
}

impl<'m> Judge<'m> {
    pub fn new(model: &'m Model, limiter: &'m Limiter) -> Self {
        Self { model, limiter, clamped: false }
    }

    fn over_limit(&mut self, verdict: Verdict, finding: Option<Finding>) -> Result<(), Refusal> {
        self.model.on_violation.judge(finding.map(|it| (verdict, it)), &mut self.clamped)
    }

    fn overspeed(&mut self, speed: Option<Finding>) -> Result<(), Refusal> {
        self.over_limit(
            Verdict::TipSpeed,
            speed.filter(|speed| speed.seen > speed.limit + TOLERANCE),
        )
    }

    pub fn goal(&mut self, setpoint: &Setpoint) -> Result<Goal, Refusal> {
        let (model, values, now) = (self.model, setpoint.values(), &self.limiter.command().q);
        let first_three = Vector3::new(values[0], values[1], values[2]);
        match setpoint.kind {
            SetpointKind::Position | SetpointKind::Impedance => {
                let target = model.unwrapped(now, Joints::from(*values));
                refuse_jump(model, &(target - now))?;
                self.over_limit(Verdict::JointRange, model.range_breach(now, &target))?;
                self.over_limit(Verdict::OutsideBox, model.wall_breach(Some(now), &target))?;
                Ok(Goal::Position(model.within_range(now, &target, 2.0 * steer::JOINT_STANDOFF)))
            }
            SetpointKind::Velocity => {
                let velocity = Joints::from(*values);
                self.over_limit(Verdict::JointSpeed, model.overspeed(&velocity))?;
                self.overspeed(model.fastest_point(now, &velocity))?;
                Ok(Goal::Velocity(velocity))
            }
            SetpointKind::Twist => {
                self.overspeed(model.envelope.as_ref().map(|envelope| {
                    Finding::new(0, first_three.norm(), envelope.max_velocity_mps)
                }))?;
                Ok(Goal::Twist(ik::twist(
                    &first_three,
                    &Vector3::new(values[3], values[4], values[5]),
                )))
            }
            SetpointKind::Pose => {
                let mut target =
                    ik::pose(first_three.into(), [values[3], values[4], values[5], values[6]])
                        .ok_or((Verdict::Malformed, Finding::default()))?;
                let (here, error) = Linearised::towards(model, now, &target);
                refuse_jump(model, &here.solve(&error))?;
                // Damping shrinks the step to a very distant pose, so the distance is judged too.
                refuse_jump(
                    model,
                    &Joints::ith(0, error.fixed_rows::<3>(0).norm() / model.reach_m()),
                )?;
                if let Some(envelope) = &model.envelope {
                    let tip_m = self.limiter.tip_m();
                    self.over_limit(
                        Verdict::OutsideBox,
                        envelope.breach(0, Some(tip_m), &first_three),
                    )?;
                    target.translation.vector =
                        envelope.nearest(tip_m, &first_three, steer::WALL_STANDOFF_M);
                }
                Ok(Goal::Pose(target))
            }
        }
    }

    /// The gripper's opening, if the setpoint has one.
    pub fn grip(&mut self, setpoint: &Setpoint) -> Result<Option<f64>, Refusal> {
        let outside = setpoint.gripper().filter(|grip| !(0.0..=1.0).contains(grip));
        self.over_limit(Verdict::GripperRange, outside.map(|grip| Finding::new(0, grip, 1.0)))?;
        Ok(setpoint.gripper().map(|grip| grip.clamp(0.0, 1.0)))
    }

    /// The gains of an impedance setpoint.
    pub fn gains(&mut self, setpoint: &Setpoint) -> Result<Gains, Refusal> {
        let model = self.model;
        let limits =
            model.torque_limits.as_ref().ok_or((Verdict::WrongKind, Finding::default()))?;
        let [stiffness, damping, torque] = setpoint.gains().map(Joints::from);
        let mut within = |verdict, values: Joints, min: Joints, max: &Joints| {
            let inside = values.sup(&min).inf(max);
            let joint = (values - inside).iamax();
            self.over_limit(
                verdict,
                (values != inside).then(|| Finding::new(joint, values[joint], inside[joint])),
            )
            .map(|()| inside)
        };
        let stiffness_nmprad =
            within(Verdict::Stiffness, stiffness, Joints::zeros(), &limits.stiffness_nmprad)?;
        let damping_nmsprad =
            within(Verdict::Damping, damping, Joints::zeros(), &limits.damping_nmsprad)?;
        let mut feed_forward_nm =
            within(Verdict::Torque, torque, -limits.torque_nm, &limits.torque_nm)?;
        if let Some(max_n) = model.envelope.as_ref().and_then(|envelope| envelope.max_force_n) {
            let force_n =
                Linearised::at(model, &self.limiter.command().q).force_n(&feed_forward_nm);
            self.over_limit(
                Verdict::Force,
                (force_n > max_n).then(|| Finding::new(0, force_n, max_n)),
            )?;
            feed_forward_nm *= (max_n / force_n).min(1.0);
        }
        Ok(Gains { stiffness_nmprad, damping_nmsprad, feed_forward_nm })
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
