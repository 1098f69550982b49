use awpd_proto::lifecycle::{Reason, State};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot connect to awpd: {0}")]
    Connect(String),
    /// The session is over; connect again.
    #[error("the connection to awpd is lost: {0}")]
    Lost(String),
    /// AWP's error for a request. Nothing has changed.
    #[error("awpd refused ({name}): {detail}")]
    Refused { code: i64, name: String, detail: String, retry_after_ms: Option<u64> },
    /// An action ended in another way than by completing.
    #[error("the action is {state}{}{}", labelled(" for ", reason), labelled(": ", detail))]
    Ended { state: State, reason: Option<Reason>, detail: Option<String> },
    /// The session and the arm are not affected.
    #[error("sensor {id} is lost: {why}")]
    SensorLost { id: String, why: String },
    /// The call's arguments are wrong. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    #[error("awpd did not {0} in time; check the network and `awpd status`")]
    Timeout(&'static str),
    /// By [`Options::interrupt`](crate::Options::interrupt).
    #[error("the call was interrupted")]
    Interrupted,
}

fn labelled(label: &str, value: &Option<impl std::fmt::Display>) -> String {
    value.as_ref().map(|value| format!("{label}{value}")).unwrap_or_default()
}
