//! `sense-to-act`: from an observation to its checked command, beside a bare DDS round trip.

use crate::daemon::{Served, serve};
use crate::policy::Policy;
use crate::process::Cores;
use crate::row::{Figures, Row};
use crate::{RUNS, dds};

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(serve(cores, Policy::SyncSwing)?);
        // Its best case: best effort, the smallest sample, and back to back, so that nothing goes cold.
        peer.push(dds::ping(cores, "", &["-u", "ping"], 2.0)?);
    }
    Ok(Row {
        name: "sense-to-act",
        compared: |figures| figures.p50_us,
        target: 3.0,
        sides: vec![
            ("awpd", Served::figures(&ours, "sense_to_act")?),
            ("Cyclone DDS", Figures::across(&peer)),
            ("(awpd's work per cycle)", Served::figures(&ours, "work")?),
        ],
        notes: Served::answering_notes(&ours),
    })
}
