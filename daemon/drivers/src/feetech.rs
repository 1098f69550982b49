//! An arm of Feetech STS3215 servos on one serial bus, such as the SO-100 and SO-101.

mod bus;
mod calibration;
mod servos;

use crate::bridge;
use crate::options::{Drivers, Setup, check_deadline};
use crate::{Profile, Sensing};
use awpd_control::model::{Joint, Model};
use awpd_control::{NS_PER_MS, PERIOD_NS};
use bus::Bus;
use calibration::Servo;
use serde::Deserialize;
use servos::{Part, Servos};
use std::io;
use std::path::PathBuf;

/// A read of six servos and a write take about 2 ms at 1 Mbit/s, with USB's latency.
const PERIOD_MS: u32 = 5;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    pub port: PathBuf,
    /// The file that `lerobot-calibrate` writes. Its names must be the URDF's.
    pub calibration: PathBuf,
    /// Each joint's position at the middle of its calibrated range, root to tip; by default 0.
    #[serde(default)]
    pub middle_rad: Vec<f64>,
    /// The joints whose servo counts the other way than the URDF.
    #[serde(default)]
    pub reversed: Vec<String>,
    #[serde(default = "default_temperature_c")]
    pub max_temperature_c: u8,
    /// A bus that has been silent for longer is a fault.
    #[serde(default = "default_deadline_ms")]
    pub deadline_ms: u32,
}

/// A servo cuts its own torque at 70.
fn default_temperature_c() -> u8 {
    65
}

fn default_deadline_ms() -> u32 {
    100
}

impl Options {
    /// The arm's servos, and then the gripper's.
    pub(crate) fn joints(
        &self,
        arm: &Model,
        gripper: Option<&Model>,
    ) -> Result<Vec<Servo>, String> {
        check_deadline("feetech", self.deadline_ms, PERIOD_MS)?;
        if !(40..=70).contains(&self.max_temperature_c) {
            return Err("`feetech.max_temperature_c` must be from 40 to 70".into());
        }
        calibration::read(self, arm, gripper)
    }
}

pub fn connect(options: &Options, setup: &Setup) -> io::Result<Drivers> {
    let servos = options.joints(setup.arm, setup.gripper).map_err(io::Error::other)?;
    let bus = Bus::open(&options.port, &servos)?;
    let (mut bridges, mut parts, mut first) = (Vec::new(), Vec::new(), 0);
    for model in [setup.arm].into_iter().chain(setup.gripper) {
        let places = first..first + model.joints.len();
        let own = &servos[places.clone()];
        let sensing = Sensing {
            period_ns: u64::from(PERIOD_MS) * NS_PER_MS,
            resolution: own[0].per_tick.abs(),
            stall_tolerance_ns: u64::from(options.deadline_ms) * NS_PER_MS,
        };
        let profile = Profile {
            simulated: false,
            paces_loop: false,
            reply_deadline_ns: PERIOD_NS / 2,
            sensing,
        };
        let (mut bridge, reporter, listener) = bridge::new(profile, servos::fault_names(&servos));
        let limit = |(servo, joint): (&Servo, &Joint)| {
            let (min, max) = servo.range();
            Joint { min, max, ..joint.clone() }
        };
        // A gripper's calibrated range is its stroke already.
        if model.jaw.is_none() {
            bridge.limits = own.iter().zip(&model.joints).map(limit).collect();
        }
        first = places.end;
        bridges.push(bridge);
        parts.push(Part { places, is_gripper: model.jaw.is_some(), reporter, listener });
    }
    let (servos, become_urgent) =
        (Servos::new(options, bus, servos, parts), setup.become_urgent.clone());
    bridges[0].spawn("awpd-feetech", move || {
        become_urgent();
        servos.run()
    })?;
    Ok(bridges.into_iter().map(|bridge| Box::new(bridge) as _).collect())
}
