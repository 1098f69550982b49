//! Waiting without the GIL, while Python's signal handlers still run.

use crate::errors::{invalid, raise};
use awpd_client::Error;
use parking_lot::ReentrantMutex;
use pyo3::prelude::*;
use std::cell::{Cell, RefCell};
use std::time::Duration;

const LOCK_LOOK_INTERVAL: Duration = Duration::from_millis(20);

thread_local! {
    /// Outside [`wait`], nobody would raise what a signal handler had.
    static IS_WAITING: Cell<bool> = const { Cell::new(false) };
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs the pending signal handlers. True if one has raised.
pub fn interrupt() -> bool {
    if !IS_WAITING.replace(false) {
        return false;
    }
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    let is_interrupted = raised.is_some();
    IS_WAITING.set(!is_interrupted);
    RAISED.set(raised);
    is_interrupted
}

#[inline]
pub fn wait<T: Send>(py: Python, call: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    let (outcome, is_interrupted) = py.detach(|| {
        IS_WAITING.set(true);
        (call(), !IS_WAITING.replace(false))
    });
    match is_interrupted.then(|| RAISED.take()).flatten() {
        Some(raised) => Err(raised),
        None => outcome.map_err(raise),
    }
}

/// A client object that threads take turns with. It is empty once closed.
pub struct Shared<T: Send>(ReentrantMutex<RefCell<Option<T>>>);

impl<T: Send> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(ReentrantMutex::new(Some(value).into()))
    }

    /// Whether this is a signal handler that runs inside one of the object's own waits.
    pub fn is_reentered(&self) -> bool {
        self.0.is_owned_by_current_thread()
    }

    /// For a call that does not wait. It keeps the GIL unless another thread has the object.
    #[inline]
    pub fn now<R: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&mut T) -> Result<R, Error> + Send,
    ) -> PyResult<R> {
        if let Some(guard) = self.0.try_lock()
            && let Ok(mut slot) = guard.try_borrow_mut()
        {
            return open(&mut slot).and_then(call).map_err(raise);
        }
        self.wait(py, call)
    }

    #[inline]
    pub fn wait<R: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&mut T) -> Result<R, Error> + Send,
    ) -> PyResult<R> {
        self.wait_on_slot(py, |slot| open(slot).and_then(call))
    }

    pub fn close(&self, py: Python) -> PyResult<()> {
        self.wait_on_slot(py, |slot| {
            *slot = None;
            Ok(())
        })
    }

    #[inline]
    fn wait_on_slot<R: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&mut Option<T>) -> Result<R, Error> + Send,
    ) -> PyResult<R> {
        if self.is_reentered() {
            return Err(invalid("a signal handler may call only stop(); set a flag, or raise"));
        }
        wait(py, || {
            loop {
                match self.0.try_lock_for(LOCK_LOOK_INTERVAL) {
                    Some(guard) => return call(&mut guard.borrow_mut()),
                    None if interrupt() => return Err(Error::Interrupted),
                    None => {}
                }
            }
        })
    }
}

fn open<T>(slot: &mut Option<T>) -> Result<&mut T, Error> {
    slot.as_mut().ok_or_else(|| Error::Lost("it has been closed; connect again".into()))
}

impl<T: Send> Drop for Shared<T> {
    /// Dropping a robot waits for the arm to rest, which must not hold other threads up.
    fn drop(&mut self) {
        let value = self.0.get_mut().take();
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}
