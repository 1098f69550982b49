//! Gathers the real-time thread's timings into histograms.

use crate::status::{self, Second, Spread};
use awpd_rt::Timing;
use hdrhistogram::Histogram;
use std::collections::VecDeque;

const LONGEST_NS: u64 = 10_000_000_000;
const CYCLES_PER_S: u64 = 1000;
const SECONDS_KEPT: usize = 60;

pub struct Timings {
    lateness: Histogram<u64>,
    work: Histogram<u64>,
    sense_to_act: Histogram<u64>,
    missed_replies: u64,
    recent: VecDeque<Second>,
}

impl Default for Timings {
    fn default() -> Self {
        let histogram =
            || Histogram::new_with_bounds(1, LONGEST_NS, 2).expect("the bounds are valid");
        Self {
            lateness: histogram(),
            work: histogram(),
            sense_to_act: histogram(),
            missed_replies: 0,
            recent: VecDeque::new(),
        }
    }
}

impl Timings {
    pub fn collect(&mut self, queue: &mut rtrb::Consumer<Timing>) {
        while let Ok(Timing { lateness_ns, work_ns, sense_to_act_ns, missed_reply }) = queue.pop() {
            if self.lateness.len().is_multiple_of(CYCLES_PER_S) {
                self.recent.truncate(SECONDS_KEPT - 1);
                self.recent.push_front(Second::default());
            }
            let Second { lateness_us, work_us } = &mut self.recent[0];
            *lateness_us = lateness_us.max(lateness_ns as f64 / 1000.0);
            *work_us = work_us.max(work_ns as f64 / 1000.0);
            self.lateness.saturating_record(lateness_ns);
            self.work.saturating_record(work_ns);
            sense_to_act_ns.into_iter().for_each(|ns| self.sense_to_act.saturating_record(ns));
            self.missed_replies += u64::from(missed_reply);
        }
    }

    pub fn summary(&self) -> status::Timing {
        let [lateness, work, sense_to_act] =
            [&self.lateness, &self.work, &self.sense_to_act].map(|histogram| {
                let [p50_us, p99_us, p999_us, max_us] = [0.5, 0.99, 0.999, 1.0]
                    .map(|share| histogram.value_at_quantile(share) as f64 / 1000.0);
                let bins = histogram.iter_log(Spread::FIRST_BIN_NS, 2.0);
                let (count, histogram) =
                    (histogram.len(), bins.map(|bin| bin.count_since_last_iteration()).collect());
                Spread { count, p50_us, p99_us, p999_us, max_us, histogram }
            });
        status::Timing {
            lateness,
            work,
            sense_to_act,
            missed_replies: self.missed_replies,
            recent: self.recent.iter().rev().copied().collect(),
        }
    }
}
