//! The real-time thread: its timing, and its ends of the arena and the attachments.
//!
//! Once running, the thread does not allocate, free, lock or log. Its only system calls are the
//! sleep, a futex wake for the gateway, and whatever its drivers do.

mod attachment;
mod engine;
mod gateway_link;
mod orders;
mod reply_window;
mod thread;

pub use attachment::Attachment;
pub use engine::{Engine, Ports, Robot, Rules, Timing, Trace};
pub use orders::Orders;
pub use thread::{Prepared, Privileges, Scheduling};
