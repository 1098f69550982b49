//! The latency figures of `session.telemetry`.

use crate::NS_PER_MS;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// AWP wants a report at least each second.
const WINDOW_NS: u64 = 950 * NS_PER_MS;

#[derive(Default)]
pub struct Telemetry {
    window_start_ns: u64,
    pub observation_ns: BTreeMap<u16, Vec<u64>>,
    pub admission_ns: Vec<u64>,
    pub observation_to_action_ns: Vec<u64>,
    pub command_ns: Vec<u64>,
}

impl Telemetry {
    pub fn new(now_ns: u64) -> Self {
        Self { window_start_ns: now_ns, ..Self::default() }
    }

    /// The report, if the window is over.
    pub fn report(&mut self, now_ns: u64) -> Option<Value> {
        let window_ns = now_ns - self.window_start_ns;
        if window_ns < WINDOW_NS {
            return None;
        }
        let window = std::mem::replace(self, Self::new(now_ns));
        let all_channels = window.observation_ns.values().flatten().copied().collect();
        let per_channel = window.observation_ns.into_iter();
        let channels: Map<_, _> =
            per_channel.filter_map(|(id, ns)| Some((id.to_string(), statistics(ns)?))).collect();
        let fields = [
            ("window_ms", Some((window_ns / NS_PER_MS).into())),
            ("channels", (!channels.is_empty()).then(|| channels.into())),
            ("observation_latency_ns", statistics(all_channels)),
            ("admission_latency_ns", statistics(window.admission_ns)),
            ("observation_to_action_ns", statistics(window.observation_to_action_ns)),
            ("command_latency_ns", statistics(window.command_ns)),
        ];
        Some(fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

fn statistics(mut samples: Vec<u64>) -> Option<Value> {
    samples.sort_unstable();
    let (max, percentile) =
        (samples.last()?, |percent: usize| samples[(samples.len() - 1) * percent / 100]);
    Some(json!({"count": samples.len(), "p50": percentile(50), "p95": percentile(95), "max": max}))
}
