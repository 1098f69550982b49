//! The figures of one row, and how they are printed.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// One run of one side.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figures {
    pub p50_us: f64,
    pub p99_us: f64,
    /// Not every peer reports it.
    pub p999_us: Option<f64>,
    pub max_us: f64,
    /// Of one core.
    pub cpu_percent: Option<f64>,
}

pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, 10_000_000_000, 3).expect("the bounds are valid")
}

impl Figures {
    pub fn of(samples_ns: &Histogram<u64>, cpu_percent: Option<f64>) -> Self {
        let [p50_us, p99_us, p999_us, max_us] = [0.5, 0.99, 0.999, 1.0]
            .map(|share| samples_ns.value_at_quantile(share) as f64 / 1000.0);
        Self { p50_us, p99_us, p999_us: Some(p999_us), max_us, cpu_percent }
    }

    /// A bound that is given, not measured.
    pub fn fixed(us: f64) -> Self {
        Self { p50_us: us, p99_us: us, p999_us: Some(us), max_us: us, cpu_percent: None }
    }

    /// The median of each figure.
    pub fn across(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> Option<f64>| median(runs.iter().filter_map(figure));
        Self {
            p50_us: of(|run| Some(run.p50_us)).unwrap_or(f64::NAN),
            p99_us: of(|run| Some(run.p99_us)).unwrap_or(f64::NAN),
            p999_us: of(|run| run.p999_us),
            max_us: of(|run| Some(run.max_us)).unwrap_or(f64::NAN),
            cpu_percent: of(|run| run.cpu_percent),
        }
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

pub struct Row {
    pub name: &'static str,
    /// Picks the figure that is compared.
    pub compared: fn(&Figures) -> f64,
    pub target: f64,
    /// awpd, the peer, and then any that only give context.
    pub sides: Vec<(&'static str, Figures)>,
    pub notes: Vec<String>,
}

impl Row {
    /// With `json`, the table goes to standard error.
    pub fn print(&self, json: bool) {
        let [ours, peer] = [0, 1].map(|side| (self.compared)(&self.sides[side].1));
        let (name, ratio, target) = (self.name, peer / ours, self.target);
        let met = ratio >= target;
        let mut table = format!(
            "\n{name}: {ratio:.2} times better than the peer; the target is {target}: {}\n",
            if met { "met" } else { "MISSED" }
        );
        table += &format!(
            "  {:24}{:>11}{:>11}{:>11}{:>11}{:>8}\n",
            "µs", "p50", "p99", "p99.9", "max", "CPU %"
        );
        for (side, Figures { p50_us, p99_us, p999_us, max_us, cpu_percent }) in &self.sides {
            let [p999_us, cpu] = [p999_us, cpu_percent]
                .map(|value| value.map_or("-".into(), |value| format!("{value:.1}")));
            table += &format!(
                "  {side:24}{p50_us:>11.3}{p99_us:>11.3}{p999_us:>11}{max_us:>11.0}{cpu:>8}\n"
            );
        }
        table.extend(self.notes.iter().map(|note| format!("  {note}\n")));
        if json {
            eprint!("{table}");
            let peer_name = self.sides[1].0;
            println!(
                "{}",
                json!({
                    "name": name, "unit": "us", "ours": ours, "peer": peer, "peer_name": peer_name,
                    "ratio": ratio, "target": target, "met": met,
                })
            );
        } else {
            print!("{table}");
        }
    }
}
