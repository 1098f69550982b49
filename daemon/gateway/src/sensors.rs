//! The serving thread's end of the sensors' channels. Each channel has a thread, which fulfils the
//! world's wants and reports back.

mod feed;

use awpd_os::lock;
use awpd_os::shelves;
use awpd_world::audit::Kept;
use awpd_world::{SessionId, Settings, Want};
use std::path::Path;
use std::sync::{Arc, Mutex};
use tokio::sync::mpsc;

/// A want, with the shelf to write to if it is for shared memory.
pub type Order = (Want, Option<Arc<Mutex<shelves::Writer>>>);

pub enum Report {
    /// The wants that one sample fulfilled. Those for the network get `payload`, and a replay bundle `kept`.
    Frames {
        feed: usize,
        wants: Vec<Want>,
        payload_sha256: [u8; 32],
        payload: Option<Arc<[u8]>>,
        kept: Option<Kept>,
    },
    /// Why a sensor gives no frames, or `None` once it does.
    Fault { sensor: usize, fault: Option<String> },
}

/// A feed's orders. It is `None` from when its thread takes them until its report has been handled.
type Counter = Mutex<Option<Vec<Order>>>;

pub struct Sensors {
    /// Each with the sessions that it last had orders for.
    feeds: Vec<(Arc<Counter>, Vec<SessionId>)>,
    pub max_payload_bytes: Vec<usize>,
}

impl Sensors {
    pub fn start(
        settings: &Settings,
        state_dir: &Path,
    ) -> std::io::Result<(Self, mpsc::UnboundedReceiver<Report>)> {
        let (reports, received) = mpsc::unbounded_channel();
        let mut sensors = Self { feeds: Vec::new(), max_payload_bytes: Vec::new() };
        for (index, feed) in awpd_world::feeds(&settings.sensors).into_iter().enumerate() {
            let counter = Arc::new(Mutex::new(Some(Vec::new())));
            sensors.feeds.push((counter.clone(), Vec::new()));
            sensors.max_payload_bytes.push(feed.layout.max_payload_bytes());
            let (sensor, reports) = (settings.sensors[feed.sensor].clone(), reports.clone());
            let (worker, state_dir) =
                (feed::Worker { index, feed, sensor, counter, reports }, state_dir.to_owned());
            std::thread::Builder::new()
                .name("awpd-sensor".into())
                .spawn(move || worker.run(&state_dir))?;
        }
        Ok((sensors, received))
    }

    /// Replaces the orders of every feed that is not at work.
    pub fn offer(&mut self, orders: impl Iterator<Item = Order>) {
        let mut orders: Vec<_> = orders.collect();
        for (index, (counter, sessions)) in self.feeds.iter_mut().enumerate() {
            let its_own: Vec<_> = orders.extract_if(.., |(want, _)| want.feed == index).collect();
            if let Some(offered) = lock(counter).as_mut() {
                *sessions = its_own.iter().map(|(want, _)| want.session).collect();
                *offered = its_own;
            }
        }
    }

    /// Call this once the world has had a feed's report.
    pub fn reopen(&self, feed: usize) {
        *lock(&self.feeds[feed].0) = Some(Vec::new());
    }

    pub fn is_idle(&self) -> bool {
        self.feeds.iter().all(|(_, sessions)| sessions.is_empty())
    }

    /// Whether a frame for this session may still be reported.
    pub fn may_report(&self, session: SessionId) -> bool {
        self.feeds.iter().any(|(_, sessions)| sessions.contains(&session))
    }
}
