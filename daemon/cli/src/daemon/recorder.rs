//! The flight recorder: it keeps each robot's last seconds, and saves them after a stop that no
//! agent asked for.

use crate::flights::{self, Flight, Moment};
use awpd_control::{NS_PER_MS, explain};
use awpd_os::lock;
use awpd_rt::Trace;
use awpd_shm_layout::records::{Phase, RobotState, StopCause, StopReport};
use awpd_world::{Embodiment, EmbodimentKind};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

const CYCLES_KEPT: usize = 5000;
/// A recording ends at rest, or this long after its stop.
const AFTER_STOP_MAX_NS: u64 = 1500 * NS_PER_MS;
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// Recordings that wait for the disk. Further ones are dropped.
const UNSAVED_MAX: usize = 8;

/// For each robot, its stops by cause.
pub type StopCounts = Arc<Mutex<Vec<BTreeMap<String, u64>>>>;

struct Track {
    robot: Embodiment,
    moments: VecDeque<Moment>,
    last_stop_ns: u64,
    was_moving: bool,
    /// The stop whose recording is under way.
    unsaved: Option<StopReport>,
}

/// The thread ends once the engine has been dropped and every recording is saved.
pub fn start(
    mut traces: rtrb::Consumer<Trace>,
    robots: Vec<Embodiment>,
    dir: PathBuf,
) -> io::Result<(JoinHandle<()>, StopCounts)> {
    let counts = Arc::new(Mutex::new(vec![BTreeMap::new(); robots.len()]));
    let track = |robot| Track {
        robot,
        moments: VecDeque::with_capacity(CYCLES_KEPT),
        last_stop_ns: 0,
        was_moving: false,
        unsaved: None,
    };
    let (mut tracks, counted): (Vec<_>, _) =
        (robots.into_iter().map(track).collect(), counts.clone());
    let (save, unsaved) = mpsc::sync_channel::<Flight>(UNSAVED_MAX);
    let thread = |name: &str| std::thread::Builder::new().name(name.into()).stack_size(256 * 1024);
    thread("awpd-recorder").spawn(move || {
        let hand_over = |flight: Flight| {
            if save.try_send(flight).is_err() {
                tracing::warn!("a recording was dropped, as the disk is behind");
            }
        };
        while !(traces.is_abandoned() && traces.is_empty()) {
            std::thread::sleep(LOOK_INTERVAL);
            while let Ok(Trace { robot, time_ns, state }) = traces.pop() {
                if let Some(cause) = tracks[robot].take(time_ns, &state) {
                    *lock(&counted)[robot].entry(format!("{cause:?}")).or_default() += 1;
                }
                let is_over = |stop: &StopReport| {
                    is_at_rest(&state) || time_ns > stop.began_ns + AFTER_STOP_MAX_NS
                };
                if tracks[robot].unsaved.as_ref().is_some_and(is_over) {
                    tracks[robot].finish().into_iter().for_each(hand_over);
                }
            }
        }
        tracks.iter_mut().filter_map(Track::finish).for_each(hand_over);
    })?;
    let saver = thread("awpd-flights").spawn(move || {
        awpd_os::cpu::give_way();
        flights::clear_unfinished(&dir);
        for flight in unsaved {
            match flights::save(&dir, &flight) {
                Ok(path) => tracing::warn!("{}; recorded in {path:?}", flight.sentence),
                Err(error) => {
                    tracing::error!("{}; cannot record that in {dir:?}: {error:#}", flight.sentence)
                }
            }
        }
    })?;
    Ok((saver, counts))
}

fn is_at_rest(state: &RobotState) -> bool {
    matches!(state.phase, Phase::Idle | Phase::Offline)
}

impl Track {
    /// Returns the cause of a stop that has just begun.
    fn take(&mut self, time_ns: u64, state: &RobotState) -> Option<StopCause> {
        // Once the buffer is full, the oldest moment's memory serves the newest.
        let spare = if self.moments.len() == CYCLES_KEPT { self.moments.pop_front() } else { None };
        self.moments.push_back(Moment::of(time_ns, state, self.robot.model.joints.len(), spare));
        let was_moving = std::mem::replace(&mut self.was_moving, !is_at_rest(state));
        let stop = Some(state.last_stop).filter(|stop| stop.began_ns != self.last_stop_ns)?;
        self.last_stop_ns = stop.began_ns;
        let was_asked =
            matches!(stop.cause, StopCause::Requested | StopCause::AgentWord | StopCause::Shutdown);
        // An e-stop reaches every robot, and a gripper that stood still has nothing to add to its arm's.
        if !was_asked && (was_moving || self.robot.kind == EmbodimentKind::Arm) {
            self.unsaved.get_or_insert(stop);
        }
        Some(stop.cause)
    }

    fn finish(&mut self) -> Option<Flight> {
        let (stop, Embodiment { id, model, .. }) = (self.unsaved.take()?, &self.robot);
        Some(Flight {
            robot: id.clone(),
            cause: format!("{:?}", stop.cause),
            sentence: format!(
                "{id} was stopped: {}",
                explain::stop(model, stop.cause, &stop.finding)
            ),
            stopped_ns: stop.began_ns,
            joint_names: model.joints.iter().map(|joint| joint.name.clone()).collect(),
            moments: self.moments.iter().cloned().collect(),
        })
    }
}
