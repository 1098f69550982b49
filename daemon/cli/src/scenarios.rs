//! `awpd scenarios`.

use crate::{config, say};
use anyhow::{Context, ensure};
use awpd_offline::scenarios::{SCENARIOS, Scenario};
use serde_json::json;
use std::fs;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only say what each does
    #[arg(long)]
    list: bool,
    /// Write each wire trace, and report.json, into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(Arguments { names, list, out }: Arguments) -> anyhow::Result<()> {
    let named = |name: &String| {
        let found = SCENARIOS.iter().find(|scenario| scenario.name == name);
        found.with_context(|| format!("there is no scenario {name:?}; --list has their names"))
    };
    let chosen: Vec<&Scenario> = if names.is_empty() {
        SCENARIOS.iter().collect()
    } else {
        names.iter().map(named).collect::<Result<_, _>>()?
    };
    if list {
        return chosen.iter().try_for_each(|it| say(format!("{:24} {}", it.name, it.about)));
    }
    let write = |name: String, text: String| match &out {
        Some(dir) => fs::create_dir_all(dir)
            .and_then(|()| fs::write(dir.join(name), text))
            .with_context(|| format!("cannot write in {dir:?}")),
        None => Ok(()),
    };
    let (settings, mut report, mut failures) = (config::load(None)?.world, Vec::new(), 0);
    for scenario in chosen {
        let (name, (outcome, trace)) = (scenario.name, scenario.run(settings.clone())?);
        let (passed, why) = (outcome.is_ok(), outcome.err().map(|error| format!("{error:#}")));
        say(format!(
            "{}  {name:24} {}",
            if passed { "PASS" } else { "FAIL" },
            why.as_deref().unwrap_or(scenario.about)
        ))?;
        write(format!("{name}--agent.jsonl"), trace)?;
        report.push(json!({"name": name, "passed": passed, "error": why}));
        failures += usize::from(!passed);
    }
    write(
        "report.json".into(),
        format!("{:#}\n", json!({"passed": failures == 0, "scenarios": report})),
    )?;
    ensure!(failures == 0, "{failures} of the scenarios failed");
    Ok(())
}
