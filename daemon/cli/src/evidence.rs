//! `awpd evidence`: measures how the limits and watchdogs react, and words the claim that follows.

mod trials;

use crate::scratch::ScratchDaemon;
use crate::{config, operator, say};
use anyhow::ensure;
use awpd_world::{Embodiment, EmbodimentKind};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use trials::{Evidence, Limit};

/// AWP-SAF-012.
const WATCHDOG_ALLOWANCE_MS: f64 = 100.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// Measure a daemon of its own with this config [default: the running daemon, or else the built-in arm]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write the report here [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Confirm that a real arm may move one joint by 0.05 rad, and then go to its safe state
    #[arg(long)]
    move_hardware: bool,
}

pub fn run(
    state_dir: &Path,
    Arguments { config, out, move_hardware }: Arguments,
) -> anyhow::Result<()> {
    let confirm = |embodiment: &Embodiment| {
        ensure!(
            embodiment.simulated || move_hardware,
            "{} is hardware, and nothing was moved. The test of its watchdog moves one joint by 0.05 rad and then \
             applies its safe state; clear the workspace, and confirm with --move-hardware",
            embodiment.id
        );
        Ok(())
    };
    let scratch = (config.is_some() || !operator::is_running(state_dir)).then(|| {
        for robot in config::load(config.as_deref())?.world.embodiments {
            // A daemon of our own would not know of the e-stop in the real state directory.
            ensure!(
                robot.simulated,
                "{} is hardware; start `awpd run` for it, and leave --config out",
                robot.id
            );
        }
        ScratchDaemon::start(state_dir, config.as_deref())
    });
    let scratch = scratch.transpose()?;
    let state_dir = scratch.as_ref().map_or(state_dir, |(daemon, _)| daemon.state_dir());
    let offer = operator::offer(state_dir)?;
    ensure!(!offer.is_lockstep, "the evidence is of real time; use mode = \"streaming\"");
    offer.embodiments.iter().try_for_each(confirm)?;
    let arms =
        offer.embodiments.iter().enumerate().filter(|(_, arm)| arm.kind == EmbodimentKind::Arm);
    let arms = arms
        .map(|(index, arm)| Ok((arm, trials::measure(state_dir, index, arm)?)))
        .collect::<anyhow::Result<Vec<_>>>()?;

    let text = report(&arms, offer.watchdog_ms as f64, offer.stream_watchdog_ms as f64)?;
    match out {
        Some(path) => std::fs::write(path, text)?,
        None => say(text.trim_end())?,
    }
    let is_late = |(_, evidence): &(_, Evidence)| {
        evidence.watchdog_ms > offer.watchdog_ms as f64 + WATCHDOG_ALLOWANCE_MS
    };
    ensure!(!arms.iter().any(is_late), "the watchdog was later than AWP-SAF-012 allows");
    Ok(())
}

fn report(
    arms: &[(&Embodiment, Evidence)],
    watchdog_ms: f64,
    stream_watchdog_ms: f64,
) -> Result<String, std::fmt::Error> {
    let monitors_force = |(_, evidence): &(_, Evidence)| {
        evidence.limits.iter().any(|limit| limit.name == "max_force_n" && limit.reaction_ms.is_ok())
    };
    let force = if arms.iter().all(monitors_force) { "" } else { "; no force monitoring" };
    let mut text = format!(
        "# Evidence for the Robotics profile\n\nMeasured by awpd {} at {:.0}.\n\n",
        env!("CARGO_PKG_VERSION"),
        jiff::Timestamp::now()
    );
    writeln!(
        text,
        "**Claim:** Core World + robotics (experimental{force}), self-assessed against 0.1-draft.12."
    )?;
    for (arm, evidence) in arms {
        let kind = if arm.simulated {
            "simulated: these figures say nothing of a real robot"
        } else {
            "hardware"
        };
        let named = |measured: bool| {
            let limits =
                evidence.limits.iter().filter(|limit| limit.reaction_ms.is_ok() == measured);
            let names =
                limits.map(|limit| format!("`{}`", limit.name)).collect::<Vec<_>>().join(", ");
            if names.is_empty() { "none".into() } else { names }
        };
        writeln!(
            text,
            "\n## {} ({kind})\n\nEnforced under `both`: {}.\nUnder `command_check` only: {}.\n",
            arm.id,
            named(true),
            named(false)
        )?;
        writeln!(
            text,
            "| Limit | Sensor or estimator | Sample rate | From breach to `failed` |\n|---|---|---|---|"
        )?;
        for Limit { name, sensor, reaction_ms } in &evidence.limits {
            let reaction = reaction_ms
                .map_or_else(|why| format!("no evidence: {why}"), |ms| format!("{ms:.1} ms"));
            let rate = if sensor.is_some() {
                format!("{:.0} Hz", evidence.sample_rate_hz)
            } else {
                "-".into()
            };
            writeln!(text, "| `{name}` | {} | {rate} | {reaction} |", sensor.unwrap_or("none"))?;
        }
        writeln!(
            text,
            "\nEach time is the worst of {} trials, from just before the breach is caused until an agent has the status.\n",
            trials::REPEATS
        )?;
        writeln!(
            text,
            "| Watchdog | Set to | From the last message to the first braking command |\n|---|---|---|"
        )?;
        writeln!(
            text,
            "| Stream | {stream_watchdog_ms} ms | {:.1} ms |",
            evidence.stream_watchdog_ms
        )?;
        let verdict = if evidence.watchdog_ms <= watchdog_ms + WATCHDOG_ALLOWANCE_MS {
            "within"
        } else {
            "BEYOND"
        };
        writeln!(
            text,
            "| Session, cut off in a move | {watchdog_ms} ms | {:.1} ms, {verdict} AWP-SAF-012 |",
            evidence.watchdog_ms
        )?;
    }
    Ok(text)
}
