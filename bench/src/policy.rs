//! The 1 kHz policies that the daemon serves while it is measured.

use awpd_client::{Setpoint, Timing};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Policy {
    /// Swings all seven joints with positions, at up to four fifths of the tip's speed limit.
    Swing,
    /// The same, answering in the cycle of each observation.
    SyncSwing,
    /// Drives the tip into a wall at its speed limit, presses on, and turns for the opposite one.
    Walls,
}

pub fn run(policy: Policy) -> anyhow::Result<()> {
    const SWING_RAD: [f64; 7] = [0.1, 0.04, 0.05, -0.08, 0.2, 0.2, 0.3];
    let mut robot = awpd_client::connect()?;
    robot.servo(if policy == Policy::SyncSwing { Timing::SameCycle } else { Timing::NextCycle })?;
    let start = robot.observe()?;
    loop {
        let time_s = (robot.observe()?.cycle() - start.cycle()) as f64 / 1000.0;
        if policy == Policy::Walls {
            let speed_mps = 0.5_f64.copysign((1.2 * time_s).cos());
            robot.send(Setpoint::Twist { v_mps: [0.0, speed_mps, 0.0], w_radps: [0.0; 3] })?;
        } else {
            let swing = 1.0 - (2.8 * time_s).cos();
            let q: [f64; 7] =
                std::array::from_fn(|joint| start.q()[joint] + SWING_RAD[joint] * swing);
            robot.send(Setpoint::Position(&q))?;
        }
    }
}
