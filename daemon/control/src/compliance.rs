//! Joint impedance: the torque of a spring and a damper about the limiter's command.
//!
//! The limiter's invariant binds the target. The arm itself is guarded by the limits on torque and
//! its rate, and by measured monitoring.

use crate::model::TorqueLimits;
use crate::stop::Motion;
use crate::{Joints, PERIOD_S};
use serde::{Deserialize, Serialize};

/// The share of the greatest stiffness and damping with which a stopped arm is held.
const HOLD_SHARE: f64 = 0.5;
const RESTING_RADPS: f64 = 0.02;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gains {
    pub stiffness_nmprad: Joints,
    pub damping_nmsprad: Joints,
    pub feed_forward_nm: Joints,
}

impl Gains {
    fn holding(limits: &TorqueLimits) -> Self {
        Self {
            stiffness_nmprad: limits.stiffness_nmprad * HOLD_SHARE,
            damping_nmsprad: limits.damping_nmsprad * HOLD_SHARE,
            feed_forward_nm: Joints::zeros(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Compliance {
    pub gains: Gains,
    /// Added to the command while holding, so that stiffening does not pull the arm to its target.
    deflection: Option<Joints>,
    torque_nm: Joints,
}

impl Compliance {
    pub fn new(limits: &TorqueLimits) -> Self {
        Self { gains: Gains::holding(limits), deflection: None, torque_nm: Joints::zeros() }
    }

    /// Has the arm follow the controlled stop from where it is, stiffly.
    pub fn hold(&mut self, limits: &TorqueLimits, deflection: Joints, dq: &Joints) {
        if self.deflection.is_none() {
            // The torque on a joint at rest is carrying a load, which would sag without it.
            let carried =
                |torque_nm, dq: f64| if dq.abs() < RESTING_RADPS { torque_nm } else { 0.0 };
            let feed_forward_nm = self.torque_nm.zip_map(dq, carried);
            (self.gains, self.deflection) =
                (Gains { feed_forward_nm, ..Gains::holding(limits) }, Some(deflection));
        }
    }

    pub fn step(
        &mut self,
        limits: &TorqueLimits,
        command: &Motion,
        q: &Joints,
        dq: &Joints,
    ) -> Joints {
        let within = |values: Joints, limits: Joints| values.sup(&-limits).inf(&limits);
        let error = command.q + self.deflection.unwrap_or_default() - q;
        let wanted_nm = self.gains.stiffness_nmprad.component_mul(&error)
            + self.gains.damping_nmsprad.component_mul(&(command.dq - dq))
            + self.gains.feed_forward_nm;
        let change_nm =
            within(wanted_nm - self.torque_nm, limits.rate_nmps * (PERIOD_S * (1.0 - 1e-9)));
        self.torque_nm = within(self.torque_nm + change_nm, limits.torque_nm);
        self.torque_nm
    }
}
