//! A point that the envelope guards, with bounds on how it can move.

use super::Joint;
use crate::Joints;
use crate::chain::{Chain, Segment};
use serde::{Deserialize, Serialize};

/// The origin of a link that the envelope guards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guard {
    pub link: String,
    pub chain: Chain,
    /// For each joint, a bound on every derivative of the point's position that involves it,
    pub levers_m: Joints,
    /// and the motion of the chain's segments for each unit of the joint's.
    pub gains: Joints,
    /// The most that the point moves when every joint moves by one unit.
    pub lever_sum_m: f64,
}

impl Guard {
    /// A derivative of the point's position with respect to several segments is at most the
    /// distance from the last of them to the point, or 1 if that one slides.
    pub(super) fn new(link: String, chain: Chain, joints: &[Joint]) -> Self {
        let (mut levers_m, mut gains) = (Joints::zeros(), Joints::zeros());
        let (mut reach_m, mut floor) = (chain.tool.translation.vector.norm(), 0.0_f64);
        for Segment { shift_m, actuation, .. } in chain.segments.iter().rev() {
            if actuation.sliding {
                let joint = &joints[actuation.joint];
                let [low, high] = [joint.min, joint.max]
                    .map(|end| (actuation.gain * end + actuation.offset).abs());
                // With room for a robot that starts somewhat outside its range.
                reach_m += low.max(high) * 1.1;
                floor = 1.0;
            }
            levers_m[actuation.joint] += reach_m.max(floor) * actuation.gain.abs();
            gains[actuation.joint] += actuation.gain.abs();
            reach_m += shift_m.norm();
        }
        Self { link, chain, levers_m, gains, lever_sum_m: levers_m.sum() }
    }
}
