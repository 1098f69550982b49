//! Measures awpd beside its peers. `docs/performance.md` has the method.

mod admission;
mod agent;
mod camera;
mod camera_latency;
mod cycle_jitter;
mod cycle_work;
mod daemon;
mod dds;
mod lockstep_steps;
mod lossy_link;
mod plot;
mod policy;
mod process;
mod python;
mod round_trip;
mod row;
mod sense_to_act;
mod stalled_camera;
mod stop_reaction;
mod world;

use clap::{Parser, Subcommand, ValueEnum};
use std::path::PathBuf;

/// Each side is measured this often, turn about, and the medians of the runs are compared.
const RUNS: usize = 3;
const RUN_S: u64 = 8;

#[derive(Parser)]
#[command(name = "bench/run")]
struct Cli {
    /// Measure only this row
    #[arg(long, value_name = "NAME")]
    only: Vec<RowName>,
    /// Print one JSON object a row
    #[arg(long)]
    json: bool,
    /// Also draw the percentiles, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum RowName {
    CycleJitter,
    CycleWork,
    ShmRoundTrip,
    SenseToAct,
    Admission,
    StopReaction,
    CommandToObservation,
    LossyLink,
    StalledCamera,
    CameraLatency,
    PythonSenseToAct,
    PythonCall,
    LockstepSteps,
}

/// The other processes of a measurement.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Policy { policy: policy::Policy },
    #[command(hide = true)]
    Echo { service: String },
    #[command(hide = true)]
    Camera { state_dir: PathBuf },
    #[command(hide = true)]
    RemotePolicy { binding: awpd_client::Binding },
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    match cli.role {
        Some(Role::Policy { policy }) => return policy::run(policy),
        Some(Role::Echo { service }) => return round_trip::echo(&service),
        Some(Role::Camera { state_dir }) => return camera::publish(&state_dir),
        Some(Role::RemotePolicy { binding }) => return lossy_link::remote_policy(binding),
        None => {}
    }
    let cores = process::Cores::find()?;
    // The daemon holds this itself; the peers get it too.
    let _wake_latency = awpd_os::cpu::hold_wake_latency()
        .inspect_err(|error| eprintln!("/dev/cpu_dma_latency: {error}"));
    awpd_os::cpu::keep_off(cores.realtime)?;
    let mut rows = Vec::new();
    for name in RowName::value_variants()
        .iter()
        .filter(|name| cli.only.is_empty() || cli.only.contains(name))
    {
        let row = match name {
            RowName::CycleJitter => cycle_jitter::measure(cores),
            RowName::CycleWork => cycle_work::measure(cores),
            RowName::Admission => admission::measure(cores),
            RowName::CommandToObservation => python::command_to_observation(cores),
            RowName::StopReaction => stop_reaction::measure(cores),
            RowName::ShmRoundTrip => round_trip::measure(cores),
            RowName::LossyLink => lossy_link::measure(cores),
            RowName::StalledCamera => stalled_camera::measure(cores),
            RowName::CameraLatency => camera_latency::measure(cores),
            RowName::PythonSenseToAct => python::sense_to_act(cores),
            RowName::PythonCall => python::call(cores),
            RowName::LockstepSteps => lockstep_steps::measure(cores),
            RowName::SenseToAct => sense_to_act::measure(cores),
        }?;
        row.print(cli.json);
        rows.push(row);
    }
    cli.plot.map_or(Ok(()), |path| plot::write(&path, &rows))
}
