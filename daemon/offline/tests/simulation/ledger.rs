//! Reads everything that the world puts out, checks AWP's rules for it, and knows what may move.

use crate::Context;
use crate::network::Input;
use crate::settings::{ARM, GRIPPER};
use awpd_proto::lifecycle::{Reason, State};
use awpd_shm_layout::records::RequestKind;
use awpd_world::audit::{Body, Direction, Event};
use awpd_world::{ConnectionId, Order, Output, SessionId};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Default)]
struct Session {
    /// What each `status_seq` has said, from 1.
    said: Vec<String>,
    actions: BTreeMap<String, State>,
    /// `None` until the real-time thread can know of it.
    heard_cycle: Option<u64>,
}

/// The action that a robot is executing.
#[derive(Clone, Copy)]
pub struct Live {
    /// The number of the agent that it belongs to.
    pub agent: u8,
    session: SessionId,
}

/// A request of the world's to the real-time thread.
#[derive(Clone, Copy, Default)]
pub struct Request {
    /// The world knew of nothing after this when it asked.
    pub decided_ms: u64,
    pub is_parking: bool,
}

#[derive(Default)]
pub struct Ledger {
    sessions: BTreeMap<SessionId, Session>,
    connections: BTreeMap<ConnectionId, SessionId>,
    executing: [Option<(String, Live)>; 2],
    /// An action that has ended may move its robot until the world's orders have been carried out.
    pub live: [Vec<Live>; 2],
    pub requests: BTreeMap<u64, Request>,
    /// An action has run on the arm since its last e-stop or breach.
    may_park: bool,
    /// The sessions and robots that this turn has told of an e-stop or a breach.
    halted: Vec<(SessionId, usize)>,
    cycles: u64,
    /// As `heard_cycle`, for each robot's newest request or setpoint.
    fed_cycles: [Option<u64>; 2],
    /// The arm's last action has ended with no stop, so its gripper may still be on its way.
    pub arm_has_handed_on: bool,
}

impl Ledger {
    pub fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.sessions.keys().copied()
    }

    pub fn silent_cycles(&self, live: &Live) -> u64 {
        self.sessions.get(&live.session).map_or(u64::MAX, |it| self.cycles_since(it.heard_cycle))
    }

    pub fn unfed_cycles(&self, robot: usize) -> u64 {
        self.cycles_since(self.fed_cycles[robot])
    }

    fn cycles_since(&self, cycle: Option<u64>) -> u64 {
        cycle.map_or(0, |cycle| self.cycles - cycle)
    }

    pub fn count_cycle(&mut self) {
        self.cycles += 1;
    }

    /// The real-time thread can now see all that the gateway has heard.
    pub fn note_passed_on(&mut self) {
        let heard = self.sessions.values_mut().map(|session| &mut session.heard_cycle);
        heard.chain(&mut self.fed_cycles).for_each(|cycle| _ = cycle.get_or_insert(self.cycles));
    }

    pub fn note_outputs_done(&mut self) {
        for (live, executing) in self.live.iter_mut().zip(&self.executing) {
            live.clear();
            live.extend(executing.iter().map(|(_, live)| *live));
        }
    }

    /// Takes all that the world has put out for one input.
    pub fn take_turn(&mut self, context: &mut Context, input: Option<&Input>, outputs: &[Output]) {
        if let Some(Input::Disconnect(id)) = input {
            self.connections.remove(id);
        }
        let logs = |session: SessionId, direction: Direction, text: &str| {
            outputs.iter().any(|output| {
                matches!(output, Output::Audit(Event { body: Body::Message(logged), session: of, direction: way, .. })
                    if (*of, *way, logged.as_str()) == (session, direction, text))
            })
        };
        if let Some(Input::Text(id, text)) = input
            && let Some(&session) = self.connections.get(id)
            && !text.contains("cmd.frame")
        {
            assert!(logs(session, Direction::Agent, text), "the log lacks {text}");
            if text.contains(r#""method""#) {
                self.sessions.get_mut(&session).unwrap().heard_cycle = None;
            }
        }
        for output in outputs {
            match output {
                Output::Text(id, text) => {
                    if let Some(session) = session_opened_by(text) {
                        self.connections.insert(*id, session);
                        self.sessions.get_mut(&session).unwrap().heard_cycle = None;
                    }
                    let is_logged = |session: &SessionId| logs(*session, Direction::World, text);
                    assert!(self.connections.get(id).is_none_or(is_logged), "the log lacks {text}");
                }
                Output::Frame(_, frame) => {
                    let is_logged = |output: &Output| {
                        matches!(output, Output::Audit(Event { body: Body::Frame { header, .. }, session, .. })
                            if (*session, *header) == (frame.session, frame.header))
                    };
                    assert!(outputs.iter().any(is_logged), "the log lacks {:?}", frame.header);
                }
                Output::Close(id, ..) => drop(self.connections.remove(id)),
                Output::Audit(event) => self.take_event(context, event),
                Output::Order(robot, Order::Request(request, _)) => {
                    context.trace(format_args!("order for {robot}: {request:?}"));
                    self.fed_cycles[*robot] = None;
                    let is_parking = request.kind == RequestKind::Park;
                    assert!(!is_parking || self.may_park, "it parks after an e-stop or a breach");
                    let decided_ms = context.now_ms;
                    self.requests.insert(request.action, Request { decided_ms, is_parking });
                }
                Output::Order(robot, Order::Setpoint(_)) => self.fed_cycles[*robot] = None,
                Output::Order(_, Order::Holder(_) | Order::StopWord(_)) => {
                    context.trace(format_args!("{output:?}"))
                }
                _ => {}
            }
        }
        for (id, robot) in self.halted.drain(..) {
            let actions = self.sessions.get(&id).into_iter().flat_map(|it| &it.actions);
            let mut open = actions.filter(|(_, state)| !state.is_terminal());
            let left = open.find(|(name, _)| robot_in(name) == robot);
            assert!(left.is_none(), "{left:?} outlasts an e-stop or a breach");
        }
    }

    fn take_event(&mut self, context: &mut Context, event: &Event) {
        if let Body::Open { .. } = event.body {
            assert!(self.sessions.insert(event.session, Session::default()).is_none());
        }
        let session = self.sessions.get_mut(&event.session).expect("a record outside its log");
        match &event.body {
            Body::Message(text) if event.direction == Direction::World => {
                context.trace(format_args!("<- {} {text}", event.session));
                if text.contains(r#""status_seq""#) {
                    self.take_status(context, event.session, &serde_json::from_str(text).unwrap());
                }
            }
            Body::Frame { .. } if event.direction == Direction::Agent => session.heard_cycle = None,
            Body::Close(_) => {
                let open = session.actions.iter().find(|(_, state)| !state.is_terminal());
                assert!(open.is_none(), "{} is closed, and {open:?} has no end", event.session);
                self.sessions.remove(&event.session);
                self.connections.retain(|_, session| *session != event.session);
            }
            _ => {}
        }
    }

    fn take_status(&mut self, context: &mut Context, id: SessionId, message: &Value) {
        let status = message.get("params").unwrap_or(&message["result"]);
        let Some(seq) = status["status_seq"].as_u64() else { return };
        let word = |key: &str| status[key].as_str().unwrap_or_default();
        let (session, action_id) = (self.sessions.get_mut(&id).unwrap(), word("action_id"));
        let what = match (action_id, word("event")) {
            ("", "") => format!("session {}", word("state")),
            ("", event) => format!("event {event}"),
            _ => format!("action {}", word("state")),
        };
        let what = match word("reason") {
            "" => what,
            reason => format!("{what} for {reason}"),
        };
        let said = format!("{action_id} {what}");
        if let Some(before) = session.said.get(seq as usize - 1) {
            return assert_eq!(*before, said, "status_seq {seq} of {id} has two meanings");
        }
        session.said.push(said);
        assert_eq!(seq, session.said.len() as u64, "status_seq of {id} has a gap");
        context.count(what);
        if matches!(word("event"), "e_stop_engaged" | "envelope_violation") {
            let robot = robot_in(status["detail"]["embodiment"].as_str().unwrap());
            self.halted.push((id, robot));
            self.may_park &= robot != ARM;
        }
        if action_id.is_empty() {
            return;
        }
        let state = State::deserialize(&status["state"]).unwrap();
        let reason = Option::<Reason>::deserialize(&status["reason"]).unwrap();
        let is_legal = match session.actions.insert(action_id.into(), state) {
            None => state.is_waiting(),
            Some(before @ (State::Executing | State::Cancelling)) if before == state => true,
            Some(before) => before.may_become(state, reason),
        };
        assert!(is_legal, "{action_id} of {id} may not become {state} for {reason:?}");
        self.follow_action(id, action_id, state, reason);
    }

    /// An agent names an action by its own number and its robot: `2-gripper-17`.
    fn follow_action(&mut self, id: SessionId, name: &str, state: State, reason: Option<Reason>) {
        let robot = robot_in(name);
        let executing = &mut self.executing[robot];
        let is_it = executing.as_ref().is_some_and(|(it, live)| it == name && live.session == id);
        if state == State::Executing && !is_it {
            let live = Live { agent: name[..1].parse().unwrap(), session: id };
            let other = executing.replace((name.into(), live)).map(|(other, _)| other);
            assert!(other.is_none(), "{name} and {other:?} both execute");
            self.live[robot].push(live);
            self.may_park |= robot == ARM;
        } else if state != State::Executing && is_it {
            *executing = None;
            if robot == ARM {
                self.arm_has_handed_on = reason.is_none();
            }
        }
    }
}

fn robot_in(name: &str) -> usize {
    if name.contains("gripper") { GRIPPER } else { ARM }
}

fn session_opened_by(text: &str) -> Option<SessionId> {
    let (_, rest) = text.split_once(r#""session_id":""#)?;
    SessionId::parse(rest.split('"').next()?)
}
