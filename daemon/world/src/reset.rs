//! `world.reset`: stop every simulated robot, then put it back at its home.

use crate::World;
use crate::catalog::INITIAL_STATE;
use crate::control::{Call, parse};
use crate::output::{ConnectionId, Order, SessionId};
use awpd_proto::lifecycle::Reason;
use awpd_proto::messages;
use awpd_proto::rpc::{self, Code, Error};
use awpd_shm_layout::records::{Request, RequestKind};
use serde_json::{Value, json};

pub struct Reset {
    connection: ConnectionId,
    request: Value,
    /// Robots that have yet to answer; `None` while they are still stopping.
    unanswered: Option<usize>,
    refused: bool,
}

impl World {
    pub(crate) fn start_reset(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        if !self.sessions[&id].may_reset {
            return Err(Code::Forbidden.because(
                r#"ask for admin ["reset"] in session.open; one session gets it, and only in a simulated world"#,
            ));
        }
        if parse::<messages::Reset>(params)?
            .initial_state
            .is_some_and(|state| state != INITIAL_STATE)
        {
            return Err(Code::ParamsInvalid
                .because(format_args!("initial_state must be {INITIAL_STATE:?}")));
        }
        if self.robots.iter().any(|robot| robot.estop) {
            return Err(Code::EStopActive.because("release the e-stop first"));
        }
        if self.reset.is_some() {
            return Err(Code::Busy.because("a reset is under way"));
        }
        let detail =
            json!({"initiator": id.to_string(), "kind": "reset", "initial_state": INITIAL_STATE});
        for session in self.sessions.values_mut() {
            session.announce_event(&mut self.out, self.now_ns, "world_resetting", &detail);
        }
        self.reset = Some(Reset {
            connection: call.connection,
            request: call.id.clone(),
            unanswered: None,
            refused: false,
        });
        for robot in 0..self.robots.len() {
            self.abort_all(robot, Reason::WorldReset);
            self.robots[robot].parking = crate::parking::Parking::Disarmed;
        }
        Ok(())
    }

    pub(crate) fn advance_reset(&mut self) {
        let stopped = self
            .robots
            .iter()
            .all(|robot| robot.running.is_none() && robot.stopping_since_ns.is_none());
        if let Some(Reset { unanswered: unanswered @ None, .. }) = &mut self.reset
            && stopped
        {
            *unanswered = Some(self.robots.len());
            for (index, robot) in self.robots.iter().enumerate() {
                let request = Request {
                    kind: RequestKind::Reset,
                    robot: index as u32,
                    epoch: robot.epoch,
                    ..Request::default()
                };
                self.out.order(index, Order::Request(request, Vec::new()));
            }
        }
    }

    pub(crate) fn take_reset_answer(&mut self, done: bool) {
        let Some(Reset { unanswered: Some(unanswered), refused, .. }) = &mut self.reset else {
            return;
        };
        *unanswered -= 1;
        *refused |= !done;
        if let Some(Reset { connection, request, refused, .. }) =
            self.reset.take_if(|reset| reset.unanswered == Some(0))
        {
            let text = match refused {
                true => rpc::error(
                    &request,
                    &Code::Busy.because("a stop interrupted the reset; try again"),
                ),
                false => rpc::result(&request, &json!({})),
            };
            self.send(connection, text);
        }
    }
}
