//! A simulated robot that can fail in more ways, and that judges each command by its differences.

use awpd_control::model::Model;
use awpd_control::{Joints, PERIOD_S};
use awpd_drivers::sim::Sim;
use awpd_drivers::{Command, Disturbance, Driver, EndState, Profile, Reading};
use std::sync::{Arc, Mutex};

const ROUNDING: f64 = 1e-14;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Glitch {
    #[default]
    None,
    Silent,
    NotANumber,
}

/// What the simulation and a plant tell each other.
#[derive(Default)]
pub struct Wire {
    pub glitch: Glitch,
    /// The last command differs from the one before it.
    pub moves: bool,
}

pub struct Plant {
    sim: Sim,
    model: Model,
    wire: Arc<Mutex<Wire>>,
    /// The last two samples.
    measured: [Joints; 2],
    /// The last three commands, the newest first. `None` once commands have paused.
    past: Option<[Joints; 3]>,
    was_written: bool,
    /// How far the last command put the tip outside the box.
    excess_m: f64,
}

impl Plant {
    pub fn new(model: &Model, wire: Arc<Mutex<Wire>>) -> Self {
        let (sim, model) = (Sim::new(model, &Default::default()), model.clone());
        let measured = [model.home; 2];
        Self { sim, model, wire, measured, past: None, was_written: false, excess_m: 0.0 }
    }

    fn excess_m(&self, q: &Joints) -> f64 {
        let clearance_m =
            |it: &awpd_control::envelope::Envelope| it.clearance_m(&self.model.chain().position(q));
        -self.model.envelope.as_ref().map_or(0.0, clearance_m).min(0.0)
    }

    fn judge(&mut self, q: &Joints, [one, two, three]: &[Joints; 3]) {
        let differences = [q - one, q - one * 2.0 + two, q - (one - two) * 3.0 - three];
        for (index, joint) in self.model.joints.iter().enumerate() {
            let limits = [joint.max_velocity, joint.max_acceleration, joint.max_jerk];
            for (order, (difference, limit)) in (1..).zip(differences.iter().zip(limits)) {
                let rate = difference[index].abs() / PERIOD_S.powi(order);
                assert!(rate <= limit * 1.0001, "derivative {order} of {} is {rate}", joint.name);
            }
            let (min, max) = joint.range_from(one[index]);
            assert!(
                (min - ROUNDING..=max + ROUNDING).contains(&q[index]),
                "{} leaves its range",
                joint.name
            );
        }
        let excess_m = self.excess_m(q);
        assert!(excess_m <= self.excess_m + 1e-9, "the tip is {excess_m} m outside the box");
    }
}

impl Driver for Plant {
    fn profile(&self) -> Profile {
        self.sim.profile()
    }

    fn fault_names(&self) -> Vec<String> {
        self.sim.fault_names()
    }

    fn read(&mut self, now_ns: u64) -> Reading {
        let mut wire = self.wire.lock().unwrap();
        wire.moves = false;
        if !std::mem::take(&mut self.was_written) {
            self.past = None;
        }
        match (self.sim.read(now_ns), wire.glitch) {
            (_, Glitch::Silent) => Reading::Nothing,
            (Reading::Sample(mut sample), Glitch::NotANumber) => {
                sample.q[0] = f64::NAN;
                Reading::Sample(sample)
            }
            (Reading::Sample(sample), Glitch::None) => {
                self.measured = [sample.q, self.measured[0]];
                Reading::Sample(sample)
            }
            (other, _) => other,
        }
    }

    fn write(&mut self, command: &Command) {
        let q = command.q;
        // If this is a first step from rest, that rest was here.
        let from = q - command.ddq * (PERIOD_S * PERIOD_S / 6.0);
        let takes_hold = self.measured.iter().any(|measured| (from - measured).amax() < ROUNDING);
        let past = match self.past {
            Some(past) if past == [q; 3] => past,
            // At rest, awpd may stop pulling and hold the robot where it was last measured.
            Some(past) if !takes_hold || past[0] != past[1] => {
                self.judge(&q, &past);
                past
            }
            _ => {
                assert!(takes_hold, "it takes hold with a jump");
                self.excess_m = self.excess_m(&from);
                self.judge(&q, &[from; 3]);
                [from; 3]
            }
        };
        self.wire.lock().unwrap().moves = q != past[0];
        (self.past, self.was_written) = (Some([q, past[0], past[1]]), true);
        self.sim.write(command);
    }

    fn reset(&mut self, q: &Joints) -> bool {
        assert!(self.past.is_none_or(|past| past[0] == past[1]), "it is reset in motion");
        (self.past, self.measured) = (None, [*q; 2]);
        self.sim.reset(q)
    }

    fn disturb(&mut self, disturbance: &Disturbance) {
        self.sim.disturb(disturbance);
    }

    fn close(self: Box<Self>, _end: EndState) -> std::io::Result<()> {
        Ok(())
    }
}
