//! The Rust client against a real daemon.

use awpd_client::{Action, Error, Options, Phase, Reason, Robot, Setpoint, State, Timing, Verdict};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;
use tempfile::TempDir;

const UPRIGHT: [f64; 4] = [0.0, 0.0, 0.0, 1.0];
const FAR: Action =
    Action::MoveToPose { p_m: [0.45, 0.45, 0.7], q_xyzw: UPRIGHT, max_velocity_mps: Some(0.1) };
/// Outlasts a stall of the machine.
const PATIENT: &str = "[safety]\nstream_watchdog_ms = 1500";

struct Daemon {
    process: Child,
    dir: TempDir,
}

impl Daemon {
    fn start(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("awpd.toml"), config).unwrap();
        let awpd = || {
            let mut command = Command::new(env!("CARGO_BIN_EXE_awpd"));
            command.current_dir(dir.path()).args(["--state-dir", "."]).stderr(Stdio::null());
            command
        };
        let process = awpd().args(["run", "--port", "0", "--config", "awpd.toml"]).spawn().unwrap();
        let ready = (0..2000).any(|_| {
            sleep(Duration::from_millis(5));
            awpd().arg("status").output().unwrap().status.success()
        });
        let daemon = Self { process, dir };
        assert!(ready);
        daemon
    }

    fn options(&self) -> Options {
        Options { state_dir: Some(self.dir.path().into()), ..Options::default() }
    }

    fn connect(&self) -> Robot {
        self.options().connect().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::TERM,
        );
        let _ = self.process.wait();
    }
}

fn assert_near(seen: &[f64], wanted: &[f64]) {
    assert!(
        seen.iter().zip(wanted).all(|(seen, wanted)| (seen - wanted).abs() < 1e-4),
        "{seen:?} is not {wanted:?}"
    );
}

fn assert_at_rest(robot: &mut Robot) {
    let first = robot.observe().unwrap();
    sleep(Duration::from_millis(100));
    let later = robot.observe().unwrap();
    assert_eq!((later.phase(), later.commanded_q()), (Phase::Idle, first.commanded_q()));
}

#[test]
fn moves_block_until_they_arrive_and_refusals_say_why() {
    let daemon = Daemon::start("[safety]\nwatchdog_ms = 600");
    let mut robot = daemon.connect();
    let home = robot.observe().unwrap().q().to_vec();
    assert_eq!(robot.joint_names().len(), home.len());
    robot.move_to_pose([0.4, -0.3, 0.2], UPRIGHT).unwrap();
    assert_near(&robot.observe().unwrap().tip_p_m(), &[0.4, -0.3, 0.2]);
    robot.move_joints(&home).unwrap();
    assert_near(robot.observe().unwrap().q(), &home);

    let outside = robot.move_to_pose([0.9, 0.0, 0.4], UPRIGHT).unwrap_err();
    assert!(
        matches!(&outside, Error::Refused { code: 4002, detail, .. } if detail.contains("x = 0.9")),
        "{outside}"
    );
    assert!(matches!(robot.move_joints(&[0.0; 3]), Err(Error::Invalid(_))));
    let nan_speed = Action::MoveToPose {
        p_m: [0.0, 0.0, 0.3],
        q_xyzw: UPRIGHT,
        max_velocity_mps: Some(f64::NAN),
    };
    assert!(matches!(robot.start(nan_speed), Err(Error::Invalid(_))));
}

#[test]
fn every_kind_of_setpoint_moves_the_arm_and_observations_are_always_new() {
    let daemon = Daemon::start(PATIENT);
    let mut robot = daemon.connect();
    assert!(matches!(robot.send(Setpoint::Velocity(&[0.0; 7])), Err(Error::Invalid(_))));
    let home = robot.observe().unwrap().q().to_vec();
    robot.servo(Timing::NextCycle).unwrap();
    assert!(matches!(robot.send(Setpoint::Velocity(&[f64::NAN; 7])), Err(Error::Invalid(_))));
    let mut last = robot.observe().unwrap();
    let mut stream = |setpoint, cycles| {
        for _ in 0..cycles {
            robot.send(setpoint).unwrap();
            let observation = robot.observe().unwrap();
            assert!(observation.cycle() > last.cycle());
            last = observation;
        }
        last
    };
    assert_near(
        &stream(Setpoint::Twist { v_mps: [0.0, 0.0, 0.05], w_radps: [0.0; 3] }, 300).tip_v_mps(),
        &[0.0, 0.0, 0.05],
    );
    assert_near(
        &stream(Setpoint::Velocity(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.1]), 300).dq()[5..],
        &[0.0, 0.1],
    );
    assert_near(
        &stream(Setpoint::Pose { p_m: [0.02, 0.0, 0.4], q_xyzw: UPRIGHT }, 900).tip_p_m(),
        &[0.02, 0.0, 0.4],
    );
    assert_near(stream(Setpoint::Position(&home), 900).q(), &home);
    assert_eq!(stream(Setpoint::Position(&[0.0; 7]), 20).verdict(), Verdict::Jump);
}

#[test]
fn a_sync_policy_acts_in_the_cycle_in_which_it_sensed() {
    let daemon = Daemon::start(PATIENT);
    let mut robot = daemon.connect();
    let mut acts_at_once = || {
        robot.servo(Timing::SameCycle).unwrap();
        (0..150).for_each(|_| {
            drop(robot.observe().and_then(|_| robot.send(Setpoint::Velocity(&[0.0; 7]))))
        });
        let sensed = robot.observe().unwrap();
        robot.send(Setpoint::Velocity(&[0.01; 7])).unwrap();
        let next = robot.observe().unwrap();
        robot.stop().unwrap();
        next.cycle() == sensed.cycle() + 1 && next.commanded_q() != sensed.commanded_q()
    };
    // A busy machine may miss any one window.
    assert!((0..100).any(|_| acts_at_once()));
}

#[test]
fn stop_works_with_a_stale_basis_and_no_rate_allowance() {
    let daemon = Daemon::start("[[robot]]\n[robot.envelope]\nmax_action_rate_hz = 0.01");
    let mut robot = daemon.connect();
    robot.start(FAR).unwrap();
    sleep(Duration::from_millis(700));
    robot.stop().unwrap();
    assert_at_rest(&mut robot);
    let ended = robot.wait().unwrap_err();
    assert!(
        matches!(
            ended,
            Error::Ended { state: State::Cancelled, reason: Some(Reason::CancelledByAgent), .. }
        ),
        "{ended}"
    );
}

#[test]
fn another_thread_can_stop_a_blocking_move() {
    let daemon = Daemon::start("");
    let mut robot = daemon.connect();
    robot.start(FAR).unwrap();
    let stopper = robot.stopper();
    std::thread::spawn(move || stopper.stop());
    assert!(matches!(robot.wait(), Err(Error::Ended { state: State::Cancelled, .. })));
    robot.move_to_pose([0.0, 0.0, 0.42], UPRIGHT).unwrap();
}

#[test]
fn dropping_the_robot_stops_the_arm_and_frees_it() {
    let daemon = Daemon::start("");
    let mut observer = Options { observe_only: true, ..daemon.options() }.connect().unwrap();
    let mut robot = daemon.connect();
    robot.start(FAR).unwrap();
    assert!(matches!(daemon.options().connect(), Err(Error::Refused { code: 2001, .. })));
    assert!(matches!(observer.start(FAR), Err(Error::Refused { code: 4001, .. })));
    drop(robot);
    sleep(Duration::from_millis(5));
    assert_at_rest(&mut observer);
    daemon.connect();
}

#[test]
fn a_pause_of_twenty_seconds_stops_the_arm_and_keeps_the_session() {
    let daemon = Daemon::start("");
    let mut robot = daemon.connect();
    robot.start(FAR).unwrap();
    sleep(Duration::from_secs(20));
    assert!(matches!(robot.wait(), Err(Error::Ended { reason: Some(Reason::ConnectionLost), .. })));
    assert_eq!(robot.take_events()[0].name, "safe_state_entered");
    assert_at_rest(&mut robot);
    robot.move_to_pose([0.0, 0.0, 0.4], UPRIGHT).unwrap();
}

#[test]
fn failures_to_connect_name_their_cause() {
    let daemon = Daemon::start("");
    let message = |options: Options| options.connect().err().unwrap().to_string();
    assert!(
        message(Options { token: Some("wrong".into()), ..daemon.options() })
            .contains("agent.token")
    );
    assert!(
        message(Options { embodiment: Some("arm_09".into()), ..daemon.options() })
            .contains("arm_01")
    );
    assert!(
        message(Options { state_dir: Some(daemon.dir.path().join("audit")), ..daemon.options() })
            .contains("awpd run")
    );
    let mut robot = daemon.connect();
    drop(daemon);
    sleep(Duration::from_millis(10));
    assert!(matches!(robot.observe(), Err(Error::Lost(why)) if why.contains("world_shutdown")));
}
