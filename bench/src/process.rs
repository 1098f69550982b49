//! Child processes, cores and CPU time.

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The daemon's default priority, which the peers get too.
pub const PRIORITY: &str = "80";

#[derive(Clone, Copy)]
pub struct Cores {
    /// The one that the daemon picks by default.
    pub realtime: usize,
    pub other: usize,
}

impl Cores {
    pub fn find() -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
        let (realtime, other) =
            cores.next_back().zip(cores.next()).context("the benchmarks need two cores")?;
        Ok(Self { realtime, other })
    }

    /// Runs its arguments as a user would, on whichever core the kernel picks.
    pub fn on_both(self) -> Command {
        let mut command = Command::new("taskset");
        command.args(["-c", &format!("{},{}", self.other, self.realtime)]);
        command
    }
}

pub fn pin(pid: Option<Pid>, core: usize) -> anyhow::Result<()> {
    let mut only = CpuSet::new();
    only.set(core);
    Ok(sched_setaffinity(pid, &only)?)
}

/// Runs `program` on `core`, at the daemon's priority.
pub fn real_time(core: usize, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &core.to_string(), "chrt", "-f", PRIORITY, program]);
    command
}

pub fn own_role(role: &str) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role);
    Ok(command)
}

/// A child that is asked to end when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        command
            .spawn()
            .map(Self)
            .with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    pub fn check(&mut self) -> anyhow::Result<()> {
        ensure!(self.0.try_wait()?.is_none(), "a process of the measurement ended early");
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

/// Runs a peer to its end, and returns its output with its CPU use over the first `seconds`.
pub fn run_peer(command: &mut Command, seconds: u64) -> anyhow::Result<(String, f64)> {
    let mut peer = Running::start(command.stdout(Stdio::piped()))?;
    std::thread::sleep(Duration::from_millis(300));
    let meter = CpuMeter::start(peer.0.id(), None);
    std::thread::sleep(Duration::from_secs(seconds) - Duration::from_millis(600));
    let (cpu_percent, mut output) = (meter.percent(), String::new());
    peer.0.stdout.take().context("no output")?.read_to_string(&mut output)?;
    ensure!(
        peer.0.wait()?.success(),
        "{command:?} failed; it needs real-time privileges. It printed: {output}"
    );
    Ok((output, cpu_percent))
}

/// The CPU time of a process, or of its threads with one name.
pub struct CpuMeter {
    pid: u32,
    thread: Option<&'static str>,
    began: Instant,
    began_ns: u64,
}

impl CpuMeter {
    pub fn start(pid: u32, thread: Option<&'static str>) -> Self {
        let meter = Self { pid, thread, began: Instant::now(), began_ns: 0 };
        Self { began_ns: meter.used_ns(), ..meter }
    }

    fn used_ns(&self) -> u64 {
        let tasks =
            std::fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let used = tasks.filter_map(|task| {
            let read = |name| std::fs::read_to_string(task.path().join(name)).ok();
            let name = read("comm")?;
            read("schedstat")
                .filter(|_| self.thread.is_none_or(|thread| thread == name.trim()))?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        });
        used.sum()
    }

    pub fn percent(&self) -> f64 {
        self.used_ns().saturating_sub(self.began_ns) as f64 / self.began.elapsed().as_nanos() as f64
            * 100.0
    }
}
