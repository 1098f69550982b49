//! `awpd check`: the limits that a config puts in force.

use crate::config::Config;
use crate::say;
use awpd_control::envelope::Envelope;
use awpd_control::explain;
use awpd_control::model::{Follower, Joint, Model};
use awpd_world::Embodiment;

pub fn show(Config { world, network, .. }: &Config) -> anyhow::Result<()> {
    for Embodiment { id, model, max_action_rate_hz, simulated, .. } in &world.embodiments {
        say(format!("{id}: {}", if *simulated { "simulated" } else { "hardware" }))?;
        let titles = ["min", "max", "velocity", "accel", "jerk", "tracking", "home"];
        table(model, titles, |index, joint| {
            let [min, max] =
                [joint.min, joint.max].map(|end| (!joint.is_continuous()).then_some(end));
            let [v, a, j, error, home] = [
                joint.max_velocity,
                joint.max_acceleration,
                joint.max_jerk,
                joint.max_tracking_error,
                model.home[index],
            ]
            .map(Some);
            [min, max, v, a, j, error, home]
        })?;
        if let Some(limits) = &model.torque_limits {
            let columns = [
                &limits.torque_nm,
                &limits.rate_nmps,
                &limits.stiffness_nmprad,
                &limits.damping_nmsprad,
            ];
            table(model, ["N m", "N m/s", "stiffness", "damping"], |index, _| {
                columns.map(|column| Some(column[index]))
            })?;
        }
        for Follower { name, joint, gain, offset } in &model.followers {
            say(format!(
                "  {name} mimics {}: {gain} times it, plus {offset}",
                model.joints[*joint].name
            ))?;
        }
        if let Some(jaw) = model.jaw {
            say(format!("  closed at {}, and {} m wide at {}", jaw.closed, jaw.width_m, jaw.open))?;
        }
        if let Some(envelope) = &model.envelope {
            show_envelope(model, envelope)?;
            let (jump, policy) =
                (model.max_setpoint_jump, format!("{:?}", model.on_violation).to_lowercase());
            say(format!(
                "  {max_action_rate_hz} actions/s, setpoint jump {jump} rad, on violation {policy}"
            ))?;
        }
        model.notes.iter().try_for_each(|note| say(format!("  note: {note}")))?;
    }
    for feed in awpd_world::feeds(&world.sensors) {
        let sensor = &world.sensors[feed.sensor];
        say(format!(
            "{}: {} at {} Hz, lost after {} ms",
            feed.name, feed.layout, sensor.rate_hz, sensor.stale_after_ms
        ))?;
    }
    say(format!(
        "listens on {}, {} TLS",
        std::net::SocketAddr::new(network.address, network.port),
        if network.tls { "with" } else { "without" }
    ))?;
    if let Some(lockstep) = world.lockstep {
        let authority = serde_json::json!(lockstep.authority);
        return say(format!("lockstep: {} ms a tick, by {authority}", lockstep.tick_ms));
    }
    say(format!(
        "watchdogs: session {} ms, stream {} ms; safe state {}",
        world.watchdog_ms,
        world.stream_watchdog_ms,
        serde_json::json!(world.safe_state)
    ))
}

/// A row for each joint. A value that is absent is the range of a continuous joint.
fn table<const N: usize>(
    model: &Model,
    titles: [&str; N],
    values: impl Fn(usize, &Joint) -> [Option<f64>; N],
) -> anyhow::Result<()> {
    let width =
        model.joints.iter().map(|joint| joint.name.chars().count()).max().unwrap_or(0).max(5);
    let row = |name: &str, unit: &str, cells: [String; N]| {
        say(format!(
            "  {name:width$}  {unit:4}{}",
            cells.map(|cell| format!("{cell:>10}")).concat()
        ))
    };
    row("joint", "unit", titles.map(Into::into))?;
    model.joints.iter().enumerate().try_for_each(|(index, joint)| {
        row(
            &joint.name,
            joint.unit(),
            values(index, joint)
                .map(|value| value.map_or("endless".into(), |value| format!("{value:.3}"))),
        )
    })
}

fn show_envelope(model: &Model, envelope: &Envelope) -> anyhow::Result<()> {
    let links: Vec<_> = model.guards.iter().map(|guard| guard.link.as_str()).collect();
    say(format!(
        "  guarded, tip first: {}; at most {} m/s",
        links.join(", "),
        envelope.max_velocity_mps
    ))?;
    say(format!("  inside {:?} m", envelope.keep_in.corners()))?;
    envelope
        .keep_out
        .iter()
        .try_for_each(|keep_out| say(format!("  outside {:?} m", keep_out.corners())))?;
    say(envelope
        .max_force_n
        .map_or("  no force monitoring".into(), |max_n| format!("  force at most {max_n} N")))?;
    say(format!(
        "  at home the tip is at {:.3?} m",
        model.chain().position(&model.home).as_slice()
    ))?;
    for (name, pose) in [("home", &model.home), ("park", &model.park)] {
        if let Some(finding) = model.wall_breach(None, pose) {
            say(format!("  note: at {name}, {}", explain::outside_box(model, &finding)))?;
        }
    }
    Ok(())
}
