//! The C API: a thin layer on the Rust client. `include/awpd.h` is generated from it.
//!
//! Pointers arrive as `Option`s of references and boxes, which have C's layout. Only arrays and
//! strings need `unsafe`, and the header states once what a caller must ensure of them.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod motion;
mod observation;
mod pointers;
mod session;
mod status;
