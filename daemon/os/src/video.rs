//! The one thing that awpd needs of V4L2 and its library does not show: when a frame was captured.

use std::os::fd::{AsRawFd, BorrowedFd};

/// `struct v4l2_buffer`, as 64-bit Linux has it.
#[repr(C)]
#[derive(Default)]
struct Buffer {
    index: u32,
    kind: u32,
    bytes_used: u32,
    flags: u32,
    field: u32,
    seconds: u64,
    microseconds: u64,
    rest: [u64; 6],
}

const _: () = assert!(size_of::<Buffer>() == 88);
const QUERY_BUFFER: libc::Ioctl = libc::_IOWR::<Buffer>(b'V' as u32, 9);
const KIND_VIDEO_CAPTURE: u32 = 1;
const BUFFERS_MAX: u32 = 32;
const FLAGS_QUEUED_OR_DONE: u32 = 0x6;
const FLAGS_CLOCK: u32 = 0xe000;
const CLOCK_MONOTONIC: u32 = 0x2000;

/// The driver's stamp on the one buffer that is dequeued, if that is on `CLOCK_MONOTONIC`.
pub fn capture_time_ns(device: BorrowedFd) -> Option<u64> {
    let query = |index| {
        let mut buffer = Buffer { index, kind: KIND_VIDEO_CAPTURE, ..Buffer::default() };
        // SAFETY: the opcode holds the struct's size, so the kernel writes no more than that, and
        // for this kind of buffer it follows no pointer in it.
        let outcome = unsafe { libc::ioctl(device.as_raw_fd(), QUERY_BUFFER, &raw mut buffer) };
        (outcome == 0).then_some(buffer)
    };
    let buffer = (0..BUFFERS_MAX)
        .map_while(query)
        .find(|buffer| buffer.flags & FLAGS_QUEUED_OR_DONE == 0)?;
    (buffer.flags & FLAGS_CLOCK == CLOCK_MONOTONIC)
        .then(|| buffer.seconds * 1_000_000_000 + buffer.microseconds * 1000)
}
