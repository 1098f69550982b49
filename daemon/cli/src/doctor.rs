//! `awpd doctor`: whether this computer is fit to run a robot, and what to change if not.

mod devices;
mod jitter;
mod system;

pub use jitter::watch;

use crate::{config, operator, say};
use anyhow::ensure;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// Check this config's core, priority and devices
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long to measure the jitter; load the computer as in use meanwhile
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Grade {
    Good,
    /// Cycles may be late.
    Warning,
    /// A hardware driver would not start.
    Problem,
}

struct Finding {
    name: &'static str,
    seen: String,
    /// How bad it is, and what to do.
    grade: Grade,
    fix: String,
}

impl Finding {
    fn new(name: &'static str, seen: impl Into<String>) -> Self {
        Self { name, seen: seen.into(), grade: Grade::Good, fix: String::new() }
    }

    fn unless(self, is_good: bool, grade: Grade, fix: impl Into<String>) -> Self {
        if is_good { self } else { Self { grade, fix: fix.into(), ..self } }
    }

    fn show(&self) -> anyhow::Result<()> {
        let mark = match self.grade {
            Grade::Good => "ok",
            Grade::Warning => "warning",
            Grade::Problem => "PROBLEM",
        };
        say(format!("{mark:8} {:12} {}", self.name, self.seen))?;
        if self.fix.is_empty() { Ok(()) } else { say(format!("{:21} fix: {}", "", self.fix)) }
    }
}

pub fn run(state_dir: &Path, Arguments { config, seconds }: Arguments) -> anyhow::Result<()> {
    let config = config::load(config.as_deref())?;
    let running = operator::status(state_dir, false).ok();
    let mut scheduling = config.scheduling();
    scheduling.cpu = running.as_ref().map_or(scheduling.cpu, |status| status.realtime_cpu);
    let missing = running
        .as_ref()
        .map_or_else(|| system::missing_privileges(scheduling), |status| status.missing.clone());
    let mut findings = system::check(scheduling.cpu, &missing, running.is_some());
    findings.extend(devices::check(&config, running.as_ref()));
    findings.iter().try_for_each(Finding::show)?;
    // A second loop on the daemon's core would disturb its robots, so its own figures serve.
    match running {
        Some(_) => jitter::of_daemon(state_dir, seconds)?,
        None => jitter::of_own_loop(scheduling, seconds)?,
    }
    .show()?;
    let problems = findings.iter().filter(|finding| finding.grade == Grade::Problem).count();
    ensure!(problems == 0, "{problems} of these findings would keep a robot from running");
    Ok(())
}
