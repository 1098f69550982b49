//! `awpd-test-remote [BINDING]`: a policy that connects as `AWPD_URL` and `AWPD_TOKEN` say.
//!
//! It prints its binding. Then each line on standard input, `swing SECONDS` or `watch SECONDS
//! [SENSOR]`, gets a line of JSON on how that went. A swing first prints `moving`. `interrupt
//! SECONDS` is a swing that another thread stops after a second.

use awpd_client::{Error, Options, Robot, Setpoint, Timing, Verdict};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

#[derive(Default)]
struct Tally {
    ages_ms: Vec<f64>,
    refused: usize,
    sensor_frames: usize,
}

fn main() -> Result<(), Error> {
    let binding = std::env::args().nth(1).map(|name| name.parse()).transpose()?;
    let ca_file = std::env::var_os("CA_FILE").map(Into::into);
    let connected = Options { binding, ca_file, ..Options::default() }.connect();
    let mut robot =
        connected.inspect_err(|error| println!("{}", json!({"error": error.to_string()})))?;
    println!(
        "{}",
        json!({"binding": robot.binding().to_string(), "reason": robot.binding_reason()})
    );
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let (words, mut tally): (Vec<_>, _) = (line.split(' ').collect(), Tally::default());
        let seconds = words[1].parse().expect("a number");
        if words[0] == "interrupt" {
            let stopper = robot.stopper();
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_secs(1));
                stopper.stop();
            });
        }
        let outcome =
            run(&mut robot, words[0] != "watch", seconds, words.get(2).copied(), &mut tally);
        println!("{}", report(&robot, outcome, tally));
    }
    Ok(())
}

fn run(
    robot: &mut Robot,
    swings: bool,
    seconds: f64,
    sensor: Option<&str>,
    tally: &mut Tally,
) -> Result<(), Error> {
    let mut sensor = sensor.map(|id| robot.sensor(id, None)).transpose()?;
    let start = robot.observe()?.q().to_vec();
    if swings {
        robot.servo(Timing::NextCycle)?;
        println!("moving");
    }
    let (began, mut q, mut stepped_s) = (Instant::now(), start.clone(), 0.0);
    while began.elapsed().as_secs_f64() < seconds {
        let observation = robot.observe()?;
        tally.ages_ms.push(observation.age.as_secs_f64() * 1000.0);
        tally.refused +=
            usize::from(matches!(observation.verdict(), Verdict::Stale | Verdict::FromFuture));
        tally.sensor_frames += usize::from(
            sensor.as_mut().map(|sensor| sensor.poll()).transpose()?.flatten().is_some(),
        );
        let time_s = began.elapsed().as_secs_f64();
        if swings && time_s - stepped_s >= 0.004 {
            (q[0], stepped_s) = (start[0] + 0.2 * (1.0 - (1.5 * time_s).cos()), time_s);
            robot.send(Setpoint::Position(&q))?;
        }
    }
    if swings { robot.stop() } else { Ok(()) }
}

fn report(
    robot: &Robot,
    outcome: Result<(), Error>,
    Tally { mut ages_ms, refused, sensor_frames }: Tally,
) -> Value {
    ages_ms.sort_by(f64::total_cmp);
    let age_ms = |percent: usize| ages_ms.get(ages_ms.len() * percent / 100);
    json!({
        "error": outcome.err().map(|error| error.to_string()),
        "binding": robot.binding().to_string(),
        "observations": ages_ms.len(),
        "median_age_ms": age_ms(50),
        "p99_age_ms": age_ms(99),
        "refused_for_time": refused,
        "sensor_frames": sensor_frames,
    })
}
