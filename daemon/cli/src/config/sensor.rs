//! The `[[sensor]]` tables.

use super::values::{Name, Rate, Whole};
use super::{RobotConfig, Source};
use awpd_proto::sensor::{Dtype, ImageFormat, Layout, MAX_DATA_BYTES, MAX_RANK};
use awpd_world::{EmbodimentKind, Sensor};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};
use toml::Spanned;

const SENSORS_MAX: usize = awpd_shm_layout::MAX_SENSOR_CHANNELS / 2;
const FORMATS: &str = "`format` is rgb8, bgr8, mono16, depth32f or jpeg, with `width` and \
    `height`; xyz32, with `max_points` and `frame`; or uint8, uint16, int16, int32, int64, float16, \
    float32 or float64, with a `shape` of 1 to 6 lengths";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SensorTable {
    id: Spanned<Name>,
    format: Spanned<String>,
    width: Option<Whole<1, 65535>>,
    height: Option<Whole<1, 65535>>,
    max_points: Option<Whole<1, 100_000_000>>,
    shape: Option<Vec<Whole<1, 100_000_000>>>,
    rate_hz: Option<Rate>,
    stale_after_ms: Option<Spanned<Whole<20, 600_000>>>,
    jpeg_quality: Option<Whole<1, 100>>,
    embodiment: Option<Spanned<String>>,
    frame: Option<Spanned<String>>,
}

impl SensorTable {
    fn layout(&self) -> Option<Layout> {
        let format: StrDeserializer<Error> = self.format.get_ref().as_str().into_deserializer();
        match (self.width, self.height, self.max_points, &self.shape) {
            (Some(width), Some(height), None, None) => Some(Layout::Image {
                format: ImageFormat::deserialize(format).ok()?,
                width: width.0 as u16,
                height: height.0 as u16,
            }),
            (None, None, Some(points), None)
                if self.format.get_ref() == "xyz32" && self.frame.is_some() =>
            {
                Some(Layout::PointCloud { max_points: points.0 as u32 })
            }
            (None, None, None, Some(shape)) if (1..=MAX_RANK).contains(&shape.len()) => {
                Some(Layout::Tensor {
                    dtype: Dtype::deserialize(format).ok()?,
                    shape: shape.iter().map(|len| len.0 as u32).collect(),
                })
            }
            _ => None,
        }
    }
}

pub fn resolve(
    source: &Source,
    tables: &[SensorTable],
    robots: &[RobotConfig],
) -> anyhow::Result<Vec<Sensor>> {
    if let Some(extra) = tables.get(SENSORS_MAX) {
        return Err(source
            .error(extra.id.span(), format!("one daemon serves {SENSORS_MAX} sensors at most")));
    }
    let embodiments: Vec<_> = robots.iter().map(|robot| robot.embodiment.clone()).collect();
    let mut sensors = Vec::new();
    for table in tables {
        sensors.push(sensor(source, table, &embodiments)?);
        let mut names: Vec<_> = awpd_world::channels(&embodiments, &sensors)
            .into_iter()
            .map(|channel| channel.name)
            .collect();
        names.sort_unstable();
        let (id, others) = (&table.id.get_ref().0, &sensors[..sensors.len() - 1]);
        if names.windows(2).any(|pair| pair[0] == pair[1])
            || id.starts_with("awp.")
            || others.iter().any(|other| other.id == *id)
        {
            return Err(source.error(
                table.id.span(),
                format!("{id:?} or its JPEG channel's name is taken; choose another `id`"),
            ));
        }
    }
    Ok(sensors)
}

fn sensor(
    source: &Source,
    table: &SensorTable,
    embodiments: &[awpd_world::Embodiment],
) -> anyhow::Result<Sensor> {
    let layout = table.layout().ok_or_else(|| source.error(table.format.span(), FORMATS))?;
    if layout.max_data_bytes() > MAX_DATA_BYTES {
        return Err(source.error(
            table.format.span(),
            format!("a frame of `{layout}` is over 32 MiB; make it smaller"),
        ));
    }
    let place_in = |given: &Option<Spanned<String>>, known: Vec<String>| {
        let place = |given: &Spanned<String>| {
            let place = known.iter().position(|name| name == given.get_ref());
            place.ok_or_else(|| {
                source.error(
                    given.span(),
                    format!("there is no {:?}; choose from {known:?}", given.get_ref()),
                )
            })
        };
        given.as_ref().map(place).transpose()
    };
    let arms = embodiments.iter().filter(|arm| arm.kind == EmbodimentKind::Arm);
    let frames: std::collections::BTreeSet<_> =
        arms.flat_map(|arm| arm.frames()).chain(["world".into()]).collect();
    place_in(&table.frame, frames.into_iter().collect())?;
    let rate_hz = table.rate_hz.map_or(30.0, |rate| rate.0);
    let period_ms = (1000.0 / rate_hz).ceil() as u64;
    if let Some(short) = table.stale_after_ms.as_ref().filter(|ms| ms.get_ref().0 <= period_ms) {
        return Err(source.error(
            short.span(),
            format!("`stale_after_ms` must be over the period of {period_ms} ms"),
        ));
    }
    Ok(Sensor {
        id: table.id.get_ref().0.clone(),
        layout,
        rate_hz,
        stale_after_ms: table
            .stale_after_ms
            .as_ref()
            .map_or((3 * period_ms).max(500), |ms| ms.get_ref().0),
        jpeg_quality: table.jpeg_quality.map_or(85, |quality| quality.0 as u8),
        robot: place_in(
            &table.embodiment,
            embodiments.iter().map(|robot| robot.id.clone()).collect(),
        )?,
        frame: table.frame.as_ref().map(|frame| frame.get_ref().clone()),
    })
}
