//! `world.snapshot`, and the snapshot with which a lockstep bundle starts.

use crate::World;
use crate::control::Call;
use crate::output::{ConnectionId, Order, SessionId};
use crate::outside::Outside;
use awpd_proto::messages::Admin;
use awpd_proto::rpc::{self, Code, Error};
use awpd_shm_layout::records::{Request, RequestKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;

/// AWP lets none be forgotten. Each takes about 6 kB for each robot.
const SNAPSHOTS_MAX: usize = 4096;

#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub tick: u64,
    /// What each robot has said of itself, which only it can read.
    robots_b64: Vec<String>,
}

impl Snapshot {
    pub(crate) fn of_robot(&self, robot: usize) -> Vec<u8> {
        self.robots_b64
            .get(robot)
            .and_then(|text| BASE64_STANDARD.decode(text).ok())
            .unwrap_or_default()
    }
}

pub enum Purpose {
    Call(ConnectionId, Value),
    Bundle(SessionId),
}

impl World {
    pub(crate) fn snapshot(
        &mut self,
        call: &Call,
        id: SessionId,
        _params: &Value,
    ) -> Result<(), Error> {
        self.check_admin(id, Admin::Snapshot)?;
        if self.snapshots.len() >= SNAPSHOTS_MAX {
            return Err(Code::Forbidden.because(format_args!(
                "there are {SNAPSHOTS_MAX} snapshots already, and each lasts until the daemon is restarted"
            )));
        }
        self.begin_snapshot(Purpose::Call(call.connection, call.id.clone()));
        Ok(())
    }

    pub(crate) fn begin_snapshot(&mut self, purpose: Purpose) {
        self.saving = Some((purpose, Snapshot { tick: self.ticker.tick, robots_b64: Vec::new() }));
        for robot in 0..self.robots.len() {
            let request =
                Request { kind: RequestKind::Save, robot: robot as u32, ..Request::default() };
            self.out.order(robot, Order::Request(request, Vec::new()));
        }
    }

    /// Takes each robot's part, in their order.
    pub fn handle_snapshot(&mut self, bytes: &[u8]) {
        let is_whole = |(_, snapshot): &mut (_, Snapshot)| {
            snapshot.robots_b64.push(BASE64_STANDARD.encode(bytes));
            snapshot.robots_b64.len() == self.robots.len()
        };
        match self.saving.take_if(is_whole) {
            Some((Purpose::Call(connection, request), snapshot)) => {
                let token = self.new_secret();
                self.send(connection, rpc::result(&request, &json!({"snapshot_token": token})));
                self.snapshots.insert(token, Arc::new(snapshot));
            }
            Some((Purpose::Bundle(id), snapshot)) => self.record(
                id,
                Outside::Start { snapshot: snapshot.into(), estop: self.robots[0].estop },
            ),
            None => {}
        }
    }
}
