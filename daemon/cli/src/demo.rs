//! `awpd demo`: a daemon, a policy in a process of its own, and what happens when that policy dies.

use crate::scratch::{self, Guarded, ScratchDaemon, wait_for};
use crate::{operator, say};
use anyhow::{Context, bail};
use awpd_client::{Options, Setpoint, Timing};
use awpd_os::clock::now_ns;
use std::f64::consts::TAU;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

const CIRCLE_CYCLES: u64 = 4000;
const UPRIGHT: [f64; 4] = [0.0, 0.0, 0.0, 1.0];
/// The policy's last line, after which it is killed.
const CRUISING: &str = "the tip is cruising at 0.3 m/s";

pub fn run(state_dir: &Path) -> anyhow::Result<()> {
    let (mut daemon, status) = ScratchDaemon::start(state_dir, None)?;
    let state_dir = &daemon.state_dir().to_owned();
    say(format!("daemon   a simulated seven-joint arm at 1 kHz, process {}", status.rt_pid))?;
    status.missing.iter().try_for_each(|missing| say(format!("         {missing}")))?;

    let mut policy =
        Guarded(scratch::command("demo-policy", state_dir).stdout(Stdio::piped()).spawn()?);
    let mut lines =
        BufReader::new(policy.0.stdout.take().context("the policy has no output")?).lines();
    loop {
        let line = lines.next().context("the policy ended early")??;
        say(format!("policy   {line}"))?;
        if line == CRUISING {
            break;
        }
    }
    let timing = operator::status(state_dir, false)?.timing;
    policy.0.kill()?;
    let killed_ns = now_ns();
    say(format!("demo     SIGKILL to the policy, process {}", policy.0.id()))?;

    let status = wait_for(state_dir, |status| status.state == "idle")?;
    let stop = status.robots[0]
        .last_stop
        .as_ref()
        .filter(|stop| stop.began_ns > killed_ns)
        .context("the arm did not report its stop")?;
    say(format!("daemon   stopped the arm: {}", stop.message))?;
    say(format!(
        "         braking began {:.1} ms after the kill, and took {} ms and {:.0} mm from {:.2} m/s",
        (stop.began_ns - killed_ns) as f64 / 1e6,
        stop.braking_ms,
        stop.tip_travel_m * 1000.0,
        stop.tip_speed_mps
    ))?;
    let answered = timing.sense_to_act.count;
    say(format!("\nobservation to checked command   {}", timing.sense_to_act))?;
    say(format!(
        "answered within the same cycle   {answered} of {}",
        answered + timing.missed_replies
    ))?;
    say(format!("lateness of the cycle's start    {}\n", timing.lateness))?;

    daemon.stop()?;
    crate::audit::verify(&state_dir.join(crate::daemon::AUDIT_DIR))
}

/// The demo's policy process. It uses nothing but the client.
pub fn policy(state_dir: &Path) -> anyhow::Result<()> {
    let mut robot =
        Options { state_dir: Some(state_dir.into()), ..Options::default() }.connect()?;
    say(format!("attached over shared memory, process {}", std::process::id()))?;

    robot.servo(Timing::SameCycle)?;
    let (start, mut seen, mut worst_m) = (robot.observe()?, 0, 0.0_f64);
    let [x, y, z] = start.tip_p_m();
    loop {
        let observation = robot.observe()?;
        let share = (observation.cycle() - start.cycle()) as f64 / CIRCLE_CYCLES as f64;
        if share >= 1.0 {
            break;
        }
        // Once round, starting and ending at rest.
        let (sin, cos) = (TAU * share - (TAU * share).sin()).sin_cos();
        let p_m = [x + 0.1 * (cos - 1.0), y + 0.1 * sin, z];
        robot.send(Setpoint::Pose { p_m, q_xyzw: UPRIGHT })?;
        let squares = p_m
            .iter()
            .zip(observation.tip_p_m())
            .map(|(asked, measured)| (asked - measured).powi(2));
        (seen, worst_m) = (seen + 1, worst_m.max(squares.sum::<f64>().sqrt()));
    }
    robot.stop()?;
    say(format!(
        "drew a circle: saw {seen} of {CIRCLE_CYCLES} cycles, and the tip was within {:.1} mm",
        worst_m * 1000.0
    ))?;

    match robot.move_to_pose([0.9, 0.0, 0.4], UPRIGHT) {
        Err(refusal @ awpd_client::Error::Refused { .. }) => {
            say(format!("asked for x = 0.9 m; {refusal}"))?
        }
        outcome => bail!("a move outside the box was not refused: {outcome:?}"),
    }

    robot.servo(Timing::SameCycle)?;
    for cycle in 0.. {
        robot.observe()?;
        robot.send(Setpoint::Twist { v_mps: [0.0, 0.3, 0.0], w_radps: [0.0; 3] })?;
        if cycle == 400 {
            say(CRUISING)?;
        }
    }
    Ok(())
}
