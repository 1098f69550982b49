//! Reductions of joint vectors, in a shape that compiles to vector instructions.
//!
//! nalgebra's own, and its iterators, take one value at a time, at several times the cost.

use nalgebra::SVector;

/// One value for each of `N` joints. `N` is a power of two.
pub type Lanes<const N: usize> = SVector<f64, N>;

/// Most arms have no more joints than this, and need only half of each vector.
pub const NARROW: usize = 8;

/// Cut short, or padded with zeros.
#[inline]
pub fn resized<const N: usize, const M: usize>(values: &Lanes<N>) -> Lanes<M> {
    std::array::from_fn(|lane| if lane < N { values[lane] } else { 0.0 }).into()
}

/// Halves the vector until one value is left.
#[inline]
fn reduce<const N: usize>(values: Lanes<N>, join: impl Fn(f64, f64) -> f64) -> f64 {
    const { assert!(N.is_power_of_two()) };
    let mut values: [f64; N] = values.into();
    for level in (0..N.ilog2()).rev() {
        let half = 1 << level;
        for lane in 0..half {
            values[lane] = join(values[lane], values[lane + half]);
        }
    }
    values[0]
}

/// One instruction, where `f64::max` spends four on NaN. With a NaN, it is `b`.
#[inline]
pub fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline]
pub fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// The greatest magnitude. It is no way to find a NaN.
#[inline]
pub fn largest<const N: usize>(values: &Lanes<N>) -> f64 {
    reduce(values.abs(), greater)
}

#[inline]
pub fn dot<const N: usize>(a: &Lanes<N>, b: &Lanes<N>) -> f64 {
    reduce(a.component_mul(b), |a, b| a + b)
}

/// Whether no magnitude is over its limit, and none is NaN.
#[inline]
pub fn within<const N: usize>(values: &Lanes<N>, limits: &Lanes<N>) -> bool {
    (0..N).fold(true, |holds, lane| holds & (values[lane].abs() <= limits[lane]))
}
