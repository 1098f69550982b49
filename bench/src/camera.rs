//! The 720p, 30 Hz camera of the rows that have one.

use crate::daemon::awpd;
use crate::process::{Cores, Running};
use awpd_bus::{Bus, ImageFormat, Layout, now_ns};
use std::path::Path;
use std::time::Duration;

pub const ID: &str = "wrist";
pub const CONFIG: &str =
    "[[sensor]]\nid = \"wrist\"\nformat = \"rgb8\"\nwidth = 1280\nheight = 720\nrate_hz = 30\n";
pub const BYTES: usize = 1280 * 720 * 3;

/// The shipped test pattern.
pub fn start(cores: Cores, state_dir: &Path) -> anyhow::Result<Running> {
    let (plain, mut command) = (awpd(state_dir)?, cores.on_both());
    Running::start(command.arg(plain.get_program()).args(plain.get_args()).args([
        "sensor",
        "test-pattern",
        ID,
    ]))
}

/// A source on the publisher API. It fills each frame with its number, and stamps it once it is whole.
pub fn publish(state_dir: &Path) -> anyhow::Result<()> {
    let layout = Layout::Image { format: ImageFormat::Rgb8, width: 1280, height: 720 };
    let camera = Bus::open(Some(state_dir))?.publisher(ID, layout)?;
    for number in (0..=u8::MAX).cycle() {
        let mut frame = camera.loan(BYTES)?;
        frame.fill(number);
        frame.send(now_ns())?;
        std::thread::sleep(Duration::from_secs(1) / 30);
    }
    Ok(())
}
