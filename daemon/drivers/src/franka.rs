//! A Franka FR3 or Panda, and its hand, over the Franka Control Interface.
//!
//! `franka-rs` blocks, locks and allocates, so a thread of its own talks to the robot. For each
//! state it wakes the loop, and waits for the command.

mod arm;
mod hand;
mod limits;
mod tracker;

use crate::bridge::Reporter;
use crate::options::{Drivers, Setup};
use awpd_control::model::Model;
use franka::{FrankaError, FrankaResult};
use serde::Deserialize;
use std::io;

const JOINTS: usize = 7;
pub const PORT: u16 = 1337;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The control box's host name or address.
    pub address: String,
    /// With which the hand holds what it closes on.
    #[serde(default = "default_grip_force_n")]
    pub grip_force_n: f64,
}

fn default_grip_force_n() -> f64 {
    30.0
}

impl Options {
    pub fn check(&self, arm: &Model) -> Result<(), String> {
        if arm.joints.len() != JOINTS || arm.joints.iter().any(|joint| joint.sliding) {
            return Err(
                "a Franka has seven joints that turn; set `tip` to its flange or tool".into()
            );
        }
        if self.address.contains(':') {
            return Err("`franka.address` must be a host name or IPv4 address, with no port".into());
        }
        match (1.0..=70.0).contains(&self.grip_force_n) {
            true => Ok(()),
            false => Err("`franka.grip_force_n` must be from 1 to 70".into()),
        }
    }
}

/// Goes on past a datagram that is no state.
fn read_state<T>(
    reporter: &Reporter,
    mut read: impl FnMut() -> FrankaResult<T>,
) -> FrankaResult<T> {
    loop {
        match read() {
            Err(FrankaError::Protocol(why)) if why.contains("object size") => {
                reporter.health().count_corrupt()
            }
            outcome => return outcome,
        }
    }
}

pub fn connect(options: &Options, setup: &Setup) -> io::Result<Drivers> {
    let mut drivers: Drivers = vec![Box::new(arm::connect(&options.address, setup)?)];
    if let Some(model) = setup.gripper {
        drivers.push(Box::new(hand::connect(options, model)?));
    }
    Ok(drivers)
}
