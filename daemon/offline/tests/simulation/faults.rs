//! What goes wrong, and what operators do. Each seed has only some of it, so that no kind hides another.

use crate::Context;
use crate::gateway::Gateway;
use crate::network::Input;
use crate::plant::Glitch;
use crate::robots::Robots;
use crate::settings::{ARM, GRIPPER};
use awpd_drivers::Disturbance;
use awpd_world::AuditHealth;

#[derive(Clone, Copy, Debug)]
enum Fault {
    EStop,
    KillGateway,
    FreezeGateway,
    StallLoop,
    StallDisk,
    FillDisk,
    Trip,
    Push,
    Jam,
    Press,
    Glitch,
    Revoke,
    Kick,
}

#[derive(Clone, Copy)]
enum Repair {
    Release,
    Disk,
    Robot(usize),
}

pub struct Faults {
    kinds: Vec<Fault>,
    interval_ms: u32,
    /// Each with its time.
    repairs: Vec<(u64, Repair)>,
}

impl Faults {
    pub fn draw(context: &mut Context) -> Self {
        use Fault::*;
        let mut kinds = vec![EStop, KillGateway, FreezeGateway, StallLoop, StallDisk, FillDisk];
        kinds.extend([Trip, Push, Jam, Press, Glitch, Revoke, Kick]);
        kinds.retain(|_| context.random.bool());
        Self { kinds, interval_ms: context.pick(&[700, 2000, 6000]), repairs: Vec::new() }
    }

    pub fn strike(&mut self, context: &mut Context, robots: &mut Robots, gateway: &mut Gateway) {
        let now_ms = context.now_ms;
        // The engine takes one disturbance in each cycle.
        let can_disturb = now_ms >= robots.resumes_ms;
        if can_disturb && let Some(due) = self.repairs.iter().position(|it| it.0 <= now_ms) {
            repair(self.repairs.swap_remove(due).1, robots, gateway);
        }
        // Agents engage the e-stop too.
        if context.one_in(500) {
            repair(Repair::Release, robots, gateway);
        }
        if context.one_in(200) {
            let approves = !context.one_in(5);
            context.network.queue(now_ms, Input::Decide { approves });
        }
        // The worst moment is one at which only some of the world's orders have been carried out.
        let interval_ms =
            if gateway.is_held_up() { self.interval_ms / 20 } else { self.interval_ms };
        if can_disturb && !self.kinds.is_empty() && context.one_in(interval_ms) {
            let fault = context.pick(&self.kinds);
            context.count(format!("fault {fault:?}"));
            let repair = inflict(fault, context, robots, gateway);
            self.repairs.extend(repair.map(|(after_ms, repair)| (now_ms + after_ms, repair)));
        }
    }
}

pub fn repair_all(robots: &mut Robots, gateway: &mut Gateway) {
    for each in [Repair::Release, Repair::Disk, Repair::Robot(ARM), Repair::Robot(GRIPPER)] {
        repair(each, robots, gateway);
    }
    gateway.disk_recovers_ms = 0;
}

/// Returns what mends it, and after how long.
fn inflict(
    fault: Fault,
    context: &mut Context,
    robots: &mut Robots,
    gateway: &mut Gateway,
) -> Option<(u64, Repair)> {
    let (now_ms, lasts_ms) = (context.now_ms, context.pick(&[1, 2, 10, 140, 170, 600, 1500]));
    let robot = context.pick(&[ARM, ARM, GRIPPER]);
    let joint = if robot == ARM { context.random.usize(..7) } else { 0 };
    match fault {
        Fault::EStop => {
            robots.orders.engage_estop();
            return Some((lasts_ms, Repair::Release));
        }
        Fault::KillGateway => gateway.kill(context, robots),
        Fault::FreezeGateway => gateway.thaws_ms = gateway.thaws_ms.max(now_ms + lasts_ms),
        Fault::StallLoop => robots.resumes_ms = now_ms + lasts_ms,
        Fault::StallDisk if now_ms >= gateway.disk_recovers_ms => {
            let lasts_ms = if context.one_in(4) { 45_000 } else { lasts_ms };
            gateway.disk_recovers_ms = now_ms + lasts_ms;
            gateway.audit_health = context.pick(&[AuditHealth::Good, AuditHealth::Stalled]);
            return Some((lasts_ms, Repair::Disk));
        }
        Fault::StallDisk => {}
        Fault::FillDisk => {
            gateway.audit_health = AuditHealth::DiskLow;
            return Some((lasts_ms, Repair::Disk));
        }
        Fault::Trip | Fault::Jam => {
            let trips = matches!(fault, Fault::Trip);
            let how =
                if trips { Disturbance::Fault { code: 1 } } else { Disturbance::Jam { joint } };
            robots.disturb(robot, how);
            return Some((lasts_ms, Repair::Robot(robot)));
        }
        Fault::Push => {
            let by = context.pick(&[-0.15, -0.03, 0.03, 0.15]);
            robots.disturb(ARM, Disturbance::Push { joint, by, speed: 0.0 });
        }
        Fault::Press => robots.disturb(ARM, Disturbance::Force { newtons: 60.0 }),
        Fault::Glitch => {
            robots.wire(robot).glitch = context.pick(&[Glitch::Silent, Glitch::NotANumber]);
            return Some((lasts_ms, Repair::Robot(robot)));
        }
        Fault::Revoke => context.network.queue(now_ms, Input::RevokeToken),
        Fault::Kick => {
            let session = context.random.choice(gateway.ledger.sessions().collect::<Vec<_>>())?;
            context.network.queue(now_ms, Input::Kick(session));
        }
    }
    None
}

fn repair(repair: Repair, robots: &mut Robots, gateway: &mut Gateway) {
    match repair {
        Repair::Release => robots.orders.release_estop(robots.orders.engagements()),
        Repair::Disk => gateway.audit_health = AuditHealth::Good,
        Repair::Robot(robot) => {
            robots.disturb(robot, Disturbance::Clear);
            robots.wire(robot).glitch = Glitch::None;
        }
    }
}
