//! The log, on standard error.

mod background;

pub use background::{flush, write_in_background};

use std::fmt;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

pub fn start() {
    let log = tracing_subscriber::fmt()
        .with_writer(background::Lines)
        .with_target(false)
        .log_internal_errors(false);
    if is_journal() { log.event_format(Journal).init() } else { log.init() }
}

/// The variable is inherited, so it must name this very stream.
fn is_journal() -> bool {
    let stream = rustix::fs::fstat(std::io::stderr())
        .map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// One line for each event, led by its syslog priority. The journal adds the time.
struct Journal;

impl<S: Subscriber + for<'s> LookupSpan<'s>, N: for<'w> FormatFields<'w> + 'static>
    FormatEvent<S, N> for Journal
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut writer: Writer,
        event: &Event,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            _ => 6,
        };
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        writeln!(writer, "<{priority}>{}", text.replace('\n', " "))
    }
}
