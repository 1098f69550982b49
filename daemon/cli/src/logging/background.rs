//! Keeps a flood of lines out of the log, and a blocked standard error away from whoever logs.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use tracing::Metadata;
use tracing::callsite::Identifier;
use tracing_subscriber::fmt::MakeWriter;

const WAITING_LINES_MAX: usize = 512;
/// Each place in the code may write this many lines in each interval.
const LINES_PER_PLACE_MAX: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<SyncSender<Item>> = OnceLock::new();
static LEFT_OUT: AtomicU64 = AtomicU64::new(0);

enum Item {
    Line(Option<Identifier>, Vec<u8>),
    /// It is dropped once all before it is written.
    Flush(#[expect(dead_code, reason = "dropping it is the answer")] SyncSender<()>),
}

pub struct Lines;
pub struct Line(Option<Identifier>);

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line(None)
    }

    fn make_writer_for(&self, event: &Metadata) -> Line {
        Line(Some(event.callsite()))
    }
}

impl Write for Line {
    /// The subscriber gives each line whole.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else { return io::stderr().write(line) };
        if queue.try_send(Item::Line(self.0.clone(), line.into())).is_err() {
            LEFT_OUT.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on logging never waits. The new thread inherits the caller's cores and privileges.
pub fn write_in_background() -> io::Result<()> {
    let (queue, items) = mpsc::sync_channel(WAITING_LINES_MAX);
    let thread = std::thread::Builder::new().name("awpd-log".into()).stack_size(128 * 1024);
    thread.spawn(move || write_lines(&items))?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

/// Waits a moment for the lines so far.
pub fn flush() {
    let (done, written) = mpsc::sync_channel(0);
    report_left_out();
    if QUEUE.get().is_some_and(|queue| queue.try_send(Item::Flush(done)).is_ok()) {
        let _ = written.recv_timeout(FLUSH_TIMEOUT);
    }
}

fn write_lines(items: &Receiver<Item>) {
    loop {
        let (ends, mut counts) = (Instant::now() + INTERVAL, HashMap::<_, u32>::new());
        while let Some(left) = ends.checked_duration_since(Instant::now()) {
            let Ok(Item::Line(place, line)) = items.recv_timeout(left) else { continue };
            let count = counts.entry(place).or_default();
            *count = count.saturating_add(1);
            if *count > LINES_PER_PLACE_MAX || io::stderr().write_all(&line).is_err() {
                LEFT_OUT.fetch_add(1, Relaxed);
            }
        }
        report_left_out();
    }
}

fn report_left_out() {
    if let count @ 1.. = LEFT_OUT.swap(0, Relaxed) {
        tracing::warn!("{count} lines were left out of this log, as they came too fast for it");
    }
}
