//! `session.open`, and what it grants.

use crate::audit::{Body, Bundle, Direction};
use crate::catalog::ActionKind;
use crate::control::{Call, parse};
use crate::credentials::{Credential, USES_MAX};
use crate::holding::Claim;
use crate::output::SessionId;
use crate::reset::seeding;
use crate::session::Session;
use crate::snapshots::Purpose;
use crate::task::Task;
use crate::{AuditHealth, World, manifest};
use awpd_proto::messages::{Admin, Open};
use awpd_proto::rpc::{Code, Error};
use serde_json::{Value, json};
use std::collections::BTreeSet;

impl World {
    pub(crate) fn open(&mut self, call: &Call, params: &Value) -> Result<(), Error> {
        self.check_free_connection(call)?;
        let (open, mode): (Open, _) = (parse(params)?, self.catalog.time_model());
        if open.mode != mode {
            return Err(Code::TimeModelUnsupported
                .because(format_args!("set mode to {}, as this world has it", json!(mode))));
        }
        if self.audit_health == AuditHealth::Stalled {
            return Err(Code::Busy.because("the audit log cannot keep up; check its disk"));
        }
        let Claim { robots, giver } =
            self.claim(&open, &self.connections[&call.connection].credential)?;
        let mut session = self.granted_session(call, &open, robots)?;

        // Nothing can refuse it from here on.
        let id = session.id;
        for &robot in &session.robots {
            giver.into_iter().for_each(|giver| self.give_up(giver, robot));
            if self.robots[robot].holder.is_none() {
                self.hold(robot, Some(id));
                open.seed.into_iter().for_each(|seed| self.out.order(robot, seeding(robot, seed)));
            }
        }
        session.admin = self.admin_for(&session, &open.admin);
        self.start_log(&session);
        let ready = self.ready(&session);
        self.sessions.insert(id, session);
        self.adopt(call, id);
        self.reply(call, &ready);
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(()) };
        session.announce_state(&mut self.out, self.now_ns, "ready", "opened");
        for (robot, embodiment) in self.catalog.settings.embodiments.iter().enumerate() {
            if self.robots[robot].estop && session.sees(robot) {
                let detail = json!({"embodiment": embodiment.id});
                session.announce_event(&mut self.out, self.now_ns, "e_stop_engaged", &detail);
            }
        }
        Ok(())
    }

    fn granted_session(
        &mut self,
        call: &Call,
        open: &Open,
        robots: Vec<usize>,
    ) -> Result<Session, Error> {
        let credential = &self.connections[&call.connection].credential;
        let lasts_ns = self.time_left_ns(credential)?;
        if credential.is_used_up(self.sessions.values().map(|session| &session.credential)) {
            return Err(Code::Busy
                .because(format_args!("this token has {USES_MAX} sessions already; close one")));
        }
        let mut session = self.new_session(call);
        session.expires_wall_ns = lasts_ns.map(|lasts_ns| self.wall_ns + lasts_ns);
        let allowed = (0..self.robots.len()).filter(|robot| {
            session.credential.allows_embodiment(&self.catalog.embodiment(*robot).id)
        });
        session.visible =
            allowed.filter(|robot| robots.is_empty() || robots.contains(robot)).collect();
        let offered = self.catalog.action_types.iter().enumerate().filter(|(_, kind)| {
            let asked = open.action_types.as_ref();
            robots.contains(&kind.robot)
                && asked
                    .map_or(kind.kind != ActionKind::Impedance, |asked| asked.contains(&kind.name))
                && session.credential.allows_action(kind)
        });
        session.action_types = offered.map(|(index, _)| index).collect();
        session.is_recorded = self.catalog.settings.records_payloads && !robots.is_empty();
        (session.robots, session.tick) = (robots, self.tick());
        session.task = open.task.as_ref().map(Task::parse).transpose()?;
        session.grant_command_channels(&self.catalog);
        self.check_room_for_sensors(&session, &open.subscribe)?;
        session.subscribe(&self.catalog, self.agent(call)?, &open.subscribe)?;
        Ok(session)
    }

    fn new_session(&mut self, call: &Call) -> Session {
        let mut id = [0; 8];
        (self.entropy)(&mut id);
        let anchor =
            jiff::Timestamp::from_nanosecond(self.unix_offset_ns + i128::from(self.wall_ns));
        let mut session = Session::new(
            SessionId(u64::from_le_bytes(id).max(1)),
            self.new_secret(),
            self.now_ns,
            anchor.unwrap_or_default().to_string(),
            call.connection,
            &self.connections[&call.connection],
        );
        session.pinged_wall_ns = self.wall_ns;
        session
    }

    /// What changes the world for all goes to one session at a time. `tick` needs no asking.
    fn admin_for(&self, session: &Session, asked: &[Admin]) -> BTreeSet<Admin> {
        let is_trusted = session.credential == Credential::Agent && self.catalog.is_simulated();
        let is_granted = |admin: &Admin| {
            let is_free = self.sessions.values().all(|other| !other.admin.contains(admin));
            match admin {
                Admin::Tick => {
                    is_free && self.is_lockstep() && !self.has_barrier() && session.drives()
                }
                Admin::Reset => is_free && is_trusted,
                Admin::Restore => is_free && is_trusted && self.is_lockstep(),
                Admin::Snapshot => is_trusted && self.is_lockstep(),
            }
        };
        asked.iter().copied().chain([Admin::Tick]).filter(is_granted).collect()
    }

    pub(crate) fn check_admin(&self, id: SessionId, admin: Admin) -> Result<(), Error> {
        self.sessions[&id].admin.contains(&admin).then_some(()).ok_or_else(|| {
            Code::Forbidden.because(format_args!(
                "ask for admin [{}] in session.open, with agent.token and in a simulated world; \
                 one session at a time may reset or restore",
                json!(admin)
            ))
        })
    }

    fn start_log(&mut self, session: &Session) {
        let bundle = session.is_recorded.then(|| {
            let settings = self.catalog.settings.without_secrets();
            Box::new(Bundle {
                settings,
                robots: session.robots.clone(),
                clock_origin_ns: session.origin_ns,
            })
        });
        let opening = Body::Open { clock_anchor: session.clock_anchor.clone(), bundle };
        session.audit(&mut self.out, self.now_ns, Direction::World, opening);
        if session.is_recorded && self.is_lockstep() {
            self.begin_snapshot(Purpose::Bundle(session.id));
        }
    }

    pub(crate) fn ready(&self, session: &Session) -> Value {
        let (catalog, settings) = (&self.catalog, &self.catalog.settings);
        let types = session.action_types.iter().map(|index| &catalog.action_types[*index].name);
        let envelopes =
            session.robots.iter().map(|robot| manifest::envelope(catalog.embodiment(*robot)));
        let mut ready = json!({
            "session_id": session.id.to_string(),
            "session_token": session.token,
            "reconnect_window_ms": settings.reconnect_window_ms,
            "heartbeat_interval_ms": settings.heartbeat_interval_ms,
            "granted": {
                "channels": session.channel_grants(catalog),
                "action_types": types.collect::<Vec<_>>(),
                "admin": session.admin,
                "envelopes": envelopes.collect::<Vec<_>>(),
            },
            "stream_endpoints": self.stream_endpoints(&session.peer),
            "frame_tree": manifest::frame_tree(catalog),
            "clock_anchor": session.clock_anchor,
            // In nanoseconds it would pass what JSON can hold after 104 days of uptime.
            "x-awpd.clock_origin_us": session.origin_ns / 1000,
        });
        match (self.tick(), session.expires_wall_ns) {
            // A token runs out on the wall clock, which says nothing of a simulated one.
            (Some(tick), _) => ready["tick"] = tick.into(),
            (None, Some(expires_ns)) => {
                ready["granted"]["expires_at"] = session.clock(expires_ns).into()
            }
            (None, None) => {}
        }
        ready
    }
}
