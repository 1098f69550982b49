//! `cycle-work`: from the driver's read to its write, beside the period that there is for it.

use crate::RUNS;
use crate::daemon::{Served, serve};
use crate::policy::Policy;
use crate::process::Cores;
use crate::row::{Figures, Row};

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let runs =
        (0..RUNS).map(|_| serve(cores, Policy::Walls)).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(Row {
        name: "cycle-work",
        compared: |figures| figures.p99_us,
        target: 50.0,
        sides: vec![
            ("awpd", Served::figures(&runs, "work")?),
            ("the period", Figures::fixed(1000.0)),
        ],
        notes: vec![Served::budgets(&runs)],
    })
}
