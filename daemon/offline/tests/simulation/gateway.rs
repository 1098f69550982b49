//! The gateway's process. It may be held up between any two of the world's outputs.

use crate::Context;
use crate::ledger::Ledger;
use crate::network::Input;
use crate::robots::Robots;
use awpd_gateway::ArenaEnd;
use awpd_proto::{PROTOCOL_VERSION, rpc};
use awpd_world::{
    AuditHealth, Binding, ConnectionId, Credential, Output, Peer, ScopedToken, Settings, World,
};
use serde_json::{Value, json};
use std::collections::VecDeque;

const TICK_MS: u64 = 5;
const APPROVER: ConnectionId = ConnectionId(0);

pub fn greeting() -> Value {
    json!({
        "protocol_versions": [PROTOCOL_VERSION],
        "agent": {"name": "simulation", "version": "1", "vendor": "awpd"},
        "consumes_modalities": ["proprio/json", "text/event+json"],
    })
}

pub struct Gateway {
    world: World,
    end: ArenaEnd,
    settings: Settings,
    tokens: Vec<ScopedToken>,
    pub ledger: Ledger,
    /// Of the last input, which came at `input_ms`.
    unsent: VecDeque<Output>,
    input_ms: u64,
    ticked_ms: u64,
    is_accepting: bool,
    pub thaws_ms: u64,
    /// Nothing leaves the journal before this.
    pub disk_recovers_ms: u64,
    pub audit_health: AuditHealth,
    /// One order in this many is followed by a cycle or more; 0 for none.
    pub slowness: u32,
}

impl Gateway {
    pub fn start(
        context: &mut Context,
        robots: &Robots,
        settings: Settings,
        tokens: Vec<ScopedToken>,
    ) -> Self {
        let (mut random, now_ns) = (context.random.fork(), context.now_ns());
        let entropy = Box::new(move |bytes: &mut [u8]| random.fill(bytes));
        let (end, mut world) =
            ArenaEnd::new(robots.arena.clone(), settings.clone(), entropy, now_ns);
        world.handle_tokens(now_ns, tokens.clone());
        world.handle_connect(now_ns, APPROVER, Credential::Approver, Peer::default());
        world.handle_text(now_ns, APPROVER, &rpc::request(1, "initialize", &greeting()));
        Self {
            world,
            end,
            settings,
            tokens,
            ledger: Ledger::default(),
            unsent: VecDeque::new(),
            input_ms: 0,
            ticked_ms: 0,
            is_accepting: false,
            thaws_ms: 0,
            disk_recovers_ms: 0,
            audit_health: AuditHealth::Good,
            slowness: context.pick(&[0, 3, 20]),
        }
    }

    /// The next one starts from what this one has not released of the journal.
    pub fn kill(&mut self, context: &mut Context, robots: &mut Robots) {
        robots.report_gateway_exit(context);
        context.network.cut_all(context.now_ms);
        let next = Self::start(context, robots, self.settings.clone(), self.tokens.clone());
        let thaws_ms = context.now_ms + context.pick(&[0, 1, 30]);
        *self = Self { thaws_ms, disk_recovers_ms: self.disk_recovers_ms, ..next };
    }

    pub fn is_held_up(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.is_accepting && !self.is_held_up() && self.ledger.sessions().next().is_none()
    }

    /// One millisecond's work.
    pub fn serve(&mut self, context: &mut Context, robots: &mut Robots) {
        let mut has_looked = false;
        while context.now_ms >= self.thaws_ms {
            if let Some(output) = self.unsent.pop_front() {
                self.carry_out(context, output);
                continue;
            }
            self.ledger.note_outputs_done();
            let input = self.is_accepting.then(|| context.network.next_input(context.now_ms));
            let input = input.flatten();
            if input.is_none() && has_looked {
                self.end.pass_setpoints();
                return self.ledger.note_passed_on();
            }
            has_looked = true;
            self.take_turn(context, robots, input);
        }
    }

    fn take_turn(&mut self, context: &mut Context, robots: &mut Robots, input: Option<Input>) {
        let now_ns = context.now_ns();
        self.input_ms = context.now_ms;
        self.end.report(&mut self.world, || now_ns, drop);
        self.world.handle_audit_health(now_ns, self.audit_health);
        if context.now_ms >= self.ticked_ms + TICK_MS {
            self.ticked_ms = context.now_ms;
            robots.beat();
            self.world.handle_timers(now_ns, now_ns.into());
            if context.now_ms >= self.disk_recovers_ms && context.one_in(3) {
                self.end.arena.journal.release(self.end.journal.position());
            }
        }
        self.is_accepting |= self.world.is_ready();
        self.take_outputs(context, None);
        if let Some(input) = &input {
            context.trace(format_args!("-> {input:?}"));
            self.take_input(now_ns, input);
        }
        self.world.send_frames(now_ns);
        self.take_outputs(context, input.as_ref());
    }

    fn take_outputs(&mut self, context: &mut Context, input: Option<&Input>) {
        let before = self.unsent.len();
        while let Some(mut output) = self.world.poll_output() {
            if let Output::Frame(_, frame) = &mut output {
                frame.stamp(context.now_ns());
                if !self.world.handle_frame_sent(context.now_ns(), Binding::Inline, frame) {
                    continue;
                }
            }
            self.unsent.push_back(output);
        }
        if self.unsent.len() > before || input.is_some() {
            let outputs = &self.unsent.make_contiguous()[before..];
            self.ledger.take_turn(context, input, outputs);
        }
    }

    fn take_input(&mut self, now_ns: u64, input: &Input) {
        let world = &mut self.world;
        match input {
            Input::Connect(id, credential) => {
                world.handle_connect(now_ns, *id, credential.clone(), Peer::default())
            }
            Input::Attach(id, token) => {
                let _ = world.handle_network_stream(now_ns, *id, Binding::WebTransport, token);
            }
            Input::Text(id, text) => world.handle_text(now_ns, *id, text),
            Input::Datagram(id, bytes) => world.handle_binary(now_ns, *id, bytes),
            Input::Disconnect(id) => world.handle_disconnect(now_ns, *id),
            Input::AddToken(token) => {
                self.tokens.push(token.clone());
                world.handle_tokens(now_ns, self.tokens.clone());
            }
            Input::RevokeToken => {
                self.tokens.pop();
                world.handle_tokens(now_ns, self.tokens.clone());
            }
            Input::Kick(session) => world.handle_kick(now_ns, *session),
            Input::Decide { approves } => {
                let Some(request) = world.approval_requests().next() else { return };
                let decision = if *approves { "approve" } else { "deny" };
                let params = json!({"approval_id": request["approval_id"], "decision": decision});
                let text = rpc::request(2, "safety.approval.respond", &params);
                world.handle_text(now_ns, APPROVER, &text);
            }
        }
    }

    fn carry_out(&mut self, context: &mut Context, output: Output) {
        if matches!(output, Output::Order(..)) && self.slowness > 0 && context.one_in(self.slowness)
        {
            self.thaws_ms = context.now_ms + context.pick(&[1, 1, 1, 2, 8]);
        }
        match self.end.carry_out(output) {
            Some(Output::Text(id, text)) => context.send_down(id, self.input_ms, Some(text)),
            Some(Output::Close(id, ..)) => context.send_down(id, self.input_ms, None),
            _ => {}
        }
    }
}
