//! `awpd check`: the limits that a config puts in force.

use crate::config::Config;
use crate::say;
use awpd_control::explain;
use awpd_world::Embodiment;

pub fn show(config: &Config) -> anyhow::Result<()> {
    for robot in &config.robots {
        let Embodiment { id, model, max_action_rate_hz, simulated, .. } = &robot.embodiment;
        say(format!(
            "{id}: {}, tip {}",
            if *simulated { "simulated" } else { "hardware" },
            model.tip_link
        ))?;
        let width =
            model.joints.iter().map(|joint| joint.name.chars().count()).max().unwrap_or(0).max(5);
        let row = |name: &str, unit: &str, cells: [String; 7]| {
            say(format!(
                "  {name:width$}  {unit:4}{}",
                cells.map(|cell| format!("{cell:>10}")).concat()
            ))
        };
        row(
            "joint",
            "unit",
            ["min", "max", "velocity", "accel", "jerk", "tracking", "home"].map(Into::into),
        )?;
        for (joint, home) in model.joints.iter().zip(&model.home) {
            let values = [
                joint.min,
                joint.max,
                joint.max_velocity,
                joint.max_acceleration,
                joint.max_jerk,
                joint.max_tracking_error,
                *home,
            ];
            row(&joint.name, joint.unit(), values.map(|value| format!("{value:.3}")))?;
        }
        let Some(envelope) = &model.envelope else { continue };
        let (keep_in, home_m) = (&envelope.keep_in, model.chain.position(&model.home));
        say(format!("  box {:?} to {:?} m", keep_in.min_m.as_slice(), keep_in.max_m.as_slice()))?;
        say(format!(
            "  tip speed {} m/s, {max_action_rate_hz} actions/s, setpoint jump {} rad, on violation {:?}",
            envelope.max_velocity_mps, model.max_setpoint_jump, model.on_violation
        ))?;
        say(format!("  at home the tip is at {:.3?} m", home_m.as_slice()))?;
        if let Some(finding) = keep_in.breach(&keep_in.min_m, &home_m) {
            say(format!(
                "  note: at home {}; it can only move back towards it",
                explain::outside_box(&finding)
            ))?;
        }
    }
    say(format!(
        "watchdogs: session {} ms, stream {} ms",
        config.watchdog_ms, config.stream_watchdog_ms
    ))
}
