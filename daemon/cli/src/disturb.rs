//! `awpd disturb`: does to a simulated robot what the world might do to a real one.

use crate::operator::{self, Request};
use anyhow::{Context, bail, ensure};
use awpd_drivers::Disturbance;
use std::path::Path;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("what").required(true)))]
pub struct Arguments {
    /// The arm or gripper [default: the first that has the joint]
    #[arg(long, value_name = "ID")]
    robot: Option<String>,
    #[arg(long, value_name = "NAME")]
    joint: Option<String>,
    /// Displace the joint by so many radians or metres, as a push would
    #[arg(
        long,
        value_name = "AMOUNT",
        allow_negative_numbers = true,
        requires = "joint",
        group = "what"
    )]
    by: Option<f64>,
    /// Hold the joint fast until --clear
    #[arg(long, requires = "joint", group = "what")]
    jam: bool,
    /// Press on the tip with so many newtons, for 100 ms
    #[arg(long, value_name = "NEWTONS", group = "what")]
    force: Option<f64>,
    /// Have the robot stop itself until --clear: 0 its own e-stop, 1 a hot motor, 2 drives that refuse
    #[arg(long, value_name = "CODE", group = "what")]
    fault: Option<u32>,
    #[arg(long, group = "what")]
    clear: bool,
}

pub fn run(
    state_dir: &Path,
    Arguments { robot, joint, by, jam, force, fault, .. }: Arguments,
) -> anyhow::Result<()> {
    ensure!(by.or(force).is_none_or(|amount| amount.abs() <= 1e3), "give an amount within ±1000");
    let embodiments = operator::offer(state_dir)?.embodiments;
    let named: Vec<_> = embodiments
        .iter()
        .enumerate()
        .filter(|(_, it)| robot.as_ref().is_none_or(|id| *id == it.id))
        .collect();
    if named.is_empty() {
        bail!(
            "there is no such robot; choose from {:?}",
            embodiments.iter().map(|it| &it.id).collect::<Vec<_>>()
        );
    }
    let mut joints = named.iter().flat_map(|(index, it)| {
        it.model.joints.iter().enumerate().map(|(place, joint)| (*index, place, &joint.name))
    });
    let names: Vec<_> = joints.clone().map(|(.., name)| name).collect();
    let found = joints.find(|(.., name)| joint.as_ref().is_none_or(|wanted| wanted == *name));
    let (index, joint, _) =
        found.with_context(|| format!("there is no such joint; choose from {names:?}"))?;
    let disturbance = match (by, force, fault) {
        (Some(by), ..) => Disturbance::Push { joint, by, speed: 0.0 },
        (_, Some(newtons), _) => Disturbance::Force { newtons: newtons.abs() },
        (.., Some(code)) => Disturbance::Fault { code },
        _ if jam => Disturbance::Jam { joint },
        _ => Disturbance::Clear,
    };
    operator::order(state_dir, Request::Disturb(index, disturbance))
}
