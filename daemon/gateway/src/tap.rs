//! The thread that copies the robots' state to the bus.

use awpd_bus::Bus;
use awpd_os::clock::{now_ns, sleep_until};
use awpd_os::mapping::Mapping;
use awpd_proto::packed::{MAX_PROPRIO_BYTES, encode_proprio};
use awpd_shm_layout::arena::Arena;
use awpd_shm_layout::records::RobotState;
use awpd_shm_layout::slot::Seen;
use awpd_world::Embodiment;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// By this long after its sample, a cycle's state is in the arena.
const SETTLE_NS: u64 = 300_000;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub fn start(
    rate_hz: f64,
    embodiments: Vec<Embodiment>,
    arena: Arc<Mapping<Arena>>,
    state_dir: PathBuf,
) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name("awpd-tap".into()).spawn(move || {
        // The gateway of a killed daemon keeps the tap until it has flushed its log.
        for attempt in 0_u64.. {
            let Err(error) = run((1e9 / rate_hz) as u64, &embodiments, &arena, &state_dir);
            if attempt == 0 {
                tracing::warn!("{error}; retrying");
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    });
    thread.map(drop)
}

fn run(
    period_ns: u64,
    embodiments: &[Embodiment],
    arena: &Arena,
    state_dir: &Path,
) -> Result<std::convert::Infallible, awpd_bus::Error> {
    let bus = Bus::open(Some(state_dir))?;
    let writers = embodiments
        .iter()
        .map(|embodiment| bus.tap_writer(&embodiment.id))
        .collect::<Result<Vec<_>, _>>()?;
    let mut states = vec![RobotState::default(); embodiments.len()];
    loop {
        let before: Vec<_> = states.iter().map(|state| state.sampled_ns).collect();
        for (state, lane) in states.iter_mut().zip(&arena.lanes) {
            *state = lane.state.read_record(&mut Seen::default()).unwrap_or(*state);
        }
        for (index, Embodiment { model, gripper, .. }) in embodiments.iter().enumerate() {
            let (state, buffer) = (&states[index], &mut [0; MAX_PROPRIO_BYTES]);
            if state.sampled_ns != before[index] {
                let opening = gripper
                    .and_then(|gripper| embodiments[gripper].model.opening(&states[gripper]));
                writers[index].send(
                    state.sampled_ns,
                    encode_proprio(state, model.joints.len(), opening, buffer),
                )?;
            }
        }
        // In step with the cycle, or two clocks of one rate would beat against each other.
        let (due_ns, now_ns) = (states[0].sampled_ns + period_ns + SETTLE_NS, now_ns());
        sleep_until(if due_ns > now_ns { due_ns } else { now_ns + period_ns / 2 });
    }
}
