//! From a camera's pixel format to a sensor's.

use anyhow::{Context, ensure};
use awpd_bus::{ImageFormat, Layout};

pub type Fourcc = [u8; 4];

/// The camera formats that can give this one, the cheapest first.
pub fn sources(format: ImageFormat) -> &'static [&'static Fourcc] {
    match format {
        ImageFormat::Rgb8 => &[b"RGB3", b"YUYV", b"MJPG"],
        ImageFormat::Bgr8 => &[b"BGR3", b"YUYV", b"MJPG"],
        ImageFormat::Mono16 => &[b"Y16 ", b"Z16 "],
        ImageFormat::Jpeg => &[b"MJPG", b"JPEG"],
        ImageFormat::Depth32f => &[],
    }
}

/// Fills `frame`, or fails if the capture is damaged.
pub fn convert(
    capture: &[u8],
    fourcc: Fourcc,
    stride_bytes: usize,
    layout: &Layout,
    frame: &mut [u8],
) -> anyhow::Result<()> {
    let (false, &Layout::Image { format, width, .. }) = (fourcc == *b"MJPG", layout) else {
        return layout.decode_jpeg(capture, frame).context("the image cannot be decoded");
    };
    let (is_bgr, width) = (format == ImageFormat::Bgr8, usize::from(width));
    let row_bytes = width * format.pixel_bytes();
    let captured_row_bytes = if fourcc == *b"YUYV" { width * 2 } else { row_bytes };
    let (stride_bytes, rows) = (stride_bytes.max(captured_row_bytes), frame.len() / row_bytes);
    ensure!(
        capture.len() >= stride_bytes * (rows - 1) + captured_row_bytes,
        "the image is cut short"
    );
    for (to, from) in frame.chunks_exact_mut(row_bytes).zip(capture.chunks(stride_bytes)) {
        if fourcc != *b"YUYV" {
            to.copy_from_slice(&from[..row_bytes]);
            continue;
        }
        for (pair, &[first, u, second, v]) in
            to.as_chunks_mut::<6>().0.iter_mut().zip(from.as_chunks().0)
        {
            let pixel = |y| {
                let [red, green, blue] = rgb(y, u, v);
                if is_bgr { [blue, green, red] } else { [red, green, blue] }
            };
            pair.copy_from_slice([pixel(first), pixel(second)].as_flattened());
        }
    }
    Ok(())
}

/// BT.601 in its limited range, which is what V4L2 assumes of a webcam.
fn rgb(y: u8, u: u8, v: u8) -> [u8; 3] {
    let (luma, u, v) = (298 * (i32::from(y) - 16) + 128, i32::from(u) - 128, i32::from(v) - 128);
    [luma + 409 * v, luma - 100 * u - 208 * v, luma + 516 * u]
        .map(|value| (value >> 8).clamp(0, 255) as u8)
}
