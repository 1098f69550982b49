use crate::random_robot::between;
use crate::rig::{Rig, two_joints};
use awpd_control::model::{OnViolation, TorqueLimits};
use awpd_control::{PERIOD_S, joints};
use awpd_proto::packed::SetpointKind::Impedance;
use awpd_shm_layout::records::{Request, RequestKind};

#[test]
fn torque_and_its_rate_keep_their_limits_through_any_stream_and_its_stop() {
    let (mut model, mut random) = (two_joints(), fastrand::Rng::with_seed(1));
    let [torque_nm, rate_nmps, stiffness_nmprad, damping_nmsprad] =
        [5.0, 125.0, 150.0, 20.0].map(|limit| joints(&[limit; 2]));
    model.torque_limits =
        Some(TorqueLimits { torque_nm, rate_nmps, stiffness_nmprad, damping_nmsprad });
    model.on_violation = OnViolation::Clamp;
    let mut rig = Rig::new(model, &[0.0, 0.0]);
    rig.request(Request { kind: RequestKind::Impedance, ..Request::default() }, &[]);
    for _ in 0..200 {
        let sizes = [0.2, 0.2, 500.0, 500.0, 50.0, 50.0, 20.0, 20.0];
        let values = sizes.map(|size| between(&mut random, -size, size));
        rig.push = joints(&[between(&mut random, -0.05, 0.05)]);
        rig.stream(Impedance, &values, random.usize(1..150));
    }
    assert_eq!((rig.stop_causes(), rig.torques_nm.len()), (vec![], rig.commands.len() - 50));
    rig.signals.stops += 1;
    rig.run(30);
    let most_nm = rig.torques_nm.iter().map(|torque_nm| torque_nm.amax()).fold(0.0, f64::max);
    let changes_nm = rig.torques_nm.windows(2).map(|pair| (pair[1] - pair[0]).amax());
    assert_eq!((most_nm, rig.torques_nm.len()), (5.0, rig.commands.len() - 50));
    assert!((124.0..=125.0).contains(&(changes_nm.fold(0.0, f64::max) / PERIOD_S)));
}
