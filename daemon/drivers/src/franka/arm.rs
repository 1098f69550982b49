//! The thread that talks to the arm.

use super::limits::Limits;
use super::tracker::Tracker;
use super::{JOINTS, read_state};
use crate::bridge::{self, Bridge, Listener, Reporter, SILENT};
use crate::options::Setup;
use crate::{Command, Profile, Sample, Sensing};
use awpd_control::{NS_PER_MS, PERIOD_NS, Vector3, joints};
use awpd_os::clock::now_ns;
use franka::{
    ERROR_NAMES, FrankaError, FrankaResult, JointPositions, MAX_TORQUE_RATE, MoveControllerMode,
    RealtimeConfig, Robot, RobotMode, RobotState, Torques, limit_rate_torques, motion_finished,
};
use std::io;
use std::sync::mpsc;
use std::time::Duration;

const FAULTS: [&str; 4] = [
    "it does not answer; check its cable, and that FCI is active in Desk",
    "its user stop is pressed",
    "it is being guided by hand",
    "it is not ready to move; unlock its joints in Desk",
];
const USER_STOP: u32 = 1;
const GUIDING: u32 = 2;
const NOT_READY: u32 = 3;

const PROFILE: Profile = Profile {
    simulated: false,
    paces_loop: true,
    // The network takes the rest of the millisecond.
    reply_deadline_ns: 300_000,
    // No state comes while it changes controllers. In motion the robot itself allows 20 ms.
    sensing: Sensing { period_ns: PERIOD_NS, resolution: 0.0, stall_tolerance_ns: 250 * NS_PER_MS },
};
const ANSWER_TIMEOUT_NS: u64 = 800_000;
/// A fault lasts at least this long, and until the arm has come to rest.
const RECOVERY_PAUSE_NS: u64 = 250 * NS_PER_MS;
const RESTING_RADPS: f64 = 0.02;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

struct Link {
    reporter: Reporter,
    listener: Listener,
    fault: u32,
    faulted_ns: u64,
    robot_time_ms: u64,
}

/// What the loop made of a state.
#[expect(clippy::large_enum_variant, reason = "it is made in every cycle")]
enum Answer {
    Command(Command),
    /// The robot extrapolates, as over a lost packet.
    Late,
    LetGo,
}

pub fn connect(address: &str, setup: &Setup) -> io::Result<Bridge> {
    let reflexes = ERROR_NAMES.iter().map(|name| format!("the reflex {name}"));
    let (mut bridge, reporter, listener) =
        bridge::new(PROFILE, FAULTS.map(String::from).into_iter().chain(reflexes).collect());
    let (address, model, become_urgent) =
        (address.to_owned(), setup.arm.clone(), setup.become_urgent.clone());
    let (report, reported) = mpsc::channel();
    bridge.spawn("awpd-franka", move || {
        let dial = || {
            let robot = Robot::new(&address, RealtimeConfig::Ignore);
            // Connecting has given this thread the highest priority there is.
            become_urgent();
            robot
        };
        let mut robot = dial()
            .map_err(|error| io::Error::other(format!("{address}: {error}; {}", FAULTS[0])))?;
        let version = robot.fci_version();
        let _ = report.send(Limits::of(&robot).for_model(&robot, &model));
        let mut link =
            Link { reporter, listener, fault: SILENT, faulted_ns: 0, robot_time_ms: u64::MAX };
        while link.serve(robot).is_err() {
            robot = loop {
                link.fail(SILENT);
                std::thread::sleep(RECONNECT_PAUSE);
                match dial() {
                    _ if link.listener.end().is_some() => return Ok(()),
                    // Another kind of arm would have other limits.
                    Ok(robot) if robot.fci_version() == version => break robot,
                    _ => {}
                }
            };
        }
        Ok(())
    })?;
    bridge.limits = reported.recv().map_err(|_| bridge.failure())?;
    Ok(bridge)
}

fn fault_of(state: &RobotState) -> Option<u32> {
    let errors =
        if state.current_errors.any() { state.current_errors } else { state.last_motion_errors };
    Some(match (state.robot_mode, errors.0.iter().position(|is_set| *is_set)) {
        (RobotMode::Idle, _) => return None,
        (RobotMode::UserStopped, _) => USER_STOP,
        (RobotMode::Guiding, _) => GUIDING,
        (RobotMode::Reflex | RobotMode::AutomaticErrorRecovery, Some(reflex)) => {
            (FAULTS.len() + reflex) as u32
        }
        _ => NOT_READY,
    })
}

impl Link {
    /// Until the daemon exits. An error means that the connection is lost.
    fn serve(&mut self, robot: Robot) -> FrankaResult<()> {
        while self.listener.end().is_none() {
            let state = read_state(&self.reporter, || robot.read_once())?;
            let has_paused = now_ns() >= self.faulted_ns + RECOVERY_PAUSE_NS;
            let is_settled = has_paused && joints(&state.dq).amax() < RESTING_RADPS;
            match fault_of(&state) {
                Some(_)
                    if state.robot_mode == RobotMode::Reflex
                        && self.reporter.is_faulted()
                        && is_settled =>
                {
                    // This moves nothing. If the robot refuses, its next state shows the fault again.
                    let _ = robot.automatic_error_recovery();
                    self.faulted_ns = now_ns();
                }
                Some(code) => self.fail(code),
                None if self.reporter.is_faulted() && !is_settled => self.fail(self.fault),
                None => self.control(&robot, &state)?,
            }
        }
        Ok(())
    }

    /// Takes hold of an idle arm, once the loop commands it.
    fn control(&mut self, robot: &Robot, state: &RobotState) -> FrankaResult<()> {
        let Answer::Command(command) = self.exchange(state) else { return Ok(()) };
        let outcome = match command.torque_nm() {
            Some(_) => self.follow_torques(robot),
            None => self.follow_positions(robot),
        };
        // The robot's clock has run on meanwhile, with no command due.
        self.robot_time_ms = u64::MAX;
        match outcome {
            Err(lost @ FrankaError::Network(_)) => return Err(lost),
            Err(_) => {
                let state = read_state(&self.reporter, || robot.read_once())?;
                self.fail(fault_of(&state).unwrap_or(NOT_READY));
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn follow_positions(&mut self, robot: &Robot) -> FrankaResult<()> {
        let mut control = robot.start_joint_position_control(MoveControllerMode::JointImpedance)?;
        let (limits, mut tracker, mut is_ending) = (Limits::of(robot), Tracker::default(), false);
        self.robot_time_ms = u64::MAX;
        loop {
            let (state, _) = read_state(&self.reporter, || control.read_once())?;
            let wanted = match self.exchange(&state) {
                Answer::Command(command) if command.torque_nm().is_none() && !is_ending => {
                    Some(command)
                }
                Answer::Late if !is_ending => continue,
                _ => None,
            };
            is_ending = wanted.is_none();
            let positions =
                JointPositions::new(tracker.next(robot, &limits, &state, wanted.as_deref()));
            if is_ending && tracker.is_at_rest() {
                return control.write_once(&motion_finished(positions), None);
            }
            control.write_once(&positions, None)?;
        }
    }

    fn follow_torques(&mut self, robot: &Robot) -> FrankaResult<()> {
        let mut control = robot.start_torque_control()?;
        let max_rates = MAX_TORQUE_RATE.map(|rate| 0.95 * rate);
        self.robot_time_ms = u64::MAX;
        loop {
            let (state, _) = read_state(&self.reporter, || control.read_once())?;
            let wanted_nm = match self.exchange(&state) {
                Answer::Command(command) => command.torque_nm().copied(),
                Answer::Late => continue,
                Answer::LetGo => None,
            };
            // The robot's own controller takes over, and holds it.
            let Some(wanted_nm) = wanted_nm else {
                return control.write_once(&motion_finished(Torques::new(state.tau_J_d)));
            };
            let wanted_nm: [f64; JOINTS] = std::array::from_fn(|joint| wanted_nm[joint]);
            control.write_once(&Torques::new(limit_rate_torques(
                &max_rates,
                &wanted_nm,
                &state.tau_J_d,
            )?))?;
        }
    }

    fn exchange(&mut self, state: &RobotState) -> Answer {
        let (taken_ns, time_ms) = (now_ns(), state.time.as_millis());
        let skipped = time_ms
            .saturating_sub(std::mem::replace(&mut self.robot_time_ms, time_ms))
            .saturating_sub(1);
        let force_n = Some(Vector3::from_row_slice(&state.O_F_ext_hat_K[..3]).norm());
        self.reporter.sample(Sample {
            taken_ns,
            q: joints(&state.q),
            dq: joints(&state.dq),
            force_n,
        });
        let is_answered = self.reporter.wait_for_answer(taken_ns + ANSWER_TIMEOUT_NS);
        match self.listener.command().filter(|_| self.listener.end().is_none()) {
            Some(command) => {
                self.reporter.health().count_missed(skipped + u64::from(!is_answered));
                if is_answered { Answer::Command(command) } else { Answer::Late }
            }
            None => Answer::LetGo,
        }
    }

    fn fail(&mut self, code: u32) {
        if !self.reporter.is_faulted() {
            self.faulted_ns = now_ns();
        }
        (self.fault, self.robot_time_ms) = (code, u64::MAX);
        self.reporter.fault(code);
    }
}
