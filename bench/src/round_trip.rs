//! `shm-round-trip`: 256 bytes there and back between two processes that poll, paced at 1 kHz.
//!
//! The host moves the two cores about, which changes everything. So the three transports take
//! turns in short batches.

use crate::RUNS;
use crate::process::{Cores, Running, own_role, pin};
use crate::row::{Figures, Row, histogram};
use anyhow::{Context, ensure};
use awpd_os::clock::{EarlyRiser, now_ns, tighten_timer_slack};
use awpd_os::mapping::{Access, Mapping};
use awpd_shm_layout::attachment::FrameSlot;
use awpd_shm_layout::slot::Seen;
use awpd_shm_layout::{Line, Region};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::{LogLevel, Node, NodeBuilder, SignalHandlingMode, ipc, set_log_level};
use std::sync::atomic::{AtomicU64, Ordering, fence};

const TRANSPORTS: [&str; 3] = ["awpd", "iceoryx2", "(a bare seqlock)"];
const BATCH_TRIPS: usize = 50;
const BATCHES_PER_RUN: usize = 40;
const POLLS_MAX: usize = 500_000_000;

type Payload = [u8; 256];

/// Index 0 carries pings and index 1 pongs.
#[repr(C)]
struct Shared {
    magic: Line,
    slots: [Page<FrameSlot>; 2],
    seqlocks: [Page<Seqlock>; 2],
}

/// The binding's two directions are separate mappings, so no prefetcher strays from one to the other.
#[repr(C, align(4096))]
struct Page<T>(T);

#[allow(unsafe_code)]
// SAFETY: every field is built from `#[repr(C)]` structs and arrays of atomics.
unsafe impl Region for Shared {
    const MAGIC: [u8; 8] = *b"AWPDBNC1";

    fn magic(&self) -> &Line {
        &self.magic
    }
}

/// The textbook kind, with a fixed size and no checks.
#[repr(C, align(64))]
struct Seqlock {
    version: AtomicU64,
    words: [AtomicU64; 32],
}

/// One end of all three transports.
struct End {
    shared: Mapping<Shared>,
    outgoing: usize,
    seen: Seen,
    seen_version: u64,
    publisher: Publisher<ipc::Service, Payload, ()>,
    subscriber: Subscriber<ipc::Service, Payload, ()>,
    _node: Node<ipc::Service>,
}

impl End {
    fn new(shared: Mapping<Shared>, service: &str, outgoing: usize) -> anyhow::Result<Self> {
        set_log_level(LogLevel::Error);
        let node = NodeBuilder::new()
            .signal_handling_mode(SignalHandlingMode::Disabled)
            .create::<ipc::Service>()?;
        // The settings of iceoryx2's own latency benchmark.
        let open = |direction: usize| {
            let builder = node
                .service_builder(&format!("{service}/{direction}").as_str().try_into()?)
                .publish_subscribe::<Payload>();
            let builder = builder.max_publishers(1).max_subscribers(1).history_size(0);
            anyhow::Ok(
                builder
                    .subscriber_max_buffer_size(1)
                    .enable_safe_overflow(true)
                    .open_or_create()?,
            )
        };
        let publisher = open(outgoing)?.publisher_builder().create()?;
        let subscriber = open(1 - outgoing)?.subscriber_builder().create()?;
        Ok(Self {
            shared,
            outgoing,
            seen: Seen::default(),
            seen_version: 0,
            publisher,
            subscriber,
            _node: node,
        })
    }

    #[inline]
    fn send(&mut self, transport: usize, payload: &Payload) -> anyhow::Result<()> {
        match transport {
            0 => self.shared.slots[self.outgoing].0.write(payload),
            1 => drop(self.publisher.loan_uninit()?.write_payload(*payload).send()?),
            _ => {
                let Seqlock { version, words } = &self.shared.seqlocks[self.outgoing].0;
                let before = version.load(Ordering::Relaxed);
                version.store(before + 1, Ordering::Relaxed);
                fence(Ordering::Release);
                words.iter().zip(payload.as_chunks().0).for_each(|(word, bytes)| {
                    word.store(u64::from_le_bytes(*bytes), Ordering::Relaxed)
                });
                version.store(before + 2, Ordering::Release);
            }
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self, transport: usize, payload: &mut Payload) -> anyhow::Result<()> {
        let (incoming, mut polls) = (1 - self.outgoing, 0..POLLS_MAX);
        let received = match transport {
            0 => {
                let slot = &self.shared.slots[incoming].0;
                polls.any(|_| slot.poll(self.seen) && slot.read(&mut self.seen, payload).is_ok())
            }
            1 => polls.any(|_| {
                matches!(
                    self.subscriber.receive().map(|sample| sample.map(|sample| *payload = *sample)),
                    Ok(Some(()))
                )
            }),
            _ => {
                polls.any(|_| {
                    let Seqlock { version, words } = &self.shared.seqlocks[incoming].0;
                    let before = version.load(Ordering::Acquire);
                    if before == self.seen_version || before % 2 == 1 {
                        return false;
                    }
                    payload.as_chunks_mut().0.iter_mut().zip(words).for_each(|(bytes, word)| {
                        *bytes = word.load(Ordering::Relaxed).to_le_bytes()
                    });
                    fence(Ordering::Acquire);
                    self.seen_version = before;
                    before == version.load(Ordering::Relaxed)
                })
            }
        };
        ensure!(received, "the other process does not answer");
        Ok(())
    }
}

/// The transport of each trip of a run. Both ends follow it.
fn schedule() -> impl Iterator<Item = usize> {
    (0..BATCHES_PER_RUN * TRANSPORTS.len() * BATCH_TRIPS)
        .map(|trip| trip / BATCH_TRIPS % TRANSPORTS.len())
}

pub fn echo(service: &str) -> anyhow::Result<()> {
    let (mut end, mut payload) =
        (End::new(Mapping::open(std::io::stdin(), Access::ReadWrite)?, service, 1)?, [0; 256]);
    end.send(0, &payload)?;
    for transport in (0..RUNS).flat_map(|_| schedule()) {
        end.receive(transport, &mut payload)?;
        end.send(transport, &payload)?;
    }
    // The last answer would vanish with its publisher.
    end.receive(0, &mut payload)
}

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let ((shared, fd), service) =
        (Mapping::create("awpd-bench")?, format!("awpd-bench/{}", std::process::id()));
    let mut echo = Running::start(own_role("echo")?.arg(&service).stdin(fd))?;
    pin(Some(rustix::process::Pid::from_child(&echo.0)), cores.other)?;
    let pinging = std::thread::spawn(move || {
        pin(None, cores.realtime)?;
        tighten_timer_slack();
        let mut end = End::new(shared, &service, 0)?;
        end.receive(0, &mut [0; 256])?;
        let runs = (0..RUNS).map(|_| run(&mut end)).collect::<anyhow::Result<Vec<_>>>()?;
        end.send(0, &[0; 256]).map(|()| runs)
    });
    let runs = pinging.join().ok().context("the measurement panicked")??;
    echo.0.wait()?;
    let side = |(transport, name)| {
        (name, Figures::across(&runs.iter().map(|run| run[transport]).collect::<Vec<_>>()))
    };
    Ok(Row {
        name: "shm-round-trip",
        compared: |figures| figures.p50_us,
        target: 2.0,
        sides: TRANSPORTS.into_iter().enumerate().map(side).collect(),
        notes: vec!["the echoing process polls without pause on all three: one whole core".into()],
    })
}

fn run(end: &mut End) -> anyhow::Result<[Figures; 3]> {
    let (mut riser, mut times_ns, mut answer) =
        (EarlyRiser::default(), TRANSPORTS.map(|_| histogram()), [0; 256]);
    for (trip, transport) in schedule().enumerate() {
        let payload = [trip as u8; 256];
        let sent_ns = riser.wait_until(now_ns().next_multiple_of(1_000_000));
        end.send(transport, &payload)?;
        end.receive(transport, &mut answer)?;
        times_ns[transport].saturating_record(now_ns() - sent_ns);
        ensure!(answer == payload, "{} changed the payload", TRANSPORTS[transport]);
    }
    Ok(times_ns.map(|times_ns| Figures::of(&times_ns, None)))
}
