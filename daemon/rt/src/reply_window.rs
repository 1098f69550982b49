//! The pause in which a policy can answer the very observation that it was just given.

const WINDOW_NS: u64 = 150_000;
/// A policy that misses this many windows in a row is too slow for them,
const MISSES_MAX: u32 = 10;
/// and gets its next chance after this many cycles.
const CLOSED_CYCLES: u32 = 100;

#[derive(Default)]
pub struct ReplyWindow {
    misses: u32,
    closed_cycles: u32,
}

impl ReplyWindow {
    /// When this cycle's window ends, if it has one. Half the driver's deadline is kept for the step.
    pub fn open(
        &mut self,
        sensed_ns: u64,
        published_ns: u64,
        reply_deadline_ns: u64,
    ) -> Option<u64> {
        self.closed_cycles = self.closed_cycles.saturating_sub(1);
        (self.closed_cycles == 0)
            .then(|| (published_ns + WINDOW_NS).min(sensed_ns + reply_deadline_ns / 2))
    }

    pub fn close(&mut self, answered: bool) {
        self.misses = if answered { 0 } else { self.misses + 1 };
        if self.misses == MISSES_MAX {
            *self = Self { misses: 0, closed_cycles: CLOSED_CYCLES };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_that_never_answers_costs_a_tenth_of_the_windows() {
        let mut window = ReplyWindow::default();
        let opened =
            (0..1090).filter(|_| window.open(0, 0, 500_000).map(|_| window.close(false)).is_some());
        assert_eq!(opened.count(), 100);
    }

    #[test]
    fn the_drivers_deadline_caps_the_window() {
        assert_eq!(ReplyWindow::default().open(1000, 2000, 500_000), Some(152_000));
        assert_eq!(ReplyWindow::default().open(1000, 2000, 100_000), Some(51_000));
    }
}
