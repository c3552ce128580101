//! A receiver of the feed, which bills each id once.

use std::collections::BTreeMap;

use tollgate_operations::feed::Feed;

use super::timeline::Timeline;
use crate::support::*;

/// The first event with each id.
#[derive(Default)]
pub struct Books {
    pub events: BTreeMap<String, Value>,
    /// How many events had an id that was known, with the same content and with another.
    pub repeats: [usize; 2],
}

/// What was used, by tenant, key, limit, other attributes and hour.
pub type Rows = BTreeMap<String, u64>;

impl Books {
    pub fn take(&mut self, body: &str) {
        let events: Vec<Value> = serde_json::from_str(body).unwrap();
        assert!((1..=100).contains(&events.len()));
        for event in events {
            let id = event["id"].as_str().unwrap().to_string();
            match self.events.get(&id) {
                Some(known) => self.repeats[usize::from(*known != event)] += 1,
                None => drop(self.events.insert(id, event)),
            }
        }
    }

    /// Lets a feed do all that is due, and takes all that waits.
    pub fn catch_up(&mut self, feed: &mut Feed, timeline: &Timeline) {
        let (policy, link) = (&*timeline.policy, &mut timeline.link());
        loop {
            while feed.collect(policy, link).unwrap() {}
            let Some(batch) = feed.next_batch(policy, link).unwrap() else {
                return;
            };
            self.take(&batch.body);
            feed.note_delivery(policy, link, &batch).unwrap();
        }
    }

    pub fn rows(&self) -> Rows {
        let row = |event: &Value| {
            let mut row = event["data"].clone();
            (row["tenant"], row["hour"]) = (event["subject"].clone(), event["time"].clone());
            row
        };
        add_up(self.events.values().map(row))
    }

    pub fn total(&self) -> u64 {
        self.rows().values().sum()
    }
}

/// The export, with these flags.
pub fn exported(tollgate: &Tollgate, flags: &str) -> Rows {
    let rows = tollgate.json(&format!("usage --all {flags}"));
    add_up(rows.as_array().unwrap().iter().cloned())
}

fn add_up(rows: impl Iterator<Item = Value>) -> Rows {
    let mut totals = Rows::new();
    for row in rows {
        let parts = ["tenant", "key", "limit", "per", "hour"];
        let name = parts.map(|part| row[part].as_str().unwrap_or_default());
        *totals.entry(name.join(" ")).or_default() += row["used"].as_u64().unwrap();
    }
    totals
}
