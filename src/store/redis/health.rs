//! What we know of one Redis server: its clock, and whether it answers.

use crate::limit::Millis;

const FAILURES_TO_OPEN: u32 = 3;
const PROBE_INTERVAL: Millis = 100;

/// Translates our deadlines to the server's clock, erring early.
#[derive(Default)]
pub(super) struct StoreClock {
    /// The least by which the server's clock can be ahead of ours.
    lead: Option<i64>,
}

impl StoreClock {
    /// The server read its clock as `theirs` somewhere between two readings of ours.
    pub fn observe(&mut self, theirs: Millis, sent_at: Millis, received_at: Millis) {
        // Every reading is rounded down to a millisecond.
        let (least, most) = (theirs as i64 - received_at as i64 - 1, theirs as i64 - sent_at as i64 + 1);
        self.lead = Some(self.lead.filter(|lead| (least..=most).contains(lead)).unwrap_or(least));
    }

    /// Until the clock is known this is 0, to which the script replies with the time.
    pub fn translate(&self, ours: Millis) -> Millis {
        self.lead.map_or(0, |lead| ours.saturating_add_signed(lead))
    }
}

/// After a few silences, requests fail at once and a probe that charges nothing waits instead.
#[derive(Default)]
pub(super) struct Breaker {
    failures: u32,
    probe_at: Millis,
    /// A name that this server holds.
    probe_name: String,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.failures >= FAILURES_TO_OPEN
    }

    pub fn record(&mut self, answered: bool) {
        self.failures = if answered { 0 } else { self.failures.saturating_add(1) };
    }

    pub fn aim_probe_at(&mut self, name: &str) {
        name.clone_into(&mut self.probe_name);
    }

    pub fn take_probe(&mut self, now: Millis) -> Option<&str> {
        if now < self.probe_at {
            return None;
        }
        self.probe_at = now + PROBE_INTERVAL;
        Some(&self.probe_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::test;

    #[test]
    fn a_slow_reply_does_not_spoil_the_clock_but_a_step_corrects_it() {
        let mut clock = StoreClock::default();
        assert_eq!(clock.translate(500), 0);
        clock.observe(10_100, 100, 101);
        assert_eq!(clock.translate(500), 10_498);
        clock.observe(10_200, 200, 400);
        assert_eq!(clock.translate(500), 10_498);
        clock.observe(5_450, 450, 451);
        assert_eq!(clock.translate(500), 5_498);
    }
}
