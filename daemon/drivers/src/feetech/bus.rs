//! The servos' registers. Nothing here writes to their EEPROM.

use super::calibration::{Servo, TICKS_PER_TURN};
use rustypot::DynamixelProtocolHandler;
use serialport::{ClearBuffer, SerialPort};
use std::io;
use std::path::Path;
use std::time::Duration;

const BAUD_RATE: u32 = 1_000_000;
const STS3215: i32 = 777;
const MODEL: usize = 3;
/// The least goal that the servo follows, and then the greatest.
const POSITION_LIMITS: usize = 9;
const HOMING_OFFSET: usize = 31;
const OPERATING_MODE: usize = 33;
const TORQUE_ENABLE: u8 = 40;
/// The goal's two bytes follow it.
const ACCELERATION: u8 = 41;
const ACCELERATION_MAX: u8 = 254;
/// The goal's speed follows it. Zero, as after power-up, sets no limit on either.
const GOAL_TIME: u8 = 44;
/// From the position to the status.
const PRESENT: u8 = 56;
const PRESENT_BYTES: u8 = 10;

const SETUP_TIMEOUT: Duration = Duration::from_millis(200);
const SETUP_TRIES: usize = 3;
const REPLY_TIMEOUT: Duration = Duration::from_millis(10);

pub struct Bus {
    port: Box<dyn SerialPort>,
    protocol: DynamixelProtocolHandler,
    ids: Vec<u8>,
    /// Each servo takes a goal beyond these for the nearer one.
    pub goal_limits: Vec<[i32; 2]>,
}

pub struct Present {
    pub ticks: i32,
    pub temperature_c: u8,
    /// Its error bits.
    pub status: u8,
}

pub enum Miss {
    Silent,
    Corrupt,
    /// The adapter is gone.
    Unplugged,
}

/// The servos write a sign and a magnitude.
fn signed(bytes: &[u8], sign_bit: u32) -> i32 {
    let word = i32::from(u16::from_le_bytes([bytes[0], bytes[1]]));
    let magnitude = word & ((1 << sign_bit) - 1);
    if word >> sign_bit & 1 == 1 { -magnitude } else { magnitude }
}

impl Bus {
    /// Checks that each servo is there, and is the one that was calibrated.
    pub fn open(path: &Path, servos: &[Servo]) -> io::Result<Self> {
        let failure = |why: String| io::Error::other(format!("{path:?}: {why}"));
        let port = serialport::new(path.to_string_lossy(), BAUD_RATE).timeout(SETUP_TIMEOUT).open();
        let port = port.map_err(|error| {
            failure(format!(
                "{error}; check the cable, `feetech.port`, and that this user may open it"
            ))
        })?;
        let ids = servos.iter().map(|servo| servo.entry.id).collect();
        let mut bus =
            Self { port, protocol: DynamixelProtocolHandler::v1(), ids, goal_limits: Vec::new() };
        for Servo { name, entry, .. } in servos {
            let mut tries = (0..SETUP_TRIES)
                .map(|_| bus.protocol.read(&mut *bus.port, entry.id, 0, OPERATING_MODE as u8 + 1));
            let Some(memory) =
                tries.find_map(|read| read.ok().filter(|memory| memory.len() > OPERATING_MODE))
            else {
                return Err(failure(format!(
                    "servo {} ({name:?}) does not answer; check the arm's power and cables",
                    entry.id
                )));
            };
            let (model, offset) =
                (signed(&memory[MODEL..], 15), signed(&memory[HOMING_OFFSET..], 11));
            // With no limits it counts many turns, but is sent goals within one.
            bus.goal_limits.push(
                match [0, 2].map(|at| signed(&memory[POSITION_LIMITS + at..], 15)) {
                    [0, 0] => [0, TICKS_PER_TURN - 1],
                    [min, max] => [min, max.min(TICKS_PER_TURN - 1)],
                },
            );
            let why = match memory[OPERATING_MODE] {
                _ if model != STS3215 => {
                    format!("is model {model}, and this driver knows the STS3215")
                }
                _ if offset != entry.homing_offset => format!(
                    "has the homing offset {offset}, and the calibration {}; use this arm's own file, or calibrate again",
                    entry.homing_offset
                ),
                0 => continue,
                mode => format!(
                    "is in mode {mode}; set it to position mode, as `lerobot-calibrate` does"
                ),
            };
            return Err(failure(format!("servo {} ({name:?}) {why}", entry.id)));
        }
        bus.port.set_timeout(REPLY_TIMEOUT)?;
        Ok(bus)
    }

    pub fn read(&mut self) -> Result<Vec<Present>, Miss> {
        // What is left of a late reply would be taken for this one.
        self.port.clear(ClearBuffer::Input).map_err(|_| Miss::Unplugged)?;
        let replies = self
            .protocol
            .sync_read_with_error(&mut *self.port, &self.ids, PRESENT, PRESENT_BYTES)
            .map_err(|error| {
                let mut causes = std::iter::successors(Some(&*error), |error| error.source());
                let is_garbled = |cause: &(dyn std::error::Error + 'static)| {
                    use rustypot::CommunicationErrorKind::{ChecksumError, ParsingError};
                    matches!(cause.downcast_ref(), Some(ChecksumError | ParsingError))
                };
                if causes.any(is_garbled) { Miss::Corrupt } else { Miss::Silent }
            })?;
        let present = |(bytes, error): &(Vec<u8>, rustypot::StatusError)| match bytes[..] {
            [_, _, _, _, _, _, _, temperature_c, _, status] => Ok(Present {
                ticks: signed(bytes, 15),
                temperature_c,
                status: status | error.byte(),
            }),
            _ => Err(Miss::Corrupt),
        };
        replies.iter().map(present).collect()
    }

    /// Each with its servo's place. A goal also turns that servo's torque on.
    pub fn write_goals(&mut self, goals: impl Iterator<Item = (usize, i32)>) -> io::Result<()> {
        let row = |ticks: i32| {
            [&[ACCELERATION_MAX][..], &(ticks.clamp(0, TICKS_PER_TURN - 1) as u16).to_le_bytes()]
                .concat()
        };
        self.write(ACCELERATION, goals.map(|(place, ticks)| (place, row(ticks))))
    }

    /// Also lifts a speed limit that another program has left, under which a stop would come late.
    pub fn hold(&mut self, places: &[usize]) -> io::Result<()> {
        self.write(GOAL_TIME, places.iter().map(|place| (*place, vec![0; 4])))?;
        self.write(TORQUE_ENABLE, places.iter().map(|place| (*place, vec![1])))
    }

    pub fn go_limp(&mut self) -> io::Result<()> {
        self.write(TORQUE_ENABLE, (0..self.ids.len()).map(|place| (place, vec![0])))
    }

    fn write(
        &mut self,
        address: u8,
        rows: impl Iterator<Item = (usize, Vec<u8>)>,
    ) -> io::Result<()> {
        let (ids, rows): (Vec<_>, Vec<_>) = rows.map(|(place, row)| (self.ids[place], row)).unzip();
        if ids.is_empty() {
            return Ok(());
        }
        self.protocol
            .sync_write(&mut *self.port, &ids, address, &rows)
            .map_err(|error| io::Error::other(error.to_string()))
    }
}
