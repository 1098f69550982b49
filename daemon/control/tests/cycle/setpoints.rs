use crate::rig::{Rig, STREAM_WATCHDOG_CYCLES, two_joints};
use awpd_control::model::OnViolation;
use awpd_control::{PERIOD_NS, PERIOD_S, Vector3};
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
