//! Sines and cosines of several angles at once, which is most of the kinematics' work.
//!
//! A replay needs the same bits on every machine, which vector libraries do not promise, and `libm`
//! takes one angle at a time. This is plain arithmetic with no branch, so the compiler vectorises it.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

pub const LANES: usize = 8;

/// Adding this rounds to a whole number, and leaves that in the lowest bits.
const ROUNDER: f64 = (3_u64 << 51) as f64;
/// A quarter turn in three parts. The first two stay exact when multiplied by up to 2^20.
const QUARTER_RAD: [f64; 3] = {
    let coarse = f64::from_bits(FRAC_PI_2.to_bits() >> 20 << 20);
    [coarse, FRAC_PI_2 - coarse, 6.123233995736766e-17]
};
/// Taylor's coefficient of each power: the even ones are the cosine's, the odd ones the sine's.
const TAYLOR: [f64; 18] = {
    let (mut terms, mut factorial, mut power) = ([1.0; 18], 1.0, 1);
    while power < terms.len() {
        factorial *= if power % 2 == 0 { -(power as f64) } else { power as f64 };
        terms[power] = 1.0 / factorial;
        power += 1;
    }
    terms
};

/// Each is right to its last bit or two, up to a million radians.
pub fn sin_cos(angles_rad: &[f64; LANES]) -> ([f64; LANES], [f64; LANES]) {
    let (mut sines, mut cosines) = ([0.0; LANES], [0.0; LANES]);
    for lane in 0..LANES {
        let rounded = angles_rad[lane] * FRAC_2_PI + ROUNDER;
        let (quarters, quadrant) = (rounded - ROUNDER, rounded.to_bits());
        let x = QUARTER_RAD.iter().fold(angles_rad[lane], |left, part| left - quarters * part);
        let series = |lowest: usize| {
            let terms = (0..7).rev().map(|term| TAYLOR[lowest + 2 * term]);
            terms.fold(TAYLOR[lowest + 14], |sum, term| sum * (x * x) + term) * (x * x)
        };
        let (sin, cos) = ((x + x * series(3)).to_bits(), (1.0 + series(2)).to_bits());
        // Each quarter turn swaps the two, and flips one's sign.
        let swap = (sin ^ cos) & (quadrant & 1).wrapping_neg();
        sines[lane] = f64::from_bits(sin ^ swap ^ (quadrant & 2) << 62);
        cosines[lane] = f64::from_bits(cos ^ swap ^ (quadrant.wrapping_add(1) & 2) << 62);
    }
    (sines, cosines)
}

#[test]
fn they_agree_with_libm_from_tiny_angles_to_a_million_radians() {
    for step in 0..200_000 {
        let share = (f64::from(step) * 0.618_033_988_749_895).fract() * 2.0 - 1.0;
        let quarters = (share * 1000.0).round() * FRAC_PI_2;
        let angles =
            [share * 1e-9, share, share * 7.0, share * 1e3, share * 1e6, quarters, 0.0, 1.0];
        let (sines, cosines) = sin_cos(&angles);
        for (lane, angle) in angles.into_iter().enumerate() {
            let (sin, cos) = libm::sincos(angle);
            let error = (sines[lane] - sin).abs().max((cosines[lane] - cos).abs());
            assert!(error <= f64::EPSILON, "{angle}: {error}");
        }
    }
    let (sines, cosines) = sin_cos(&[f64::NAN, f64::INFINITY, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert!(sines[..2].iter().chain(&cosines[..2]).all(|value| value.is_nan()));
}
