//! Scripted sessions, most of which go wrong in some way, with what the world must do about it.

mod agent;

use crate::rig::Rig;
use agent::Agent;
use anyhow::{Result, ensure};
use awpd_proto::frame::RESYNC;
use awpd_proto::rpc::Code;
use awpd_world::{Lockstep, Settings};
use serde_json::json;

const FAR_M: [f64; 3] = [0.35, 0.3, 0.55];
const NEAR_M: [f64; 3] = [0.05, -0.1, 0.35];
const OUTSIDE_M: [f64; 3] = [0.0, 0.0, 0.95];
const WATCHDOG_MS: u64 = 500;
const WINDOW_MS: u64 = 3000;
const COMPLETED: &[&str] = &["accepted", "executing", "completed"];
const LOST: &[&str] = &["accepted", "executing", "failed", "connection_lost"];

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    script: fn(&mut Agent) -> Result<()>,
}

const fn scenario(
    name: &'static str,
    script: fn(&mut Agent) -> Result<()>,
    about: &'static str,
) -> Scenario {
    Scenario { name, about, script }
}

/// Their names are those of AWP's reference world.
pub const SCENARIOS: [Scenario; 12] = [
    scenario(
        "core-lockstep",
        core_lockstep,
        "A move waits for ticks, each of which brings one frame.",
    ),
    scenario(
        "core-streaming",
        core_streaming,
        "A move runs in real time, with progress and telemetry.",
    ),
    scenario(
        "duplicate-and-conflict",
        duplicate,
        "A repeated submission runs once; other content under its id is refused.",
    ),
    scenario(
        "lost-acknowledgement",
        lost_acknowledgement,
        "A resume repeats the admission that never arrived.",
    ),
    scenario("cancel-during-motion", cancel, "A cancel brakes the arm within max_abort_ms."),
    scenario("estop-during-abort", estop, "The e-stop overrides a cancel, and empties the queue."),
    scenario(
        "limit-exceeded",
        limit_exceeded,
        "A goal outside the box is refused, and the arm stays still.",
    ),
    scenario(
        "replace-race",
        replace,
        "A replacement ends both the running move and the queued one.",
    ),
    scenario(
        "disconnect-and-resume",
        disconnect,
        "The watchdog stops a move whose agent is cut off, and tells it later.",
    ),
    scenario(
        "quiet-agent",
        quiet_agent,
        "An agent that only answers pings does not hold the watchdog off.",
    ),
    scenario(
        "stale-observation",
        stale_observation,
        "A move that is based on an old observation is refused.",
    ),
    scenario(
        "window-expiry",
        window_expiry,
        "A session that is not resumed in time ends, and frees the arm.",
    ),
];

impl Scenario {
    /// Returns its outcome, and its agent's wire trace.
    pub fn run(&self, settings: Settings) -> Result<(Result<()>, String)> {
        let lockstep = Some(Lockstep { tick_ms: 20, authority: Default::default() });
        let mut agent = Agent::new(Rig::new(Settings {
            lockstep: lockstep.filter(|_| self.name.ends_with("lockstep")),
            watchdog_ms: WATCHDOG_MS,
            heartbeat_interval_ms: WATCHDOG_MS / 2,
            reconnect_window_ms: WINDOW_MS,
            ..settings
        })?);
        let outcome = (|| {
            agent.open()?;
            (self.script)(&mut agent)?;
            agent.call("session.close", json!({})).map(drop)
        })();
        Ok((outcome, agent.trace))
    }
}

fn start_move(agent: &mut Agent, running_ms: u64) -> Result<()> {
    agent.call("action.submit", agent.move_to("first", FAR_M))?;
    agent.run_ms(running_ms)
}

fn submit_with(agent: &mut Agent, action_id: &str, preempt: &str) -> Result<()> {
    let mut submission = agent.move_to(action_id, NEAR_M);
    submission["preempt"] = preempt.into();
    agent.call("action.submit", submission).map(drop)
}

fn core_lockstep(agent: &mut Agent) -> Result<()> {
    start_move(agent, 1000)?;
    agent.expect_history("first", &["accepted"])?;
    agent.expect_refusal("world.tick", json!({"expected_tick": 3}), Code::TickMismatch)?;
    for tick in (0..150).step_by(10) {
        agent.call("world.tick", json!({"expected_tick": tick, "count": 10}))?;
    }
    agent.expect_history("first", COMPLETED)?;
    let ticks = agent.frames("proprio").map(|frame| frame["tick"].as_u64());
    ensure!(ticks.eq((0..=150).map(Some)), "each tick should bring one frame");
    Ok(())
}

fn core_streaming(agent: &mut Agent) -> Result<()> {
    start_move(agent, 0)?;
    agent.expect_history("first", COMPLETED)?;
    agent.run_ms(1000)?;
    let off_m = agent.tip_m()?.into_iter().zip(FAR_M).map(|(is, goal)| (is - goal).abs());
    ensure!(off_m.sum::<f64>() < 0.001, "the tip should be at its goal");
    let progress: Vec<_> =
        agent.notes("action.status").filter_map(|it| it["progress"].as_f64()).collect();
    ensure!(
        progress.len() > 3 && progress.is_sorted(),
        "progress should rise, and went {progress:?}"
    );
    let is_timed =
        agent.notes("session.telemetry").any(|it| it["observation_to_action_ns"].is_object());
    ensure!(is_timed, "telemetry should time the submission");
    Ok(())
}

fn duplicate(agent: &mut Agent) -> Result<()> {
    let submission = agent.move_to("first", FAR_M);
    start_move(agent, 100)?;
    let before = agent.resumption();
    let repeated = agent.call("action.submit", submission)?;
    ensure!(repeated["state"] == "executing", "a repeat should report the running action");
    ensure!(agent.resumption() == before, "a repeat should use no status_seq");
    agent.expect_refusal(
        "action.submit",
        agent.move_to("first", NEAR_M),
        Code::ActionIdConflict,
    )?;
    agent.expect_history("first", COMPLETED).map(drop)
}

fn lost_acknowledgement(agent: &mut Agent) -> Result<()> {
    let submission = agent.move_to("first", FAR_M);
    agent.is_deaf = true;
    agent.send("action.submit", submission.clone())?;
    agent.run_ms(150)?;
    agent.connect()?;
    agent.call("session.resume", agent.resumption())?;
    let is_replaced = agent.notes("session.state").any(|it| it["reason"] == "connection_replaced");
    ensure!(is_replaced, "the half-open connection should be replaced");
    agent.call("action.submit", submission)?;
    agent.expect_history("first", COMPLETED).map(drop)
}

fn cancel(agent: &mut Agent) -> Result<()> {
    let manifest = agent.call("world.manifest", json!({}))?;
    start_move(agent, 500)?;
    agent.call("action.cancel", json!({"action_id": "first"}))?;
    let history = ["accepted", "executing", "cancelling", "cancelled", "cancelled_by_agent"];
    let took_ms = agent.expect_history("first", &history)?;
    let limit_ms = manifest["action_schemas"][0]["max_abort_ms"].as_u64();
    ensure!(Some(took_ms) <= limit_ms, "the abort took {took_ms} ms");
    let progress = agent.notes("action.status").find_map(|it| it["aborted_at_progress"].as_f64());
    ensure!(progress.is_some_and(|it| it > 0.0 && it < 1.0), "it should end part of the way");
    Ok(())
}

fn estop(agent: &mut Agent) -> Result<()> {
    start_move(agent, 400)?;
    submit_with(agent, "queued", "queue")?;
    agent.call("action.cancel", json!({"action_id": "first"}))?;
    agent.run_ms(20)?;
    agent.rig.set_estop(true);
    agent.expect_history("first", &["accepted", "executing", "cancelling", "failed", "e_stop"])?;
    agent.expect_history("queued", &["queued", "cancelled", "e_stop"])?;
    agent.run_ms(500)?;
    agent.expect_refusal("action.submit", agent.move_to("last", NEAR_M), Code::EStopActive)?;
    agent.rig.set_estop(false);
    agent.run_until("the release", |agent| agent.has_event("e_stop_released"))?;
    submit_with(agent, "last", "replace")?;
    agent.expect_history("last", COMPLETED).map(drop)
}

/// Has `refuse` get its submissions refused, and checks that they have left no trace.
fn nothing_moves(agent: &mut Agent, refuse: impl Fn(&mut Agent) -> Result<()>) -> Result<()> {
    let before_m = agent.tip_m()?;
    refuse(agent)?;
    agent.run_ms(300)?;
    ensure!(agent.tip_m()? == before_m, "the arm should not move");
    agent.expect_refusal("action.status", json!({"action_id": "first"}), Code::ActionUnknown)
}

fn limit_exceeded(agent: &mut Agent) -> Result<()> {
    nothing_moves(agent, |agent| {
        agent.expect_refusal(
            "action.submit",
            agent.move_to("first", OUTSIDE_M),
            Code::EnvelopeExceeded,
        )
    })
}

fn stale_observation(agent: &mut Agent) -> Result<()> {
    nothing_moves(agent, |agent| {
        let old = agent.move_to("first", FAR_M);
        agent.run_ms(600)?;
        agent.expect_refusal("action.submit", old, Code::StaleIntent)?;
        let mut expired = agent.move_to("first", FAR_M);
        expired["valid_until_ns"] = 1.into();
        agent.expect_refusal("action.submit", expired, Code::StaleIntent)
    })?;
    start_move(agent, 0)?;
    agent.expect_history("first", COMPLETED).map(drop)
}

fn replace(agent: &mut Agent) -> Result<()> {
    start_move(agent, 300)?;
    submit_with(agent, "queued", "queue")?;
    agent.run_ms(60)?;
    submit_with(agent, "last", "replace")?;
    agent.expect_history("first", &["accepted", "executing", "preempted"])?;
    agent.expect_history("queued", &["queued", "cancelled", "superseded"])?;
    agent.expect_history("last", COMPLETED).map(drop)
}

fn disconnect(agent: &mut Agent) -> Result<()> {
    start_move(agent, 100)?;
    agent.disconnect();
    agent.run_ms(3 * WATCHDOG_MS)?;
    agent.connect()?;
    let ready = agent.call("session.resume", agent.resumption())?;
    ensure!(
        ready["safe_state"] == true && agent.has_event("safe_state_entered"),
        "the resume should tell of the safe state"
    );
    agent.expect_history("first", LOST)?;
    agent.run_ms(200)?;
    let resyncs = agent
        .frames("arm_state")
        .filter(|it| it["flags"].as_u64().is_some_and(|flags| flags as u8 & RESYNC != 0));
    ensure!(resyncs.count() == 1, "the reliable channel should start again with one resync");
    submit_with(agent, "last", "replace")?;
    ensure!(agent.has_event("safe_state_exited"), "a new action should end the safe state");
    agent.expect_history("last", COMPLETED).map(drop)
}

fn quiet_agent(agent: &mut Agent) -> Result<()> {
    agent.pings = false;
    start_move(agent, 0)?;
    let took_ms = agent.expect_history("first", LOST)?;
    ensure!((WATCHDOG_MS..=WATCHDOG_MS + 2).contains(&took_ms), "the watchdog took {took_ms} ms");
    agent.run_ms(3 * WATCHDOG_MS)?;
    let state = agent.notes("session.state").next_back().map(|it| &it["state"]);
    ensure!(state.is_some_and(|state| state == "active"), "its pongs should keep the session");
    Ok(())
}

fn window_expiry(agent: &mut Agent) -> Result<()> {
    start_move(agent, 100)?;
    agent.disconnect();
    agent.run_ms(WINDOW_MS + 200)?;
    agent.connect()?;
    agent.expect_refusal("session.resume", agent.resumption(), Code::SessionUnknown)?;
    agent.open()
}
