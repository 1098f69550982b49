//! Which session has a robot: binding, sharing, and transfer.
//!
//! Several sessions may bind a shared robot, but one at a time *holds* it, and all of its actions are
//! that one's. So the real-time thread never has to tell two agents apart.

use crate::control::{Call, parse};
use crate::credentials::Credential;
use crate::job::{Ending, Job};
use crate::output::{Order, SessionId};
use crate::outside::Outside;
use crate::params::Intent;
use crate::session::Session;
use crate::{NS_PER_MS, World};
use awpd_proto::lifecycle::{Reason, State};
use awpd_proto::messages::{Admin, Open, Transfer};
use awpd_proto::rpc::{Code, Error};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

/// Sessions that hold a robot are not counted, so that observers cannot lock a controller out.
const OBSERVERS_MAX: usize = 64;
const TRANSFER_MS: std::ops::RangeInclusive<u64> = 1000..=3_600_000;
const DEFAULT_TRANSFER_MS: u64 = 30_000;

pub const ARBITRATION: &str = "first come, first served: while one session has an action running or \
                               waiting, the others' are refused with AWP_BUSY";

pub struct TransferOffer {
    token: String,
    expires_wall_ns: u64,
}

/// What a `session.open` may bind.
pub struct Claim {
    pub robots: Vec<usize>,
    /// The session that they are taken over from.
    pub giver: Option<SessionId>,
}

impl World {
    pub(crate) fn held_by(&self, id: SessionId) -> Vec<usize> {
        (0..self.robots.len()).filter(|robot| self.robots[*robot].holder == Some(id)).collect()
    }

    pub(crate) fn claim(&self, open: &Open, credential: &Credential) -> Result<Claim, Error> {
        let mut robots = self.named_robots(open, credential)?;
        let giver = open.takeover.then(|| self.giver(open, &robots)).transpose()?;
        if let (Some(giver), true) = (giver, open.with_gripper) {
            let gripper =
                self.catalog.embodiment(robots[0]).gripper.filter(|it| giver.robots.contains(it));
            robots.push(gripper.ok_or_else(|| {
                Code::EmbodimentUnavailable
                    .because("the session that hands the arm over has not bound its gripper")
            })?);
        }
        for &robot in &robots {
            let it = self.catalog.embodiment(robot);
            if !credential.allows_embodiment(&it.id) {
                return Err(
                    Code::Forbidden.because(format_args!("this token is not for {}", it.id))
                );
            }
            let holder = self.robots[robot].holder.and_then(|id| self.sessions.get(&id));
            if let Some(holder) = holder.filter(|_| !it.is_shared && giver.is_none()) {
                return Err(Code::EmbodimentUnavailable.because(self.describe_hold(holder, &it.id)));
            }
        }
        let will_hold =
            giver.is_some() || robots.iter().any(|it| self.robots[*it].holder.is_none());
        let others = self.sessions.keys().filter(|id| self.held_by(**id).is_empty());
        if !will_hold && others.count() >= OBSERVERS_MAX {
            return Err(Code::Busy
                .because(format_args!("there are {OBSERVERS_MAX} observers already; close one")));
        }
        Ok(Claim { robots, giver: giver.map(|giver| giver.id) })
    }

    fn named_robots(&self, open: &Open, credential: &Credential) -> Result<Vec<usize>, Error> {
        let names = match (&open.embodiment, &open.embodiments) {
            (Some(name), None) => std::slice::from_ref(name),
            (None, Some(names)) if names.len() >= 2 => names,
            (None, None) => &[],
            _ => {
                return Err(
                    Code::Malformed.because("give `embodiment`, or two or more `embodiments`")
                );
            }
        };
        if *credential == Credential::Approver && !names.is_empty() {
            return Err(Code::Forbidden.because("approver.token binds no robot; use agent.token"));
        }
        let ids: Vec<_> =
            self.catalog.settings.embodiments.iter().map(|embodiment| &embodiment.id).collect();
        let mut robots = Vec::new();
        for name in names {
            let robot = ids.iter().position(|id| *id == name).ok_or_else(|| {
                Code::EmbodimentUnavailable
                    .because(format_args!("there is no embodiment {name:?}; choose from {ids:?}"))
            })?;
            if robots.contains(&robot) {
                return Err(
                    Code::Malformed.because(format_args!("`embodiments` names {name} twice"))
                );
            }
            robots.push(robot);
        }
        Ok(robots)
    }

    fn giver(&self, open: &Open, robots: &[usize]) -> Result<&Session, Error> {
        let [robot] = robots else {
            return Err(Code::EmbodimentUnavailable.because("a takeover names one `embodiment`"));
        };
        let token = open.transfer_token.as_deref().unwrap_or_default();
        let is_valid = |offer: &TransferOffer| {
            bool::from(offer.token.as_bytes().ct_eq(token.as_bytes()))
                && self.wall_ns < offer.expires_wall_ns
        };
        let mut givers =
            self.sessions.values().filter(|it| it.drives() && it.robots.contains(robot));
        givers.find(|session| session.transfer.as_ref().is_some_and(is_valid)).ok_or_else(|| {
            Code::EmbodimentUnavailable.because(
                "the transfer token is wrong, used or expired; have the holder make another",
            )
        })
    }

    /// A new token takes the place of the session's last.
    pub(crate) fn offer_transfer(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let expires_in_ms = parse::<Transfer>(params)?.expires_in_ms.unwrap_or(DEFAULT_TRANSFER_MS);
        if !TRANSFER_MS.contains(&expires_in_ms) {
            return Err(Code::ParamsInvalid
                .because(format_args!("expires_in_ms must be in {TRANSFER_MS:?}")));
        }
        if !self.sessions[&id].drives() {
            return Err(Code::Forbidden.because("this session has no robot to hand over"));
        }
        let (token, expires_wall_ns) =
            (self.new_secret(), self.wall_ns + expires_in_ms * NS_PER_MS);
        self.reply(call, &json!({"transfer_token": token, "expires_in_ms": expires_in_ms}));
        if let Some(session) = self.sessions.get_mut(&id) {
            session.transfer = Some(TransferOffer { token, expires_wall_ns });
        }
        Ok(())
    }

    /// Ends the session's actions on the robot, and unbinds it. The robot brakes through the limiter,
    /// and the next holder's first action takes over from wherever that has got to.
    pub(crate) fn give_up(&mut self, id: SessionId, robot: usize) {
        self.record(id, Outside::Transfer { robot });
        if self.robots[robot].holder == Some(id) {
            self.ask_stop(robot);
            self.cancel_waiting(robot, Reason::Transferred);
            // An action that is being cancelled cannot be preempted any more.
            match self.robots[robot].running.as_ref().and_then(|it| it.ending.as_ref()) {
                Some(ending) if Ending::is_abort(ending) => self.finish_ending(robot, true),
                _ => self.finish(robot, State::Preempted, Some(Reason::Transferred), None),
            }
            self.hold(robot, None);
        }
        self.tell_watchers(robot, "embodiment_transferred", json!({"from": id.to_string()}));
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.transfer = None;
        session.robots.retain(|bound| *bound != robot);
        session.action_types.retain(|kind| self.catalog.action_types[*kind].robot != robot);
        session
            .command_channels
            .retain(|id, _| self.catalog.channel(*id).is_some_and(|it| it.robot != robot));
        if session.robots.is_empty() {
            session.admin.remove(&Admin::Tick);
            self.refuse_tick_call(
                id,
                &Code::TickNotAuthorized.because("the robot has been taken over"),
            );
        }
        self.write_grant(id);
    }

    pub(crate) fn hold(&mut self, robot: usize, holder: Option<SessionId>) {
        self.robots[robot].bind(holder);
        self.out.order(robot, Order::Holder(holder.map_or(0, |id| id.0)));
    }

    /// Passes a quiet robot on to another session that has bound it, or frees it.
    pub(crate) fn let_go(&mut self, robot: usize) {
        let next = self.sessions.values().find(|it| it.drives() && it.robots.contains(&robot));
        self.hold(robot, next.map(|session| session.id));
    }

    /// The robot, and its gripper if the job may move that.
    fn robots_for(&self, session: &Session, robot: usize, job: &Job) -> Vec<usize> {
        let gripper = self.catalog.embodiment(robot).gripper;
        let grips = job.may_grip() && session.may_grip(&self.catalog, robot);
        [robot].into_iter().chain(gripper.filter(|_| grips)).collect()
    }

    /// The other session that is using the robot, if there is one.
    fn other_user(&self, id: SessionId, robot: usize) -> Option<&Session> {
        let it = &self.robots[robot];
        let holder = self.sessions.get(&it.holder.filter(|holder| *holder != id)?)?;
        let is_gripping = self.catalog.arms().any(|(index, arm)| {
            let running = self.robots[index].running.as_ref();
            arm.gripper == Some(robot)
                && self.robots[index].holder == it.holder
                && running.is_some_and(|running| running.job.may_grip())
        });
        (it.is_busy() || it.is_parking() || is_gripping).then_some(holder)
    }

    /// A stream may start without its gripper, and then has the setpoints refused that set it.
    pub(crate) fn check_turn(
        &self,
        session: &Session,
        robot: usize,
        job: &Job,
    ) -> Result<(), Error> {
        let needed = if matches!(job.intent, Intent::Stream { .. }) { 1 } else { 2 };
        let mut robots = self.robots_for(session, robot, job).into_iter().take(needed);
        match robots.find_map(|robot| Some((robot, self.other_user(session.id, robot)?))) {
            Some((robot, user)) => Err(Code::Busy.because(format_args!(
                "session {} is using {}; try again once its actions have ended",
                user.id,
                self.catalog.embodiment(robot).id
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn take_turn(&mut self, id: SessionId, robot: usize, job: &Job) {
        for robot in self.robots_for(&self.sessions[&id], robot, job) {
            if self.robots[robot].holder != Some(id) && self.other_user(id, robot).is_none() {
                self.hold(robot, Some(id));
            }
        }
    }
}
