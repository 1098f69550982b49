//! Plans moves, and refuses those that cannot be followed. This runs in the gateway.

use crate::chain::Pose;
use crate::ik::{self, Linearised};
use crate::model::Model;
use crate::path::{Curve, MAX_PATH_KNOTS};
use crate::steer::{TIP_SPEED_SHARE, greatest_share};
use crate::{Joints, Vector3, explain};
use nalgebra::Rotation3;

/// A target on a wall, or at a joint's end, is approached to within this.
const WALL_MARGIN_M: f64 = 1e-4;
const JOINT_MARGIN: f64 = 1e-5;
/// How exactly inverse kinematics solves.
const SOLVED_M: f64 = 1e-7;
/// The share of each joint's acceleration and jerk for progress along the curve, and for its bends.
/// Together they leave the limiter room to stop.
const PROGRESS_SHARE: f64 = 0.7;
const BEND_SHARE: f64 = 0.2;
const SPEED_SHARE: f64 = 0.95;

#[derive(Clone, Debug)]
pub enum Target {
    /// A straight line of the tip. An arm with fewer than six joints may miss the orientation by so much.
    Pose { pose: Pose, max_turn_error_rad: f64 },
    /// A straight line through joint space.
    Joints(Joints),
}

impl Target {
    pub const DEFAULT_TURN_ERROR_RAD: f64 = 0.05;

    /// `None` unless the quaternion is of unit length.
    pub fn pose(p_m: [f64; 3], q_xyzw: [f64; 4]) -> Option<Self> {
        ik::pose(p_m, q_xyzw)
            .map(|pose| Self::Pose { pose, max_turn_error_rad: Self::DEFAULT_TURN_ERROR_RAD })
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub knots: Vec<Joints>,
    /// Limits on the first three derivatives of progress.
    pub progress_limits: [f64; 3],
    /// The target or the speed was over a limit, and was brought to it.
    pub clamped: bool,
}

impl Plan {
    pub fn end(&self) -> &Joints {
        &self.knots[self.knots.len() - 1]
    }

    /// Keeps every joint of a straight line through joint space at or under `speed`.
    pub fn slowed_to(mut self, speed: f64) -> Self {
        let rate = speed / (self.end() - self.knots[0]).amax();
        self.progress_limits[0] = self.progress_limits[0].min(rate);
        self
    }
}

/// The knots as they follow a request, each with its opening if there are `grips`.
pub fn knot_bytes(model: &Model, knots: &[Joints], grips: &[f64]) -> Vec<u8> {
    let rows = knots
        .iter()
        .enumerate()
        .map(|(index, knot)| knot.iter().take(model.joints.len()).chain(grips.get(index)));
    rows.flatten().flat_map(|value| value.to_le_bytes()).collect()
}

/// Why a move is refused, in words for the agent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfollowable(pub String);

struct Planner<'m> {
    model: &'m Model,
    from: Joints,
    /// Each guarded point at `from`.
    starts_m: Vec<Vector3>,
    clamped: bool,
}

/// Plans a move from rest at `from`.
pub fn plan(
    model: &Model,
    from: &Joints,
    target: &Target,
    max_velocity_mps: Option<f64>,
) -> Result<Plan, Unfollowable> {
    let starts_m = model.guards.iter().map(|guard| guard.chain.position(from)).collect();
    let mut planner = Planner { model, from: *from, starts_m, clamped: false };
    let speed_mps = planner.speed_mps(max_velocity_mps)?;
    let knots = match target {
        Target::Pose { pose, max_turn_error_rad } => planner.line_to(pose, *max_turn_error_rad)?,
        Target::Joints(q) => planner.joints_to(&model.unwrapped(from, *q))?,
    };
    let progress_limits = planner.pace(&knots, speed_mps)?;
    Ok(Plan { knots, progress_limits, clamped: planner.clamped })
}

impl Planner<'_> {
    fn over_limit(&mut self, why: String) -> Result<(), Unfollowable> {
        self.model.on_violation.judge(Some(Unfollowable(why)), &mut self.clamped)
    }

    fn speed_mps(&mut self, asked_mps: Option<f64>) -> Result<f64, Unfollowable> {
        let limit_mps = self
            .model
            .envelope
            .as_ref()
            .map_or(f64::INFINITY, |envelope| envelope.max_velocity_mps);
        let asked_mps = asked_mps.unwrap_or(limit_mps);
        if asked_mps > limit_mps {
            self.over_limit(format!(
                "max_velocity_mps is {asked_mps}; ask for {limit_mps} or less"
            ))?;
        }
        Ok(asked_mps.min(limit_mps * TIP_SPEED_SHARE))
    }

    fn joints_to(&mut self, target: &Joints) -> Result<Vec<Joints>, Unfollowable> {
        if let Some(finding) = self.model.range_breach(&self.from, target) {
            let why = explain::joint_range(self.model, &finding);
            // Clamping degrees that were sent as radians would drive the arm to its end stops.
            if (finding.seen - finding.limit).abs() > self.model.max_setpoint_jump {
                return Err(Unfollowable(why));
            }
            self.over_limit(why)?;
        }
        Ok(vec![self.from, self.model.within_range(&self.from, target, JOINT_MARGIN)])
    }

    fn line_to(
        &mut self,
        target: &Pose,
        max_turn_error_rad: f64,
    ) -> Result<Vec<Joints>, Unfollowable> {
        let model = self.model;
        let mut here = Linearised::at(model, &self.from);
        let start = here.pose;
        let mut target = *target;
        target.translation.vector =
            self.inside_box(&start.translation.vector, &target.translation.vector)?;
        let whole = ik::between(&start, &target);
        let (shift, turn) = (whole.fixed_rows::<3>(0), whole.fixed_rows::<3>(3));
        let intervals = (shift.norm() / (0.02 * model.reach_m())).max(turn.norm() / 0.08);
        let intervals = (intervals.ceil() as usize).clamp(4, MAX_PATH_KNOTS - 1);

        let mut knots = Vec::with_capacity(intervals + 1);
        knots.push(self.from);
        for index in 1..=intervals {
            let share = index as f64 / intervals as f64;
            let rotation = Rotation3::new(turn * share) * start.rotation;
            let waypoint =
                Pose::from_parts((start.translation.vector + shift * share).into(), rotation);
            let previous = knots[index - 1];
            let step = here.solve_homeward(model, &previous, &ik::between(&here.pose, &waypoint));
            let unfollowable = |why: &str| {
                Unfollowable(format!(
                    "{:.0}% along the straight line, {why}; choose another pose or use move_joints",
                    share * 100.0
                ))
            };
            let q;
            (q, here) = converge(model, previous + step, &waypoint)
                .filter(|(q, _)| (q - previous).amax() < 0.5)
                .ok_or_else(|| unfollowable("the pose is out of reach or singular"))?;
            if let Some(finding) = model.range_breach(&self.from, &q) {
                return Err(unfollowable(&explain::joint_range(model, &finding)));
            }
            knots.push(q);
        }
        let missed_rad = ik::between(&here.pose, &target).fixed_rows::<3>(3).norm();
        if missed_rad > max_turn_error_rad.max(1e-5) {
            return Err(Unfollowable(format!(
                "with {} joints the nearest orientation there is {:.4?}, {missed_rad:.3} rad away; \
                     ask for that, or raise max_orientation_error_rad",
                model.joints.len(),
                crate::chain::quaternion(&here.pose)
            )));
        }
        Ok(knots)
    }

    fn inside_box(
        &mut self,
        start_m: &Vector3,
        target_m: &Vector3,
    ) -> Result<Vector3, Unfollowable> {
        let Some(envelope) = &self.model.envelope else { return Ok(*target_m) };
        if let Some(finding) = envelope.breach(0, Some(start_m), target_m) {
            self.over_limit(explain::outside_box(self.model, &finding))?;
        }
        Ok(envelope.nearest(start_m, target_m, WALL_MARGIN_M))
    }

    /// Checks a guarded point between two samples, halving the way where it may cut a keep-out box.
    fn check_way(
        &self,
        curve: &Curve,
        guard: usize,
        span: [f64; 2],
        [first, last]: [Vector3; 2],
        halvings: u32,
    ) -> Result<(), Unfollowable> {
        let Some(envelope) = &self.model.envelope else { return Ok(()) };
        if let Some(finding) = envelope.breach(guard, Some(&self.starts_m[guard]), &last) {
            let why = explain::outside_box(self.model, &finding);
            return Err(Unfollowable(format!("on the way, {why}; move in steps that stay clear")));
        }
        if halvings == 0
            || envelope.including(&self.starts_m[guard]).separates(&first, &last, |_, _| true)
        {
            return Ok(());
        }
        let progress = span[0].midpoint(span[1]);
        let middle = self.model.guards[guard].chain.position(&curve.at(progress).q);
        self.check_way(curve, guard, [span[0], progress], [first, middle], halvings - 1)?;
        self.check_way(curve, guard, [progress, span[1]], [middle, last], halvings - 1)
    }

    /// Checks the curve against the walls, and finds how fast its most demanding point may be passed.
    fn pace(&self, knots: &[Joints], speed_mps: f64) -> Result<[f64; 3], Unfollowable> {
        let (model, rates) = (self.model, &self.model.rates);
        let mut curve = Curve::with_capacity(knots.len());
        curve.fit(knots.iter().copied());
        let sweep_m = (knots[knots.len() - 1] - knots[0]).abs().dot(&model.guards[0].levers_m);
        let samples = match knots.len() {
            2 => ((sweep_m / (0.005 * model.reach_m())) as usize).clamp(8, 2000),
            count => count - 1,
        };
        // Even a move of no length takes a few cycles, which keeps the limits finite.
        let [mut rate, mut acceleration, mut jerk] = [1e2_f64, 1e4, 1e6];
        let (mut bend_share, mut last_points_m) = (0.0_f64, self.starts_m.clone());
        for index in 0..=samples {
            let point = curve.at(index as f64 / samples as f64);
            let mut fastest_mps = 0.0_f64;
            for (guard, last) in last_points_m.iter_mut().enumerate() {
                let point = model.guards[guard].chain.tip(&point.q, &point.tangent);
                let span =
                    [index.saturating_sub(1), index].map(|index| index as f64 / samples as f64);
                self.check_way(
                    &curve,
                    guard,
                    span,
                    [std::mem::replace(last, point.p_m), point.p_m],
                    8,
                )?;
                fastest_mps = fastest_mps.max(point.v_mps.norm());
            }
            let room = |values: &Joints, limits: &Joints| greatest_share(values, limits).recip();
            rate = rate
                .min(speed_mps / fastest_mps)
                .min(SPEED_SHARE * room(&point.tangent, &rates.velocity))
                .min((BEND_SHARE * room(&point.bend, &rates.acceleration)).sqrt())
                .min(libm::cbrt(BEND_SHARE * 0.5 * room(&point.twist, &rates.jerk)));
            acceleration =
                acceleration.min(PROGRESS_SHARE * room(&point.tangent, &rates.acceleration));
            jerk = jerk.min(PROGRESS_SHARE * room(&point.tangent, &rates.jerk));
            bend_share = bend_share.max(room(&point.bend, &rates.jerk).recip());
        }
        // Speeding up through a bend takes jerk too: 3 · bend · rate · acceleration.
        acceleration = acceleration.min(BEND_SHARE / (3.0 * bend_share * rate));
        Ok([rate, acceleration, jerk])
    }
}

/// Newton's method, from a guess that is close already.
fn converge(model: &Model, mut q: Joints, target: &Pose) -> Option<(Joints, Linearised)> {
    const ITERATIONS_MAX: usize = 40;
    for _ in 0..ITERATIONS_MAX {
        let here = Linearised::at(model, &q);
        let error = ik::between(&here.pose, target);
        if here.length_m(&error) < SOLVED_M {
            return Some((q, here));
        }
        q += here.solve_strictly(&error);
    }
    None
}
