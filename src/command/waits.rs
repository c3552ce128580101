//! How long requests have waited for one limit.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::json;
use tollgate_core::limit::{Millis, SECOND};

/// The waits that one limit has ended.
pub struct Waits {
    allowed: Millis,
    /// How many have lasted each number of milliseconds, which `wait` bounds.
    counts: BTreeMap<Millis, u64>,
}

impl Waits {
    pub const COLUMNS: [&str; 7] = [
        "LIMIT", "WAIT", "WAITED", "MEDIAN", "90 %", "99 %", "LONGEST",
    ];

    /// `allowed` is the limit's `wait`.
    pub fn new(allowed: Millis) -> Self {
        Self {
            allowed,
            counts: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, time: Millis) {
        *self.counts.entry(time).or_default() += 1;
    }

    /// Its cells under [`Self::COLUMNS`].
    pub fn row(&self, limit: String) -> [String; 7] {
        let [median, p90, p99, longest] = self
            .percentiles()
            .map(|time| time.map(in_units).unwrap_or_default());
        let (allowed, requests) = (in_units(self.allowed), self.requests().to_string());
        [limit, allowed, requests, median, p90, p99, longest]
    }

    fn requests(&self) -> u64 {
        self.counts.values().sum()
    }

    /// The times within which half of the waits have ended, 90 %, 99 % and all.
    fn percentiles(&self) -> [Option<Millis>; 4] {
        [50, 90, 99, 100].map(|percent| {
            let mut left = (self.requests() * percent).div_ceil(100);
            self.counts.iter().find_map(|(time, count)| {
                left = left.saturating_sub(*count);
                (left == 0).then_some(*time)
            })
        })
    }
}

impl Serialize for Waits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [median, p90, p99, longest] = self.percentiles();
        let requests = self.requests();
        json!({"requests": requests, "medianMs": median, "p90Ms": p90, "p99Ms": p99, "longestMs": longest})
            .serialize(serializer)
    }
}

/// A duration as a policy would write it, in the largest unit that leaves nothing over.
pub fn in_units(time: Millis) -> String {
    match time {
        _ if !time.is_multiple_of(SECOND) => format!("{time}ms"),
        _ if time == 0 || !time.is_multiple_of(60 * SECOND) => format!("{}s", time / SECOND),
        _ => format!("{}m", time / (60 * SECOND)),
    }
}
