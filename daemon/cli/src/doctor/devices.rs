//! Whether each robot can be reached. Nothing is sent to any.

use super::{Finding, Grade};
use crate::config::Config;
use crate::status::Status;
use awpd_drivers::{Options, franka};
use rustix::fs::Access;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A running daemon has its devices to itself, so it is asked instead.
pub fn check(config: &Config, running: Option<&Status>) -> Vec<Finding> {
    let Some(status) = running else {
        let robots = config.world.embodiments.iter().zip(&config.connections);
        return robots
            .filter_map(|(robot, connection)| reach(&robot.id, connection.driver.as_ref()?))
            .collect();
    };
    let robots = status.robots.iter().map(|robot| {
        let seen = format!(
            "{} is {}; {} cycles missed, {} replies corrupt",
            robot.id, robot.phase, robot.missed_cycles, robot.corrupt_replies
        );
        Finding::new("robot", seen).unless(
            robot.fault.is_none(),
            Grade::Problem,
            robot.fault.clone().unwrap_or_default(),
        )
    });
    let sensors = status.sensors.iter().map(|sensor| {
        Finding::new(
            "sensor",
            format!("{}: {}", sensor.id, sensor.fault.as_deref().unwrap_or("live")),
        )
        .unless(
            sensor.fault.is_none(),
            Grade::Warning,
            format!("start its process, such as `awpd sensor v4l2 {}`", sensor.id),
        )
    });
    robots.chain(sensors).collect()
}

fn reach(id: &str, driver: &Options) -> Option<Finding> {
    let (place, reached, fix) = match driver {
        Options::Franka(options) => {
            let addresses = (options.address.as_str(), franka::PORT).to_socket_addrs();
            let first =
                addresses.and_then(|mut all| all.next().ok_or(std::io::ErrorKind::NotFound.into()));
            let reached = first
                .and_then(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT))
                .map(drop);
            (
                options.address.clone(),
                reached,
                "connect the control box directly by cable, and activate FCI in Desk",
            )
        }
        Options::Feetech(options) => (
            options.port.display().to_string(),
            rustix::fs::access(&options.port, Access::READ_OK | Access::WRITE_OK)
                .map_err(Into::into),
            "plug the adapter in, name it by its link in /dev/serial/by-id, and put the daemon's user in its group",
        ),
        _ => return None,
    };
    let seen = format!(
        "{id} at {place}: {}",
        reached.as_ref().map_or_else(ToString::to_string, |()| "reachable".into())
    );
    Some(Finding::new("robot", seen).unless(reached.is_ok(), Grade::Problem, fix))
}
