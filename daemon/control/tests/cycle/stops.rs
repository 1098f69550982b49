use crate::random_robot::vector;
use crate::rig::{Rig, SESSION_WATCHDOG_CYCLES, two_joints};
use awpd_control::cycle::Reading;
use awpd_control::monitor::Sample;
use awpd_control::plan::Target;
use awpd_control::{Joints, PERIOD_NS, Vector3, joints};
use awpd_proto::packed::SetpointKind::{Twist, Velocity};
use awpd_shm_layout::records::{FactKind, Phase, Request, RequestKind, StopCause};

fn cruising(speed_radps: f64) -> Rig {
    let mut rig = Rig::new(two_joints(), &[-1.0, 0.0]);
    rig.lag_cycles = 20;
    rig.servo();
    rig.stream(Velocity, &[speed_radps, 0.0], 600);
    assert!((rig.dq()[0] - speed_radps).abs() < 1e-3);
    rig
}

#[test]
fn nothing_is_commanded_before_the_first_state() {
    let mut rig = Rig::unstarted(two_joints(), joints(&[0.7, -1.2]));
    rig.reading = Some(Reading::Nothing);
    rig.run(100);
    rig.servo();
    rig.stream(Velocity, &[0.5, 0.0], 100);
    assert!(rig.commands.is_empty());
    rig.reading = None;
    rig.stream(Velocity, &[0.5, 0.0], 200);
    assert_eq!(rig.commands, vec![joints(&[0.7, -1.2]); 200]);
}

#[test]
fn a_silent_stream_stops_on_time_though_heartbeats_go_on() {
    let mut rig = cruising(0.5);
    // The last setpoint came just before the last tick.
    let braking_at = (2..200).find(|_| {
        rig.tick();
        rig.dq()[0] < 0.5 - 1e-6
    });
    assert_eq!(braking_at, Some(100));
    assert!(100 + rig.run_to_rest() <= 305);
    assert_eq!(rig.stop_causes(), [StopCause::StreamWatchdog]);
    let rest = rig.q();
    rig.stream(Velocity, &[0.5, 0.0], 200);
    assert_eq!(rig.q(), rest);
}

#[test]
fn a_stop_starts_from_the_command_and_is_the_fastest_there_is() {
    let mut rig = cruising(1.0);
    let (from, first) = (rig.q()[0], rig.commands.len());
    rig.signals.stops += 1;
    assert!(rig.run_to_rest().abs_diff(300) <= 1);
    assert!((rig.q()[0] - from - 0.150).abs() < 0.001);
    assert!(rig.commands[first - 1..].is_sorted_by(|earlier, later| earlier[0] <= later[0]));
    rig.run_until(FactKind::Rested, 100);
    assert!(rig.cycle.state().last_stop.braking_cycles.abs_diff(300) <= 1);
}

#[test]
fn a_stop_keeps_to_the_line_of_motion() {
    let mut rig = Rig::arm();
    rig.servo();
    rig.stream(Twist, &[0.0, 0.45, 0.0, 0.0, 0.0, 0.0], 500);
    let from = rig.tip_m();
    rig.signals.stops += 1;
    rig.run_to_rest();
    let travel = rig.tip_m() - from;
    assert!(travel.y > 0.03 && travel.x.hypot(travel.z) < 0.001, "{travel}");
}

#[test]
fn the_built_in_arm_stops_within_the_documented_time_and_distance() {
    let (mut rig, mut random) = (Rig::arm(), fastrand::Rng::with_seed(1));
    let (mut longest_cycles, mut furthest_m) = (0, 0.0_f64);
    for _ in 0..500 {
        let goal_m = vector(&mut random, -0.4, 0.4) + Vector3::new(0.0, 0.0, 0.4);
        let v_mps = (goal_m - rig.tip_m()).normalize() * 0.5;
        rig.servo();
        rig.stream(Twist, &[v_mps.x, v_mps.y, v_mps.z, 0.0, 0.0, 0.0], random.usize(100..800));
        let from_m = rig.tip_m();
        rig.signals.stops += 1;
        longest_cycles = longest_cycles.max(rig.run_to_rest());
        furthest_m = furthest_m.max((rig.tip_m() - from_m).norm());
    }
    println!("at worst {longest_cycles} ms and {furthest_m:.3} m");
    assert!(longest_cycles <= 340 && furthest_m <= 0.092);
}

#[test]
fn a_silent_agent_stops_its_move() {
    let mut rig = Rig::new(two_joints(), &[-1.9, 0.0]);
    rig.start_move(&Target::Joints(joints(&[1.9, 0.0]))).unwrap();
    rig.agent_is_talking = false;
    assert_eq!(rig.run_until(FactKind::Stopping, 3000), SESSION_WATCHDOG_CYCLES);
    assert_eq!(rig.stop_causes(), [StopCause::SessionWatchdog]);
    rig.run_to_rest();
    rig.agent_is_talking = true;
    rig.assert_still(200);
}

#[test]
fn a_heartbeat_from_the_future_buys_no_time() {
    let mut rig = Rig::new(two_joints(), &[0.0, 0.0]);
    (rig.agent_is_talking, rig.signals.holder_heard_ns) = (false, u64::MAX);
    assert_eq!(rig.run_until(FactKind::Stopping, 3000), SESSION_WATCHDOG_CYCLES + 1);
}

#[test]
fn a_request_from_before_a_stop_is_ignored() {
    let mut rig = cruising(0.5);
    let in_flight =
        Request { kind: RequestKind::Servo, epoch: rig.cycle.epoch(), ..Request::default() };
    rig.signals.stops += 1;
    rig.run_to_rest();
    let rest = rig.q();
    rig.request(in_flight, &[]);
    rig.stream(Velocity, &[0.5, 0.0], 50);
    assert_eq!(rig.q(), rest);
}

#[test]
fn the_estop_refuses_all_motion_and_its_release_starts_none() {
    let mut rig = cruising(0.5);
    rig.signals.estop = true;
    rig.stream(Velocity, &[0.5, 0.0], 300);
    let rest = rig.q();
    rig.servo();
    rig.stream(Velocity, &[0.5, 0.0], 50);
    rig.signals.estop = false;
    rig.stream(Velocity, &[0.5, 0.0], 200);
    assert_eq!(rig.q(), rest);
    rig.servo();
    rig.stream(Velocity, &[0.5, 0.0], 50);
    assert!(rig.q()[0] > rest[0]);
}

#[test]
fn measured_breaches_stop_the_robot() {
    let fast = |rig: &Rig, dq: &[f64]| {
        Some(Reading::Sample(Sample {
            taken_ns: rig.now_ns,
            q: rig.q(),
            dq: joints(dq),
            force_n: None,
        }))
    };
    let first_cause = |mut rig: Rig, disturb: &dyn Fn(&mut Rig)| {
        disturb(&mut rig);
        rig.tick();
        rig.stop_causes().first().copied()
    };
    let pushed = first_cause(cruising(0.5), &|rig| rig.push[1] = 0.15);
    assert_eq!(pushed, Some(StopCause::TrackingError));
    let spun = first_cause(cruising(0.5), &|rig| rig.reading = fast(rig, &[0.0, 1.3]));
    assert_eq!(spun, Some(StopCause::JointSpeed));
    let past_end = first_cause(Rig::new(two_joints(), &[1.99, 0.0]), &|rig| rig.push[0] = 0.03);
    assert_eq!(past_end, Some(StopCause::JointRange));
    let swung = first_cause(Rig::arm(), &|rig| rig.reading = fast(rig, &[0.7]));
    assert_eq!(swung, Some(StopCause::TipSpeed));
    let past_wall = first_cause(Rig::arm(), &|rig| {
        rig.start_move(&Target::pose([0.0, 0.49, 0.4], [0.0, 0.0, 0.0, 1.0]).unwrap()).unwrap();
        rig.run_until(FactKind::Arrived, 3000);
        rig.push[0] = 0.03;
    });
    assert_eq!(past_wall, Some(StopCause::OutsideBox));
}

#[test]
fn too_much_force_stops_the_robot_and_it_may_back_off() {
    let mut model = two_joints();
    model.envelope.as_mut().unwrap().max_force_n = Some(30.0);
    let mut rig = Rig::new(model, &[0.0, 0.0]);
    rig.force_n = Some(29.0);
    rig.servo();
    rig.stream(Velocity, &[0.5, 0.0], 300);
    assert_eq!(rig.stop_causes(), []);
    rig.force_n = Some(31.0);
    rig.tick();
    assert_eq!(rig.stop_causes(), [StopCause::Force]);
    rig.run_until(FactKind::Rested, 500);
    rig.servo();
    rig.stream(Velocity, &[-0.1, 0.0], 100);
    assert!(rig.dq()[0] < -0.05);
    rig.force_n = Some(40.0);
    rig.tick();
    assert_eq!(rig.stop_causes(), [StopCause::Force; 2]);
}

#[test]
fn an_arm_that_is_pushed_under_the_estop_stays_where_it_was_put() {
    // Within the tracking limit, and beyond it.
    [0.05, 0.7].into_iter().for_each(push_under_the_estop);
}

fn push_under_the_estop(by_rad: f64) {
    let mut rig = cruising(0.5);
    rig.signals.estop = true;
    rig.stream(Velocity, &[0.5, 0.0], 400);
    let pushed = Sample { q: rig.q() + joints(&[by_rad]), ..Sample::default() };
    rig.reading = Some(Reading::Sample(pushed));
    // Taking hold where the arm is changes the command, but moves nothing.
    rig.smooth_from = usize::MAX / 2;
    rig.stream(Velocity, &[0.5, 0.0], 100);
    rig.signals.estop = false;
    rig.stream(Velocity, &[0.5, 0.0], 1);
    assert_eq!(rig.q(), pushed.q);
    rig.assert_still(300);
}

#[test]
fn a_measured_nan_is_a_fault_and_reaches_no_command() {
    let mut rig = cruising(0.5);
    let q = Joints::from_fn(|index, _| if index == 1 { f64::NAN } else { 0.0 });
    rig.reading = Some(Reading::Sample(Sample { taken_ns: rig.now_ns, q, ..Sample::default() }));
    rig.stream(Velocity, &[0.5, 0.0], 400);
    assert_eq!(rig.stop_causes(), [StopCause::BadSample]);
    assert_eq!(rig.cycle.state().phase, Phase::Offline);
    assert!(rig.dq().amax() < 1e-4, "the last command was still moving");
    assert!(rig.cycle.state().q.iter().all(|q| q.is_finite()));
}

#[test]
fn a_stalled_loop_and_a_silent_driver_end_in_a_stop() {
    let mut rig = cruising(0.5);
    rig.now_ns += 10 * PERIOD_NS;
    rig.stream(Velocity, &[0.5, 0.0], 5);
    assert_eq!(rig.stop_causes(), []);
    rig.now_ns += 30 * PERIOD_NS;
    rig.stream(Velocity, &[0.5, 0.0], 5);
    assert_eq!(rig.stop_causes(), [StopCause::LoopStalled]);

    let mut rig = cruising(0.5);
    rig.reading = Some(Reading::Nothing);
    rig.stream(Velocity, &[0.5, 0.0], 15);
    assert_eq!(rig.stop_causes(), []);
    rig.stream(Velocity, &[0.5, 0.0], 15);
    assert_eq!(rig.stop_causes(), [StopCause::DriverSilent]);
}

#[test]
fn a_garbled_request_stops_the_robot() {
    let nan = [0.0, 0.0, f64::NAN, 0.0].map(f64::to_le_bytes).concat();
    for (progress_limits, knots) in
        [([1.0; 3], &nan[..]), ([1.0; 3], &nan[..16]), ([f64::NAN; 3], &[0; 32])]
    {
        let mut rig = cruising(0.5);
        rig.request(Request { progress_limits, ..Request::default() }, knots);
        rig.run_to_rest();
        assert_eq!(rig.stop_causes(), [StopCause::BadRequest]);
    }
}
