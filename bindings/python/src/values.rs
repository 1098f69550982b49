//! Numbers from whatever a policy holds them in.

use crate::errors::invalid;
use arrayvec::ArrayVec;
use awpd_client::MAX_JOINTS;
use numpy::{AllowTypeChange, PyArray1, PyArrayLikeDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyMapping;
use std::time::Duration;

pub type Given<'a, 'py> = &'a Bound<'py, PyAny>;

/// A value for each joint.
pub type Row = ArrayVec<f64, MAX_JOINTS>;

/// The values row by row, and their shape.
fn shaped(name: &str, given: Given) -> PyResult<(Vec<f64>, Vec<usize>)> {
    match given.extract::<PyArrayLikeDyn<f64, AllowTypeChange>>() {
        Ok(array) => Ok((array.as_array().iter().copied().collect(), array.shape().into())),
        Err(error) if error.is_instance_of::<PyException>(given.py()) => {
            Err(invalid(format!("{name} is not numbers ({error}); give a numpy array or a list")))
        }
        Err(interrupt) => Err(interrupt),
    }
}

fn misshapen(name: &str, shape: &[usize], wanted: impl std::fmt::Display) -> PyErr {
    invalid(format!("{name} has the shape {shape:?}; give {wanted}"))
}

pub fn number(name: &str, given: Given) -> PyResult<f64> {
    given.extract().or_else(|_: PyErr| match shaped(name, given)? {
        (values, _) if values.len() == 1 => Ok(values[0]),
        (_, shape) => Err(misshapen(name, &shape, "one number")),
    })
}

/// AWP's integers have 53 bits.
pub fn whole(name: &str, given: Given) -> PyResult<u64> {
    let whole = given.extract().ok().filter(|value| *value < 1 << 53);
    whole.ok_or_else(|| {
        invalid(format!("{name} is {given:?}; give a whole number from 0 to 2**53 - 1"))
    })
}

pub fn duration(name: &str, seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| invalid(format!("{name} is {seconds}; give seconds, from 0 up")))
}

pub fn vector(name: &str, given: Given, length: usize) -> PyResult<Vec<f64>> {
    match shaped(name, given)? {
        (values, shape) if shape == [length] => Ok(values),
        (_, shape) => Err(misshapen(name, &shape, format_args!("{length} numbers"))),
    }
}

pub fn fixed<const N: usize>(name: &str, given: Given) -> PyResult<[f64; N]> {
    let values = vector(name, given, N)?;
    Ok(std::array::from_fn(|index| values[index]))
}

/// One value for each of `joints`: in their order, or by name.
#[inline]
pub fn per_joint(name: &str, given: Given, joints: &[String]) -> PyResult<Row> {
    // A fast policy's own arrays, without the general conversion's bookkeeping.
    if let Ok(array) = given.cast_exact::<PyArray1<f64>>()
        && array.len() == joints.len()
        && let Some(values) = (0..joints.len()).map(|index| array.get_owned(index)).collect()
    {
        return Ok(values);
    }
    any_per_joint(name, given, joints)
}

#[cold]
fn any_per_joint(name: &str, given: Given, joints: &[String]) -> PyResult<Row> {
    let values = match given.cast::<PyMapping>() {
        Ok(named) => by_name(name, named, joints),
        Err(_) => vector(name, given, joints.len()),
    };
    values.map(Row::from_iter)
}

/// As [`per_joint`], or one number for all.
pub fn gains(name: &str, given: Given, joints: &[String]) -> PyResult<Row> {
    given
        .extract()
        .map(|gain| joints.iter().map(|_| gain).collect())
        .or_else(|_: PyErr| per_joint(name, given, joints))
}

fn by_name(name: &str, named: &Bound<PyMapping>, joints: &[String]) -> PyResult<Vec<f64>> {
    let refusal = |joint: &str, why| {
        invalid(format!("in {name}, joint {joint:?} is {why}; name each of {joints:?}"))
    };
    for key in named.keys()? {
        if !joints.contains(&key.to_string()) {
            return Err(refusal(&key.to_string(), "unknown"));
        }
    }
    let value = |joint: &String| {
        number(joint, &named.get_item(joint).map_err(|_| refusal(joint, "missing"))?)
    };
    joints.iter().map(value).collect()
}

/// One point after another, and their number.
pub fn points(given: Given, joints: usize) -> PyResult<(Vec<f64>, usize)> {
    let (values, shape) = shaped("q", given)?;
    match shape[..] {
        [count, width] if width == joints => Ok((values, count)),
        _ => Err(misshapen("q", &shape, format_args!("[points, {joints}]"))),
    }
}
