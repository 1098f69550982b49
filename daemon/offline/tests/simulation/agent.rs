//! An agent that does anything AWP lets it say, at any moment.

use crate::Context;
use crate::gateway::greeting;
use crate::network::Input;
use awpd_control::NS_PER_MS;
use awpd_control::builtin::ARM_HOME_RAD;
use awpd_proto::frame::Header;
use awpd_proto::rpc;
use awpd_world::{ConnectionId, Credential, ScopedToken};
use serde_json::{Value, json};

const PING_INTERVAL_MS: u64 = 250;
const SETPOINT_INTERVAL_MS: u64 = 20;
const ARM_ACTIONS: [&str; 7] =
    ["move_joints", "move_to_pose", "follow_chunk", "servo", "impedance", "park", "stop"];

/// The last joint's speed in each of an agent's setpoints, which tells whose they are.
pub fn mark(agent: u8) -> f64 {
    f64::from(agent) / 128.0
}

#[derive(Default)]
struct Session {
    token: String,
    origin_ms: u64,
    status_seq: u64,
    action_types: Vec<String>,
    servo_channel: Option<u16>,
    datagrams: Option<ConnectionId>,
    last_submission: Value,
    /// The stream that it last asked for, which it feeds whatever has become of it.
    stream: Option<Value>,
    seq: u64,
}

pub struct Agent {
    number: u8,
    /// For one that only makes this move.
    goal: Option<Vec<f64>>,
    pub has_completed: bool,
    credential: Credential,
    connection: Option<ConnectionId>,
    session: Option<Session>,
    calls: u64,
    /// The call that opens or resumes its session, until that is answered.
    opening: Option<u64>,
    acts_ms: u64,
    wakes_ms: u64,
}

impl Agent {
    pub fn unruly(number: u8) -> Self {
        Self {
            number,
            goal: None,
            has_completed: false,
            credential: Credential::Agent,
            connection: None,
            session: None,
            calls: 0,
            opening: None,
            acts_ms: 0,
            wakes_ms: 0,
        }
    }

    /// It turns the last joint, or goes home.
    pub fn sober(mut q: Vec<f64>) -> Self {
        q[6] -= 0.1_f64.copysign(q[6]);
        Self { goal: Some(q), ..Self::unruly(9) }
    }

    pub fn step(&mut self, context: &mut Context) {
        let now_ms = context.now_ms;
        if now_ms < self.wakes_ms {
            return;
        }
        while let Some(id) = self.connection
            && let Some((sent_ms, text)) = context.network.next_delivery(id, now_ms)
        {
            match text {
                Some(text) => self.hear(context, sent_ms, &serde_json::from_str(&text).unwrap()),
                None => self.leave(context),
            }
        }
        if now_ms >= self.acts_ms {
            let pause_max_ms = context.pick(&[3, 100, 600, 2000]);
            self.acts_ms = now_ms + context.random.u64(..pause_max_ms);
            self.act(context);
        }
        let is_due = |interval_ms| (now_ms + u64::from(self.number)).is_multiple_of(interval_ms);
        let (pings, streams) = (is_due(PING_INTERVAL_MS), is_due(SETPOINT_INTERVAL_MS));
        if pings && let Some(Session { status_seq, .. }) = self.session {
            self.call(context, "ping", json!({"origin_ns": 0, "last_status_seq": status_seq}));
        }
        streams.then(|| self.send_setpoint(context));
    }

    fn call(&mut self, context: &mut Context, method: &str, params: Value) {
        self.calls += 1;
        if let Some(id) = self.connection {
            context.send_up(id, Input::Text(id, rpc::request(self.calls, method, &params)));
        }
    }

    fn leave(&mut self, context: &mut Context) {
        self.opening = None;
        self.connection.take().into_iter().for_each(|id| context.network.abandon(id));
    }

    fn hear(&mut self, context: &mut Context, sent_ms: u64, message: &Value) {
        let body = message.get("params").unwrap_or(&message["result"]);
        if message["method"].is_null() && self.opening.take_if(|id| message["id"] == *id).is_some()
        {
            match body["session_token"].as_str() {
                Some(token) => self.take_ready(context, token, body),
                None => self.session = None,
            }
        }
        if let Some(token) = body["transfer_token"].as_str() {
            context.network.transfer_token = Some(token.into());
        }
        let (Some(session), Some(seq)) = (&mut self.session, body["status_seq"].as_u64()) else {
            return;
        };
        assert!(seq <= session.status_seq + 1, "an agent never hears of the status before {seq}");
        session.status_seq = session.status_seq.max(seq);
        self.has_completed |= body["state"] == "completed";
        if body["state"] == "closed" {
            self.session = None;
        } else if self.goal.is_none() && context.one_in(12) {
            self.acts_ms = sent_ms;
        }
    }

    fn take_ready(&mut self, context: &mut Context, token: &str, ready: &Value) {
        let session = self.session.get_or_insert_default();
        let listed = |key: &str| ready["granted"][key].as_array().into_iter().flatten();
        session.token = token.into();
        session.origin_ms = ready["x-awpd.clock_origin_us"].as_u64().unwrap() / 1000;
        session.action_types =
            listed("action_types").map(|it| it.as_str().unwrap().into()).collect();
        session.servo_channel = listed("channels")
            .find(|it| it["channel"] == "servo_arm")
            .map(|it| it["channel_id"].as_u64().unwrap() as u16);
        session.datagrams = context.random.bool().then(|| context.dial());
        session.datagrams.inspect(|id| context.send_up(*id, Input::Attach(*id, token.into())));
    }

    fn act(&mut self, context: &mut Context) {
        let (Some(id), Some(session), None) = (self.connection, &mut self.session, self.opening)
        else {
            return self.open(context);
        };
        if let Some(goal) = self.goal.clone() {
            // An arm that has been pushed out of its box may only move back.
            let goal = if context.random.bool() { goal } else { ARM_HOME_RAD.into() };
            return self.submit(context, "move_joints", json!({"q_rad": goal}), "queue");
        }
        let last = session.last_submission.clone();
        match context.random.u32(..100) {
            0..56 => self.submit_any(context),
            56..66 => self.call(context, "action.cancel", json!({"action_id": last["action_id"]})),
            66..69 => self.call(context, "action.submit", last),
            69..72 => self.call(context, "x-awpd.stop", json!({})),
            72..80 => self.call(context, "session.transfer", json!({"expires_in_ms": 2000})),
            80..85 => self.call(context, "session.close", json!({})),
            85..87 => self.call(context, "world.reset", json!({})),
            87 => self.call(context, "x-awpd.estop", json!({})),
            88..91 => session.stream = None,
            91..94 => self.wakes_ms = context.now_ms + context.random.u64(..2000),
            94..96 => self.leave(context),
            96.. => {
                context.send_up(id, Input::Disconnect(id));
                self.leave(context);
            }
        }
    }

    fn open(&mut self, context: &mut Context) {
        if self.opening.is_some() {
            return;
        }
        // A token that has ended opens nothing more.
        if self.session.is_none() && self.credential != Credential::Agent {
            self.leave(context);
        }
        if self.connection.is_none() {
            self.connect(context);
        }
        self.opening = Some(self.calls + 1);
        if let Some(Session { token, status_seq, .. }) = &self.session {
            let params = json!({"session_token": token, "last_status_seq": status_seq});
            return self.call(context, "session.resume", params);
        }
        let subscribe = json!([{"channel": "proprio", "rate_hz": 2}]);
        let mut open = json!({"mode": "streaming", "subscribe": subscribe, "admin": ["reset"]});
        let mut action_types = Vec::from(ARM_ACTIONS);
        match if self.goal.is_some() { 0 } else { context.random.u8(..10) } {
            0..3 => open["embodiment"] = "arm_01".into(),
            3..6 => {
                open["embodiments"] = json!(["arm_01", "gripper_01"]);
                action_types.push("gripper_move");
            }
            6 => {
                open = json!({"mode": "streaming", "embodiment": "gripper_01"});
                action_types = vec!["gripper_move"];
            }
            7.. => {
                (open["embodiment"], open["takeover"]) = ("arm_01".into(), true.into());
                open["transfer_token"] = json!(context.network.transfer_token);
                open["x-awpd.with_gripper"] = context.one_in(3).into();
            }
        }
        open["action_types"] = json!(action_types);
        self.call(context, "session.open", open);
    }

    fn connect(&mut self, context: &mut Context) {
        if self.session.is_none() {
            self.credential = Credential::Agent;
            if self.goal.is_none() && context.one_in(4) {
                let token = ScopedToken {
                    name: format!("{}-{}", self.number, self.calls),
                    sha256: String::new(),
                    embodiments: None,
                    action_types: None,
                    channels: None,
                    expires_unix_ms: Some(context.now_ms + context.random.u64(..8000)),
                };
                context.network.queue(context.now_ms, Input::AddToken(token.clone()));
                self.credential = Credential::Scoped(token.into());
            }
        }
        let id = *self.connection.insert(context.dial());
        context.send_up(id, Input::Connect(id, self.credential.clone()));
        self.call(context, "initialize", greeting());
    }

    fn submit_any(&mut self, context: &mut Context) {
        let session = self.session.as_mut().unwrap();
        let Some(kind) = context.random.choice(&session.action_types).cloned() else {
            return self.call(context, "session.close", json!({}));
        };
        let mut noise = |size: f64| size * (2.0 * context.random.f64() - 1.0);
        let (q, way) = (ARM_HOME_RAD.map(|q| q + noise(0.2)), [(); 7].map(|()| noise(0.005)));
        let (p_m, opening) = ([noise(0.5), noise(0.5), 0.4 + noise(0.4)], noise(1.0).abs());
        let mut dq = way.map(|step| step * 200.0);
        dq[6] = mark(self.number);
        let grips = session.action_types.len() > ARM_ACTIONS.len() && context.random.bool();
        let mut stream = |mut setpoint: Value| {
            grips.then(|| setpoint["gripper"] = opening.into());
            session.stream = Some(setpoint);
            json!({})
        };
        let params = match kind.as_str() {
            "move_joints" => json!({"q_rad": q}),
            "move_to_pose" => json!({"pose": {"frame": "base", "p_m": p_m, "q": [0, 0, 0, 1]}}),
            "gripper_move" => json!({"width_m": opening * 0.08}),
            "servo" => stream(json!({"dq_radps": dq})),
            "impedance" => {
                let (stiffness, damping) = ([50; 7], [5; 7]);
                stream(
                    json!({"q_rad": q, "stiffness_nmprad": stiffness, "damping_nmsprad": damping}),
                )
            }
            "follow_chunk" => {
                let point = |step| -> [f64; 7] {
                    std::array::from_fn(|joint| q[joint] + way[joint] * f64::from(step))
                };
                let mut chunk = json!({"q_rad": Vec::from_iter((0..20).map(point)), "dt_ms": 25});
                grips.then(|| chunk["gripper"] = json!(vec![opening; 20]));
                chunk
            }
            _ => json!({}),
        };
        let preempt = context.pick(&["", "", "replace", "queue", "blend", "reject"]);
        self.submit(context, &kind, params, preempt);
    }

    fn submit(&mut self, context: &mut Context, kind: &str, params: Value, preempt: &str) {
        let session = self.session.as_mut().unwrap();
        let robot = if kind == "gripper_move" { "gripper" } else { "arm" };
        let mut submission = json!({
            "action_id": format!("{}-{robot}-{}", self.number, self.calls),
            "type": kind,
            "params": params,
            "embodiment_id": format!("{robot}_01"),
            "basis_ts_mono_ns": (context.now_ms - session.origin_ms) * NS_PER_MS,
        });
        (!preempt.is_empty()).then(|| submission["preempt"] = preempt.into());
        if self.goal.is_none() && context.one_in(8) {
            submission["deadline_ms"] = context.random.u64(1..800).into();
        }
        session.last_submission = submission.clone();
        self.call(context, "action.submit", submission);
    }

    fn send_setpoint(&mut self, context: &mut Context) -> Option<()> {
        let (id, session) = (self.connection?, self.session.as_mut()?);
        let (payload, channel_id) = (session.stream.as_ref()?.to_string(), session.servo_channel?);
        session.seq += 1;
        let ts_mono_ns = (context.now_ms - session.origin_ms) * NS_PER_MS;
        let header = Header { channel_id, seq: session.seq, ts_mono_ns, ..Header::default() };
        match session.datagrams {
            Some(id) => context.send_datagram(id, &header.to_vec(payload.as_bytes())),
            None => {
                let text = header.to_inline("cmd.frame", payload.as_bytes());
                context.send_up(id, Input::Text(id, text));
            }
        }
        Some(())
    }
}
