//! Recordings as a LeRobot dataset, of its version 3.0.

use super::frames::{self, Action, Features, Frame};
use super::statistics::Statistics;
use super::table::{Cell, Table};
use super::write_whole;
use crate::recording::Recording;
use anyhow::{Context, ensure};
use awpd_proto::sensor::{ImageFormat, Layout};
use indicatif::ProgressBar;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::Path;

const DEFAULT_FPS: u64 = 30;
/// LeRobot's own defaults.
const FILE_MB: usize = 100;
const FILES_PER_CHUNK: u64 = 1000;
/// An image's statistics come from one frame in this many, and one pixel in that many.
const IMAGE_STRIDES: (u64, usize) = (100, 61);

type Row = Vec<(String, Cell)>;

/// A table that is made when its first row comes.
#[derive(Default)]
struct Rows(Option<Table>);

impl Rows {
    fn push(&mut self, path: &Path, row: Row, index: Option<&str>) -> anyhow::Result<()> {
        match &mut self.0 {
            Some(table) => table.push(row.into_iter().map(|(_, cell)| cell))?,
            None => self.0 = Some(Table::create(path, row, index)?),
        }
        Ok(())
    }

    fn finish(&mut self) -> anyhow::Result<()> {
        Ok(self.0.take().map_or(Ok(()), Table::finish)?)
    }
}

fn integers<const N: usize>(named: [(&str, u64); N]) -> impl Iterator<Item = (String, Cell)> {
    named.into_iter().map(|(name, value)| (name.into(), Cell::Integer(value)))
}

struct Dataset<'d> {
    root: &'d Path,
    fps: u64,
    features: &'d Features,
    data: Rows,
    episodes: Rows,
    tasks: Rows,
    task_indices: HashMap<String, u64>,
    /// Of the episode that is being written: its task, and its first frame's index.
    episode: Option<(String, u64)>,
    file_count: u64,
    episode_count: u64,
    frame_count: u64,
    /// Of the state, the action, and each camera.
    statistics: Vec<Statistics>,
}

/// Returns what was written, in words.
pub fn write(
    recordings: &[Recording],
    out: &Path,
    fps: Option<u64>,
    action: Action,
    bar: &ProgressBar,
) -> anyhow::Result<String> {
    bar.set_length(
        2 * recordings.iter().map(|it| it.source.size_bytes()).sum::<anyhow::Result<u64>>()?,
    );
    let first = recordings.first().context("there is no recording")?;
    let tick_ms = first
        .bundle
        .settings
        .lockstep
        .map(|it| it.tick_ms)
        .filter(|ms| 1000_u64.is_multiple_of(*ms));
    let fps = fps.or(tick_ms.map(|ms| 1000 / ms)).unwrap_or(DEFAULT_FPS);
    write_whole(out, |root| {
        let features = frames::features(first, bar)?;
        let mut dataset = Dataset::new(root, fps, &features);
        for (index, recording) in recordings.iter().enumerate() {
            ensure!(
                index == 0 || frames::features(recording, bar)? == features,
                "{} has other robots or cameras than {}; name only sessions that are alike",
                recording.source,
                first.source
            );
            frames::cut(recording, &features, (fps, action), bar, |frame| dataset.add(frame))?;
        }
        dataset.finish()
    })
}

impl<'d> Dataset<'d> {
    fn new(root: &'d Path, fps: u64, features: &'d Features) -> Self {
        let widths =
            [features.names.len(); 2].into_iter().chain(features.cameras.keys().map(|_| 3));
        Self {
            root,
            fps,
            features,
            data: Rows::default(),
            episodes: Rows::default(),
            tasks: Rows::default(),
            task_indices: HashMap::new(),
            episode: None,
            file_count: 0,
            episode_count: 0,
            frame_count: 0,
            statistics: widths.map(Statistics::new).collect(),
        }
    }

    fn feature_keys(&self) -> impl Iterator<Item = String> + use<'d> {
        let cameras = self.features.cameras.keys().map(|id| format!("observation.images.{id}"));
        ["observation.state".into(), "action".into()].into_iter().chain(cameras)
    }

    fn add(&mut self, frame: Frame) -> anyhow::Result<()> {
        if frame.starts_episode {
            self.end_episode()?;
        }
        self.count(&frame)?;
        let Frame { task, state, action, images, .. } = frame;
        let task_index = self.task_index(&task)?;
        let frame_index = self.frame_count - self.episode.get_or_insert((task, self.frame_count)).1;
        let cells = [state, action]
            .map(Cell::Floats)
            .into_iter()
            .chain(images.into_iter().map(Cell::Image));
        let mut row: Row = self.feature_keys().zip(cells).collect();
        row.push(("timestamp".into(), Cell::Float((frame_index as f64 / self.fps as f64) as f32)));
        row.extend(integers([
            ("frame_index", frame_index),
            ("episode_index", self.episode_count),
            ("index", self.frame_count),
            ("task_index", task_index),
        ]));
        self.frame_count += 1;
        let (chunk, file) = (self.file_count / FILES_PER_CHUNK, self.file_count % FILES_PER_CHUNK);
        self.data.push(
            &self.root.join(format!("data/chunk-{chunk:03}/file-{file:03}.parquet")),
            row,
            None,
        )
    }

    fn count(&mut self, frame: &Frame) -> anyhow::Result<()> {
        self.statistics[0].add(&frame.state);
        self.statistics[1].add(&frame.action);
        let cameras =
            self.features.cameras.iter().zip(&frame.images).zip(&mut self.statistics[2..]);
        for (((id, layout), jpeg), statistics) in
            cameras.filter(|_| self.frame_count.is_multiple_of(IMAGE_STRIDES.0))
        {
            let [height, width] = size(layout);
            let rgb = Layout::Image { format: ImageFormat::Rgb8, width, height };
            let mut pixels = vec![0; rgb.max_data_bytes()];
            rgb.decode_jpeg(jpeg, &mut pixels)
                .with_context(|| format!("an image of {id} cannot be decoded"))?;
            let sampled = pixels.as_chunks::<3>().0.iter().step_by(IMAGE_STRIDES.1);
            sampled.for_each(|pixel| statistics.add(&pixel.map(|level| f32::from(level) / 255.0)));
        }
        Ok(())
    }

    fn task_index(&mut self, task: &str) -> anyhow::Result<u64> {
        const INDEX: &str = "__index_level_0__";
        if !self.task_indices.contains_key(task) {
            let index = self.task_indices.len() as u64;
            let row =
                integers([("task_index", index)]).chain([(INDEX.into(), Cell::Text(task.into()))]);
            self.tasks.push(&self.root.join("meta/tasks.parquet"), row.collect(), Some(INDEX))?;
            self.task_indices.insert(task.into(), index);
        }
        Ok(self.task_indices[task])
    }

    fn end_episode(&mut self) -> anyhow::Result<()> {
        let Some((task, first)) = self.episode.take() else { return Ok(()) };
        let row = integers([
            ("episode_index", self.episode_count),
            ("length", self.frame_count - first),
            ("data/chunk_index", self.file_count / FILES_PER_CHUNK),
            ("data/file_index", self.file_count % FILES_PER_CHUNK),
            ("dataset_from_index", first),
            ("dataset_to_index", self.frame_count),
            ("meta/episodes/chunk_index", 0),
            ("meta/episodes/file_index", 0),
        ]);
        let row = row.chain([("tasks".into(), Cell::Texts(task))]).collect();
        self.episodes.push(
            &self.root.join("meta/episodes/chunk-000/file-000.parquet"),
            row,
            None,
        )?;
        self.episode_count += 1;
        if self.data.0.as_ref().is_some_and(|table| table.size_bytes() >= FILE_MB << 20) {
            self.data.finish()?;
            self.file_count += 1;
        }
        Ok(())
    }

    fn info(&self) -> Value {
        let names = &self.features.names;
        let vector = json!({"dtype": "float32", "shape": [names.len()], "names": names});
        let images = self.features.cameras.values().map(|layout| {
            let [height, width] = size(layout);
            json!({"dtype": "image", "shape": [height, width, 3], "names": ["height", "width", "channels"]})
        });
        let mut features: Value =
            self.feature_keys().zip([vector.clone(), vector].into_iter().chain(images)).collect();
        for key in ["timestamp", "frame_index", "episode_index", "index", "task_index"] {
            let dtype = if key == "timestamp" { "float32" } else { "int64" };
            features[key] = json!({"dtype": dtype, "shape": [1], "names": null});
        }
        json!({
            "codebase_version": "v3.0",
            "robot_type": "awpd",
            "total_episodes": self.episode_count,
            "total_frames": self.frame_count,
            "total_tasks": self.task_indices.len(),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": FILE_MB,
            "video_files_size_in_mb": 2 * FILE_MB,
            "fps": self.fps,
            "splits": {"train": format!("0:{}", self.episode_count)},
            "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
            "video_path": null,
            "features": features,
        })
    }

    fn finish(mut self) -> anyhow::Result<String> {
        self.end_episode()?;
        ensure!(
            self.frame_count > 0,
            "no session held all its robots for two frames; record a longer one, or raise --fps"
        );
        [&mut self.data, &mut self.episodes, &mut self.tasks]
            .into_iter()
            .try_for_each(Rows::finish)?;
        std::fs::write(self.root.join("meta/info.json"), format!("{:#}\n", self.info()))?;
        let summary = format!(
            "{} episodes, {} frames at {} fps",
            self.episode_count, self.frame_count, self.fps
        );
        let keys = self.feature_keys();
        let figures = self.statistics.into_iter().enumerate().map(|(index, statistics)| {
            statistics.finish(if index < 2 { Value::from } else { |figure| json!([[figure]]) })
        });
        std::fs::write(
            self.root.join("meta/stats.json"),
            format!("{:#}\n", keys.zip(figures).collect::<Value>()),
        )?;
        Ok(summary)
    }
}

fn size(layout: &Layout) -> [u16; 2] {
    if let Layout::Image { width, height, .. } = *layout { [height, width] } else { [0; 2] }
}
