//! Keeps the positions that go to the robot smooth, though packets are lost.
//!
//! The robot extrapolates over a lost packet, so its idea of the last command is then ahead of the
//! limiter's. Sending the limiter's next one would be a jerk, and a reflex. Each position is built
//! on the robot's last instead, and drawn to the limiter's. Without loss the two agree.

use super::JOINTS;
use super::limits::Limits;
use awpd_control::{Motion, PERIOD_S, joints};
use franka::{Robot, RobotState, limit_rate_joint_velocity};

/// Of the critically damped loop that takes up a difference.
const BANDWIDTH_RADPS: f64 = 25.0;
/// An FR3 reports in single precision, which leaves its rates less exact than its limits.
const RATE_SHARE: f64 = 0.95;
const RESTING_RADPS: f64 = 1e-5;

/// The last position that the robot was given, and its differences.
#[derive(Default)]
pub struct Tracker {
    sent: Motion,
    /// The first command of a motion must be the robot's own position.
    has_begun: bool,
}

impl Tracker {
    /// The next position towards `wanted`, or else towards rest.
    pub fn next(
        &mut self,
        robot: &Robot,
        limits: &Limits,
        state: &RobotState,
        wanted: Option<&Motion>,
    ) -> [f64; JOINTS] {
        let sent = &mut self.sent;
        // Its own record is more exact, and is kept as long as the robot's agrees.
        if sent.q.iter().zip(state.q_d).any(|(own, theirs)| *own as f32 != theirs as f32) {
            *sent = Motion {
                q: joints(&state.q_d),
                dq: joints(&state.dq_d),
                ddq: joints(&state.ddq_d),
            };
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            *sent = Motion::at_rest(sent.q);
            return state.q_d;
        }
        let wanted = wanted.copied().unwrap_or(Motion::at_rest(sent.q));
        let (upper, lower) = (
            robot.upper_joint_velocity_limits(&state.q_d),
            robot.lower_joint_velocity_limits(&state.q_d),
        );
        std::array::from_fn(|joint| {
            let (q, dq, ddq) = (sent.q[joint], sent.dq[joint], sent.ddq[joint]);
            let mean_dq = wanted.dq[joint] - wanted.ddq[joint] * PERIOD_S / 2.0;
            let behind = wanted.q[joint] - mean_dq * PERIOD_S - q;
            let slower = mean_dq - wanted.ddq[joint] * PERIOD_S - dq;
            let acceleration =
                wanted.ddq[joint] + BANDWIDTH_RADPS * (2.0 * slower + BANDWIDTH_RADPS * behind);
            let [max_acceleration, max_jerk] =
                [limits.acceleration[joint], limits.jerk[joint]].map(|limit| RATE_SHARE * limit);
            let speed = limit_rate_joint_velocity(
                upper[joint],
                lower[joint],
                max_acceleration,
                max_jerk,
                dq + acceleration * PERIOD_S,
                dq,
                ddq,
            );
            (sent.q[joint], sent.dq[joint], sent.ddq[joint]) =
                (q + speed * PERIOD_S, speed, (speed - dq) / PERIOD_S);
            sent.q[joint]
        })
    }

    pub fn is_at_rest(&self) -> bool {
        self.sent.dq.amax() < RESTING_RADPS
    }
}
