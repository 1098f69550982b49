//! The e-stop by signal: SIGUSR1 engages it, and SIGUSR2 releases it.

use super::overview::Overview;
use signal_hook::consts::{SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use std::io;
use std::sync::Arc;

/// From now on neither ends the process.
pub fn catch() -> io::Result<Signals> {
    Signals::new([SIGUSR1, SIGUSR2])
}

/// Before Linux 6.12 the gateway can signal this process, so only a simulated robot's e-stop is
/// released this way.
pub fn obey(mut signals: Signals, overview: Arc<Overview>) -> io::Result<()> {
    let is_simulated = overview.offer.embodiments.iter().all(|robot| robot.simulated);
    let thread = std::thread::Builder::new().name("awpd-signals".into());
    let obeying = move || {
        for signal in &mut signals {
            let outcome = match signal {
                SIGUSR1 => overview.latch.engage().map(|()| "e-stop engaged"),
                _ if is_simulated => overview.latch.release().map(|()| "e-stop released"),
                _ => Err(anyhow::anyhow!("with hardware, only `awpd release` releases the e-stop")),
            };
            match outcome {
                Ok(change) => tracing::info!("{change} by a signal"),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    };
    thread.spawn(obeying).map(drop)
}
