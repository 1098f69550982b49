//! Gives a lockstep session's calls to a new world, on new simulated robots.

use crate::recording::{Direction, Frame, Line, Record, Recording};
use crate::rig::Rig;
use anyhow::{Context, bail, ensure};
use awpd_proto::{PROTOCOL_VERSION, rpc};
use awpd_world::audit::{Body, Event};
use awpd_world::{ConnectionId, Credential, Output, Outside, Peer, Settings};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::{HashMap, VecDeque};

/// Whatever else changes an action comes as an [`Outside`].
const REPEATED_CALLS: [&str; 3] = ["action.submit", "action.cancel", "x-awpd.stop"];
const APPROVER: ConnectionId = ConnectionId(0);

#[derive(Clone, Copy, Default)]
pub struct Compared {
    pub transitions: u64,
    pub frames: u64,
}

/// One side's transitions that the other has not matched yet.
#[derive(Default)]
struct Transitions {
    unmatched: VecDeque<String>,
    status_seq: u64,
    /// Of each action that has not ended.
    states: HashMap<String, Value>,
}

impl Transitions {
    /// Progress is no transition, and nor is what a resume or a pull repeats.
    fn take(&mut self, message: &Value) {
        let status = if message["method"] == "action.status" {
            &message["params"]
        } else {
            &message["result"]
        };
        let (Some(id), Some(seq)) = (status["action_id"].as_str(), status["status_seq"].as_u64())
        else {
            return;
        };
        let (state, reason) = (&status["state"], &status["reason"]);
        if seq > self.status_seq
            && self.states.insert(id.into(), state.clone()).as_ref() != Some(state)
        {
            let reason = reason.as_str().map(|reason| format!(" for {reason}")).unwrap_or_default();
            self.unmatched
                .push_back(format!("action {id:?} {}{reason}", state.as_str().unwrap_or_default()));
        }
        self.status_seq = self.status_seq.max(seq);
        if serde_json::from_value(state.clone())
            .is_ok_and(awpd_proto::lifecycle::State::is_terminal)
        {
            self.states.remove(id);
        }
    }
}

pub struct Session<'r> {
    recording: &'r Recording,
    /// With the session's connection, from its starting snapshot on.
    running: Option<(Rig, ConnectionId)>,
    action_types: Value,
    /// The action that each recorded approval's id is for.
    approvals: HashMap<String, Value>,
    recorded: Transitions,
    replayed: Transitions,
    compared: Compared,
}

fn call(rig: &mut Rig, connection: ConnectionId, method: &str, params: &Value) {
    rig.with_world(|world, now_ns| {
        world.handle_text(now_ns, connection, &rpc::request(1, method, params))
    });
}

fn greet(rig: &mut Rig, connection: ConnectionId) {
    let agent = json!({"name": "replay", "version": "", "vendor": "awpd"});
    let params =
        json!({"protocol_versions": [PROTOCOL_VERSION], "agent": agent, "consumes_modalities": []});
    call(rig, connection, "initialize", &params);
}

impl<'r> Session<'r> {
    pub fn new(recording: &'r Recording) -> Self {
        Self {
            recording,
            running: None,
            action_types: Value::Null,
            approvals: HashMap::new(),
            recorded: Transitions::default(),
            replayed: Transitions::default(),
            compared: Compared::default(),
        }
    }

    pub fn take(&mut self, record: Record) -> anyhow::Result<()> {
        match record {
            Record::Input(start @ Outside::Start { estop, .. }) => self.start(start, estop)?,
            Record::Input(outside) => {
                let (rig, _) = self.running.as_mut().context("the starting snapshot is missing")?;
                if let Outside::Step { estop, disturbances, .. } = &outside {
                    rig.set_estop(*estop);
                    disturbances.iter().for_each(|(robot, it)| rig.disturb(*robot, *it));
                }
                rig.with_world(|world, _| world.handle_outside(outside));
            }
            Record::Message(Line { direction, body, .. }) => self.take_message(direction, body),
            Record::Frame(Line { direction: Direction::World, body, .. }) => {
                self.compare_frame(&body)?
            }
            _ => {}
        }
        self.compare_transitions()
    }

    fn start(&mut self, start: Outside, estop: bool) -> anyhow::Result<()> {
        let bundle = &self.recording.bundle;
        let mut rig = Rig::new(Settings { records_payloads: false, ..bundle.settings.clone() })?;
        rig.set_estop(estop);
        rig.with_world(|world, _| world.handle_outside(start));
        let (connection, peer) = (rig.connect(), Peer::default());
        rig.with_world(|world, now_ns| {
            world.handle_connect(now_ns, APPROVER, Credential::Approver, peer)
        });
        [connection, APPROVER].into_iter().for_each(|id| greet(&mut rig, id));
        let embodiments =
            bundle.robots.iter().filter_map(|robot| bundle.settings.embodiments.get(*robot));
        let mut open = json!({"mode": "lockstep", "action_types": self.action_types});
        match &embodiments.map(|it| it.id.as_str()).collect::<Vec<_>>()[..] {
            [one] => open["embodiment"] = json!(one),
            several => open["embodiments"] = json!(several),
        }
        call(&mut rig, connection, "session.open", &open);
        self.running = Some((rig, connection));
        Ok(())
    }

    fn take_message(&mut self, direction: Direction, mut message: Value) {
        let method = message["method"].as_str().unwrap_or_default().to_owned();
        match (direction, &mut self.running) {
            (Direction::World, None) => {
                self.action_types = message["result"]["granted"]["action_types"]
                    .as_array()
                    .map_or(self.action_types.take(), |types| json!(types))
            }
            (Direction::World, _) if method == "safety.approval_requested" => {
                let id = message["params"]["approval_id"].as_str().unwrap_or_default().into();
                self.approvals.insert(id, message["params"]["action_id"].take());
            }
            (Direction::World, _) => self.recorded.take(&message),
            (Direction::Agent, Some((rig, connection)))
                if REPEATED_CALLS.contains(&method.as_str()) =>
            {
                rig.with_world(|world, now_ns| {
                    world.handle_text(now_ns, *connection, &message.to_string())
                });
            }
            (Direction::Approver, Some((rig, _))) => {
                let params = &mut message["params"];
                let action_id =
                    self.approvals.remove(params["approval_id"].as_str().unwrap_or_default());
                let request = rig
                    .world
                    .approval_requests()
                    .find(|it| Some(&it["action_id"]) == action_id.as_ref());
                if let Some(mut request) = request.filter(|_| params.is_object()) {
                    params["approval_id"] = request["approval_id"].take();
                    call(rig, APPROVER, &method, params);
                }
            }
            _ => {}
        }
    }

    fn compare_frame(&mut self, frame: &Frame) -> anyhow::Result<()> {
        let (rig, _) = self.running.as_ref().context("the starting snapshot is missing")?;
        let Some(payload) = rig.world.payload(frame.channel_id) else { return Ok(()) };
        let settings = &self.recording.bundle.settings;
        if frame.payload_sha256 != Some(&faster_hex::hex_string(&Sha256::digest(payload))) {
            let channels = awpd_world::channels(&settings.embodiments, &settings.sensors);
            let name = channels.into_iter().find(|it| it.id == frame.channel_id).map(|it| it.name);
            bail!(
                "frame {} of {}, at tick {}, has another payload",
                frame.seq,
                name.unwrap_or_default(),
                frame.tick.unwrap_or(0)
            );
        }
        self.compared.frames += 1;
        Ok(())
    }

    fn compare_transitions(&mut self) -> anyhow::Result<()> {
        for output in self.running.iter_mut().flat_map(|(rig, _)| rig.outputs.drain(..)) {
            if let Output::Audit(Event {
                body: Body::Message(text),
                direction: awpd_world::audit::Direction::World,
                ..
            }) = output
            {
                self.replayed.take(&serde_json::from_str(&text)?);
            }
        }
        let (recorded, replayed) = (&mut self.recorded.unmatched, &mut self.replayed.unmatched);
        let count = recorded.len().min(replayed.len());
        for (then, now) in recorded.drain(..count).zip(replayed.drain(..count)) {
            ensure!(then == now, "the recording has {then}, and the replay {now}");
            self.compared.transitions += 1;
        }
        Ok(())
    }

    /// A log that is not closed may end between a call and what follows from it.
    pub fn finish(self, is_closed: bool) -> anyhow::Result<Compared> {
        match (self.recorded.unmatched.front(), self.replayed.unmatched.front()) {
            (Some(then), _) if is_closed => bail!("only the recording has {then}"),
            (_, Some(now)) if is_closed => bail!("only the replay has {now}"),
            _ => Ok(self.compared),
        }
    }
}
