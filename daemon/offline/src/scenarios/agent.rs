//! A scripted agent, alone in a world on virtual time, that keeps its wire trace.

use crate::rig::Rig;
use anyhow::{Context, bail, ensure};
use awpd_control::NS_PER_MS;
use awpd_gateway::audit::redacted;
use awpd_proto::rpc::{self, Code};
use awpd_proto::{PROTOCOL_VERSION, frame};
use awpd_world::{ConnectionId, Output};
use serde::Deserialize;
use serde_json::{Value, json};

const PING_INTERVAL_MS: u64 = 100;
const WAIT_MAX_MS: u64 = 20_000;

pub struct Agent {
    pub rig: Rig,
    pub trace: String,
    /// Whether it feeds the watchdog. It answers the world's pings in any case.
    pub pings: bool,
    /// What the world sends is lost on the way.
    pub is_deaf: bool,
    connection: Option<ConnectionId>,
    heard: Vec<Value>,
    calls: u64,
    pub ready: Value,
}

impl Agent {
    pub fn new(rig: Rig) -> Self {
        let (trace, heard, ready) = Default::default();
        Self { rig, trace, pings: true, is_deaf: false, connection: None, heard, calls: 0, ready }
    }

    fn note(&mut self, from: &str, message: &Value, is_delivered: bool) {
        let step = message["method"].as_str().unwrap_or(if message["error"].is_null() {
            "result"
        } else {
            "error"
        });
        let mut line = json!({"from": from, "step": step, "msg": message});
        if !is_delivered {
            line["delivered"] = false.into();
        }
        self.trace += &(redacted(line, &[]) + "\n");
    }

    fn say(&mut self, text: String) -> anyhow::Result<()> {
        let connection = self.connection.context("it is not connected")?;
        self.note("agent", &serde_json::from_str(&text)?, true);
        self.rig.with_world(|world, now_ns| world.handle_text(now_ns, connection, &text));
        self.listen()
    }

    fn listen(&mut self) -> anyhow::Result<()> {
        let mut pongs = Vec::new();
        for output in std::mem::take(&mut self.rig.outputs) {
            let text = match output {
                Output::Text(to, text) if Some(to) == self.connection => text,
                Output::Frame(to, it) if Some(to) == self.connection => {
                    it.header.to_inline("obs.frame", &it.payload)
                }
                _ => continue,
            };
            let message: Value = serde_json::from_str(&text)?;
            self.note("world", &message, !self.is_deaf);
            if !self.is_deaf && message["method"] == "ping" {
                let (origin_ns, now_ns) = (&message["params"]["origin_ns"], self.rig.now_ns());
                pongs.push(rpc::result(
                    &message["id"],
                    &json!({"origin_ns": origin_ns, "receive_ns": now_ns, "transmit_ns": now_ns}),
                ));
            }
            self.heard.extend((!self.is_deaf).then_some(message));
        }
        pongs.into_iter().try_for_each(|pong| self.say(pong))
    }

    /// Returns the request's id.
    pub fn send(&mut self, method: &str, params: Value) -> anyhow::Result<u64> {
        self.calls += 1;
        self.say(rpc::request(self.calls, method, &params)).map(|()| self.calls)
    }

    pub fn run_ms(&mut self, duration_ms: u64) -> anyhow::Result<()> {
        for _ in 0..duration_ms {
            self.rig.run_cycle();
            self.listen()?;
            let now_ns = self.rig.now_ns();
            if self.pings
                && self.connection.is_some()
                && (now_ns / NS_PER_MS).is_multiple_of(PING_INTERVAL_MS)
            {
                self.send("ping", json!({"origin_ns": now_ns}))?;
            }
        }
        Ok(())
    }

    /// Returns how many milliseconds it took.
    pub fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> anyhow::Result<u64> {
        for waited_ms in 0..WAIT_MAX_MS {
            if holds(self) {
                return Ok(waited_ms);
            }
            self.run_ms(1)?;
        }
        bail!("it waited in vain for {what}")
    }

    fn exchange(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        let (since, id) = (self.heard.len(), self.send(method, params)?);
        let find = |agent: &Self| {
            agent.heard[since..].iter().find(|it| it["id"] == id && it["method"].is_null()).cloned()
        };
        self.run_until(method, |agent| find(agent).is_some())?;
        Ok(find(self).unwrap_or_default())
    }

    pub fn call(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        let mut answer = self.exchange(method, params)?;
        ensure!(answer["error"].is_null(), "{method} was refused: {}", answer["error"]);
        Ok(answer["result"].take())
    }

    pub fn expect_refusal(
        &mut self,
        method: &str,
        params: Value,
        code: Code,
    ) -> anyhow::Result<()> {
        let answer = self.exchange(method, params)?;
        ensure!(
            answer["error"]["code"] == code as i32,
            "{method} should get {}, and got {answer}",
            code.message()
        );
        Ok(())
    }

    /// Any earlier connection is left half open.
    pub fn connect(&mut self) -> anyhow::Result<()> {
        (self.connection, self.is_deaf) = (Some(self.rig.connect()), false);
        let agent =
            json!({"name": "scenario", "version": env!("CARGO_PKG_VERSION"), "vendor": "awpd"});
        let modalities = ["proprio/json", "text/event+json"];
        let params = json!({"protocol_versions": [PROTOCOL_VERSION], "agent": agent, "consumes_modalities": modalities});
        self.call("initialize", params).map(drop)
    }

    pub fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.rig.with_world(|world, now_ns| world.handle_disconnect(now_ns, connection));
        }
    }

    /// Returns once its first observation has come.
    pub fn open(&mut self) -> anyhow::Result<()> {
        self.connect()?;
        let mode = if self.rig.world.is_lockstep() { "lockstep" } else { "streaming" };
        let subscribe = json!([{"channel": "proprio", "rate_hz": 50}, {"channel": "arm_state"}]);
        self.ready = self.call(
            "session.open",
            json!({"mode": mode, "embodiment": "arm_01", "subscribe": subscribe}),
        )?;
        self.run_until("an observation", |agent| agent.frames("proprio").next().is_some()).map(drop)
    }

    pub fn resumption(&self) -> Value {
        let numbers = self.heard.iter().filter_map(|it| {
            it["params"]["status_seq"].as_u64().or(it["result"]["status_seq"].as_u64())
        });
        json!({"session_token": self.ready["session_token"], "last_status_seq": numbers.max()})
    }

    /// A submission that is based on the newest observation.
    pub fn move_to(&self, action_id: &str, p_m: [f64; 3]) -> Value {
        let params = json!({"pose": {"frame": "base", "p_m": p_m, "q": [0, 0, 0, 1]}});
        let basis = self.frames("proprio").next_back().map(|frame| &frame["ts_mono_ns"]);
        json!({"action_id": action_id, "type": "move_to_pose", "params": params, "basis_ts_mono_ns": basis})
    }

    /// The params of each notification of this method.
    pub fn notes<'a>(&'a self, method: &'a str) -> impl DoubleEndedIterator<Item = &'a Value> {
        self.heard
            .iter()
            .filter(move |message| message["method"] == method)
            .map(|message| &message["params"])
    }

    pub fn frames(&self, channel: &str) -> impl DoubleEndedIterator<Item = &Value> {
        let mut grants = self.ready["granted"]["channels"].as_array().into_iter().flatten();
        let id = grants.find(|grant| grant["channel"] == channel).map(|grant| &grant["channel_id"]);
        self.notes("obs.frame").filter(move |frame| Some(&frame["channel_id"]) == id)
    }

    pub fn tip_m(&self) -> anyhow::Result<[f64; 3]> {
        let (_, payload) =
            frame::decode_inline(self.frames("proprio").next_back().context("no frame has come")?)?;
        Ok(<[f64; 3]>::deserialize(&serde_json::from_slice::<Value>(&payload)?["p_m"])?)
    }

    pub fn has_event(&self, name: &str) -> bool {
        self.notes("world.event").any(|event| event["event"] == name)
    }

    /// Its states in their order, and then the last one's reason.
    pub fn history(&self, action_id: &str) -> Vec<&str> {
        let all = self.heard.iter().flat_map(|message| [&message["params"], &message["result"]]);
        let statuses: Vec<_> = all.filter(|it| it["action_id"] == action_id).collect();
        let mut words: Vec<_> =
            statuses.iter().filter_map(|status| status["state"].as_str()).collect();
        words.dedup();
        words.extend(statuses.last().and_then(|status| status["reason"].as_str()));
        words
    }

    /// Waits until the action has gone through as many steps, which must be these.
    pub fn expect_history(&mut self, action_id: &str, expected: &[&str]) -> anyhow::Result<u64> {
        let waited =
            self.run_until(action_id, |agent| agent.history(action_id).len() >= expected.len());
        let history = self.history(action_id);
        ensure!(history == expected, "{action_id} should go {expected:?}, and went {history:?}");
        waited
    }
}
