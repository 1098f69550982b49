//! A source that needs no hardware. `docs/sensors.md` says what each format shows.

use awpd_bus::{ImageFormat, Layout, Publisher, now_ns};
use awpd_os::clock::sleep_until;
use awpd_world::Sensor;
use jpeg_encoder::{ColorType, Encoder};
use std::sync::atomic::{AtomicBool, Ordering};

const BARS: [[u8; 3]; 8] = [
    [255, 255, 255],
    [255, 255, 0],
    [0, 255, 255],
    [0, 255, 0],
    [255, 0, 255],
    [255, 0, 0],
    [0, 0, 255],
    [0, 0, 0],
];
const SLEEP_MAX_NS: u64 = 100_000_000;

pub fn run(sensor: &Sensor, publisher: &Publisher, ending: &AtomicBool) -> anyhow::Result<()> {
    let (period_ns, mut due_ns, mut count) = ((1e9 / sensor.rate_hz) as u64, now_ns(), 0);
    let picture = picture(&sensor.layout);
    while !ending.load(Ordering::Relaxed) {
        let now = now_ns();
        if now < due_ns {
            sleep_until(due_ns.min(now + SLEEP_MAX_NS));
            continue;
        }
        (due_ns, count) = ((due_ns + period_ns).max(now), count + 1);
        match sensor.layout {
            Layout::Image { format: ImageFormat::Jpeg, width, height } => {
                let (mut pixels, mut jpeg) = (picture.clone(), Vec::new());
                draw(&sensor.layout, &picture, count, &mut pixels);
                Encoder::new(&mut jpeg, sensor.jpeg_quality.min(90)).encode(
                    &pixels,
                    width,
                    height,
                    ColorType::Rgb,
                )?;
                publisher.publish(now_ns(), &jpeg)?;
            }
            _ => {
                let mut frame = publisher.loan(picture.len())?;
                draw(&sensor.layout, &picture, count, &mut frame);
                frame.send(now_ns())?;
            }
        }
    }
    Ok(())
}

/// The lower half of an image scrolls sideways. Any other frame is the same each time.
fn draw(layout: &Layout, picture: &[u8], count: usize, frame: &mut [u8]) {
    let &Layout::Image { format, width, height } = layout else {
        return frame.copy_from_slice(picture);
    };
    let (width, half) = (usize::from(width), usize::from(height) / 2);
    let row_bytes = width * format.pixel_bytes();
    for (y, (to, from)) in
        frame.chunks_exact_mut(row_bytes).zip(picture.chunks_exact(row_bytes)).enumerate()
    {
        let shift = if y < half { 0 } else { 4 * count % width * format.pixel_bytes() };
        to[..row_bytes - shift].copy_from_slice(&from[shift..]);
        to[row_bytes - shift..].copy_from_slice(&from[..shift]);
    }
}

fn picture(layout: &Layout) -> Vec<u8> {
    match *layout {
        Layout::Image { format, width, height } => {
            let (width, height, mut picture) = (u32::from(width), u32::from(height), Vec::new());
            for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
                // Rings that get ever finer give an encoder about as much to do as a real scene.
                let ring =
                    ((f64::from(x).powi(2) + f64::from(y).powi(2)) / 4000.0).sin() * 100.0 + 128.0;
                let [red, green, blue] =
                    if y < height / 2 { BARS[(x * 8 / width) as usize] } else { [ring as u8; 3] };
                match format {
                    ImageFormat::Rgb8 | ImageFormat::Jpeg => picture.extend([red, green, blue]),
                    ImageFormat::Bgr8 => picture.extend([blue, green, red]),
                    ImageFormat::Mono16 => picture.extend((u16::from(green) * 257).to_le_bytes()),
                    ImageFormat::Depth32f => {
                        picture.extend((1.0 + f32::from(green) / 255.0).to_le_bytes())
                    }
                }
            }
            picture
        }
        Layout::PointCloud { max_points } => {
            let on_circle =
                |index| (index as f32 / max_points as f32 * std::f32::consts::TAU).sin_cos();
            (0..max_points)
                .map(on_circle)
                .flat_map(|(y, x)| [x, y, 0.0])
                .flat_map(f32::to_le_bytes)
                .collect()
        }
        Layout::Tensor { .. } => vec![0; layout.max_data_bytes()],
    }
}
