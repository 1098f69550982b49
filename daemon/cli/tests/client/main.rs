//! The Rust client against a real daemon.

mod bindings;
mod daemon;

use awpd_client::{
    Action, Approver, Chunk, Decision, Error, Options, Phase, Reason, Robot, Setpoint, State,
    Timing, Verdict,
};
use daemon::Daemon;
use std::thread::sleep;
use std::time::Duration;

const UPRIGHT: [f64; 4] = [0.0, 0.0, 0.0, 1.0];
const FAR: Action =
    Action::MoveToPose { p_m: [0.45, 0.45, 0.7], q_xyzw: UPRIGHT, max_velocity_mps: Some(0.1) };
/// Outlasts a stall of the machine.
const PATIENT: &str = "[safety]\nstream_watchdog_ms = 1500";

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

#[test]
fn a_policy_keeps_its_own_order_of_joints() {
    let daemon = Daemon::start(PATIENT);
    let mut observer = Options { observe_only: true, ..daemon.options() }.connect().unwrap();
    let chain = observer.joint_names().to_vec();
    let connect =
        |names: &[String]| Options { joints: Some(names.to_vec()), ..daemon.options() }.connect();
    let wrong = [
        (vec!["knee".into()], "unknown"),
        ([&chain, &chain[..1]].concat(), "repeated"),
        (chain[1..].to_vec(), "missing"),
    ];
    for (names, why) in wrong {
        assert!(matches!(connect(&names), Err(Error::Invalid(text)) if text.contains(why)));
    }

    let own: Vec<_> = [&chain[5..], &chain[..5]].concat();
    let mut robot = connect(&own).unwrap();
    assert_eq!(robot.joint_names(), own);
    let mut q = robot.observe().unwrap().q().to_vec();
    let mut assert_at = |robot: &mut Robot, q: &[f64]| {
        assert_near(robot.observe().unwrap().q(), q);
        assert_near(observer.observe().unwrap().q(), &[&q[2..], &q[..2]].concat());
    };
    q[0] = 0.2;
    robot.move_joints(&q).unwrap();
    assert_at(&mut robot, &q);
    q[1] = 0.05;
    robot.servo(Timing::NextCycle).unwrap();
    for _ in 0..600 {
        robot.observe().and_then(|_| robot.send(Setpoint::Position(&q))).unwrap();
    }
    assert_at(&mut robot, &q);
}

#[test]
fn chunks_carry_the_arm_and_the_gripper() {
    let daemon = Daemon::start("");
    let mut robot = Options { gripper: true, ..daemon.options() }.connect().unwrap();
    let basis = robot.observe().unwrap();
    let point = |index| [&basis.q()[..6], &[0.004 * f64::from(index)]].concat();
    let mut q: Vec<_> = (0..=50).flat_map(point).collect();
    let chunk = Chunk {
        basis: &basis,
        delay: Duration::ZERO,
        q: &q,
        dt: Duration::from_millis(20),
        gripper: Some(&[0.5; 51]),
        blend: false,
    };
    robot.start(Action::FollowChunk(chunk)).and_then(|()| robot.wait()).unwrap();
    let end = robot.observe().unwrap();
    assert_near(&[end.q()[6], end.gripper().unwrap()], &[0.2, 0.5]);

    q[37 * 7] = f64::NAN;
    let chunk = Chunk {
        basis: &end,
        delay: Duration::ZERO,
        q: &q,
        dt: Duration::from_millis(20),
        gripper: None,
        blend: false,
    };
    assert!(
        matches!(robot.start(Action::FollowChunk(chunk)), Err(Error::Invalid(why)) if why.contains("point 37"))
    );
}

#[test]
fn an_action_that_a_person_takes_a_second_to_approve_still_runs() {
    let daemon = Daemon::start("");
    let (mut robot, state_dir) = (daemon.connect(), daemon.dir.path().to_owned());
    let person = std::thread::spawn(move || {
        sleep(Duration::from_secs(1));
        let mut approver = Approver::connect(&Options {
            state_dir: Some(state_dir.clone()),
            ..Options::default()
        })
        .unwrap();
        let request = std::iter::repeat_with(|| approver.take_requests().unwrap().pop())
            .flatten()
            .next()
            .unwrap();
        approver.decide(&request, Decision::Approve).unwrap();
    });
    robot.start(Action::Park).and_then(|()| robot.wait()).unwrap();
    assert_near(&robot.observe().unwrap().tip_p_m(), &[0.0, 0.0, 0.25]);
    person.join().unwrap();
}

#[test]
fn an_impedance_stream_is_a_spring() {
    let daemon = Daemon::start(&format!("{PATIENT}\n[[robot]]\nimpedance = true"));
    let mut robot = Options { impedance: true, ..daemon.options() }.connect().unwrap();
    let home = robot.observe().unwrap();
    robot.start(Action::Impedance(Timing::NextCycle)).unwrap();
    let torque_nm = &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0];
    let spring = Setpoint::Impedance {
        q_rad: home.q(),
        stiffness_nmprad: &[50.0; 7],
        damping_nmsprad: &[10.0; 7],
        torque_nm,
    };
    for _ in 0..2000 {
        robot.observe().and_then(|_| robot.send(spring)).unwrap();
    }
    assert_near(robot.observe().unwrap().q(), &[&home.q()[..6], &[1.0 / 50.0]].concat());
}
