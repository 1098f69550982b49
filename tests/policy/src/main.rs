//! `awpd-test-policy STATE_DIR stream|move VALUE...`
//!
//! Streams a joint velocity, or moves to joint positions. Prints `moving` once under way, and then
//! how the action ended. A line on standard input hangs the policy's own thread until the next line.

use awpd_client::{Action, Error, Options, Robot, Setpoint, Timing};
use std::sync::mpsc::{self, Receiver};

fn main() -> Result<(), Error> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let values: Vec<f64> =
        arguments[2..].iter().map(|value| value.parse().expect("a number")).collect();
    let (line_sender, lines) = mpsc::channel();
    std::thread::spawn(move || std::io::stdin().lines().try_for_each(|_| line_sender.send(())));

    let mut robot =
        Options { state_dir: Some(arguments[0].clone().into()), ..Options::default() }.connect()?;
    let streams = arguments[1] == "stream";
    robot.start(if streams {
        Action::Servo(Timing::SameCycle)
    } else {
        Action::move_joints(&values)
    })?;
    let Err(error) = drive(&mut robot, streams.then_some(&values), &lines);
    println!("{error}");
    Ok(())
}

fn drive(
    robot: &mut Robot,
    velocity: Option<&[f64]>,
    lines: &Receiver<()>,
) -> Result<std::convert::Infallible, Error> {
    let mut cycles = 0;
    loop {
        robot.observe()?;
        if let Some(velocity) = velocity {
            robot.send(Setpoint::Velocity(velocity))?;
        }
        cycles += 1;
        if cycles == 350 {
            println!("moving");
        }
        if lines.try_recv().is_ok() && lines.recv().is_ok() && velocity.is_none() {
            robot.wait()?;
        }
    }
}
