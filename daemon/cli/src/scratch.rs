//! A daemon in a temporary state directory, for the commands that need one of their own.

use crate::status::Status;
use crate::{operator, own_command};
use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use tempfile::TempDir;

/// A child that is told to end when this is dropped.
pub struct Guarded(pub Child);

impl Guarded {
    fn end(&mut self) -> std::io::Result<std::process::ExitStatus> {
        if self.0.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        }
        self.0.wait()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

pub struct ScratchDaemon {
    process: Guarded,
    dir: TempDir,
}

pub fn command(subcommand: &str, state_dir: &Path) -> Command {
    let mut command = own_command(subcommand);
    command.arg("--state-dir").arg(state_dir).stdin(Stdio::null());
    command
}

pub fn wait_for(state_dir: &Path, wanted: impl Fn(&Status) -> bool) -> anyhow::Result<Status> {
    let poll = |_| {
        std::thread::sleep(Duration::from_millis(10));
        operator::status(state_dir, false).ok().filter(&wanted)
    };
    (0..1500).find_map(poll).context("the daemon did not get there within 15 s")
}

impl ScratchDaemon {
    /// Refuses while the daemon in `beside` has hardware, whose loop may share a core with this one.
    pub fn start(beside: &Path, config: Option<&Path>) -> anyhow::Result<(Self, Status)> {
        ensure!(
            operator::offer(beside)
                .ok()
                .is_none_or(|it| it.embodiments.iter().all(|it| it.simulated)),
            "a daemon is running with hardware, and a second loop would disturb its robots; stop it first"
        );
        let dir = tempfile::Builder::new().prefix("awpd-").tempdir()?;
        let mut run = command("run", dir.path());
        run.args(["--port", "0"])
            .args(config.into_iter().flat_map(|config| [Path::new("--config"), config]));
        let process =
            Guarded(run.stderr(std::fs::File::create(dir.path().join("daemon.log"))?).spawn()?);
        let daemon = Self { process, dir };
        let status = wait_for(daemon.state_dir(), |_| true).with_context(|| daemon.log())?;
        Ok((daemon, status))
    }

    pub fn state_dir(&self) -> &Path {
        self.dir.path()
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.state_dir().join("daemon.log")).unwrap_or_default()
    }

    pub fn stop(&mut self) -> anyhow::Result<()> {
        ensure!(self.process.end()?.success(), "the daemon failed: {}", self.log());
        Ok(())
    }
}
