//! The Franka Hand. It follows no stream: it is told where its command is going, and goes there.

use super::{Options, read_state};
use crate::bridge::{self, Bridge, Listener, Reporter, SILENT};
use crate::{Profile, Sample, Sensing};
use awpd_control::model::{Jaw, Joint, Model};
use awpd_control::{NS_PER_MS, PERIOD_NS, joints};
use awpd_os::clock::now_ns;
use franka::{FrankaError, FrankaResult, Gripper};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{ScopedJoinHandle, scope, sleep};
use std::time::Duration;

const FAULTS: [&str; 2] = [
    "the hand does not answer; check its connector, and that Desk knows of it",
    "the hand has refused a command; home it in Desk",
];
const REFUSED: u32 = 1;

const PROFILE: Profile = Profile {
    simulated: false,
    paces_loop: false,
    reply_deadline_ns: PERIOD_NS / 2,
    // Its speed comes from few and coarse samples, which a step of 1 mm in 10 ms allows for.
    sensing: Sensing {
        period_ns: 10 * NS_PER_MS,
        resolution: 0.001,
        stall_tolerance_ns: 1000 * NS_PER_MS,
    },
};
/// Between the two fingers.
const SPEED_MAX_MPS: f64 = 0.1;
/// A goal that differs by less is not worth a command.
const DEADBAND_M: f64 = 0.002;
const LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// Its state may take this many looks to show where a move has ended.
const STATE_DELAY_LOOKS: u32 = 30;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Settings {
    jaw: Jaw,
    speed_mps: f64,
    force_n: f64,
}

/// One connection.
struct Hand {
    gripper: Gripper,
    settings: Settings,
    width_m: AtomicU64,
    max_width_m: f64,
    has_refused: AtomicBool,
    /// The running command has been told to stop.
    is_cut_short: AtomicBool,
    is_over: AtomicBool,
}

pub fn connect(options: &Options, model: &Model) -> io::Result<Bridge> {
    let jaw = model.jaw.ok_or(io::ErrorKind::InvalidInput)?;
    let width_per_unit = jaw.width_m / (jaw.open - jaw.closed).abs();
    let speed_mps = SPEED_MAX_MPS.min(model.joints[0].max_velocity * width_per_unit);
    let (settings, address) =
        (Settings { jaw, speed_mps, force_n: options.grip_force_n }, options.address.clone());
    let mut hand = Hand::connect(&address, settings)
        .map_err(|error| io::Error::other(format!("{address}: {error}; {}", FAULTS[0])))?;
    let (mut bridge, mut reporter, mut listener) =
        bridge::new(PROFILE, FAULTS.map(String::from).into());
    bridge.limits =
        vec![Joint { max_velocity: speed_mps / width_per_unit, ..model.joints[0].clone() }];
    bridge.spawn("awpd-hand", move || {
        while listener.end().is_none() {
            if hand.is_over.load(Relaxed) {
                sleep(RECONNECT_PAUSE);
                hand = Hand::connect(&address, settings).unwrap_or(hand);
                continue;
            }
            scope(|threads| {
                threads.spawn(|| hand.report(&mut reporter));
                hand.obey(&mut listener);
            });
        }
        Ok(())
    })?;
    Ok(bridge)
}

impl Hand {
    fn connect(address: &str, settings: Settings) -> FrankaResult<Self> {
        let gripper = Gripper::new(address)?;
        let state = gripper.read_once()?;
        let (width_m, max_width_m) = (state.width.to_bits().into(), state.max_width.max(0.0));
        Ok(Self {
            gripper,
            settings,
            width_m,
            max_width_m,
            has_refused: false.into(),
            is_cut_short: false.into(),
            is_over: false.into(),
        })
    }

    fn width_m(&self) -> f64 {
        f64::from_bits(self.width_m.load(Relaxed))
    }

    fn report(&self, reporter: &mut Reporter) {
        let (jaw, mut last) = (self.settings.jaw, None::<Sample>);
        while !self.is_over.load(Relaxed) {
            let Ok(state) = read_state(reporter, || self.gripper.read_once()) else {
                self.is_over.store(true, Relaxed);
                return reporter.fault(SILENT);
            };
            self.width_m.store(state.width.to_bits(), Relaxed);
            if self.has_refused.swap(false, Relaxed) {
                reporter.fault(REFUSED);
            }
            let (taken_ns, q) = (now_ns(), joints(&[jaw.position(state.width / jaw.width_m)]));
            let dq = last
                .map(|last| (q - last.q) * (1e9 / (taken_ns - last.taken_ns) as f64))
                .unwrap_or_default();
            // States may come in bursts, and the hand keeps to its speed by itself.
            let max_dq = self.settings.speed_mps / jaw.width_m * (jaw.open - jaw.closed).abs();
            reporter.sample(*last.insert(Sample {
                taken_ns,
                q,
                dq: dq.map(|dq| dq.clamp(-max_dq, max_dq)),
                force_n: None,
            }));
        }
    }

    fn obey(&self, listener: &mut Listener) {
        let jaw = self.settings.jaw;
        scope(|threads| {
            let mut running: Option<ScopedJoinHandle<FrankaResult<bool>>> = None;
            // Where it was last sent. It starts where it is, so taking hold moves nothing.
            let (mut sent_m, mut is_holding) = (None, false);
            while listener.end().is_none() && !self.is_over.load(Relaxed) {
                sleep(LOOK_INTERVAL);
                match running
                    .take_if(|command| command.is_finished())
                    .and_then(|command| command.join().ok())
                {
                    Some(Ok(holds)) => is_holding = holds,
                    Some(Err(FrankaError::Command(_))) if self.is_cut_short.load(Relaxed) => {}
                    Some(Err(_)) => self.has_refused.store(true, Relaxed),
                    None => {}
                }
                let Some(command) = listener.command() else {
                    sent_m = None;
                    continue;
                };
                let goal_m =
                    (jaw.opening(command.jaw_goal()) * jaw.width_m).clamp(0.0, self.max_width_m);
                let (last_m, width_m) = (*sent_m.get_or_insert(goal_m), self.width_m());
                // Any command would loosen its hold on an object that the goal is still inside.
                if (goal_m - last_m).abs() < DEADBAND_M
                    || is_holding && goal_m < width_m + DEADBAND_M
                {
                    continue;
                }
                if running.is_none() {
                    (sent_m, is_holding) = (Some(goal_m), false);
                    self.is_cut_short.store(false, Relaxed);
                    running = Some(threads.spawn(move || self.go_to(goal_m)));
                } else if (goal_m - last_m) * (last_m - width_m) < 0.0
                    && !self.is_cut_short.swap(true, Relaxed)
                {
                    // It is heading past the new goal. If this fails, the reader finds out.
                    let _ = self.gripper.stop();
                }
            }
            self.is_over.store(true, Relaxed);
        });
    }

    /// True if it has closed on an object, and holds it.
    fn go_to(&self, goal_m: f64) -> FrankaResult<bool> {
        let Settings { jaw, speed_mps, force_n } = self.settings;
        let is_closing = goal_m < self.width_m();
        // A grasp closes until it meets something, whatever its width, so only "closed" starts with one.
        if goal_m >= DEADBAND_M {
            self.gripper.move_gripper(goal_m, speed_mps)?;
            let mut looks = (0..STATE_DELAY_LOOKS).map(|_| sleep(LOOK_INTERVAL));
            if !is_closing
                || looks.any(|()| self.width_m() < goal_m + DEADBAND_M)
                || self.is_cut_short.load(Relaxed)
            {
                return Ok(false);
            }
        }
        self.gripper.grasp(goal_m, speed_mps, force_n, jaw.width_m, jaw.width_m)
    }
}
