//! The figures by which LeRobot normalises a feature.

use serde_json::{Value, json};

/// Quantiles come from an even sample of this many rows.
const SAMPLE_ROWS: usize = 20_000;
const PERCENTS: [usize; 5] = [1, 10, 50, 90, 99];

#[derive(Clone, Copy)]
struct Sums {
    min: f64,
    max: f64,
    mean: f64,
    /// Of the squared differences from the mean.
    spread: f64,
}

pub struct Statistics {
    count: usize,
    sums: Vec<Sums>,
    /// For each column.
    samples: Vec<Vec<f32>>,
    random: fastrand::Rng,
}

impl Statistics {
    pub fn new(columns: usize) -> Self {
        let sums = vec![
            Sums { min: f64::INFINITY, max: f64::NEG_INFINITY, mean: 0.0, spread: 0.0 };
            columns
        ];
        Self {
            count: 0,
            sums,
            samples: vec![Vec::new(); columns],
            random: fastrand::Rng::with_seed(0),
        }
    }

    pub fn add(&mut self, row: &[f32]) {
        self.count += 1;
        let place = self.random.usize(..self.count);
        for ((sums, sample), &value) in self.sums.iter_mut().zip(&mut self.samples).zip(row) {
            let (exact, before) = (f64::from(value), sums.mean);
            sums.mean += (exact - before) / self.count as f64;
            sums.spread += (exact - before) * (exact - sums.mean);
            (sums.min, sums.max) = (sums.min.min(exact), sums.max.max(exact));
            if sample.len() < SAMPLE_ROWS {
                sample.push(value);
            } else if let Some(kept) = sample.get_mut(place) {
                *kept = value;
            }
        }
    }

    /// `shaped` wraps each column's figure.
    pub fn finish(mut self, shaped: fn(f64) -> Value) -> Value {
        let each = |figure: &dyn Fn(&Sums) -> f64| {
            self.sums.iter().map(figure).map(shaped).collect::<Value>()
        };
        let mut figures = json!({
            "min": each(&|it| it.min), "max": each(&|it| it.max), "mean": each(&|it| it.mean),
            "std": each(&|it| (it.spread / self.count as f64).sqrt()), "count": [self.count],
        });
        self.samples.iter_mut().for_each(|sample| sample.sort_by(f32::total_cmp));
        for percent in PERCENTS {
            let quantiles = self.samples.iter().filter_map(|it| it.get(it.len() * percent / 100));
            figures[format!("q{percent:02}")] =
                quantiles.map(|value| shaped((*value).into())).collect();
        }
        figures
    }
}
