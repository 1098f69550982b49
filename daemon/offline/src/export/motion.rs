//! One robot's motion, read off its tape without running any cycle.

use awpd_control::tape::{Entry, Outcome, Row, entries};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Moment {
    #[serde(skip)]
    pub tape_ns: u64,
    pub q: Row,
    pub dq: Row,
    #[serde(skip_serializing_if = "Row::is_empty")]
    pub commanded_q: Row,
    #[serde(skip_serializing_if = "Row::is_empty")]
    pub asked_q: Row,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_n: Option<f64>,
}

impl Moment {
    /// Gives `visit` each cycle of `piece`, and `None` where the motion breaks off: at a reset, or
    /// after a gap.
    pub fn follow(
        &mut self,
        piece: &[u8],
        mut visit: impl FnMut(Option<&Self>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for entry in entries(piece) {
            match entry? {
                Entry::Checkpoint(_) => {
                    *self = Self::default();
                    visit(None)?;
                }
                Entry::Sample { q, dq, force_n, .. } => {
                    (self.q, self.dq, self.force_n) = (q, dq, force_n)
                }
                Entry::Step { now_ns } => self.tape_ns = now_ns,
                Entry::Finish(Outcome { commanded_q, asked_q, .. }) if !self.q.is_empty() => {
                    (self.commanded_q, self.asked_q) = (commanded_q, asked_q);
                    visit(Some(self))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
