//! `awpd init`: a cautious config for a URDF, with every guess marked.

use crate::config::{DEFAULT_WIDTH_M, read_text};
use crate::say;
use anyhow::Context;
use awpd_control::model::{Joint, Model, usable};
use awpd_control::posture::{propose_box, propose_home};
use awpd_control::urdf::{Description, Urdf};
use std::fmt::Write;
use std::path::Path;

pub fn print(path: &Path, tip: Option<&str>) -> anyhow::Result<()> {
    config(path, tip).with_context(|| path.display().to_string()).and_then(|(text, incomplete)| {
        say(text.trim_end())?;
        incomplete.map_or(Ok(()), Err)
    })
}

/// A TOML string on one line, whatever the text holds.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        letter if letter.is_control() => format!("\\u{:04x}", u32::from(letter)),
        letter => letter.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// With the text comes an error if the URDF lacks a limit that cannot be guessed.
fn config(path: &Path, tip: Option<&str>) -> anyhow::Result<(String, Option<anyhow::Error>)> {
    let urdf = Urdf::parse(&read_text(path)?)?;
    let tip = tip.or(urdf.guess_tip()).context("it has no moving joint")?;
    let mut arm = urdf.arm(Some(tip), None, &[])?;
    let mut gripper = urdf.guess_gripper(tip).map(|joint| urdf.gripper(joint)).transpose()?;
    let (mut limits, mut missing) = (String::new(), Vec::new());
    for joint in
        arm.joints.iter_mut().chain(gripper.iter_mut().flat_map(|gripper| &mut gripper.joints))
    {
        write_limits(&mut limits, joint, &mut missing)?;
    }
    let names: Vec<_> = arm.joints.iter().map(|joint| quoted(&joint.name)).collect();
    let model = Model::new(arm, None)?;
    let home: Vec<_> = propose_home(&model).iter().take(names.len()).map(|q| q + 0.0).collect();
    let text = format!(
        r#"# Written by `awpd init`. It runs as it is, on the simulated driver. Before it drives a real
# robot, go through every line marked REVIEW. `awpd check` shows the limits that result.
version = 1

[[robot]]
id = "arm_01"
driver = "sim"
urdf = {urdf}
tip = {tip}  # REVIEW: the link that poses, the box and the speed limit refer to
# The joints, root to tip: {names}
home = {home:?}  # REVIEW: clear of singularities and limits, but not checked for collisions

[robot.envelope]
aabb_m = {aabb:?}  # REVIEW: all that the arm can reach; tighten it to your cell
# keep_out_m = [[[-1.0, -1.0, -1.0], [1.0, 1.0, 0.0]]]  # a table under the base
# guard_links = []  # links to guard besides the tip
max_velocity_mps = 0.5  # REVIEW
on_violation = "reject"
{gripper}{limits}"#,
        urdf = quoted(std::path::absolute(path)?.to_str().context("its path is not UTF-8")?),
        tip = quoted(tip),
        names = names.join(", "),
        aabb = propose_box(&model),
        gripper = gripper.as_ref().map(gripper_table).unwrap_or_default(),
    );
    Ok((
        text,
        (!missing.is_empty())
            .then(|| anyhow::anyhow!("the config is incomplete: {}", missing.join("; "))),
    ))
}

fn gripper_table(Description { joints, .. }: &Description) -> String {
    let Joint { name, min, max, sliding, .. } = &joints[0];
    let width = if *sliding {
        String::new()
    } else {
        format!("width_m = {DEFAULT_WIDTH_M}  # REVIEW: between the open fingers\n")
    };
    let ends = if joints[0].is_continuous() { [0.0, 1.0] } else { [*min, *max] };
    format!(
        "\n[robot.gripper]\njoint = {}\nclosed = {:?}  # REVIEW: swap the two if need be\nopen = {:?}\n{width}",
        quoted(name),
        ends[0],
        ends[1]
    )
}

/// Gives `joint` the limits that are written, and stand-ins for those that are missing.
fn write_limits(
    text: &mut String,
    joint: &mut Joint,
    missing: &mut Vec<String>,
) -> std::fmt::Result {
    let (name, unit) = (quoted(&joint.name), joint.unit());
    writeln!(text, "\n[robot.joints.{name}]")?;
    let mut lacks = |what: &str, keys: &[String]| {
        missing.push(format!(
            "joint {name} has no usable {what} in the URDF, so set {}",
            keys.join(" and ")
        ));
        keys.iter().try_for_each(|key| {
            writeln!(text, "# {key} =  # REVIEW: required, from the robot's data sheet")
        })
    };
    if !joint.has_range() {
        lacks("range", &[format!("min_{unit}"), format!("max_{unit}")])?;
        (joint.min, joint.max) = (-1.0, 1.0);
    }
    if usable(joint.max_velocity).is_none() {
        lacks("velocity limit", &[format!("max_velocity_{unit}ps")])?;
        joint.max_velocity = 1.0;
    }
    // Full speed in 0.4 s or more, and full acceleration in 0.1 s.
    let rounded = |value: f64| ((value * 1000.0).round() / 1000.0).max(0.001);
    let acceleration =
        rounded((joint.max_velocity * 2.5).min(if joint.sliding { 1.0 } else { 5.0 }));
    let limits = [
        (&mut joint.max_acceleration, "acceleration", 2, acceleration),
        (&mut joint.max_jerk, "jerk", 3, rounded(acceleration * 10.0)),
    ];
    for (limit, what, order, cautious) in limits {
        *limit = usable(*limit).map_or(cautious, |limit| limit.min(cautious));
        writeln!(text, "max_{what}_{unit}ps{order} = {limit:?}  # REVIEW: a cautious guess")?;
    }
    Ok(())
}
