//! Cuts a recording into a dataset's episodes and frames.

use super::Channels;
use super::motion::Moment;
use crate::recording::{Direction, Line, Record, Recording, decode};
use awpd_control::tape::Row;
use awpd_proto::sensor::Layout;
use awpd_world::{Embodiment, Task};
use indicatif::ProgressBar;
use serde_json::Value;
use std::collections::BTreeMap;

/// As LeRobot's grippers, and awpd's plug-in for it, have an open one.
const GRIPPER_OPEN: f64 = 100.0;
/// One robot's tape may run this many frames ahead of another's.
const PARTIAL_FRAMES_MAX: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Commanded,
    /// Where the running action asks for no joint positions, it is the commanded ones.
    Asked,
}

/// What each frame holds.
#[derive(Debug, PartialEq)]
pub struct Features {
    pub names: Vec<String>,
    /// By their sensors' ids.
    pub cameras: BTreeMap<String, Layout>,
}

pub struct Frame {
    pub starts_episode: bool,
    pub task: String,
    pub state: Vec<f32>,
    /// What is in force one frame later, and so answers this state.
    pub action: Vec<f32>,
    /// A JPEG for each camera: the newest that the session had been given.
    pub images: Vec<Vec<u8>>,
}

fn bound(recording: &Recording) -> impl Iterator<Item = (usize, &Embodiment)> {
    let robots = recording.bundle.settings.embodiments.iter().enumerate();
    robots.filter(|(index, _)| recording.bundle.robots.contains(index))
}

/// It reads the whole recording, to see which cameras the session used.
pub fn features(recording: &Recording, bar: &ProgressBar) -> anyhow::Result<Features> {
    let names = bound(recording).flat_map(|(_, it)| {
        it.model.joints.iter().map(|joint| {
            format!(
                "{}{}.pos",
                it.prefix,
                if it.model.jaw.is_some() { "gripper" } else { &joint.name }
            )
        })
    });
    let (sensors, channels, mut cameras) =
        (&recording.bundle.settings.sensors, Channels::of(recording), BTreeMap::new());
    if sensors.is_empty() {
        bar.inc(recording.source.size_bytes()?);
    } else {
        recording.read(&["sample"], bar, |record| {
            if let Record::Sample(sample) = record
                && let Some((feed, _)) = channels.jpeg(&sample)
            {
                cameras.insert(sensors[feed.sensor].id.clone(), feed.layout.clone());
            }
            Ok(())
        })?;
    }
    Ok(Features { names: names.collect(), cameras })
}

/// Each robot's state and action, by its index.
type Parts = BTreeMap<usize, [Vec<f32>; 2]>;

struct Cutter<'r, V> {
    recording: &'r Recording,
    fps: u64,
    action: Action,
    visit: V,
    /// For each robot, the number of its next frame on the session clock.
    next_numbers: BTreeMap<usize, u64>,
    partial: BTreeMap<u64, Parts>,
    /// With its number. It waits for its action.
    last: Option<(u64, Frame)>,
    images: BTreeMap<&'r str, Option<Vec<u8>>>,
    task: String,
    /// A request that sets the task once it succeeds, with its id.
    proposed_task: Option<(Value, String)>,
}

pub fn cut(
    recording: &Recording,
    features: &Features,
    (fps, action): (u64, Action),
    bar: &ProgressBar,
    visit: impl FnMut(Frame) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut cutter = Cutter {
        recording,
        fps,
        action,
        visit,
        next_numbers: BTreeMap::new(),
        partial: BTreeMap::new(),
        last: None,
        images: features.cameras.keys().map(|id| (id.as_str(), None)).collect(),
        task: String::new(),
        proposed_task: None,
    };
    let (channels, mut moments) = (Channels::of(recording), BTreeMap::<usize, Moment>::new());
    let take = |record: Record| {
        match record {
            Record::Tape { robot, entries } => moments
                .entry(robot)
                .or_default()
                .follow(&entries, |moment| cutter.take(robot, moment))?,
            Record::Sample(sample) if let Some((feed, jpeg_b64)) = channels.jpeg(&sample) => {
                let id = recording.bundle.settings.sensors[feed.sensor].id.as_str();
                if let Some(image) = cutter.images.get_mut(id) {
                    *image = Some(decode(jpeg_b64)?);
                }
            }
            Record::Message(line) => cutter.take_message(&line),
            _ => {}
        }
        Ok(())
    };
    recording.read(&["tape", "sample", "message"], bar, take).map(drop)
}

impl<V: FnMut(Frame) -> anyhow::Result<()>> Cutter<'_, V> {
    fn take_message(&mut self, Line { direction, body, .. }: &Line<Value>) {
        let sets_task = body["method"] == "session.open" || body["method"] == "task.update";
        if *direction == Direction::Agent && sets_task {
            self.proposed_task = Task::parse(&body["params"]["task"])
                .ok()
                .map(|task| (body["id"].clone(), task.text));
        } else if *direction == Direction::World
            && body.get("method").is_none()
            && let Some((_, task)) = self.proposed_task.take_if(|(id, _)| body["id"] == *id)
            && body.get("result").is_some()
            && task != self.task
        {
            self.task = task;
            self.start_episode();
        }
    }

    fn start_episode(&mut self) {
        (self.last, self.next_numbers, self.partial) = Default::default();
    }

    fn take(&mut self, robot: usize, moment: Option<&Moment>) -> anyhow::Result<()> {
        let Some(moment) = moment else {
            self.start_episode();
            return Ok(());
        };
        let number = (u128::from(self.recording.session_ns(moment.tape_ns)) * u128::from(self.fps)
            / 1_000_000_000) as u64;
        if self.next_numbers.get(&robot).is_some_and(|next| number < *next) {
            return Ok(());
        }
        self.next_numbers.insert(robot, number + 1);
        let jaw = self.recording.bundle.settings.embodiments[robot].model.jaw;
        let scaled = |row: &Row| {
            row.iter()
                .map(|q| jaw.map_or(*q, |jaw| jaw.opening(*q) * GRIPPER_OPEN) as f32)
                .collect()
        };
        let asked = Some(&moment.asked_q).filter(|_| self.action == Action::Asked);
        let action = asked.into_iter().chain([&moment.commanded_q]).find(|row| !row.is_empty());
        let parts = self.partial.entry(number).or_default();
        parts.insert(robot, [scaled(&moment.q), scaled(action.unwrap_or(&moment.q))]);
        if bound(self.recording).all(|(index, _)| parts.contains_key(&index)) {
            let parts = std::mem::take(parts);
            self.partial = self.partial.split_off(&(number + 1));
            return self.complete(number, &parts);
        }
        if self.partial.len() > PARTIAL_FRAMES_MAX {
            self.partial.pop_first();
        }
        Ok(())
    }

    fn complete(&mut self, number: u64, parts: &Parts) -> anyhow::Result<()> {
        let [state, action] = [0, 1]
            .map(|side| parts.values().flat_map(|part| part[side].clone()).collect::<Vec<_>>());
        // A stall of over a second is no part of an episode.
        self.last.take_if(|(last_number, _)| number.saturating_sub(*last_number) > self.fps);
        let starts_episode = self.last.is_none();
        if let Some((last_number, mut last)) = self.last.take() {
            // Frames are evenly spaced, so one stands for all that the loop was stalled through.
            for _ in last_number..number {
                let (task, state, images) =
                    (last.task.clone(), last.state.clone(), last.images.clone());
                let starts_episode = std::mem::take(&mut last.starts_episode);
                (self.visit)(Frame {
                    starts_episode,
                    task,
                    state,
                    action: action.clone(),
                    images,
                })?;
            }
        }
        let images: Option<_> = self.images.values().cloned().collect();
        let frame =
            |images| Frame { starts_episode, task: self.task.clone(), state, action, images };
        self.last = images.map(frame).map(|frame| (number, frame));
        Ok(())
    }
}
