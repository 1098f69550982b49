//! The measurements on one arm. They use the client and the operator socket, as anyone could.

use crate::operator::{self, Request};
use crate::scratch::wait_for;
use anyhow::{Context, ensure};
use awpd_client::{Action, Chunk, Error, Options, Reason, Robot, Setpoint, Timing};
use awpd_control::model::Model;
use awpd_control::monitor::{SPEED_TOLERANCE, WALL_TOLERANCE_M};
use awpd_control::{Joints, joints};
use awpd_drivers::Disturbance;
use awpd_os::clock::now_ns;
use awpd_world::Embodiment;
use std::path::Path;
use std::time::Duration;

pub const REPEATS: usize = 5;
const KINEMATICS: &str = "joint encoders, through forward kinematics";

pub struct Limit {
    pub name: &'static str,
    pub sensor: Option<&'static str>,
    /// Or why there is no evidence.
    pub reaction_ms: Result<f64, &'static str>,
}

pub struct Evidence {
    pub sample_rate_hz: f64,
    pub limits: Vec<Limit>,
    pub stream_watchdog_ms: f64,
    pub watchdog_ms: f64,
}

struct Bench<'b> {
    state_dir: &'b Path,
    index: usize,
    id: &'b str,
    model: &'b Model,
    robot: Robot,
}

fn ms_between(from_ns: u64, to_ns: u64) -> f64 {
    to_ns.saturating_sub(from_ns) as f64 / 1e6
}

pub fn measure(state_dir: &Path, index: usize, arm: &Embodiment) -> anyhow::Result<Evidence> {
    let robot = Options {
        state_dir: Some(state_dir.into()),
        embodiment: Some(arm.id.clone()),
        ..Options::default()
    }
    .connect()?;
    let mut bench = Bench { state_dir, index, id: &arm.id, model: &arm.model, robot };
    let (sample_rate_hz, q) = (bench.sample_rate_hz()?, joints(bench.robot.observe()?.q()));
    let mut limits = Vec::new();
    for (name, sensor, cause, breach) in breaches(&arm.model, &q) {
        let reaction_ms = match breach {
            _ if !arm.simulated => Err("a breach cannot be caused on hardware from here"),
            None => Err("the arm cannot be pushed past it"),
            Some(breach) => Ok((0..REPEATS)
                .try_fold(0.0, |worst, _| bench.react(breach, cause).map(|ms| ms.max(worst)))?),
        };
        limits.push(Limit { name, sensor: Some(sensor), reaction_ms });
    }
    limits.push(Limit {
        name: "max_action_rate_hz",
        sensor: None,
        reaction_ms: Err("it limits submissions, not motion"),
    });
    Ok(Evidence {
        sample_rate_hz,
        limits,
        stream_watchdog_ms: bench.stream_watchdog_ms()?,
        watchdog_ms: bench.watchdog_ms()?,
    })
}

/// Each limit, its sensor, the cause of the stop that it gives, and a disturbance that breaches it.
fn breaches(
    model: &Model,
    q: &Joints,
) -> Vec<(&'static str, &'static str, &'static str, Option<Disturbance>)> {
    let Some(envelope) = &model.envelope else { return Vec::new() };
    let steps = (1..=60).flat_map(|step| [0.05, -0.05].map(|size| size * f64::from(step)));
    let mut pushes = steps.flat_map(|by| (0..model.joints.len()).map(move |joint| (joint, by)));
    let outside = pushes.find(|(joint, by)| {
        envelope.clearance_m(&model.chain().position(&(q + Joints::ith(*joint, *by))))
            < -4.0 * WALL_TOLERANCE_M
    });
    let levers = (0..model.joints.len())
        .map(|joint| (joint, model.chain().tip(q, &Joints::ith(joint, 1.0)).v_mps.norm()));
    let longest = levers.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, lever_m)| *lever_m > 1e-3);
    let swing = longest.map(|(joint, lever_m)| Disturbance::Push {
        joint,
        by: 0.0,
        speed: 2.0 * SPEED_TOLERANCE * envelope.max_velocity_mps / lever_m,
    });
    let mut breaches = vec![
        (
            "spatial",
            KINEMATICS,
            "OutsideBox",
            outside.map(|(joint, by)| Disturbance::Push { joint, by, speed: 0.0 }),
        ),
        ("max_velocity_mps", KINEMATICS, "TipSpeed", swing),
    ];
    breaches.extend(envelope.max_force_n.map(|max_n| {
        (
            "max_force_n",
            "the driver's external force",
            "Force",
            Some(Disturbance::Force { newtons: 1.5 * max_n }),
        )
    }));
    breaches
}

impl Bench<'_> {
    /// From the median gap between samples.
    fn sample_rate_hz(&mut self) -> anyhow::Result<f64> {
        let mut stamps_ns = (0..1000)
            .map(|_| Ok(self.robot.observe()?.ts_mono_ns))
            .collect::<anyhow::Result<Vec<_>>>()?;
        stamps_ns.dedup();
        let mut gaps_ns: Vec<_> = stamps_ns.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps_ns.sort_unstable();
        Ok(1e9 / *gaps_ns.get(gaps_ns.len() / 2).context("the robot gives no samples")? as f64)
    }

    fn disturb(&self, disturbance: Disturbance) -> anyhow::Result<()> {
        operator::order(self.state_dir, Request::Disturb(self.index, disturbance))
    }

    /// When the first stop after `since_ns` began, which must have had this cause.
    fn stop_began_ns(
        state_dir: &Path,
        index: usize,
        since_ns: u64,
        cause: &str,
    ) -> anyhow::Result<u64> {
        let status = wait_for(state_dir, |status| {
            status.robots[index].last_stop.as_ref().is_some_and(|stop| stop.began_ns > since_ns)
        })?;
        let stop = status.robots[index].last_stop.as_ref().context("no stop was reported")?;
        ensure!(
            stop.cause == cause,
            "the arm stopped for another cause than {cause}: {}",
            stop.message
        );
        Ok(stop.began_ns)
    }

    fn settle(&mut self) -> anyhow::Result<()> {
        // Longer than a force lasts.
        (0..150).try_for_each(|_| self.robot.observe().map(drop))?;
        Ok(self.robot.stop()?)
    }

    fn react(&mut self, breach: Disturbance, cause: &str) -> anyhow::Result<f64> {
        self.robot.servo(Timing::NextCycle)?;
        self.robot.observe()?;
        let (caused_ns, state_dir, order) =
            (now_ns(), self.state_dir, Request::Disturb(self.index, breach));
        let (ended, failed_ns) = std::thread::scope(|scope| {
            scope.spawn(|| operator::order(state_dir, order));
            (self.robot.wait(), now_ns())
        });
        ensure!(
            matches!(ended, Err(Error::Ended { reason: Some(Reason::Envelope), .. })),
            "a breach did not fail the action: {ended:?}"
        );
        Self::stop_began_ns(self.state_dir, self.index, caused_ns, cause)?;
        self.settle()?;
        if let Disturbance::Push { joint, by, .. } = breach {
            self.disturb(Disturbance::Push { joint, by: -by, speed: 0.0 })?;
            self.settle()?;
        }
        Ok(ms_between(caused_ns, failed_ns))
    }

    fn stream_watchdog_ms(&mut self) -> anyhow::Result<f64> {
        self.robot.servo(Timing::NextCycle)?;
        self.robot.observe()?;
        let sent_ns = now_ns();
        self.robot.send(Setpoint::Velocity(&vec![0.0; self.model.joints.len()]))?;
        let _failed = self.robot.wait();
        Ok(ms_between(
            sent_ns,
            Self::stop_began_ns(self.state_dir, self.index, sent_ns, "StreamWatchdog")?,
        ))
    }

    /// Creeps one joint for longer than any watchdog, and cuts the connection meanwhile.
    fn watchdog_ms(mut self) -> anyhow::Result<f64> {
        let count = self.model.joints.len();
        let mut attempts = (0..count).rev().flat_map(|joint| [(joint, 0.05), (joint, -0.05)]).map(
            |(joint, by)| {
                let basis = self.robot.observe()?;
                let by = if self.model.joints[joint].sliding { by / 10.0 } else { by };
                let point = |index| {
                    joints(basis.commanded_q()) + Joints::ith(joint, by * f64::from(index) / 6.0)
                };
                let q: Vec<_> =
                    (0..=6).flat_map(|index| point(index).as_slice()[..count].to_vec()).collect();
                self.robot.start(Action::FollowChunk(Chunk {
                    delay: Duration::ZERO,
                    basis: &basis,
                    q: &q,
                    dt: Duration::from_secs(1),
                    gripper: None,
                    blend: false,
                }))
            },
        );
        let first = attempts.next().context("the arm has no joint")?;
        first
            .or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))
            .context("no joint could be moved")?;
        let spoke_ns = now_ns();
        self.robot.keep_alive()?;
        self.robot.disconnect();
        let began_ns =
            Self::stop_began_ns(self.state_dir, self.index, spoke_ns, "SessionWatchdog")?;
        // Otherwise the arm would stay bound for the reconnect window. A slow parking only delays this.
        let _ = crate::kick::end(self.state_dir, Some(self.id));
        Ok(ms_between(spoke_ns, began_ns))
    }
}
