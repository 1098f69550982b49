//! `action.submit`: every check that comes before an action exists.

use crate::approvals::Pending;
use crate::catalog::{ActionKind, ActionType, MAX_BASIS_AGE_MS, MAX_QUEUE};
use crate::control::{Call, parse};
use crate::digest::content_digest;
use crate::job::{Course, Job, Stage};
use crate::output::SessionId;
use crate::params::{self, Intent};
use crate::parking::plan_parking;
use crate::session::{Action, Session};
use crate::settings::Profile;
use crate::{AuditHealth, NS_PER_MS, World};
use awpd_control::chunk;
use awpd_control::plan::{Unfollowable, plan};
use awpd_control::stream::CLOCK_TOLERANCE_NS;
use awpd_control::{Joints, explain};
use awpd_proto::lifecycle::Reason;
use awpd_proto::messages::{Preempt, Status, StatusNotes, Submit};
use awpd_proto::rpc::{Code, Error};
use awpd_shm_layout::records::{Finding, Phase, StopCause, Verdict};
use serde_json::{Value, json};

/// A robot whose newest sample is older than this is not there to be moved.
const STATE_AGE_MAX_NS: u64 = 1000 * NS_PER_MS;
/// How far ahead a chunk may start.
const CHUNK_LEAD_MAX_MS: u64 = 2000;

impl World {
    pub(crate) fn submit(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let submit: Submit = parse(params)?;
        if !(1..=128).contains(&submit.action_id.chars().count()) {
            return Err(Code::Malformed.because("action_id must have 1 to 128 characters"));
        }
        let (session, digest) = (&self.sessions[&id], || content_digest(params));
        if let Some(known) = session.actions.get(&submit.action_id) {
            if known.digest != digest() {
                return Err(Code::ActionIdConflict
                    .because("this action_id has other content; use a new id"));
            }
            let status =
                Status { received_ts_mono_ns: Some(known.received_ns), ..known.status.clone() };
            self.reply(call, &status);
            return Ok(());
        }
        let offered = self.granted_type(session, &submit)?;
        let (robot, kind, params) = (offered.robot, offered.kind, &params["params"]);
        self.check_robot(robot, kind)?;
        let intent = params::intent(self.catalog.embodiment(robot), kind, params)?;
        let policy = submit.preempt.unwrap_or(kind.policies()[0]);
        if !kind.policies().contains(&policy) {
            return Err(Code::ParamsInvalid
                .because(format_args!("preempt must be one of {}", json!(kind.policies()))));
        }
        let standing = session.standing_approval(self.now_ns, &offered.name, params);
        let approval_id = format!("ap_{:x}", self.next_number);
        let stage = if offered.requires_approval && standing.is_none() {
            let expires_ns = self.now_ns + self.catalog.settings.approval_timeout_ms * NS_PER_MS;
            Stage::Pending(Pending {
                approval_id: approval_id.clone(),
                kind: submit.kind,
                params: params.clone(),
                policy,
                expires_ns,
            })
        } else if policy == Preempt::Queue && self.robots[robot].has_turn_taken() {
            Stage::Queued
        } else {
            Stage::Accepted
        };
        let limit_ms = submit
            .deadline_ms
            .map(u64::from)
            .into_iter()
            .chain(self.catalog.max_duration_ms(offered))
            .min();
        let to_mono = |session_ns: u64| session.origin_ns + session_ns;
        let mut job = Job {
            id: submit.action_id,
            intent,
            course: Course::Open,
            stage,
            blends: policy == Preempt::Blend,
            origin_ns: session.origin_ns,
            deadline_ns: limit_ms
                .map(|ms| self.now_ns.saturating_add(ms.saturating_mul(NS_PER_MS))),
            basis_ns: submit.basis_ts_mono_ns.map(to_mono),
            valid_until_ns: submit.valid_until_ns.map(to_mono),
        };
        self.check_turn(session, robot, &job)?;
        self.check_chunk(session, robot, &job)?;
        let from = if policy == Preempt::Queue {
            self.robots[robot].last_goal()
        } else {
            self.robots[robot].state.rest_q.into()
        };
        job.course =
            self.course(robot, &from, &job).map_err(|why| Code::EnvelopeExceeded.because(why))?;
        self.check_fresh(&job).map_err(|why| Code::StaleIntent.because(why))?;
        self.check_room(robot, policy, !matches!(job.stage, Stage::Accepted))?;
        self.take_turn(id, robot, &job);
        let is_pending = job.is_pending();
        if policy.supersedes() && !is_pending {
            self.cancel_waiting(robot, Reason::Superseded);
        }
        self.admit(call, id, robot, job, digest(), standing);
        if is_pending {
            self.number();
            self.request_approval(robot, &approval_id);
        }
        Ok(())
    }

    fn granted_type(&self, session: &Session, submit: &Submit) -> Result<&ActionType, Error> {
        if session.robots.len() > 1 && submit.embodiment_id.is_none() {
            return Err(Code::InvalidParams
                .because("this session binds several embodiments; give embodiment_id"));
        }
        let mut granted =
            session.action_types.iter().map(|index| &self.catalog.action_types[*index]);
        let found = granted.find(|kind| {
            let embodiment = &self.catalog.embodiment(kind.robot).id;
            kind.name == submit.kind
                && submit.embodiment_id.as_ref().is_none_or(|id| id == embodiment)
        });
        found.ok_or_else(|| {
            Code::Forbidden.because(format_args!(
                "{:?} is not granted to this session on that embodiment; see granted.action_types",
                submit.kind
            ))
        })
    }

    /// Whether the robot can take any action of this kind now.
    fn check_robot(&self, index: usize, kind: ActionKind) -> Result<(), Error> {
        let robot = &self.robots[index];
        let because = |cause| explain::stop(self.catalog.model(index), cause, &Finding::default());
        if robot.estop {
            return Err(Code::EStopActive.because(because(StopCause::EStop)));
        }
        // Half an interval of slack lets a client at exactly the limit jitter, and allows no burst.
        if let Some(wait_ns) =
            robot.allowance.wait_ns(self.now_ns, self.action_interval_ns(index) / 2)
        {
            let rate_hz = self.catalog.embodiment(index).max_action_rate_hz;
            let error = Code::EnvelopeExceeded
                .because(format_args!("over {rate_hz} actions a second; wait and retry"));
            return Err(Error { retry_after_ms: Some(wait_ns.div_ceil(NS_PER_MS)), ..error });
        }
        let offline = robot.state.phase == Phase::Offline
            || self.now_ns.saturating_sub(robot.state.sampled_ns) > STATE_AGE_MAX_NS;
        match self.audit_health {
            _ if kind == ActionKind::Stop => Ok(()),
            _ if self.reset.is_some() => Err(Code::Busy.because("the world is being reset")),
            _ if robot.state.fault != 0 => {
                let fault = Finding::new(robot.state.fault as usize - 1, 0.0, 0.0);
                Err(Code::Busy.because(explain::stop(
                    self.catalog.model(index),
                    StopCause::DriverFault,
                    &fault,
                )))
            }
            _ if offline => Err(Code::Busy.because(because(StopCause::DriverSilent))),
            AuditHealth::DiskLow => Err(Code::Busy
                .because("the audit log's disk is below audit.min_free_mb; free some space")),
            AuditHealth::Stalled => Err(Code::Busy.because(because(StopCause::JournalFull))),
            AuditHealth::Good => Ok(()),
        }
    }

    fn action_interval_ns(&self, robot: usize) -> u64 {
        (1e9 / self.catalog.embodiment(robot).max_action_rate_hz) as u64
    }

    /// Plans a move from rest at `from`, or readies a chunk.
    pub(crate) fn course(
        &self,
        robot: usize,
        from: &Joints,
        job: &Job,
    ) -> Result<Course, Unfollowable> {
        let model = self.catalog.model(robot);
        match &job.intent {
            Intent::Move { target, max_velocity_mps, max_joint_speed } => {
                plan(model, from, target, *max_velocity_mps)
                    .map(|plan| Course::Path(plan.slowed_to(*max_joint_speed)))
            }
            Intent::Park => plan_parking(model, from).map(Course::Path),
            Intent::Chunk { points, start_ts_mono_ns } => {
                let start_ns = self.chunk_start_ns(job, *start_ts_mono_ns);
                let past_s = self.now_ns.saturating_sub(start_ns) as f64 * 1e-9;
                let prepared = chunk::prepare(
                    model,
                    &self.robots[robot].state.commanded_q.into(),
                    points,
                    past_s,
                )?;
                Ok(Course::Chunk { prepared, start_ns })
            }
            Intent::Stream { .. } | Intent::Stop => Ok(Course::Open),
        }
    }

    fn chunk_start_ns(&self, job: &Job, start_ts_mono_ns: Option<u64>) -> u64 {
        let given_ns = start_ts_mono_ns.map(|start_ns| job.origin_ns.saturating_add(start_ns));
        given_ns.or(job.basis_ns).unwrap_or(self.now_ns)
    }

    /// What only a chunk must meet: the right to its gripper, and its place in time.
    fn check_chunk(&self, session: &Session, robot: usize, job: &Job) -> Result<(), Error> {
        let Intent::Chunk { points, start_ts_mono_ns } = &job.intent else { return Ok(()) };
        let start_ns = self.chunk_start_ns(job, *start_ts_mono_ns);
        let end_ns = start_ns.saturating_add((points.q.len() as f64 * points.dt_s * 1e9) as u64);
        if !points.grips.is_empty() && !session.may_grip(&self.catalog, robot) {
            Err(Code::Forbidden.because(explain::refusal(
                self.catalog.model(robot),
                Verdict::NoGripper,
                &Finding::default(),
            )))
        } else if job.basis_ns.is_some_and(|basis_ns| basis_ns < self.robots[robot].stopped_ns) {
            Err(Code::StaleIntent
                .because("the chunk's basis precedes the last stop; plan from a newer observation"))
        } else if end_ns < self.now_ns {
            Err(Code::StaleIntent
                .because("every point of the chunk is past; send longer chunks, or sooner"))
        } else if start_ns > self.now_ns + CHUNK_LEAD_MAX_MS * NS_PER_MS {
            Err(Code::ParamsInvalid.because(format_args!(
                "the chunk starts over {CHUNK_LEAD_MAX_MS} ms from now; \
                     stamp it on the session clock"
            )))
        } else if job.deadline_ns.is_some_and(|deadline_ns| end_ns > deadline_ns) {
            Err(Code::ParamsInvalid
                .because("the chunk outlasts deadline_ms or max_duration_ms; send shorter ones"))
        } else {
            Ok(())
        }
    }

    /// Checked on arrival, and again when a queued action's turn comes. In lockstep the world waits
    /// for its agents, so nothing is stale.
    pub(crate) fn check_fresh(&self, job: &Job) -> Result<(), String> {
        if self.is_lockstep() {
            return Ok(());
        }
        if job.valid_until_ns.is_some_and(|until_ns| until_ns < self.now_ns) {
            return Err("valid_until_ns has passed; decide again on a new observation".into());
        }
        let Some(basis_ns) = job.basis_ns else {
            return match self.catalog.settings.profile {
                Profile::Core => Ok(()),
                Profile::Robotics => Err(
                    "give basis_ts_mono_ns: the ts_mono_ns of the observation behind this action"
                        .into(),
                ),
            };
        };
        let age_ms = self.now_ns.saturating_sub(basis_ns) / NS_PER_MS;
        if age_ms >= MAX_BASIS_AGE_MS {
            Err(format!(
                "the basis is {age_ms} ms old, and the limit is {MAX_BASIS_AGE_MS}; use a newer observation"
            ))
        } else if basis_ns > self.now_ns + CLOCK_TOLERANCE_NS {
            Err("the basis is in the future; use an observation's ts_mono_ns".into())
        } else {
            Ok(())
        }
    }

    fn check_room(&self, robot: usize, policy: Preempt, waits: bool) -> Result<(), Error> {
        let robot = &self.robots[robot];
        match policy {
            Preempt::Reject if robot.is_busy() => {
                Err(Code::Busy.because("another action is running or waiting"))
            }
            _ if waits
                && robot
                    .waiting
                    .iter()
                    .filter(|job| !matches!(job.stage, Stage::Accepted))
                    .count()
                    >= MAX_QUEUE =>
            {
                Err(Code::QueueFull
                    .because(format_args!("{MAX_QUEUE} actions are waiting already")))
            }
            _ => Ok(()),
        }
    }

    fn admit(
        &mut self,
        call: &Call,
        id: SessionId,
        robot: usize,
        job: Job,
        digest: [u8; 32],
        standing: Option<usize>,
    ) {
        let (now_ns, interval_ns) = (self.now_ns, self.action_interval_ns(robot));
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.note_activity(&mut self.out, now_ns);
        let (state, approval_id) =
            (job.stage.state(), standing.map(|index| session.use_standing_approval(index)));
        let notes =
            StatusNotes { approval_id, clamped: job.is_clamped(), ..StatusNotes::default() };
        let (status, received_ns) =
            (session.record_status(now_ns, &job.id, state, notes), session.clock(now_ns));
        session
            .actions
            .insert(job.id.clone(), Action { digest, received_ns, status: status.clone() });
        session
            .telemetry
            .observation_to_action_ns
            .extend(job.basis_ns.map(|basis_ns| now_ns.saturating_sub(basis_ns)));
        self.reply(call, &Status { received_ts_mono_ns: Some(received_ns), ..status });
        self.out.push(crate::Output::Admitted(id));
        let robot = &mut self.robots[robot];
        robot.allowance.spend(now_ns, interval_ns);
        robot.waiting.push_back(job);
    }

    /// Takes how long an admission took. The world itself sees no time pass within a call.
    pub fn handle_admission_time(&mut self, id: SessionId, elapsed_ns: u64) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.telemetry.admission_ns.push(elapsed_ns);
        }
    }
}
