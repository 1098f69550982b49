//! Actions that wait for a person's decision, and approvals that stand for later ones.

use crate::actions::because;
use crate::audit::{Body, Direction};
use crate::control::{Call, parse};
use crate::credentials::Credential;
use crate::job::{Job, Robot, Stage};
use crate::output::{ConnectionId, Output};
use crate::session::Session;
use crate::{NS_PER_MS, World};
use awpd_proto::lifecycle::{Reason, State};
use awpd_proto::messages::{Decision, Preempt, Respond, StatusNotes};
use awpd_proto::rpc::{self, Code, Error};
use serde_json::{Value, json};

/// A person takes longer than a basis may age. The approval then stands for one submission of the
/// same params, for this long.
const RESUBMIT_WITHIN_S: u64 = 10;
const STANDING_MAX: usize = 64;

/// What an action that waits for approval has asked for.
pub struct Pending {
    pub approval_id: String,
    pub kind: String,
    pub params: Value,
    pub policy: Preempt,
    pub expires_ns: u64,
}

pub struct Standing {
    approval_id: String,
    kind: String,
    predicate: jsonschema::Validator,
    expires_ns: u64,
    is_single_use: bool,
}

impl Session {
    /// The approval that covers a submission, if one stands.
    pub fn standing_approval(&self, now_ns: u64, kind: &str, params: &Value) -> Option<usize> {
        self.standing.iter().position(|standing| {
            standing.kind == kind
                && now_ns < standing.expires_ns
                && standing.predicate.is_valid(params)
        })
    }

    /// Returns its id.
    pub fn use_standing_approval(&mut self, index: usize) -> String {
        let id = self.standing[index].approval_id.clone();
        if self.standing[index].is_single_use {
            self.standing.remove(index);
        }
        id
    }

    fn add_standing_approval(&mut self, now_ns: u64, standing: Standing) {
        self.standing.retain(|standing| now_ns < standing.expires_ns);
        if self.standing.len() == STANDING_MAX {
            self.standing.remove(0);
        }
        self.standing.push(standing);
    }
}

impl World {
    /// The params of `safety.approval_requested` for each action that waits, oldest first.
    pub fn approval_requests(&self) -> impl Iterator<Item = Value> {
        self.robots.iter().enumerate().flat_map(move |(index, robot)| {
            robot.waiting.iter().filter_map(move |job| {
                let Stage::Pending(pending) = &job.stage else { return None };
                let session = self.sessions.get(&robot.holder?)?;
                let mut request = json!({
                    "approval_id": pending.approval_id,
                    "action_id": job.id,
                    "type": pending.kind,
                    "params": pending.params,
                    "requester": {"session": session.id.to_string(), "embodiment": self.catalog.embodiment(index).id},
                    "expires_at_ns": session.clock(pending.expires_ns),
                    "x-awpd.now_ns": session.clock(self.now_ns),
                });
                session.task.iter().for_each(|task| request["task"] = task.given.clone());
                Some(request)
            })
        })
    }

    /// Tells every approver of the request with this id, which is on robot `robot`.
    pub(crate) fn request_approval(&mut self, robot: usize, approval_id: &str) {
        let Some(request) =
            self.approval_requests().find(|request| request["approval_id"] == approval_id)
        else {
            return;
        };
        let text = rpc::notification("safety.approval_requested", &request);
        let approvers = self
            .connections
            .iter()
            .filter(|(_, it)| it.credential == Credential::Approver && it.agent.is_some());
        approvers.for_each(|(id, _)| self.out.push(Output::Text(*id, text.clone())));
        if let Some(session) = self.robots[robot].holder.and_then(|id| self.sessions.get(&id)) {
            session.audit(&mut self.out, self.now_ns, Direction::World, Body::Message(text));
        }
    }

    /// An approver that has just connected hears of the requests that are open.
    pub(crate) fn repeat_approval_requests(&mut self, id: ConnectionId) {
        for request in self.approval_requests().collect::<Vec<_>>() {
            self.out
                .push(Output::Text(id, rpc::notification("safety.approval_requested", &request)));
        }
    }

    pub(crate) fn respond_to_approval(&mut self, call: &Call, params: &Value) -> Result<(), Error> {
        self.agent(call)?;
        if self.connections[&call.connection].credential != Credential::Approver {
            return Err(
                Code::Forbidden.because("only a connection with approver.token decides approvals")
            );
        }
        let Respond { approval_id, decision, note, standing } = parse(params)?;
        let is_asked = |job: &Job| matches!(&job.stage, Stage::Pending(pending) if pending.approval_id == approval_id);
        let found = self
            .robots
            .iter()
            .enumerate()
            .find_map(|(index, robot)| Some((index, robot.waiting.iter().position(is_asked)?)));
        let (robot, place) = found
            .ok_or_else(|| Code::ParamsInvalid.because("no action waits for that approval_id"))?;
        let Robot { waiting, holder: Some(holder), .. } = &mut self.robots[robot] else {
            return Ok(());
        };
        let (Stage::Pending(pending), Some(session)) =
            (&waiting[place].stage, self.sessions.get_mut(holder))
        else {
            return Ok(());
        };
        if let Some(standing) = standing {
            if decision == Decision::Deny || standing.scope.kind != pending.kind {
                return Err(Code::ParamsInvalid.because(format_args!(
                    "`standing` goes with an approval, and scope.type {:?}",
                    pending.kind
                )));
            }
            let predicate =
                predicate(&standing.scope.predicate.map_or(Value::Bool(true), Value::Object))?;
            let expires_ns = session.origin_ns.saturating_add(standing.expires_at_ns);
            session.add_standing_approval(
                self.now_ns,
                Standing {
                    approval_id,
                    kind: standing.scope.kind,
                    predicate,
                    expires_ns,
                    is_single_use: false,
                },
            );
        }
        session.audit(
            &mut self.out,
            self.now_ns,
            Direction::Approver,
            Body::Message(call.text.into()),
        );
        let job = waiting.remove(place);
        self.reply(call, &json!({}));
        match (job, decision) {
            (Some(job), Decision::Approve) => self.approve(robot, job),
            (Some(job), Decision::Deny) => self.announce(
                robot,
                &job.id,
                State::Rejected,
                because(Reason::ApprovalDenied, note),
            ),
            (None, _) => {}
        }
        Ok(())
    }

    fn approve(&mut self, robot: usize, mut job: Job) {
        let Stage::Pending(pending) = std::mem::replace(&mut job.stage, Stage::Accepted) else {
            return;
        };
        let queued = !pending.policy.supersedes() && self.robots[robot].has_turn_taken();
        // A queued action is checked again when its turn comes.
        let checked = if queued {
            self.check_fresh(&job).map_err(|why| (Reason::StaleIntent, why))
        } else {
            self.recheck(robot, &mut job)
        };
        match checked {
            Ok(()) => {
                if pending.policy.supersedes() {
                    self.cancel_waiting(robot, Reason::Superseded);
                }
                job.stage = if queued { Stage::Queued } else { Stage::Accepted };
                self.announce(robot, &job.id, job.stage.state(), StatusNotes::default());
                self.robots[robot].waiting.push_back(job);
            }
            Err((Reason::StaleIntent, _)) => self.let_resubmit(robot, &job, pending),
            Err((reason, why)) => {
                self.announce(robot, &job.id, State::Rejected, because(reason, Some(why)))
            }
        }
    }

    fn let_resubmit(
        &mut self,
        robot: usize,
        job: &Job,
        Pending { approval_id, kind, params, .. }: Pending,
    ) {
        let detail = format!(
            "approved, but its basis has aged; submit the same params within {RESUBMIT_WITHIN_S} s, on a fresh basis"
        );
        let notes = StatusNotes {
            approval_id: Some(approval_id.clone()),
            ..because(Reason::StaleIntent, Some(detail))
        };
        if let (Some(session), Ok(predicate)) = (
            self.robots[robot].holder.and_then(|id| self.sessions.get_mut(&id)),
            predicate(&json!({"const": params})),
        ) {
            let expires_ns = self.now_ns + RESUBMIT_WITHIN_S * 1000 * NS_PER_MS;
            session.add_standing_approval(
                self.now_ns,
                Standing { approval_id, kind, predicate, expires_ns, is_single_use: true },
            );
        }
        self.announce(robot, &job.id, State::Rejected, notes);
    }
}

fn predicate(schema: &Value) -> Result<jsonschema::Validator, Error> {
    jsonschema::draft202012::new(schema).map_err(|error| {
        Code::ParamsInvalid.because(format_args!("the predicate is no JSON Schema: {error}"))
    })
}
