//! Connects each configured robot to its driver.

use crate::config::Config;
use anyhow::Context;
use awpd_drivers::Setup;
use awpd_rt::{Robot, Scheduling};
use std::path::Path;
use std::sync::Arc;

/// Also brings each model in line with what its robot says of itself.
pub fn connect(config: &mut Config, state_dir: &Path) -> anyhow::Result<Vec<Robot>> {
    let (scheduling, embodiments) = (config.scheduling(), &mut config.world.embodiments);
    let below = Scheduling { priority: (scheduling.priority - 1).max(1), ..scheduling };
    let mut drivers = Vec::new();
    for (embodiment, connection) in embodiments.iter().zip(&config.connections) {
        let Some(options) = &connection.driver else { continue };
        let setup = Setup {
            id: &embodiment.id,
            arm: &embodiment.model,
            gripper: embodiment.gripper.map(|index| &embodiments[index].model),
            state_dir,
            // What the system does not grant here, it does not grant the loop either, which reports it.
            become_urgent: Arc::new(move || _ = below.apply()),
        };
        drivers.extend(
            options.connect(&setup).with_context(|| format!("cannot reach {}", embodiment.id))?,
        );
    }
    let robots = embodiments.iter_mut().zip(drivers).map(|(embodiment, driver)| {
        let model = &mut embodiment.model;
        model.tighten(&driver.reported_limits(model))?;
        model.fault_names = driver.fault_names();
        model.notes.iter().for_each(|note| tracing::info!("{}: {note}", embodiment.id));
        Ok(Robot { model: model.clone(), driver, gripper: embodiment.gripper })
    });
    robots.collect()
}
