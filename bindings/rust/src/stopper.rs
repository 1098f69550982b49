//! Stopping the arm from outside the policy's own thread.

use awpd_os::mapping::Mapping;
use awpd_shm_layout::attachment::Commands;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// Stops the arm and its gripper from any thread or signal handler. Nothing can refuse it.
#[derive(Clone)]
pub struct Stopper {
    pub(crate) request: Arc<StopRequest>,
    /// On shared memory, where the stop words are.
    pub(crate) commands: Option<Arc<Mapping<Commands>>>,
}

pub struct StopRequest {
    pub count: AtomicU64,
    /// Until the background thread has sent it.
    pub is_unsent: AtomicBool,
    /// Until the next action. No setpoint goes out meanwhile, so if the request is held up, the
    /// stream's watchdog stops the arm.
    pub is_in_force: AtomicBool,
    /// Writing to a socket is one of the few ways in which a signal handler may wake a thread.
    bell: UnixStream,
}

impl StopRequest {
    pub fn new(bell: UnixStream) -> Self {
        Self { count: 0.into(), is_unsent: false.into(), is_in_force: false.into(), bell }
    }
}

impl Stopper {
    /// How many stops have been asked for in this session.
    pub(crate) fn count(&self) -> u64 {
        self.request.count.load(SeqCst)
    }

    /// Returns at once. On shared memory the arm starts braking in the next cycle.
    pub fn stop(&self) {
        let request = &self.request;
        request.count.fetch_add(1, SeqCst);
        if let Some(commands) = &self.commands {
            // The daemon reads only the lanes of the robots that this session holds.
            return commands.robots.iter().for_each(|lane| lane.stops.increment());
        }
        request.is_in_force.store(true, SeqCst);
        request.is_unsent.store(true, SeqCst);
        // If the socket is full, the thread has been woken already.
        let _ = (&request.bell).write(&[0]);
    }
}
