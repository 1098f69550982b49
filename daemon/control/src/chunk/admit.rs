//! Checks a chunk against the limits, and smooths it. This runs in the gateway.

use crate::model::Model;
use crate::plan::Unfollowable;
use crate::{Joints, explain, steer};
use awpd_shm_layout::records::{Finding, Verdict};
use nalgebra::{Matrix3, Vector3};

/// A policy's points are noisy, and a spline through them would ask for far more jerk than any
/// arm has. They are fitted with parabolas over about this long, which delays nothing.
const SMOOTHING_S: f64 = 0.04;
/// After that, closer knots would add nothing.
const KNOT_SPACING_MIN_S: f64 = 0.01;

#[derive(Clone, Debug)]
pub struct Points {
    /// At least one.
    pub q: Vec<Joints>,
    /// The gripper's opening at each point, or none.
    pub grips: Vec<f64>,
    pub dt_s: f64,
}

#[derive(Clone, Debug)]
pub struct Prepared {
    /// Evenly spaced over `duration_s`; at least two.
    pub knots: Vec<Joints>,
    pub grips: Vec<f64>,
    pub duration_s: f64,
    pub clamped: bool,
}

/// `command` is where the robot is told to be, and `past_s` how much of the chunk is past already.
pub fn prepare(
    model: &Model,
    command: &Joints,
    points: &Points,
    past_s: f64,
) -> Result<Prepared, Unfollowable> {
    let refusal = |index: usize, verdict, finding: &Finding| {
        Unfollowable(format!("point {index}: {}", explain::refusal(model, verdict, finding)))
    };
    let mut clamped = false;
    let mut over_limit = |index, verdict, finding: Option<Finding>| {
        model.on_violation.judge(finding, &mut clamped).map_err(|it| refusal(index, verdict, &it))
    };

    let current = ((past_s / points.dt_s).round() as usize).min(points.q.len() - 1);
    let mut q = unwrapped(model, command, &points.q, current);
    // A distant point is a mistake under either policy. A slow chunk may stride as far as the joint can.
    let strides =
        (model.rates.velocity * points.dt_s).map(|stride| stride.max(model.max_setpoint_jump));
    let steps = (1..q.len()).map(|index| (index, q[index] - q[index - 1]));
    for (index, step) in [(current, q[current] - command)].into_iter().chain(steps) {
        if let Some(joint) =
            (0..model.joints.len()).find(|joint| step[*joint].abs() > strides[*joint])
        {
            return Err(refusal(
                index,
                Verdict::Jump,
                &Finding::new(joint, step[joint], model.max_setpoint_jump),
            ));
        }
    }
    for (index, q) in q.iter_mut().enumerate() {
        if index >= current {
            over_limit(index, Verdict::JointRange, model.range_breach(command, q))?;
            over_limit(index, Verdict::OutsideBox, model.wall_breach(Some(command), q))?;
        }
        *q = model.within_range(command, q, 2.0 * steer::JOINT_STANDOFF);
    }
    let outside = points.grips.iter().position(|grip| !(0.0..=1.0).contains(grip));
    outside.into_iter().try_for_each(|index| {
        over_limit(index, Verdict::GripperRange, Some(Finding::new(0, points.grips[index], 1.0)))
    })?;

    let last = q.len() - 1;
    let duration_s = last.max(1) as f64 * points.dt_s;
    let intervals = ((duration_s / KNOT_SPACING_MIN_S) as usize).clamp(1, last.max(1));
    let place = |knot: usize| (knot * last) as f64 / intervals as f64;
    let mut knots: Vec<_> =
        (0..intervals).map(|knot| smoothed(&q, place(knot), SMOOTHING_S / points.dt_s)).collect();
    let speed_per_step = intervals as f64 / duration_s;
    for (knot, pair) in
        knots.windows(2).enumerate().filter(|(knot, _)| place(*knot) >= current as f64)
    {
        let (index, dq) = (place(knot) as usize, (pair[1] - pair[0]) * speed_per_step);
        over_limit(index, Verdict::JointSpeed, model.overspeed(&dq))?;
        let fastest = model.fastest_point(&((pair[0] + pair[1]) * 0.5), &dq);
        over_limit(index, Verdict::TipSpeed, fastest.filter(|speed| speed.seen > speed.limit))?;
    }
    knots.push(q[last]);
    let grips = (0..=intervals)
        .filter_map(|knot| Some(points.grips.get(place(knot).round() as usize)?.clamp(0.0, 1.0)));
    Ok(Prepared { knots, grips: grips.collect(), duration_s, clamped })
}

/// Continuous joints carry on the short way, and meet `command` at the point `current`.
fn unwrapped(model: &Model, command: &Joints, points: &[Joints], current: usize) -> Vec<Joints> {
    let mut q = points.to_vec();
    for index in 1..q.len() {
        q[index] = model.unwrapped(&q[index - 1], q[index]);
    }
    let turns = model.unwrapped(command, q[current]) - q[current];
    q.iter().map(|q| q + turns).collect()
}

/// The value at `place` of a parabola fitted to the points about it, weighted by a bell of `width`.
fn smoothed(q: &[Joints], place: f64, width: f64) -> Joints {
    let window = (place - 3.0 * width).ceil().max(0.0) as usize
        ..((place + 3.0 * width) as usize + 1).min(q.len());
    let terms = window.clone().map(|index| {
        let x = (index as f64 - place) / width;
        (index, libm::exp(-0.5 * x * x), Vector3::new(1.0, x, x * x))
    });
    let terms: Vec<_> = terms.collect();
    let moments: Matrix3<f64> =
        terms.iter().map(|(_, weight, powers)| powers * powers.transpose() * *weight).sum();
    match moments.cholesky().filter(|_| window.len() > 3) {
        Some(factors) => {
            let row = factors.solve(&Vector3::x());
            terms.iter().map(|(index, weight, powers)| q[*index] * (weight * row.dot(powers))).sum()
        }
        None => q[place.round() as usize],
    }
}
