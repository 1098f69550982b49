//! Stopping the arm from outside the policy's own thread.

use awpd_os::mapping::Mapping;
use awpd_shm_layout::attachment::Commands;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Stops the arm from any thread or signal handler. Nothing can refuse it.
#[derive(Clone)]
pub struct Stopper(pub(crate) Means);

#[derive(Clone)]
pub enum Means {
    /// With the arm's lane.
    StopWord(Arc<Mapping<Commands>>, usize),
    Request(Arc<StopRequest>),
}

/// A stop for the background thread to send.
pub struct StopRequest {
    pub is_unsent: AtomicBool,
    /// Until the next action. No setpoint goes out meanwhile, so if the request is held up, the
    /// stream's watchdog stops the arm.
    pub is_in_force: AtomicBool,
    /// Writing to a socket is one of the few ways in which a signal handler may wake a thread.
    pub bell: UnixStream,
}

impl Stopper {
    /// Returns at once. On shared memory the arm starts braking in the next cycle.
    pub fn stop(&self) {
        match &self.0 {
            Means::StopWord(commands, lane) => commands.robots[*lane].stops.increment(),
            Means::Request(request) => {
                request.is_in_force.store(true, SeqCst);
                request.is_unsent.store(true, SeqCst);
                // If the socket is full, the thread has been woken already.
                let _ = (&request.bell).write(&[0]);
            }
        }
    }
}
