//! Plays the tape through the limiter.

use crate::recording::Recording;
use anyhow::{Context, bail};
use awpd_control::cycle::Cycle;
use awpd_control::explain;
use awpd_control::tape::{Entry, Outcome, entries};
use awpd_shm_layout::records::StopCause;

pub struct Cycles<'r> {
    recording: &'r Recording,
    /// Each robot's, from its first checkpoint on.
    played: Vec<Option<Played>>,
    pub count: u64,
}

struct Played {
    cycle: Cycle,
    now_ns: u64,
    last_stop_ns: u64,
}

impl<'r> Cycles<'r> {
    pub fn new(recording: &'r Recording) -> Self {
        let played = recording.bundle.settings.embodiments.iter().map(|_| None).collect();
        Self { recording, played, count: 0 }
    }

    pub fn play(
        &mut self,
        robot: usize,
        piece: &[u8],
        on_stop: &mut impl FnMut(String) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let it = &self.recording.bundle.settings.embodiments[robot];
        let at = |tape_ns| {
            format!("{} at {:.3} s", it.id, self.recording.session_ns(tape_ns) as f64 * 1e-9)
        };
        for entry in entries(piece) {
            let entry = entry.context("the tape cannot be read")?;
            if let (Entry::Checkpoint(_), played @ None) = (&entry, &mut self.played[robot]) {
                let cycle = Cycle::new(
                    robot,
                    it.model.clone(),
                    Default::default(),
                    Default::default(),
                    Default::default(),
                );
                *played = Some(Played { cycle, now_ns: 0, last_stop_ns: 0 });
            }
            let played =
                self.played[robot].as_mut().context("the tape has no checkpoint to start from")?;
            entry.play(&mut played.cycle).context("the tape's checkpoint cannot be read")?;
            played.cycle.drain_facts(|_| true);
            let stop = played.cycle.state().last_stop;
            let is_new_stop =
                std::mem::replace(&mut played.last_stop_ns, stop.began_ns) != stop.began_ns;
            let was_asked = matches!(stop.cause, StopCause::Requested | StopCause::AgentWord);
            match entry {
                Entry::Checkpoint(_) => continue,
                Entry::Step { now_ns } => played.now_ns = now_ns,
                Entry::Finish(recorded) => {
                    compare(&played.cycle, &recorded).with_context(|| at(played.now_ns))?;
                    self.count += 1;
                }
                _ => {}
            }
            if is_new_stop && !was_asked {
                let why = explain::stop(&it.model, stop.cause, &stop.finding);
                on_stop(format!("{} was stopped: {why}", at(stop.began_ns)))?;
            }
        }
        Ok(())
    }
}

fn compare(cycle: &Cycle, recorded: &Outcome) -> anyhow::Result<()> {
    let replayed = Outcome::of(cycle);
    for (what, then, now) in [
        ("commanded", &recorded.commanded_q, &replayed.commanded_q),
        ("asked", &recorded.asked_q, &replayed.asked_q),
    ] {
        for (index, joint) in cycle.model().joints.iter().enumerate() {
            let [then, now] = [then, now].map(|row| row.get(index));
            if then.map(|q| q.to_bits()) != now.map(|q| q.to_bits()) {
                let [then, now] = [then, now].map(|q| q.map_or("nothing".into(), f64::to_string));
                bail!("joint {:?} was {what} {then}, and in the replay {now}", joint.name);
            }
        }
    }
    if recorded.crc32 != replayed.crc32 {
        bail!("the commanded positions agree, and the rest of its state does not");
    }
    Ok(())
}
