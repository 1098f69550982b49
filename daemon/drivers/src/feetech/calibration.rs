//! LeRobot's calibration file, which ties each servo's ticks to a joint.

use super::Options;
use awpd_control::model::{Joint, Model};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::io::Read;

pub const TICKS_PER_TURN: i32 = 4096;
/// A servo that overshoots past tick 0 or 4095 would turn the long way back, so none goes this near.
const WRAP_MARGIN_TICKS: i32 = 40;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_ID: u8 = 253;

#[derive(Clone, Copy, Deserialize)]
pub struct Entry {
    pub id: u8,
    drive_mode: u8,
    pub homing_offset: i32,
    range_min: u16,
    range_max: u16,
}

#[derive(Clone)]
pub struct Servo {
    pub name: String,
    pub entry: Entry,
    /// The joint's position at tick 0, and its change with each tick.
    zero: f64,
    pub per_tick: f64,
}

impl Servo {
    pub fn position(&self, ticks: i32) -> f64 {
        self.zero + f64::from(ticks) * self.per_tick
    }

    pub fn ticks(&self, position: f64) -> i32 {
        ((position - self.zero) / self.per_tick).round() as i32
    }

    pub fn range(&self) -> (f64, f64) {
        let ends = [self.entry.range_min, self.entry.range_max].map(|end| {
            self.position(
                i32::from(end).clamp(WRAP_MARGIN_TICKS, TICKS_PER_TURN - WRAP_MARGIN_TICKS),
            )
        });
        (ends[0].min(ends[1]), ends[0].max(ends[1]))
    }
}

pub fn read(options: &Options, arm: &Model, gripper: Option<&Model>) -> Result<Vec<Servo>, String> {
    let (path, mut text) = (&options.calibration, String::new());
    let error = |why: &dyn std::fmt::Display| format!("`feetech.calibration` {path:?}: {why}");
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text))
        .map_err(|why| {
            error(&format_args!("{why}; copy the file that `lerobot-calibrate` has written"))
        })?;
    let entries: BTreeMap<String, Entry> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|why| error(&why))?;
    let all: Vec<&Joint> =
        [arm].into_iter().chain(gripper).flat_map(|model| &model.joints).collect();
    let middles = &options.middle_rad;
    if !middles.is_empty()
        && (middles.len() != arm.joints.len() || !middles.iter().all(|rad| rad.abs() <= TAU))
    {
        return Err(format!(
            "`feetech.middle_rad` needs {} values within ±2π, root to tip",
            arm.joints.len()
        ));
    }
    if let Some(name) =
        options.reversed.iter().find(|name| all.iter().all(|joint| joint.name != **name))
    {
        return Err(format!("`feetech.reversed` names {name:?}, which is no commanded joint"));
    }
    let mut servos: Vec<Servo> = Vec::new();
    for (index, Joint { name, sliding, .. }) in all.into_iter().enumerate() {
        let entry = *entries.get(name).ok_or_else(|| {
            error(&format_args!(
                "it has no {name:?}, only {:?}; use the URDF's names",
                entries.keys()
            ))
        })?;
        let (min, max) = (f64::from(entry.range_min), f64::from(entry.range_max));
        if min >= max
            || max >= TICKS_PER_TURN.into()
            || entry.id > MAX_ID
            || servos.iter().any(|other| other.entry.id == entry.id)
        {
            return Err(error(&format_args!(
                "{name:?} needs an id of its own and a range within 0 to 4095; calibrate again"
            )));
        }
        let is_reversed = (entry.drive_mode != 0) != options.reversed.contains(name);
        let sign = if is_reversed { -1.0 } else { 1.0 };
        let (middle, per_tick) = match gripper
            .and_then(|model| model.jaw)
            .filter(|_| index == arm.joints.len())
        {
            Some(jaw) => (jaw.position(0.5), (jaw.open - jaw.closed) / (max - min)),
            None if *sliding => return Err(format!("joint {name:?} slides, and a servo turns")),
            None => (middles.get(index).copied().unwrap_or(0.0), TAU / f64::from(TICKS_PER_TURN)),
        };
        servos.push(Servo {
            name: name.clone(),
            entry,
            zero: middle - min.midpoint(max) * sign * per_tick,
            per_tick: sign * per_tick,
        });
    }
    Ok(servos)
}
