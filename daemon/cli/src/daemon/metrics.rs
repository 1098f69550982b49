//! The daemon's status as Prometheus metrics. `docs/monitoring.md` lists them.

use crate::status::{RobotStatus, Status};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use std::fmt;

type Series<'s> = Vec<(Vec<(&'static str, &'s str)>, f64)>;

pub fn encode(status: Status) -> String {
    let (mut registry, mut encoded) = (Registry::with_prefix("awpd"), String::new());
    registry.register_collector(Box::new(Metrics(status)));
    text::encode(&mut encoded, &registry).expect("a string takes any text");
    encoded
}

struct Metrics(Status);

impl fmt::Debug for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Metrics")
    }
}

impl Metrics {
    fn families(&self) -> Vec<(&'static str, &'static str, MetricType, Series<'_>)> {
        let Self(status) = self;
        let (one, flag) = (|value: u64| vec![(Vec::new(), value as f64)], u64::from);
        let per_robot = |value: fn(&RobotStatus) -> u64| {
            status
                .robots
                .iter()
                .map(|robot| (vec![("robot", robot.id.as_str())], value(robot) as f64))
                .collect()
        };
        let stops = status.robots.iter().flat_map(|robot| {
            robot.stops.iter().map(|(cause, count)| {
                (vec![("robot", robot.id.as_str()), ("cause", cause)], *count as f64)
            })
        });
        let (timing, counters) = (&status.timing, &status.counters);
        let spreads = [
            ("lateness", &timing.lateness),
            ("work", &timing.work),
            ("sense_to_act", &timing.sense_to_act),
        ];
        let times = spreads.into_iter().flat_map(|(stage, it)| {
            let shares =
                [("50", it.p50_us), ("99", it.p99_us), ("99.9", it.p999_us), ("100", it.max_us)];
            shares.map(|(share, us)| (vec![("stage", stage), ("percentile", share)], us / 1e6))
        });
        let worst_us = timing.recent.iter().map(|second| second.lateness_us).fold(0.0, f64::max);
        let bad_input = [
            ("refused_connection", counters.refused_connections),
            ("malformed_message", counters.malformed_messages),
            ("throttled_message", counters.throttled_messages),
            ("dropped_frame", counters.dropped_frames),
        ];
        let bad_input = bad_input.map(|(kind, count)| (vec![("kind", kind)], count as f64));
        let sensors = status
            .sensors
            .iter()
            .map(|it| (vec![("sensor", it.id.as_str())], f64::from(it.fault.is_none())));
        vec![
            (
                "estop_engaged",
                "1 while the e-stop is engaged.",
                Gauge,
                one(flag(status.state == "estop")),
            ),
            (
                "realtime",
                "1 if every real-time privilege was granted.",
                Gauge,
                one(flag(status.realtime)),
            ),
            ("cycles", "Control cycles run.", Counter, one(status.cycle)),
            ("overruns", "Cycles skipped after a late one.", Counter, one(status.overruns)),
            (
                "cycle_seconds",
                "The loop's timing, since the start or the last reset.",
                Gauge,
                times.collect(),
            ),
            (
                "recent_lateness_seconds",
                "The latest start of a cycle in the last minute.",
                Gauge,
                vec![(Vec::new(), worst_us / 1e6)],
            ),
            (
                "missed_replies",
                "Cycles in which a sync stream did not answer.",
                Counter,
                one(timing.missed_replies),
            ),
            (
                "robot_up",
                "1 while the robot takes commands.",
                Gauge,
                per_robot(|it| u64::from(it.phase != "offline")),
            ),
            (
                "stops",
                "Stops of a moving robot, and those that nobody asked for.",
                Counter,
                stops.collect(),
            ),
            (
                "driver_missed_cycles",
                "Cycles of the robot's with no state or no command.",
                Counter,
                per_robot(|it| it.missed_cycles),
            ),
            (
                "driver_corrupt_replies",
                "Replies of the robot's that made no sense.",
                Counter,
                per_robot(|it| it.corrupt_replies),
            ),
            ("sensor_up", "1 while the sensor gives frames.", Gauge, sensors.collect()),
            (
                "sessions",
                "Sessions that are open or suspended.",
                Gauge,
                one(status.sessions.len() as u64),
            ),
            ("bad_input", "What agents sent and was not taken.", Counter, bad_input.into()),
            (
                "gateway_restarts",
                "Gateways that have been replaced.",
                Counter,
                one(status.gateway_restarts),
            ),
            (
                "audit_room_bytes",
                "Free disk above the audit log's floor.",
                Gauge,
                one(status.audit.room_mb * 1_000_000),
            ),
            (
                "audit_backlog_bytes",
                "Records that wait for the disk.",
                Gauge,
                one(status.audit.backlog_bytes),
            ),
        ]
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, kind, series) in self.families() {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in series {
                let mut metric = family.encode_family(&labels)?;
                match kind {
                    Counter => metric
                        .encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(
                            &(value as u64),
                            None,
                        )?,
                    _ => metric.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }
}
