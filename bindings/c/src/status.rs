//! What a call returns, and the words for it.

use awpd_client::Error;
use std::cell::RefCell;
use std::ffi::{CString, c_char};

#[repr(C)]
pub enum AwpdStatus {
    Ok = 0,
    /// No session was opened.
    Connect = 1,
    /// The session is over. Close the robot, and connect again.
    Lost = 2,
    /// The daemon said no. Nothing has changed.
    Refused = 3,
    /// The action ended in another way than by completing.
    Ended = 4,
    /// The call's arguments are wrong. Nothing was sent.
    Invalid = 5,
    /// The daemon or the link is silent. The session may still go on.
    Timeout = 6,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

#[inline]
pub fn run(call: impl FnOnce() -> Result<(), Error>) -> AwpdStatus {
    let Err(error) = call() else { return AwpdStatus::Ok };
    // In a destructor that runs as the thread ends, there is nowhere left to put the words.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&error.to_string())));
    match error {
        Error::Connect(_) => AwpdStatus::Connect,
        Error::Refused { .. } => AwpdStatus::Refused,
        Error::Ended { .. } => AwpdStatus::Ended,
        Error::Invalid(_) => AwpdStatus::Invalid,
        Error::Timeout(_) => AwpdStatus::Timeout,
        _ => AwpdStatus::Lost,
    }
}

/// What went wrong in this thread's last call that failed. It is valid until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
