//! Gathers the daemon's status from its parts.

use super::latch::Latch;
use super::missing_privileges;
use super::recorder::StopCounts;
use super::supervisor::GatewayDesk;
use super::timings::Timings;
use crate::config::NetworkConfig;
use crate::operator::Offer;
use crate::status::{Audit, BusAddress, Counters, LastStop, RobotStatus, SensorStatus, Status};
use awpd_control::explain;
use awpd_control::model::Model;
use awpd_drivers::{Disturbance, Health};
use awpd_gateway::link::Network;
use awpd_net::tls::PIN_MARK;
use awpd_os::clock::now_ns;
use awpd_os::lock;
use awpd_os::mapping::Mapping;
use awpd_rt::{Orders, Privileges, Scheduling};
use awpd_shm_layout::arena::Arena;
use awpd_shm_layout::records::{Finding, GatewayReport, Phase, RobotState, StopCause};
use awpd_shm_layout::slot::{Miss, Seen};
use awpd_world::Embodiment;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Everything that an operator can see or change.
pub struct Overview {
    pub network: Network,
    pub network_config: NetworkConfig,
    pub bus: BusAddress,
    pub state_dir: PathBuf,
    pub offer: Offer,
    pub disturbances: Mutex<rtrb::Producer<(usize, Disturbance)>>,
    /// Of each robot's driver.
    pub healths: Vec<Arc<Health>>,
    pub stops: StopCounts,
    pub privileges: Privileges,
    pub scheduling: Scheduling,
    pub arena: Arc<Mapping<Arena>>,
    pub orders: Arc<Orders>,
    pub latch: Latch,
    pub timings: Mutex<Timings>,
    pub gateway: Arc<GatewayDesk>,
}

impl Overview {
    fn authority(&self) -> String {
        format!(
            "{}:{}",
            crate::certificates::public_host(&self.network_config),
            self.network.address.port()
        )
    }

    /// A user's own certificate may get a new key at any renewal, so its key is not pinned.
    pub fn connection_string(&self) -> String {
        let url = self.network.url(self.authority());
        match self.network.tls && self.network_config.files.is_none() {
            true => format!(
                "{url}{PIN_MARK}{}",
                lock(&self.gateway.certificate).fingerprints.key_sha256
            ),
            false => url,
        }
    }

    fn sensors(&self) -> Vec<SensorStatus> {
        let faults = lock(&self.gateway.sensor_faults);
        let statuses = self.offer.sensors.iter().enumerate().map(|(index, sensor)| SensorStatus {
            id: sensor.id.clone(),
            layout: sensor.layout.to_string(),
            fault: faults
                .get(&index)
                .cloned()
                .unwrap_or_else(|| Some("no frame has come yet".into())),
        });
        statuses.collect()
    }

    pub fn for_gateway(&self) -> awpd_gateway::link::Overview {
        let status = self.status(false);
        let status_json = serde_json::to_string(&status).unwrap_or("null".into());
        awpd_gateway::link::Overview { status_json, metrics: super::metrics::encode(status) }
    }

    pub fn gateway_report(&self) -> GatewayReport {
        latest(|seen| self.arena.report.read_record(seen))
    }

    pub fn status(&self, reset_timing: bool) -> Status {
        let lanes = self.arena.lanes.iter().take(self.offer.embodiments.len());
        let states: Vec<RobotState> =
            lanes.map(|lane| latest(|seen| lane.state.read_record(seen))).collect();
        let report = self.gateway_report();
        let GatewayReport {
            refused_connections,
            malformed_messages,
            dropped_frames,
            throttled_messages,
            ..
        } = report;
        let mut timings = lock(&self.timings);
        let timing = timings.summary();
        if reset_timing {
            *timings = Timings::default();
        }
        let state = match states
            .iter()
            .map(|state| state.phase)
            .filter(|phase| *phase != Phase::Idle)
            .min_by_key(|phase| *phase as u32)
        {
            _ if self.orders.is_estop_engaged() => "estop",
            Some(Phase::Offline) => "offline",
            Some(_) => "moving",
            None => "idle",
        };
        let (growth, authority) =
            (Some(report.audit_growth_bytes_per_s).filter(|growth| *growth > 0), self.authority());
        let is_lockstep = self.offer.is_lockstep;
        let robots_ns = if is_lockstep { self.arena.stepper.until_ns.load() } else { now_ns() };
        Status {
            url: self.network.url(&authority),
            console_url: self.network.url(&authority).replacen("ws", "http", 1),
            connection_string: self.connection_string(),
            webtransport_url: self.network.webtransport_url(&authority),
            rt_pid: std::process::id(),
            gateway_pid: Some(self.gateway.pid.load(Relaxed)).filter(|pid| *pid != 0),
            state: state.into(),
            mode: if is_lockstep { "lockstep" } else { "streaming" }.into(),
            cycle: if is_lockstep { states[0].cycle } else { self.orders.cycles() },
            overruns: self.orders.overruns(),
            realtime: self.privileges.are_complete(),
            privileges: self.privileges,
            missing: if is_lockstep {
                Vec::new()
            } else {
                missing_privileges(self.privileges, self.scheduling)
            },
            realtime_cpu: self.scheduling.cpu,
            robots: self
                .offer
                .embodiments
                .iter()
                .zip(&states)
                .enumerate()
                .map(|(index, (robot, state))| {
                    robot_status(
                        robot,
                        state,
                        robots_ns,
                        &self.healths[index],
                        lock(&self.stops)[index].clone(),
                    )
                })
                .collect(),
            timing,
            sessions: lock(&self.gateway.roster).clone(),
            sensors: self.sensors(),
            bus: self.bus.clone(),
            gateway_restarts: self.gateway.restarts.load(Relaxed),
            counters: Counters {
                refused_connections,
                malformed_messages,
                dropped_frames,
                throttled_messages,
            },
            audit: Audit {
                room_mb: report.audit_room_bytes / 1_000_000,
                hours_left: growth
                    .map(|growth| report.audit_room_bytes as f64 / growth as f64 / 3600.0),
                backlog_bytes: report.audit_backlog_bytes,
            },
        }
    }
}

/// Rides out a writer that is in the middle of a write.
fn latest<T: Default>(read: impl Fn(&mut Seen) -> Result<T, Miss>) -> T {
    let attempt = |_| {
        read(&mut Seen::default())
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(1)))
            .ok()
    };
    (0..100).find_map(attempt).unwrap_or_default()
}

fn robot_status(
    Embodiment { id, model, .. }: &Embodiment,
    state: &RobotState,
    now_ns: u64,
    health: &Health,
    stops: BTreeMap<String, u64>,
) -> RobotStatus {
    let stop = &state.last_stop;
    RobotStatus {
        id: id.clone(),
        phase: format!("{:?}", state.phase).to_lowercase(),
        q: state.q[..model.joints.len()].to_vec(),
        dq: state.dq[..model.joints.len()].to_vec(),
        tip_p_m: state.tip_p_m,
        stops,
        fault: (state.fault > 0).then(|| {
            explain::stop(
                model,
                StopCause::DriverFault,
                &Finding::new(state.fault as usize - 1, 0.0, 0.0),
            )
        }),
        missed_cycles: health.missed.load(Relaxed),
        corrupt_replies: health.corrupt.load(Relaxed),
        outside: outside(model, state).filter(|_| state.phase != Phase::Offline),
        last_stop: (stop.cause != StopCause::None).then(|| LastStop {
            cause: format!("{:?}", stop.cause),
            message: explain::stop(model, stop.cause, &stop.finding),
            began_ns: stop.began_ns,
            ago_s: now_ns.saturating_sub(stop.began_ns) as f64 * 1e-9,
            braking_ms: stop.braking_cycles,
            tip_speed_mps: stop.tip_speed_mps,
            tip_travel_m: stop.tip_travel_m,
        }),
    }
}

fn outside(model: &Model, state: &RobotState) -> Option<String> {
    let joint = model
        .range_breach(&model.middle(), &state.q.into())
        .map(|finding| explain::joint_range(model, &finding));
    joint.or_else(|| {
        model
            .wall_breach(None, &state.q.into())
            .map(|finding| explain::outside_box(model, &finding))
    })
}
