//! The safe state `park`: after the controlled stop, a slow move to the park pose.

use crate::output::Order;
use crate::{NS_PER_MS, World};
use awpd_control::Joints;
use awpd_control::model::Model;
use awpd_control::plan::{Plan, Target, Unfollowable, knot_bytes, plan};
use awpd_shm_layout::records::{Request, RequestKind};
use serde_json::json;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Parking {
    /// No action has run since the last fault, e-stop or parking, so nothing may move by itself.
    #[default]
    Disarmed,
    Armed,
    /// It starts once the robot rests.
    Wanted,
    Moving {
        number: u64,
        since_ns: u64,
    },
}

/// At half the speed limit: straight through joint space, or else straight for the tip.
pub fn plan_parking(model: &Model, from: &Joints) -> Result<Plan, Unfollowable> {
    let speed_mps = model.envelope.as_ref().map(|envelope| envelope.max_velocity_mps / 2.0);
    plan(model, from, &Target::Joints(model.park), speed_mps).or_else(|why| {
        let line = Target::Pose {
            pose: model.chain().pose(&model.park),
            max_turn_error_rad: Target::DEFAULT_TURN_ERROR_RAD,
        };
        plan(model, from, &line, speed_mps).map_err(|_| why)
    })
}

impl World {
    pub(crate) fn want_parking(&mut self, robot: usize) {
        let parking = &mut self.robots[robot].parking;
        if self.catalog.model(robot).parks_as_safe_state && *parking != Parking::Disarmed {
            *parking = Parking::Wanted;
        }
    }

    pub(crate) fn advance_parking(&mut self, index: usize) {
        let (robot, longest_ns) =
            (&self.robots[index], self.catalog.settings.max_duration_ms * NS_PER_MS);
        match robot.parking {
            Parking::Wanted
                if robot.is_resting() && robot.has_obeyed_stops() && self.reset.is_none() =>
            {
                self.start_parking(index)
            }
            Parking::Moving { since_ns, .. } if self.now_ns - since_ns > longest_ns => {
                self.robots[index].parking = Parking::Disarmed;
                self.ask_stop(index);
            }
            _ => {}
        }
    }

    fn start_parking(&mut self, index: usize) {
        let (number, model) = (self.number(), self.catalog.model(index));
        let robot = &mut self.robots[index];
        match plan_parking(model, &robot.state.rest_q.into()) {
            Ok(Plan { knots, progress_limits, .. }) => {
                let (kind, epoch) = (RequestKind::Park, robot.epoch);
                let request = Request {
                    kind,
                    robot: index as u32,
                    epoch,
                    action: number,
                    progress_limits,
                    ..Request::default()
                };
                robot.parking = Parking::Moving { number, since_ns: self.now_ns };
                self.out.order(index, Order::Request(request, knot_bytes(model, &knots, &[])));
            }
            Err(why) => {
                robot.parking = Parking::Disarmed;
                let message = format!("it is held where it stopped, as it cannot park: {why}");
                self.tell_watchers(
                    index,
                    "x-awpd.stopped",
                    json!({"cause": "PathBlocked", "message": message}),
                );
            }
        }
    }
}
