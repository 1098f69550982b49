//! A robot in a world that moves only when it is told to.

use crate::manifest::{items, read};
use crate::{Error, Observation, Robot};
use serde_json::{Value, json};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub struct Lockstep {
    tick_ms: u64,
    /// Otherwise it waits for another session's ticks.
    pub may_tick: bool,
}

impl Lockstep {
    pub fn of(manifest: &Value, ready: &Value) -> Option<Self> {
        let granted = &ready["granted"];
        let may_tick = items(&granted["admin"]).any(|admin| admin == "tick")
            || manifest["tick_authority"] == "barrier"
                && items(&granted["envelopes"]).next().is_some();
        Some(Self { tick_ms: manifest["x-awpd.tick_ms"].as_u64()?, may_tick })
    }

    pub fn ticks_in(&self, duration: Duration) -> u64 {
        (duration.as_millis() as u64).div_ceil(self.tick_ms.max(1)).max(1)
    }
}

impl Robot {
    pub fn is_lockstep(&self) -> bool {
        self.session.lockstep.is_some()
    }

    /// The simulated time that a tick takes, in lockstep.
    pub fn tick_period(&self) -> Option<Duration> {
        self.session.lockstep.as_ref().map(|it| Duration::from_millis(it.tick_ms))
    }

    /// Advances the world, and returns the last observation. Under a barrier it waits for the other sessions.
    pub fn tick(&mut self, count: u64) -> Result<Observation, Error> {
        self.advance(count)?;
        self.fresh_observation()
    }

    pub(crate) fn advance(&mut self, count: u64) -> Result<(), Error> {
        let control = &mut self.session.control;
        let params =
            json!({"expected_tick": control.shared.mailbox.tick.load(SeqCst), "count": count});
        control.call_within(None, "world.tick", &params).map(drop)
    }

    /// Puts every robot at rest in an initial state, by default `home`, and the world at tick 0.
    pub fn reset(
        &mut self,
        initial_state: Option<&str>,
        seed: Option<u64>,
    ) -> Result<Observation, Error> {
        let mut params = json!({});
        initial_state.into_iter().for_each(|name| params["initial_state"] = name.into());
        seed.into_iter().for_each(|seed| params["seed"] = seed.into());
        self.rewind("world.reset", &params)
    }

    /// A token for the world as it is now. It lasts as long as the daemon.
    pub fn snapshot(&mut self) -> Result<String, Error> {
        read(&self.call_in_lockstep("world.snapshot", &json!({}))?["snapshot_token"])
    }

    /// An arm that was moving comes back with its speed but without its action, and so brakes.
    pub fn restore(&mut self, snapshot: &str) -> Result<Observation, Error> {
        self.rewind("world.restore", &json!({"snapshot_token": snapshot}))
    }

    fn rewind(&mut self, method: &str, params: &Value) -> Result<Observation, Error> {
        self.call_in_lockstep(method, params)?;
        // What the last episode left is no news in this one.
        self.session.control.inbox().watches = Default::default();
        self.take_halt();
        self.fresh_observation()
    }

    fn call_in_lockstep(&mut self, method: &str, params: &Value) -> Result<Value, Error> {
        if !self.is_lockstep() {
            return Err(Error::Invalid(r#"this needs a daemon with mode = "lockstep""#.into()));
        }
        self.session.control.call(method, params)
    }

    /// It came before the result of the call that brought it.
    fn fresh_observation(&mut self) -> Result<Observation, Error> {
        self.poll()?.ok_or(Error::Timeout("send an observation"))
    }
}
