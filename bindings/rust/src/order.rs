//! The order in which a policy lists the joints. On the wire they run from root to tip.

use crate::Error;
use awpd_shm_layout::MAX_JOINTS;

/// For each of the policy's joints, its place in the chain. Empty if the two orders are the same.
#[derive(Default)]
pub struct JointOrder(Vec<usize>);

impl JointOrder {
    pub fn new(chain: &[String], names: &[String]) -> Result<Self, Error> {
        let refusal = |name, why| {
            Err(Error::Invalid(format!("joint {name:?} is {why}; name each of {chain:?} once")))
        };
        let mut places = Vec::new();
        for name in names {
            match chain.iter().position(|joint| joint == name) {
                None => return refusal(name, "unknown"),
                Some(place) if places.contains(&place) => return refusal(name, "repeated"),
                Some(place) => places.push(place),
            }
        }
        match chain.iter().find(|joint| !names.contains(joint)) {
            Some(name) => refusal(name, "missing"),
            None => Ok(Self(if places.is_sorted() { Vec::new() } else { places })),
        }
    }

    /// Values of the wrong length pass as they are, to be refused for that.
    #[inline]
    pub fn for_wire<'v>(&self, values: &'v [f64], buffer: &'v mut [f64; MAX_JOINTS]) -> &'v [f64] {
        if values.len() != self.0.len() {
            return values;
        }
        self.0.iter().zip(values).for_each(|(place, value)| buffer[*place] = *value);
        &buffer[..values.len()]
    }

    #[inline]
    pub fn for_policy(&self, values: &mut [f64; MAX_JOINTS]) {
        if !self.0.is_empty() {
            let wire = *values;
            self.0.iter().zip(values).for_each(|(place, value)| *value = wire[*place]);
        }
    }
}
