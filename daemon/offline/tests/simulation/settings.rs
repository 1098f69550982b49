//! Each seed's config.

use crate::Context;
use awpd_control::model::{Model, OnViolation, TorqueLimits};
use awpd_control::{builtin, joints};
use awpd_world::{Embodiment, EmbodimentKind, Profile, SafeState, Settings};

pub const ARM: usize = 0;
pub const GRIPPER: usize = 1;

pub fn draw(context: &mut Context) -> Settings {
    let safe_state = context.pick(&[SafeState::SafeStop, SafeState::Hold, SafeState::Park]);
    let [torque_nm, rate_nmps, stiffness_nmprad, damping_nmsprad] =
        [5.0, 125.0, 150.0, 20.0].map(|limit| joints(&[limit; 7]));
    let mut model = Model {
        on_violation: context.pick(&[OnViolation::Reject, OnViolation::Clamp]),
        parks_as_safe_state: safe_state == SafeState::Park,
        torque_limits: Some(TorqueLimits {
            torque_nm,
            rate_nmps,
            stiffness_nmprad,
            damping_nmsprad,
        }),
        ..builtin::arm()
    };
    model.envelope.as_mut().unwrap().max_force_n = Some(40.0);
    let arm = Embodiment {
        id: "arm_01".into(),
        kind: EmbodimentKind::Arm,
        prefix: String::new(),
        model,
        max_action_rate_hz: context.pick(&[20.0, 1000.0]),
        simulated: true,
        gripper: Some(GRIPPER),
        mount: Default::default(),
        is_shared: context.one_in(3),
        initial_states: Default::default(),
    };
    let gripper = Embodiment {
        id: "gripper_01".into(),
        kind: EmbodimentKind::Gripper,
        model: builtin::gripper(),
        gripper: None,
        is_shared: arm.is_shared || context.one_in(3),
        ..arm.clone()
    };
    Settings {
        profile: Profile::Robotics,
        lockstep: None,
        // The tape is what fills the journal here.
        records_payloads: context.one_in(6),
        tokens: Default::default(),
        safe_state,
        requires_approval: vec![context.pick(&["park", "park", "move_to_pose", "servo"]).into()],
        approval_timeout_ms: 700,
        watchdog_ms: context.pick(&[400, 1000]),
        stream_watchdog_ms: context.pick(&[60, 200]),
        max_duration_ms: context.pick(&[1500, 10_000]),
        heartbeat_interval_ms: 1000,
        reconnect_window_ms: 1500,
        shm_socket: String::new(),
        embodiments: vec![arm, gripper],
        sensors: Vec::new(),
    }
}
