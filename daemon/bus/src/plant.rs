//! A driver or simulator in a process of its own: it gives a state, and gets a command back.
//!
//! ```no_run
//! # fn main() -> Result<(), awpd_bus::Error> {
//! use awpd_bus::{Bus, PlantState};
//! use std::time::Duration;
//!
//! let mut plant = Bus::open(None)?.plant("arm_01", &["j1", "j2"])?;
//! let mut state = PlantState { q: vec![0.0; 2], dq: vec![0.0; 2], ..PlantState::default() };
//! loop {
//!     match plant.exchange(&state, Duration::from_millis(5))?.command {
//!         Some(command) => (state.q, state.dq) = (command.q, command.dq),
//!         None => state.dq.fill(0.0),
//!     }
//!     std::thread::sleep(Duration::from_millis(1));
//! }
//! # }
//! ```

use crate::{Bus, Error, failed};
use awpd_os::socket;
use awpd_proto::disturbance::Disturbance;
use iceoryx2::port::{
    listener::Listener, notifier::Notifier, publisher::Publisher, subscriber::Subscriber,
};
use iceoryx2::prelude::ipc;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const VERSION: u32 = 1;
const MAX_MESSAGE_BYTES: usize = 8192;

/// Values are in radians or metres, in the order of the plant's joints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlantState {
    pub q: Vec<f64>,
    pub dq: Vec<f64>,
    /// The size of the external force at the tip.
    pub force_n: Option<f64>,
    /// While the robot has stopped itself: the place of its reason in the config's `faults`.
    pub fault: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlantCommand {
    pub q: Vec<f64>,
    pub dq: Vec<f64>,
    pub ddq: Vec<f64>,
    /// For the arm's joints: apply this on top of gravity compensation, and do not follow `q`.
    pub torque_nm: Option<Vec<f64>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// Without one, bring the robot to rest and hold it.
    pub command: Option<PlantCommand>,
    /// From `awpd disturb` or `awpd evidence`, for a simulated robot.
    pub disturbance: Option<Disturbance>,
    /// The daemon is exiting, and its config asks for the drives to go limp.
    pub is_torque_off: bool,
}

#[derive(Serialize, Deserialize)]
struct Message<T> {
    version: u32,
    seq: u64,
    body: T,
}

/// A way to the other process, and one from it.
struct Ends {
    publisher: Publisher<ipc::Service, [u8], ()>,
    notifier: Notifier<ipc::Service>,
    subscriber: Subscriber<ipc::Service, [u8], ()>,
    listener: Listener<ipc::Service>,
    _bus: Bus,
}

impl Ends {
    fn open(bus: &Bus, id: &str, [sent, received]: [&str; 2]) -> Result<Self, Error> {
        let messages = |kind| {
            let service = bus
                .service(kind, id)?
                .publish_subscribe::<[u8]>()
                .max_publishers(1)
                .max_subscribers(1);
            let service =
                service.history_size(0).subscriber_max_buffer_size(1).enable_safe_overflow(true);
            service.open_or_create().map_err(failed("open the driver's service"))
        };
        let wakes = |kind| {
            bus.service(kind, id)?
                .event()
                .open_or_create()
                .map_err(failed("open the driver's events"))
        };
        let publisher =
            messages(sent)?.publisher_builder().initial_max_slice_len(MAX_MESSAGE_BYTES).create();
        Ok(Self {
            publisher: publisher.map_err(|error| {
                Error(format!("another process may be driving {id} ({error}); stop it first"))
            })?,
            notifier: wakes(sent)?
                .notifier_builder()
                .create()
                .map_err(failed("wake the other process"))?,
            subscriber: messages(received)?
                .subscriber_builder()
                .create()
                .map_err(failed("subscribe"))?,
            listener: wakes(received)?.listener_builder().create().map_err(failed("listen"))?,
            _bus: bus.clone(),
        })
    }

    fn send(&self, seq: u64, body: impl Serialize) -> Result<(), Error> {
        let bytes = rmp_serde::to_vec_named(&Message { version: VERSION, seq, body })
            .map_err(failed("encode"))?;
        let sample = self
            .publisher
            .loan_slice_uninit(bytes.len())
            .map_err(failed("send so long a message"))?;
        sample.write_from_slice(&bytes).send().map_err(failed("send"))?;
        // A process that has died or does not listen shows by its silence.
        let _ = self.notifier.notify();
        Ok(())
    }

    /// The inner `None` is a message that makes no sense.
    fn receive<T: DeserializeOwned>(&self, timeout: Duration) -> Option<Option<Message<T>>> {
        crate::wait(&self.listener, timeout);
        let sample = self.subscriber.receive().ok()??;
        Some(socket::decode(&sample).ok().filter(|message: &Message<T>| message.version == VERSION))
    }
}

/// The driver's or simulator's end.
pub struct Plant {
    ends: Ends,
    joints: Vec<String>,
    seq: u64,
}

/// The daemon's end.
pub struct PlantLink(Ends);

pub enum Heard {
    /// With a position and a velocity for each joint.
    State {
        seq: u64,
        joints: Vec<String>,
        state: PlantState,
    },
    Garbage,
    Nothing,
}

impl Bus {
    /// For the `[[robot]]` with this id. `joints` are its arm's from root to tip, and then its gripper's.
    pub fn plant(&self, id: &str, joints: &[impl AsRef<str>]) -> Result<Plant, Error> {
        let joints = joints.iter().map(|name| name.as_ref().into()).collect();
        Ok(Plant { ends: Ends::open(self, id, ["plant", "command"])?, joints, seq: 0 })
    }

    pub fn plant_link(&self, id: &str) -> Result<PlantLink, Error> {
        Ends::open(self, id, ["command", "plant"]).map(PlantLink)
    }
}

impl Plant {
    /// Gives the daemon a state, and waits up to `timeout` for its answer. Without one the reply is empty.
    pub fn exchange(&mut self, state: &PlantState, timeout: Duration) -> Result<Reply, Error> {
        let (began, count) = (Instant::now(), self.joints.len());
        if [state.q.len(), state.dq.len()] != [count; 2] {
            return Err(Error(format!(
                "q has {} values and dq {}; give {count} each",
                state.q.len(),
                state.dq.len()
            )));
        }
        self.seq += 1;
        self.ends.send(self.seq, (&self.joints, state))?;
        loop {
            let left = timeout.saturating_sub(began.elapsed());
            match self.ends.receive(left).flatten() {
                Some(Message { seq, body, .. }) if seq == self.seq => return Ok(body),
                _ if left.is_zero() => return Ok(Reply::default()),
                _ => {}
            }
        }
    }
}

impl PlantLink {
    pub fn receive(&self, timeout: Duration) -> Heard {
        match self.0.receive::<(Vec<String>, PlantState)>(timeout) {
            Some(Some(Message { seq, body: (joints, state), .. }))
                if [state.q.len(), state.dq.len()] == [joints.len(); 2] =>
            {
                Heard::State { seq, joints, state }
            }
            Some(_) => Heard::Garbage,
            None => Heard::Nothing,
        }
    }

    pub fn answer(&self, seq: u64, reply: Reply) {
        // A plant that gets no answer holds its robot.
        let _ = self.0.send(seq, reply);
    }
}
