//! A link between two network namespaces, for the tests and benchmarks. Not every kernel has netem.
//!
//! Run it under `unshare --net`. Its own namespace is the robot's, and it makes another for the
//! agents, whose holder's pid it prints. Each line of JSON on standard input replaces the
//! [`Conditions`], and is answered. It ends with its input, and the namespaces end with it.

use anyhow::{Context, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use serde::Deserialize;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const ROBOT_ADDRESS: &str = "192.0.2.1/24";
const AGENT_ADDRESS: &str = "192.0.2.2/24";
const PACKETS_MAX: usize = 20_000;

/// The same in both directions.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Conditions {
    delay_ms: f64,
    /// The share of packets that are dropped at random.
    loss: f64,
    /// Packets wait their turn for this rate, in a queue of half a second.
    mbit_per_s: Option<f64>,
    /// Packets are kept, and come all at once afterwards.
    hold: bool,
    /// The number of an IP protocol whose packets are all dropped.
    block: Option<u8>,
}

static CONDITIONS: Mutex<Option<Conditions>> = Mutex::new(None);

fn main() -> anyhow::Result<()> {
    let devices = std::fs::read_to_string("/proc/self/net/dev")?;
    ensure!(
        !devices.lines().skip(2).any(|line| line.split_whitespace().nth(1) != Some("0")),
        "run this under `unshare --net`"
    );
    let mut holder = Command::new("unshare")
        .args(["--net", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    // Once it echoes, it is in its namespace.
    holder.stdin.as_ref().context("no pipe")?.write_all(b"\n")?;
    holder.stdout.as_mut().context("no pipe")?.read_exact(&mut [0])?;
    let (robot, agents) = (tunnel("robot")?, tunnel("agents")?);
    ip(std::process::id(), &format!("link set agents netns {}", holder.id()))?;
    for (pid, name, address) in
        [(std::process::id(), "robot", ROBOT_ADDRESS), (holder.id(), "agents", AGENT_ADDRESS)]
    {
        ip(pid, "link set lo up")?;
        ip(pid, &format!("address add {address} dev {name}"))?;
        ip(pid, &format!("link set {name} txqueuelen 5000 up"))?;
    }
    for (seed, (from, to)) in
        [(robot.try_clone()?, agents.try_clone()?), (agents, robot)].into_iter().enumerate()
    {
        std::thread::spawn(move || carry(from, to, seed as u64));
    }
    println!("{}", holder.id());
    for line in std::io::stdin().lines() {
        *CONDITIONS.lock().unwrap() = serde_json::from_str(&line?)?;
        println!("ok");
    }
    Ok(holder.wait().map(drop)?)
}

fn ip(pid: u32, arguments: &str) -> anyhow::Result<()> {
    let status = Command::new("nsenter")
        .args(["--net", "--target", &pid.to_string(), "ip"])
        .args(arguments.split(' '))
        .status()?;
    ensure!(status.success(), "`ip {arguments}` failed");
    Ok(())
}

#[allow(unsafe_code)]
fn tunnel(name: &str) -> anyhow::Result<File> {
    let device = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[libc::IFNAMSIZ..][..2]
        .copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the kernel reads and writes one `ifreq`, which is the size of `request`.
    let outcome = unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
    ensure!(outcome == 0, "cannot make a tunnel: {}", std::io::Error::last_os_error());
    Ok(device)
}

fn carry(mut from: File, mut to: File, seed: u64) {
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(seed), [0; 2048]);
    let (mut on_the_way, mut free_at) = (VecDeque::<(Instant, Vec<u8>)>::new(), Instant::now());
    loop {
        let Conditions { delay_ms, loss, mbit_per_s, hold, block } =
            CONDITIONS.lock().unwrap().unwrap_or_default();
        while let Ok(len) = from.read(&mut buffer) {
            let now = Instant::now();
            let is_full =
                free_at > now + Duration::from_millis(500) || on_the_way.len() == PACKETS_MAX;
            if !(is_full || random.f64() < loss || block == Some(buffer[9])) {
                free_at = free_at.max(now)
                    + Duration::from_secs_f64(
                        mbit_per_s.map_or(0.0, |rate| len as f64 * 8e-6 / rate),
                    );
                on_the_way.push_back((
                    free_at + Duration::from_secs_f64(delay_ms / 1000.0),
                    buffer[..len].into(),
                ));
            }
        }
        while let Some((_, packet)) =
            on_the_way.pop_front_if(|(due, _)| !hold && *due <= Instant::now())
        {
            // A packet for an address that has gone is lost, as it would be on a wire.
            let _ = to.write(&packet);
        }
        let due = on_the_way
            .front()
            .filter(|_| !hold)
            .map(|(due, _)| due.saturating_duration_since(Instant::now()));
        let wait = due.unwrap_or(Duration::from_millis(2)).try_into().ok();
        let _ = poll(&mut [PollFd::new(&from, PollFlags::IN)], wait.as_ref());
    }
}
