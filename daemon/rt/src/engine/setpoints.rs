//! The stage that takes the agents' setpoints.

use super::{Engine, Served};
use crate::attachment::Attachment;
use awpd_os::clock::now_ns;
use awpd_shm_layout::attachment::FrameSlot;

/// What came of the reply window.
#[derive(Default)]
pub(super) struct Reply {
    pub answered_by: Option<usize>,
    pub missed: bool,
    pub waited_ns: u64,
}

impl Engine {
    /// Takes each robot's newest setpoints, waiting in the reply window for streams that asked.
    pub(super) fn take_setpoints(&mut self, start_ns: u64, published_ns: u64) -> Reply {
        let mut buffer = [0; FrameSlot::CAPACITY_BYTES];
        for (robot, lane) in self.robots.iter_mut().zip(&self.link.arena.lanes) {
            if let Ok(frame) = lane.setpoint.read(&mut robot.relayed_seen, &mut buffer) {
                robot.cycle.handle_setpoint(published_ns, frame, None);
            }
        }
        if !self.link.has_room_for_frames() {
            return Reply::default();
        }
        let waiting = self.robots.iter().filter(|robot| robot.cycle.wants_reply());
        let deadline_ns = waiting.map(|robot| robot.profile.reply_deadline_ns).min();
        let closes_ns = deadline_ns
            .and_then(|deadline_ns| self.window.open(start_ns, published_ns, deadline_ns));
        let mut reply = Reply::default();
        for (index, robot) in self.robots.iter_mut().enumerate() {
            let Some(holder) = holder_of(&mut self.attachments, robot) else { continue };
            let wants_reply = robot.cycle.wants_reply();
            let opened_ns = now_ns();
            let mut polled_ns = opened_ns;
            // Bounded by the window's end. Each setpoint is journalled, so their number is too.
            let mut setpoints_left = 3;
            let answered = loop {
                if let Some(taken) = holder.take_setpoint(index, polled_ns, &mut robot.cycle) {
                    let answers = taken.basis_cycle == robot.cycle.state().cycle;
                    if let Some(overtaken) = robot.taken.replace(taken) {
                        overtaken.record(&mut self.link, None);
                    }
                    setpoints_left -= 1;
                    if answers || setpoints_left == 0 {
                        break answers;
                    }
                }
                polled_ns = now_ns();
                if !wants_reply || closes_ns.is_none_or(|closes_ns| polled_ns >= closes_ns) {
                    break false;
                }
            };
            reply.waited_ns += polled_ns - opened_ns;
            reply.missed |= wants_reply && !answered;
            reply.answered_by = reply.answered_by.or((wants_reply && answered).then_some(index));
        }
        if closes_ns.is_some() {
            self.window.close(!reply.missed);
        }
        reply
    }
}

fn holder_of<'a>(
    attachments: &'a mut [Box<Attachment>],
    robot: &Served,
) -> Option<&'a mut Attachment> {
    attachments
        .iter_mut()
        .map(|boxed| &mut **boxed)
        .find(|attachment| attachment.is_session(robot.holder))
}
