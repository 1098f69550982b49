//! The Linux calls that the daemon and its client share: the clock, shared memory and Unix sockets.

pub mod clock;
pub mod cpu;
#[allow(unsafe_code)]
pub mod mapping;
pub mod paths;
#[allow(unsafe_code)]
pub mod shelves;
pub mod socket;
#[allow(unsafe_code)]
pub mod video;
