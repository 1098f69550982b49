//! The e-stop latch on disk, so that it outlasts the daemon.
//!
//! Engaging takes effect first and is then synced. Releasing is synced first. Both states have the
//! same length, so a change needs no new block and works on a full disk.

use super::state_dir::StateDir;
use anyhow::Context;
use awpd_os::lock;
use awpd_rt::Orders;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub const FILE: &str = "estop.latch";
pub const RELEASED: &[u8; 22] = b"awpd-latch 1 released\n";
const ENGAGED: &[u8; 22] = b"awpd-latch 1 engaged \n";

pub struct Latch {
    path: PathBuf,
    orders: Arc<Orders>,
    stored: Mutex<Stored>,
}

#[derive(Default)]
struct Stored {
    engaged: bool,
    warned: bool,
}

impl Latch {
    /// Anything but a readable "released" engages the e-stop.
    pub fn open(state: &StateDir, orders: Arc<Orders>) -> anyhow::Result<Self> {
        let latch = Self { path: state.path.join(FILE), orders, stored: Mutex::default() };
        if std::fs::read(&latch.path).is_ok_and(|content| content == RELEASED) {
            // Find out now, and not in an emergency, that it cannot be written.
            File::options()
                .write(true)
                .open(&latch.path)
                .with_context(|| format!("cannot write {:?}", latch.path))?;
        } else {
            latch.orders.engage_estop();
            tracing::warn!("the e-stop is engaged; `awpd release` releases it");
        }
        Ok(latch)
    }

    pub fn engage(&self) -> anyhow::Result<()> {
        self.orders.engage_estop();
        self.store_if_engaged(&mut lock(&self.stored))
            .context("the e-stop is engaged, but will not outlast a restart")
    }

    pub fn release(&self) -> anyhow::Result<()> {
        let (seen, mut stored) = (self.orders.engagements(), lock(&self.stored));
        // Even a write that fails may have reached the disk.
        stored.engaged = false;
        self.write(RELEASED)
            .context("the e-stop stays engaged, because its latch cannot be written")?;
        self.orders.release_estop(seen);
        Ok(())
    }

    /// Stores an engagement that came through the gateway.
    pub fn persist(&self) {
        let mut stored = lock(&self.stored);
        if let Err(error) = self.store_if_engaged(&mut stored)
            && !std::mem::replace(&mut stored.warned, true)
        {
            tracing::error!(
                "the e-stop is engaged, but {:?} cannot be written: {error}",
                self.path
            );
        }
    }

    fn store_if_engaged(&self, stored: &mut Stored) -> io::Result<()> {
        if self.orders.is_estop_engaged() && !stored.engaged {
            self.write(ENGAGED)?;
            *stored = Stored { engaged: true, warned: false };
        }
        Ok(())
    }

    fn write(&self, content: &[u8]) -> io::Result<()> {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.path)?;
        file.write_all_at(content, 0)?;
        file.set_len(content.len() as u64)?;
        file.sync_data()
    }
}
