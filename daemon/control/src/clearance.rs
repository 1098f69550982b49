//! Proves that a stop stays inside every limit, at every instant and not just at samples.
//!
//! Joints are checked exactly. The tip is bounded from the chain's levers, and forward kinematics
//! is run only where that bound is not enough. Whatever cannot be proved within a fixed budget
//! fails. Every comparison is phrased so that NaN fails.

use crate::chain::Tip;
use crate::envelope::Envelope;
use crate::lanes::{Lanes, dot, greater, resized, within};
use crate::model::{Guard, Joint, Rates};
use crate::stop::{Motion, Phase, ROUNDING, Stop};
use arrayvec::ArrayVec;

/// Forward kinematics that one check may run, which bounds the cycle's work.
const PROBES_MAX: usize = 40;
const DEPTH_MAX: usize = 14;

/// Whether every joint keeps its limits through `stop`. `from` is the last command.
pub fn joints_hold<const N: usize>(
    joints: &[Joint],
    rates: &Rates<N>,
    from: &Lanes<N>,
    stop: &Stop<N>,
) -> bool {
    let swing = |Phase { start, jerk, duration_s }: &Phase<N>| {
        (start.dq.abs() + (start.ddq.abs() + jerk.abs() * *duration_s) * *duration_s) * *duration_s
    };
    let [first, hold, last] = &stop.phases;
    let reach = swing(first) + swing(hold) + swing(last);
    stop.phases.iter().all(|phase| keeps_rates(rates, phase))
        && joints.iter().take(N).enumerate().all(|(index, joint)| {
            let ((min, max), q) = (joint.range_from(from[index]), first.start.q[index]);
            let in_range = |q: f64| q >= min && q <= max;
            in_range(stop.rest[index])
                && (in_range(q - reach[index]) && in_range(q + reach[index])
                    || stop.phases.iter().all(|phase| extremes(phase, index).all(in_range)))
        })
}

fn keeps_rates<const N: usize>(rates: &Rates<N>, phase: &Phase<N>) -> bool {
    let Phase { start, jerk, duration_s } = phase;
    // Speed peaks where acceleration is zero.
    let during = |t_s: f64| if t_s > 0.0 && t_s < *duration_s { t_s } else { 0.0 };
    let peak_s = (-start.ddq).component_div(jerk).map(during);
    let peak = start.dq + start.ddq.component_mul(&peak_s) * 0.5;
    let holds = |values, limits: &Lanes<N>| within(values, &(limits * ROUNDING.powi(3)));
    holds(&start.dq, &rates.velocity)
        && holds(&peak, &rates.velocity)
        && holds(&start.ddq, &rates.acceleration)
        && holds(jerk, &rates.jerk)
}

/// Where one joint starts a phase, and where it turns round in it.
fn extremes<const N: usize>(phase: &Phase<N>, index: usize) -> impl Iterator<Item = f64> {
    let Phase { start, jerk, duration_s } = phase;
    let (q, v, a, j) = (start.q[index], start.dq[index], start.ddq[index], jerk[index]);
    let turns_s =
        roots(j * 0.5, a, v).into_iter().filter(move |t_s| *t_s > 0.0 && t_s < duration_s);
    [q].into_iter().chain(turns_s.map(move |t| q + (v + (a * 0.5 + j * t / 6.0) * t) * t))
}

/// The roots of `a t² + b t + c`. One that does not exist is NaN or infinite.
fn roots(a: f64, b: f64, c: f64) -> [f64; 2] {
    let half_sum = -0.5 * (b + (b * b - 4.0 * a * c).sqrt().copysign(b));
    [half_sum / a, c / half_sum]
}

/// The size of a joint vector: summed plainly, and weighted by the levers.
#[derive(Clone, Copy)]
struct Size {
    plain: f64,
    levered: f64,
}

impl Size {
    #[inline]
    fn of<const N: usize>(values: &Lanes<N>, guard: &Guard) -> Self {
        let weighted = |weights| dot(&values.abs(), &resized(weights));
        Self { plain: weighted(&guard.gains), levered: weighted(&guard.levers_m) }
    }

    /// A bound between two instants, for a vector whose second derivative is `bend`.
    fn between(self, other: Self, bend: Self, span_s: f64) -> Self {
        let sag = span_s * span_s / 8.0;
        Self {
            plain: self.plain.max(other.plain) + bend.plain * sag,
            levered: self.levered.max(other.levered) + bend.levered * sag,
        }
    }
}

/// The tip at one instant of a phase.
#[derive(Clone, Copy)]
struct Probe {
    t_s: f64,
    tip: Tip,
    speed_mps: f64,
    velocity: Size,
    acceleration: Size,
}

impl Probe {
    fn new<const N: usize>(guard: &Guard, t_s: f64, motion: &Motion<N>, tip: Tip) -> Self {
        let (velocity, acceleration) = (Size::of(&motion.dq, guard), Size::of(&motion.ddq, guard));
        Self { t_s, tip, speed_mps: tip.v_mps.norm(), velocity, acceleration }
    }
}

/// Whether the guarded point, which starts at `tip`, keeps to `envelope` through `stop`.
pub fn point_holds<const N: usize>(
    guard: &Guard,
    envelope: &Envelope,
    tip: Tip,
    stop: &Stop<N>,
) -> bool {
    let allowed = |probe: &Probe| {
        probe.speed_mps <= envelope.max_velocity_mps && envelope.clearance_m(&probe.tip.p_m) >= 0.0
    };
    let mut left = Probe::new(guard, 0.0, &stop.phases[0].start, tip);
    if !allowed(&left) {
        return false;
    }
    let mut probes = 0;
    let mut remaining_s = stop.duration_s();
    for (index, phase) in stop.phases.iter().enumerate() {
        left.t_s = 0.0;
        if is_far_from_limits(guard, envelope, &left, &stop.phases[index..], remaining_s) {
            return true;
        }
        remaining_s -= phase.duration_s;
        if phase.duration_s == 0.0 {
            continue;
        }
        let jerk = Size::of(&phase.jerk, guard);
        // The right ends of the intervals still to prove, nearest last.
        let mut ahead = ArrayVec::<Probe, DEPTH_MAX>::new();
        let mut t_s = phase.duration_s;
        loop {
            let motion = phase.start.after(&phase.jerk, t_s);
            let probe = Probe::new(guard, t_s, &motion, guard.chain.tip(&motion.q, &motion.dq));
            probes += 1;
            if probes > PROBES_MAX || !allowed(&probe) || ahead.try_push(probe).is_err() {
                return false;
            }
            while let Some(right) = ahead.last().filter(|to| spans(envelope, &left, to, jerk)) {
                left = *right;
                ahead.pop();
            }
            let Some(right) = ahead.last() else { break };
            t_s = left.t_s.midpoint(right.t_s);
        }
    }
    true
}

/// Whether the levers alone settle the rest of the stop.
fn is_far_from_limits<const N: usize>(
    guard: &Guard,
    envelope: &Envelope,
    from: &Probe,
    phases: &[Phase<N>],
    remaining_s: f64,
) -> bool {
    let bound = |Phase { start, jerk, duration_s }: &Phase<N>| {
        // Velocity is a parabola, which lies between these three control points.
        let middle = start.dq + start.ddq * (duration_s * 0.5);
        let end = start.dq + (start.ddq + jerk * (duration_s * 0.5)) * *duration_s;
        let outer = start.dq.abs().zip_map(&end.abs(), greater);
        Size::of(&outer.zip_map(&middle.abs(), greater), guard).levered
    };
    let clearance_m = envelope.clearance_m(&from.tip.p_m);
    let settles = |speed_mps: f64| {
        speed_mps <= envelope.max_velocity_mps && speed_mps * remaining_s <= clearance_m
    };
    settles(from.velocity.levered) && phases.iter().all(|phase| settles(bound(phase)))
}

/// Whether the tip keeps the limits all the way between two probes of one phase.
fn spans(envelope: &Envelope, left: &Probe, right: &Probe, jerk: Size) -> bool {
    let span_s = right.t_s - left.t_s;
    let v = left.velocity.between(right.velocity, jerk, span_s);
    let a = left.acceleration.between(right.acceleration, jerk, 0.0);
    // The chain rule, with each derivative of the kinematics bounded by a lever.
    let tip_mps2 = a.levered + v.levered * v.plain;
    let mixed = (a.levered * v.plain).min(v.levered * a.plain);
    let tip_mps3 = jerk.levered + 3.0 * mixed + v.levered * v.plain * v.plain;
    let headroom = |probe: &Probe| envelope.max_velocity_mps - probe.speed_mps;
    (v.levered <= envelope.max_velocity_mps
        || stays_positive(headroom(left), headroom(right), tip_mps3, span_s))
        && envelope.separates(&left.tip.p_m, &right.tip.p_m, |near, far| {
            stays_positive(near, far, tip_mps2, span_s)
        })
}

/// Whether a margin stays at or above zero between two values, if it can fall below their chord by
/// at most `bend · t (span − t) / 2`.
fn stays_positive(first: f64, last: f64, bend: f64, span_s: f64) -> bool {
    first + last + 2.0 * (first * last).sqrt() >= bend * span_s * span_s * 0.5
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stop is built within the rates, so only one made by hand can show that they are checked.
    #[test]
    fn a_phase_that_breaks_any_rate_is_not_proved() {
        let one = Lanes::<1>::new;
        let rates =
            Rates { count: 1, velocity: one(1.0), acceleration: one(10.0), jerk: one(100.0) };
        let keeps = |dq, ddq, jerk| {
            let start = Motion { q: one(0.0), dq: one(dq), ddq: one(ddq) };
            keeps_rates(&rates, &Phase { start, jerk: one(jerk), duration_s: 0.1 })
        };
        assert!(keeps(1.0, -10.0, 100.0));
        assert!(!keeps(1.01, -10.0, 100.0));
        assert!(!keeps(1.0, -10.1, 100.0));
        assert!(!keeps(1.0, -10.0, 101.0));
        // It starts within every rate, and peaks at 1.025.
        assert!(!keeps(0.9, 5.0, -100.0));
        assert!(!keeps(f64::NAN, 0.0, 0.0));
    }
}
