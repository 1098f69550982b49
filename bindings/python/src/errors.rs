//! The client's errors as the exceptions of `awpd/_errors.py`.

use awpd_client::Error;
use pyo3::{PyErr, import_exception};

import_exception!(awpd, ActionEnded);
import_exception!(awpd, ConnectError);
import_exception!(awpd, ConnectionLost);
import_exception!(awpd, InvalidArgument);
import_exception!(awpd, Refused);
import_exception!(awpd, SensorLost);
import_exception!(awpd, Timeout);

#[cold]
pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Connect(_) => ConnectError::new_err(message),
        Error::Refused { code, name, .. } => Refused::new_err((message, code, name)),
        Error::Ended { state, reason, .. } => ActionEnded::new_err((
            message,
            state.to_string(),
            reason.map(|reason| reason.to_string()),
        )),
        Error::SensorLost { .. } => SensorLost::new_err(message),
        Error::Invalid(_) => InvalidArgument::new_err(message),
        Error::Timeout(_) => Timeout::new_err(message),
        _ => ConnectionLost::new_err(message),
    }
}

#[cold]
pub fn invalid(why: impl Into<String>) -> PyErr {
    InvalidArgument::new_err(why.into())
}
