//! A V4L2 camera as a sensor.

use super::pixels::{self, Fourcc};
use anyhow::{Context, bail, ensure};
use awpd_bus::{Layout, Publisher, now_ns};
use awpd_world::Sensor;
use linuxvideo::format::{PixFormat, PixelFormat};
use linuxvideo::stream::ReadStream;
use linuxvideo::{Device, Fract};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// Past the sensor's own period, after which the camera is opened afresh.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

struct Camera {
    stream: ReadStream,
    fourcc: Fourcc,
    stride_bytes: usize,
}

/// A camera that cannot be opened at first is an error. One that is unplugged later is waited for.
pub fn run(
    device: &Path,
    sensor: &Sensor,
    publisher: &Publisher,
    ending: &AtomicBool,
) -> anyhow::Result<()> {
    let open = || Camera::open(device, sensor).with_context(|| format!("camera {device:?}"));
    let mut camera = Some(open()?);
    while !ending.load(Ordering::Relaxed) {
        match camera.take().map(|camera| camera.stream_to(publisher, sensor, ending)) {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                tracing::warn!("camera {device:?} has failed, and is waited for: {error:#}")
            }
            None => {
                std::thread::sleep(RETRY_INTERVAL);
                camera = open().ok();
            }
        }
    }
    Ok(())
}

impl Camera {
    fn open(path: &Path, sensor: &Sensor) -> anyhow::Result<Self> {
        let Layout::Image { format, width, height } = sensor.layout else {
            bail!("{} is no image; declare a format such as rgb8", sensor.id)
        };
        let mut offers = Vec::new();
        for &&fourcc in pixels::sources(format) {
            let device = Device::open(path).context(
                "give a V4L2 device that this user may open, as a member of the group `video` may",
            )?;
            let wanted =
                PixFormat::new(width.into(), height.into(), PixelFormat::from_fourcc(fourcc));
            // A driver does not refuse what it lacks. It sets the nearest that it has.
            let capture =
                device.video_capture(wanted).context("it is in use, or captures no video")?;
            let got = capture.format();
            let interval =
                capture.set_frame_interval(Fract::new(1000, (sensor.rate_hz * 1000.0) as u32));
            let rate_hz =
                interval.map_or(sensor.rate_hz, |interval| 1.0 / f64::from(interval.as_f32()));
            if (got.pixel_format(), got.width(), got.height())
                == (PixelFormat::from_fourcc(fourcc), width.into(), height.into())
                && rate_hz > 0.95 * sensor.rate_hz
            {
                let stride_bytes = got.bytes_per_line() as usize;
                return Ok(Self { stream: capture.into_stream()?, fourcc, stride_bytes });
            }
            offers.push(format!(
                "{} {}x{} at {rate_hz:.0} Hz",
                got.pixel_format(),
                got.width(),
                got.height()
            ));
        }
        offers.dedup();
        bail!(
            "it cannot give `{}` at {} Hz; the nearest are {offers:?}, so change the [[sensor]]",
            sensor.layout,
            sensor.rate_hz
        )
    }

    fn stream_to(
        mut self,
        publisher: &Publisher,
        sensor: &Sensor,
        ending: &AtomicBool,
    ) -> anyhow::Result<()> {
        let (mut heard, fd) = (Instant::now(), self.stream.as_fd().try_clone_to_owned()?);
        while !ending.load(Ordering::Relaxed) {
            ensure!(
                heard.elapsed() < SILENCE_MAX + Duration::from_secs_f64(1.0 / sensor.rate_hz),
                "it gives no usable frame"
            );
            if !poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&POLL_INTERVAL))
                .is_ok_and(|ready| ready > 0)
            {
                continue;
            }
            let published = self.stream.dequeue(|capture| {
                // Some drivers estimate their stamps, and run ahead.
                let captured_ns =
                    awpd_os::video::capture_time_ns(fd.as_fd()).unwrap_or(u64::MAX).min(now_ns());
                let publish = || {
                    ensure!(!capture.is_error(), "the driver has marked it as damaged");
                    if sensor.layout.is_jpeg() {
                        return Ok(publisher.publish(captured_ns, &capture)?);
                    }
                    let mut frame = publisher.loan(sensor.layout.max_data_bytes())?;
                    pixels::convert(
                        &capture,
                        self.fourcc,
                        self.stride_bytes,
                        &sensor.layout,
                        &mut frame,
                    )?;
                    Ok(frame.send(captured_ns)?)
                };
                Ok(publish())
            })?;
            // USB cameras damage a frame now and then. It is left out.
            if published.is_ok() {
                heard = Instant::now();
            }
        }
        Ok(())
    }
}
