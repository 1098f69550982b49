//! Values that check themselves while the file is parsed, so that an error shows their line.

use serde::Deserialize;

/// A whole number in a range. `200.0` reads as `200`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Whole<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> TryFrom<f64> for Whole<MIN, MAX> {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        let fits = value.fract() == 0.0 && (MIN as f64..=MAX as f64).contains(&value);
        fits.then_some(Self(value as u64))
            .ok_or_else(|| format!("give a whole number from {MIN} to {MAX}"))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Finite(pub f64);

impl TryFrom<f64> for Finite {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        (value.abs() <= 1e6).then_some(Self(value)).ok_or("give a number within ±1e6")
    }
}

/// A limit. None may be infinite.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Positive(pub f64);

impl TryFrom<f64> for Positive {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        (1e-4..=1e6)
            .contains(&value)
            .then_some(Self(value))
            .ok_or("give a number from 0.0001 to 1e6")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Vec<Vec<Finite>>")]
pub struct Corners(pub [[f64; 3]; 2]);

impl TryFrom<Vec<Vec<Finite>>> for Corners {
    type Error = &'static str;

    fn try_from(corners: Vec<Vec<Finite>>) -> Result<Self, Self::Error> {
        let corner = |values: &Vec<Finite>| {
            <[Finite; 3]>::try_from(&values[..]).ok().map(|xyz| xyz.map(|value| value.0))
        };
        match corners.iter().map(corner).collect::<Vec<_>>()[..] {
            [Some(min), Some(max)] if min.iter().zip(max).all(|(min, max)| max - min >= 0.01) => {
                Ok(Self([min, max]))
            }
            _ => Err(
                "give [[x, y, z], [x, y, z]]: the lowest corner, then one at least 0.01 m higher on each axis",
            ),
        }
    }
}

/// A name as AWP allows it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let valid = name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.:-".contains(letter));
        valid
            .then_some(Self(name))
            .ok_or("give up to 64 letters, digits and _ . : - that start with a letter or _")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Rate(pub f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate_hz: f64) -> Result<Self, Self::Error> {
        (0.1..=1000.0)
            .contains(&rate_hz)
            .then_some(Self(rate_hz))
            .ok_or("give a rate from 0.1 to 1000")
    }
}
