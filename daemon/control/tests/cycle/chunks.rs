use crate::rig::{Rig, two_joints};
use awpd_control::model::OnViolation;
use awpd_control::{Joints, PERIOD_NS, PERIOD_S, joints};
use awpd_shm_layout::records::{FactKind, Request, StopCause};

/// 50 points of a ramp on the first joint, 20 ms apart.
fn ramp(from_rad: f64, speed_radps: f64) -> Vec<Joints> {
    (0..50).map(|index| joints(&[from_rad + speed_radps * 0.02 * f64::from(index)])).collect()
}

#[test]
fn late_chunks_join_without_a_seam_and_end_on_their_last_point() {
    for (flags, every_cycles) in [(0, 500), (Request::BLEND, 500), (0, 20), (Request::BLEND, 20)] {
        let mut rig = Rig::new(two_joints(), &[0.0, 0.0]);
        let (origin_ns, mut last_rad) = (rig.now_ns, 0.0);
        rig.run(86);
        for cycle in (0..4000).step_by(every_cycles) {
            let points = ramp(0.3 * cycle as f64 * PERIOD_S, 0.3);
            last_rad = points[49][0];
            rig.start_chunk(points, 0.02, origin_ns + cycle as u64 * PERIOD_NS, flags).unwrap();
            rig.run(every_cycles);
        }
        // The first chunk finds the arm at rest, and it has caught up by the first slow seam.
        for (cycle, speed) in rig.speeds(50 + 586).into_iter().enumerate() {
            assert!(
                (speed - 0.3).abs() < 0.015,
                "{speed} rad/s at {cycle}, flags {flags}, every {every_cycles}"
            );
        }
        rig.run_until(FactKind::Arrived, 2000);
        assert!(rig.commands.iter().all(|q| q[0] <= last_rad + 0.001));
        assert!((rig.q()[0] - last_rad).abs() < 1e-5);
        rig.assert_still(100);
    }
}

#[test]
fn a_blend_takes_up_a_disagreement_more_gently_than_a_replacement() {
    let peak_radps = |flags| {
        let mut rig = Rig::new(two_joints(), &[0.0, 0.0]);
        rig.start_chunk(ramp(0.0, 0.3), 0.02, rig.now_ns, 0).unwrap();
        rig.run(700);
        rig.start_chunk(ramp(0.215, 0.3), 0.02, rig.now_ns, flags).unwrap();
        rig.run(600);
        assert!((rig.q()[0] - 0.395).abs() < 0.001, "at {}", rig.q()[0]);
        rig.speeds(750).into_iter().fold(0.0, f64::max)
    };
    assert!(peak_radps(Request::BLEND) < peak_radps(0));
}

#[test]
fn a_chunk_for_later_waits_for_its_time() {
    let mut rig = Rig::new(two_joints(), &[0.0, 0.0]);
    rig.start_chunk(ramp(0.0, 0.3), 0.02, rig.now_ns + 200 * PERIOD_NS, 0).unwrap();
    rig.assert_still(199);
    rig.run(500);
    assert!((rig.q()[0] - 0.15).abs() < 0.002, "at {}", rig.q()[0]);
}

#[test]
fn noise_in_a_chunk_does_not_reach_the_arm() {
    let (mut rig, mut random) = (Rig::new(two_joints(), &[0.0, 0.0]), fastrand::Rng::with_seed(1));
    let noisy = ramp(0.0, 0.3).into_iter().map(|q| q + joints(&[0.002 * (random.f64() - 0.5)]));
    rig.start_chunk(noisy.collect(), 0.02, rig.now_ns, 0).unwrap();
    rig.run(800);
    assert!(rig.speeds(500).iter().all(|speed| (speed - 0.3).abs() < 0.03));
}

#[test]
fn a_chunk_over_a_limit_is_refused_under_reject_and_held_to_it_under_clamp() {
    let cases = [(1.8, 0.5, "past its limit"), (0.0, 1.5, "rad/s")];
    for (from_rad, speed_radps, why) in cases {
        let mut rig = Rig::new(two_joints(), &[from_rad, 0.0]);
        let refusal =
            rig.start_chunk(ramp(from_rad, speed_radps), 0.02, rig.now_ns, 0).unwrap_err().0;
        assert!(
            refusal.starts_with("point ") && refusal.contains("j1") && refusal.contains(why),
            "{refusal}"
        );
        rig.assert_still(50);

        let mut model = two_joints();
        model.on_violation = OnViolation::Clamp;
        let mut rig = Rig::new(model, &[from_rad, 0.0]);
        rig.start_chunk(ramp(from_rad, speed_radps), 0.02, rig.now_ns, 0).unwrap();
        rig.run_until(FactKind::Arrived, 3000);
        assert!((rig.q()[0] - (from_rad + 0.98 * speed_radps).min(2.0)).abs() < 0.001);
        let degrees = rig.start_chunk(vec![joints(&[45.0, -30.0]); 5], 0.02, rig.now_ns, 0);
        assert!(degrees.unwrap_err().0.contains("degrees"));
    }
}

#[test]
fn a_chunk_that_the_gateway_let_through_is_still_held_to_the_limits() {
    let mut rig = Rig::new(two_joints(), &[1.5, 0.0]);
    rig.play(&ramp(1.5, 3.0), rig.now_ns, 0.98, 0);
    rig.run(3000);
    assert!(rig.q()[0] > 1.99);
    assert_eq!(rig.stop_causes(), [StopCause::PathBlocked]);
}
