//! What a sensor's frames hold. A [`Layout`] serialises as the fields of its channel's schema.

use serde::{Deserialize, Serialize};
use std::fmt;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// A frame of a 4K camera fits.
pub const MAX_DATA_BYTES: usize = 32 << 20;
pub const MAX_RANK: usize = 6;
const POINT_BYTES: usize = 12;
/// For a JPEG's tables and comments.
const JPEG_SLACK_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageFormat {
    Rgb8,
    Bgr8,
    Mono16,
    Depth32f,
    Jpeg,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Uint8,
    Uint16,
    Int16,
    Int32,
    Int64,
    Float16,
    Float32,
    Float64,
}

/// Numbers are little-endian, and rows have no padding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Layout {
    Image {
        format: ImageFormat,
        width: u16,
        height: u16,
    },
    /// Up to so many points, each three `f32`, in metres.
    PointCloud {
        max_points: u32,
    },
    Tensor {
        dtype: Dtype,
        shape: Vec<u32>,
    },
}

impl ImageFormat {
    /// For a JPEG, once it is decoded.
    pub fn pixel_bytes(self) -> usize {
        match self {
            Self::Rgb8 | Self::Bgr8 | Self::Jpeg => 3,
            Self::Mono16 => 2,
            Self::Depth32f => 4,
        }
    }
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::Uint8 => 1,
            Self::Uint16 | Self::Int16 | Self::Float16 => 2,
            Self::Int32 | Self::Float32 => 4,
            Self::Int64 | Self::Float64 => 8,
        }
    }
}

impl Layout {
    pub fn modality(&self) -> &'static str {
        match self {
            Self::Image { format: ImageFormat::Jpeg, .. } => "image/jpeg",
            Self::Image { .. } => "image/raw",
            Self::PointCloud { .. } => "pointcloud/xyz32",
            Self::Tensor { .. } => "tensor/raw",
        }
    }

    pub fn is_jpeg(&self) -> bool {
        matches!(self, Self::Image { format: ImageFormat::Jpeg, .. })
    }

    /// The layout of a colour image once it is encoded. JPEG would falsify any other.
    pub fn as_jpeg(&self) -> Option<Self> {
        let &Self::Image { format: ImageFormat::Rgb8 | ImageFormat::Bgr8, width, height } = self
        else {
            return None;
        };
        Some(Self::Image { format: ImageFormat::Jpeg, width, height })
    }

    /// Fills `pixels` from a JPEG of this image's size: as `bgr8` if that is its format, else as `rgb8`.
    pub fn decode_jpeg(&self, jpeg: &[u8], pixels: &mut [u8]) -> Option<()> {
        let &Self::Image { format, width, height } = self else { return None };
        let order = if format == ImageFormat::Bgr8 { ColorSpace::BGR } else { ColorSpace::RGB };
        let options = DecoderOptions::default().jpeg_set_out_colorspace(order);
        let options = options.set_max_width(width.into()).set_max_height(height.into());
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(jpeg), options);
        decoder
            .decode_headers()
            .ok()
            .filter(|()| decoder.output_buffer_size() == Some(pixels.len()))?;
        decoder.decode_into(pixels).ok()
    }

    pub fn max_data_bytes(&self) -> usize {
        self.decoded_bytes() + if self.is_jpeg() { JPEG_SLACK_BYTES } else { 0 }
    }

    pub fn decoded_bytes(&self) -> usize {
        match self {
            Self::Image { format, width, height } => {
                usize::from(*width) * usize::from(*height) * format.pixel_bytes()
            }
            Self::PointCloud { max_points } => *max_points as usize * POINT_BYTES,
            Self::Tensor { dtype, shape } => {
                shape.iter().fold(dtype.bytes(), |bytes, len| bytes.saturating_mul(*len as usize))
            }
        }
    }

    pub fn max_payload_bytes(&self) -> usize {
        self.payload_prefix().len() + self.max_data_bytes()
    }

    /// Whether `data` can be one frame.
    pub fn admits(&self, data: &[u8]) -> bool {
        let fits = data.len() <= self.max_data_bytes();
        match self {
            Self::PointCloud { .. } => fits && data.len().is_multiple_of(POINT_BYTES),
            _ if self.is_jpeg() => fits && data.starts_with(&[0xff, 0xd8]),
            _ => data.len() == self.max_data_bytes(),
        }
    }

    /// What comes before the data in a payload. AWP gives a tensor a header, and leaves its form open.
    pub fn payload_prefix(&self) -> Vec<u8> {
        let Self::Tensor { dtype, shape } = self else { return Vec::new() };
        let mut prefix = name(dtype).into_bytes();
        prefix.resize(8, 0);
        let words = [shape.len() as u32].into_iter().chain(shape.iter().copied());
        prefix.extend(words.flat_map(|word| u64::from(word).to_le_bytes()));
        prefix
    }
}

fn name(variant: &impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// Such as `rgb8 1280x720`, `xyz32 50000` or `float32 2x6`. Every sample on the bus carries this text.
impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Image { format, width, height } => {
                write!(formatter, "{} {width}x{height}", name(format))
            }
            Self::PointCloud { max_points } => write!(formatter, "xyz32 {max_points}"),
            Self::Tensor { dtype, shape } => {
                let lens: Vec<_> = shape.iter().map(u32::to_string).collect();
                write!(formatter, "{} {}", name(dtype), lens.join("x"))
            }
        }
    }
}
