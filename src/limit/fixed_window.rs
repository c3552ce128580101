//! A count that starts again at each edge of the UTC clock.

use super::{Counter, Millis, Rate};

pub(super) fn advance(rate: &Rate, counter: &Counter, now: Millis) -> (u64, u64) {
    let same_window = counter.at >= rate.window.around(now).start;
    (if same_window { counter.used } else { 0 }, 0)
}

pub(super) fn hand_back(rate: &Rate, counter: &mut Counter, cost: u64, charged_at: Millis) {
    if charged_at >= rate.window.around(counter.at).start {
        counter.used = counter.used.saturating_sub(cost);
    }
}
