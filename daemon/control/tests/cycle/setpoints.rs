use crate::rig::{Rig, STREAM_WATCHDOG_CYCLES, model_of, two_joints};
use awpd_control::model::OnViolation;
use awpd_control::{PERIOD_NS, PERIOD_S, Vector3, builtin, joints};
use awpd_proto::packed::SetpointKind::{Pose, Position, Twist, Velocity};
use awpd_shm_layout::records::{StopCause, Verdict};
use std::f64::consts::PI;

fn streaming(policy: OnViolation) -> Rig {
    let mut model = two_joints();
    model.on_violation = policy;
    let mut rig = Rig::new(model, &[0.0, 0.0]);
    rig.servo();
    rig
}

#[test]
fn bad_setpoints_are_refused_whole_and_feed_no_watchdog() {
    let cases: [(_, &[f64], _); 9] = [
        (Velocity, &[0.1, f64::NAN], Verdict::NotFinite),
        (Position, &[f64::INFINITY, 0.1], Verdict::NotFinite),
        (Velocity, &[1e308, 0.1], Verdict::NotFinite),
        (Twist, &[0.1, 0.0, 0.0, 0.0, 0.0, f64::NAN], Verdict::NotFinite),
        (Velocity, &[0.1], Verdict::WrongLength),
        (Position, &[0.1, 0.1, 0.1], Verdict::WrongLength),
        (Pose, &[0.19, 0.0, 0.2, 0.0, 0.0, 0.0, 0.0], Verdict::Malformed),
        (Position, &[45.0, -30.0], Verdict::Jump),
        (Position, &[0.6, 0.0], Verdict::Jump),
    ];
    for policy in [OnViolation::Reject, OnViolation::Clamp] {
        for (kind, values, verdict) in cases {
            let mut rig = streaming(policy);
            for _ in 0..STREAM_WATCHDOG_CYCLES {
                assert_eq!(rig.send(kind, values), verdict, "{values:?}");
                rig.assert_still(1);
            }
            assert_eq!(rig.stop_causes(), [StopCause::StreamWatchdog]);
            assert_eq!(rig.cycle.state().stream.last_refusal, verdict);
        }
    }
}

#[test]
fn old_future_and_reordered_setpoints_are_refused() {
    let mut rig = streaming(OnViolation::Reject);
    assert_eq!(
        rig.send_stamped(Velocity, &[0.5, 0.0], rig.now_ns - 101 * PERIOD_NS),
        Verdict::Stale
    );
    assert_eq!(
        rig.send_stamped(Velocity, &[0.5, 0.0], rig.now_ns + 10_000 * PERIOD_NS),
        Verdict::FromFuture
    );
    assert_eq!(rig.send(Velocity, &[0.0, 0.0]), Verdict::Applied);
    rig.seq -= 1;
    assert_eq!(rig.send(Velocity, &[0.5, 0.0]), Verdict::OutOfOrder);
    rig.assert_still(50);
}

#[test]
fn an_overspeed_is_dropped_under_reject_and_run_at_the_limit_under_clamp() {
    let mut rig = streaming(OnViolation::Reject);
    assert_eq!(rig.send(Velocity, &[1.5, 0.0]), Verdict::JointSpeed);
    assert_eq!(rig.send(Twist, &[0.0, 2.0, 0.0, 0.0, 0.0, 0.0]), Verdict::TipSpeed);
    rig.assert_still(50);
    let mut rig = streaming(OnViolation::Clamp);
    rig.stream(Velocity, &[1.5, -0.75], 600);
    assert!((rig.dq()[0] - 1.0).abs() < 1e-3 && (rig.dq()[1] + 0.5).abs() < 1e-3, "{}", rig.dq());
    let tally = rig.cycle.state().stream;
    assert_eq!((tally.applied, tally.clamped), (0, 600));
}

#[test]
fn a_position_step_is_reached_without_overshoot() {
    for step in [1e-4, 0.003, 0.05, 0.45] {
        let mut rig = streaming(OnViolation::Reject);
        rig.stream(Position, &[0.0, 0.0], 10);
        rig.stream(Position, &[step, -step / 3.0], 1100);
        let furthest = rig.commands.iter().map(|q| q[0]).fold(0.0, f64::max);
        assert!(furthest < step + 1e-6, "a step of {step} went to {furthest}");
        assert!((rig.q()[0] - step).abs() < 1e-6 && (rig.q()[1] + step / 3.0).abs() < 1e-6);
    }
}

#[test]
fn a_fast_stream_of_positions_is_followed_closely() {
    let mut rig = streaming(OnViolation::Reject);
    for cycle in 0..4000 {
        let wanted = 0.2 * (1.0 - (PI * f64::from(cycle) * PERIOD_S).cos());
        rig.stream(Position, &[wanted, 0.0], 1);
        assert!(
            (rig.q()[0] - wanted).abs() < if cycle < 400 { 0.003 } else { 0.001 },
            "cycle {cycle}: {} for {wanted}",
            rig.q()[0]
        );
    }
    assert_eq!(rig.cycle.state().stream.clamped, 0);
}

#[test]
fn the_tip_follows_a_stream_of_poses() {
    let mut rig = Rig::arm();
    rig.servo();
    for cycle in 0..4000 {
        let swing = 0.1 * (1.0 - (PI * f64::from(cycle) * PERIOD_S).cos());
        let (wanted, (sin, cos)) =
            (Vector3::new(swing, -swing / 2.0, 0.4 + swing / 2.0), swing.sin_cos());
        rig.stream(Pose, &[wanted.x, wanted.y, wanted.z, 0.0, 0.0, sin, cos], 1);
        assert!(
            (rig.tip_m() - wanted).norm() < 0.003,
            "cycle {cycle}: {} for {wanted}",
            rig.tip_m()
        );
        assert!((rig.cycle.state().tip_q_xyzw[2] - sin).abs() < 0.003);
    }
}

#[test]
fn the_tip_follows_a_twist() {
    let mut rig = Rig::arm();
    rig.servo();
    rig.stream(Twist, &[0.1, -0.2, 0.05, 0.0, 0.0, 0.3], 1000);
    let velocity = Vector3::from(rig.cycle.state().tip_v_mps);
    assert!((velocity - Vector3::new(0.1, -0.2, 0.05)).norm() < 1e-3, "{velocity}");
    let [x, y, z, _] = rig.cycle.state().tip_q_xyzw;
    assert!(x.abs() < 1e-3 && y.abs() < 1e-3 && (z - 0.138).abs() < 0.005, "{x} {y} {z}");
}

#[test]
fn slow_jittery_positions_are_followed_smoothly_with_little_lag() {
    let wanted = |time_s: f64| 0.2 * (1.0 - (PI * time_s.max(0.0)).cos());
    for seed in 0..30 {
        let (mut rig, mut random) =
            (streaming(OnViolation::Reject), fastrand::Rng::with_seed(seed));
        let first = rig.commands.len();
        for index in 0..180 {
            let taken = index * 100 / 3;
            let arrives = (taken + random.usize(0..=10)).saturating_sub(5);
            rig.run(arrives - (rig.commands.len() - first));
            rig.send(Position, &[wanted(taken as f64 * PERIOD_S), 0.0]);
        }
        let rms_rad = |lag_cycles: usize| {
            let errors = rig.commands[first..].iter().enumerate().map(|(cycle, q)| {
                (q[0] - wanted((cycle as f64 - lag_cycles as f64) * PERIOD_S)).powi(2)
            });
            (errors.sum::<f64>() / (rig.commands.len() - first) as f64).sqrt()
        };
        let lag_cycles = (0..200).min_by(|a, b| rms_rad(*a).total_cmp(&rms_rad(*b))).unwrap();
        println!("lag {lag_cycles} ms, RMS {:.2} mrad", rms_rad(lag_cycles) * 1e3);
        assert!(lag_cycles <= 70 && rms_rad(lag_cycles) <= 0.003);
        assert_eq!(rig.stop_causes(), []);
    }
}

#[test]
fn a_ramp_runs_at_its_own_speed_at_any_setpoint_rate() {
    for period_cycles in [2, 10, 33, 100] {
        let mut rig = Rig::with_watchdog(two_joints(), joints(&[0.0, 0.0]), 300);
        rig.run(50);
        rig.servo();
        for cycle in (0..4000).step_by(period_cycles) {
            rig.send(Position, &[0.3 * f64::from(cycle) * PERIOD_S, 0.0]);
            rig.run(period_cycles);
        }
        for speed in rig.speeds(1000) {
            assert!((speed - 0.3).abs() < 0.03, "{speed} rad/s, every {period_cycles} ms");
        }
    }
}

#[test]
fn a_continuous_joint_carries_on_the_short_way_when_setpoints_wrap() {
    let text = include_str!("../../../../tests/robots/two_joints.urdf");
    let mut rig = Rig::new(model_of(&text.replacen("revolute", "continuous", 1)), &[3.0, 0.0]);
    rig.servo();
    for cycle in 0..12_000 {
        let angle = 3.0 + 0.8 * f64::from(cycle) * PERIOD_S;
        rig.stream(Position, &[angle.sin().atan2(angle.cos()), 0.0], 1);
    }
    assert!((rig.q()[0] - 12.6).abs() < 0.01, "at {}", rig.q()[0]);
    assert!(rig.speeds(50).iter().all(|speed| *speed >= 0.0));
}

#[test]
fn a_twist_into_a_singularity_ends_at_rest_and_can_come_back() {
    let mut arm = builtin::arm();
    arm.envelope.as_mut().unwrap().keep_in = [[-3.0; 3], [3.0; 3]].into();
    let mut rig = Rig::new(arm, &builtin::ARM_HOME_RAD);
    rig.servo();
    rig.stream(Twist, &[0.3, 0.0, 0.0, 0.0, 0.0, 0.0], 6000);
    let stretched_m = rig.tip_m();
    for _ in 0..500 {
        rig.stream(Twist, &[0.3, 0.0, 0.0, 0.0, 0.0, 0.0], 1);
        assert!(rig.dq().amax() < 0.05, "it shakes at {}", rig.dq());
    }
    rig.stream(Twist, &[-0.2, 0.0, 0.0, 0.0, 0.0, 0.0], 3000);
    assert!(rig.tip_m().x < stretched_m.x - 0.3, "from {stretched_m} to {}", rig.tip_m());
    assert_eq!(rig.stop_causes(), []);
}
