//! Which hash slots have lost what a backup holds of them.
//!
//! Witnesses answer that. Where a whole server has none, it has come back empty, or from a snapshot that
//! is older than its first backup, or the backup was made by release 0.3. Then samples of the backup are
//! compared with what the server has. In doubt nothing is added, since a bill may be too low but never too high.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tollgate_core::keyspace::hash_slot;
use tollgate_core::limit::{HOUR, Millis};

use super::file::{Header, Item};
use super::kinds::Kinds;
use super::witness;
use crate::redis_link::{Link, Primary, command};

/// How many samples of each sort are kept for one server.
const SAMPLES: usize = 300;

/// The hash slots that a backup holds anything of, by their servers.
pub struct Survey {
    ranges: BTreeMap<u16, Primary>,
    servers: BTreeMap<Primary, Server>,
}

#[derive(Default)]
struct Server {
    slots: BTreeSet<u16>,
    samples: BTreeMap<Sort, Vec<Sample>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Record,
    /// It has the millisecond of its booking, so only the very same payment is equal.
    Payment,
    /// An hour of a history that was over at the backup, and so stays as it is.
    PastHour,
    /// A total that can only grow.
    Total,
    /// A counter or the blocks, which are not billed.
    Other,
}

struct Sample {
    name: String,
    /// A hash's field, and its value.
    field: Option<(String, String)>,
}

/// How many samples of one sort Redis has in which state.
#[derive(Clone, Copy, Default)]
struct Tally {
    all: usize,
    present: usize,
    equal: usize,
    lower: usize,
}

impl Survey {
    /// One that has seen no item yet.
    pub fn new(link: &mut Link) -> Result<Self> {
        Ok(Self {
            ranges: link.slot_ranges()?,
            servers: BTreeMap::new(),
        })
    }

    /// Takes note of an item of a backup that was made at `time`.
    pub fn note(&mut self, kinds: &Kinds, item: &Item, time: Millis) {
        let name = kinds.name_of(item);
        for slot in kinds.slots_of(item) {
            self.server_of(slot).slots.insert(slot);
        }
        let server = self.server_of(hash_slot(&name));
        let (sort, field) = match item {
            Item::Text { .. } if kinds.is_record(&name) => (Sort::Record, None),
            Item::Payments { entries, .. } if !entries.is_empty() => {
                (Sort::Payment, entries.first())
            }
            Item::Hash { fields, .. } => match latest_past_hour(fields, time) {
                Some(hour) => (Sort::PastHour, Some(hour)),
                None if fields.is_empty() => return,
                None => (Sort::Total, fields.first()),
            },
            Item::Bytes { expires, .. } if expires.is_none_or(|time| time > kinds.now) => {
                (Sort::Other, None)
            }
            Item::Text { .. } => (Sort::Other, None),
            _ => return,
        };
        let (samples, field) = (server.samples.entry(sort).or_default(), field.cloned());
        samples.extend((samples.len() < SAMPLES).then_some(Sample { name, field }));
    }

    /// Whether the backup holds nothing.
    pub fn is_empty(&self) -> bool {
        self.servers.is_empty()
    }

    /// The hash slots to restore, with those whose restore from this file is under way.
    pub fn lost(
        &self,
        policy: &str,
        link: &mut Link,
        header: &Header,
        checksum: &str,
    ) -> Result<BTreeSet<u16>> {
        let mut lost = BTreeSet::new();
        for server in self.servers.values() {
            // The samples come first: if they show what another run has just restored, the witnesses will show that run.
            let seems_lost = server.seems_lost(link, header)?;
            let slots = Vec::from_iter(server.slots.iter().copied());
            let witnesses = witness::read(policy, link, &slots)?;
            let is_under_way = |it: &witness::Witness| it.restoring.as_deref() == Some(checksum);
            let has_lost_the_others = if witnesses.iter().any(is_under_way) {
                true
            } else if witnesses.iter().any(|it| it.vouches_for(header.time)) {
                header.has_witnesses && witnesses.iter().any(|it| it.remembers(header.time))
            } else {
                seems_lost
            };
            for (slot, witness) in slots.into_iter().zip(witnesses) {
                if is_under_way(&witness)
                    || (has_lost_the_others && !witness.vouches_for(header.time))
                {
                    lost.insert(slot);
                }
            }
        }
        Ok(lost)
    }

    fn server_of(&mut self, slot: u16) -> &mut Server {
        let primary = self
            .ranges
            .range(slot..)
            .next()
            .and_then(|(_, primary)| primary.clone());
        self.servers.entry(primary).or_default()
    }
}

impl Server {
    fn seems_lost(&self, link: &mut Link, header: &Header) -> Result<bool> {
        let mut tally = |sort| Tally::of(link, self.samples.get(&sort).map_or(&[], Vec::as_slice));
        let (payments, past_hours) = (tally(Sort::Payment)?, tally(Sort::PastHour)?);
        if payments.equal > 0 || 2 * past_hours.equal > past_hours.present {
            return Ok(false);
        }
        let (records, totals) = (tally(Sort::Record)?, tally(Sort::Total)?);
        let ledger = [payments, past_hours, totals];
        let is_gone = |sorts: &[Tally]| {
            sorts.iter().any(|it| it.all > 0) && sorts.iter().all(|it| it.present == 0)
        };
        let has_shrunk = past_hours.lower + totals.lower > 0;
        let others = tally(Sort::Other)?;
        let has_only_others = self.samples.keys().all(|sort| *sort == Sort::Other);
        Ok(header.has_witnesses
            || has_shrunk
            || is_gone(&ledger)
            || is_gone(&[records])
            || (has_only_others && 2 * others.present < others.all))
    }
}

impl Tally {
    fn of(link: &mut Link, samples: &[Sample]) -> Result<Self> {
        let are_present: Vec<bool> =
            link.run(samples.iter().map(|it| command("EXISTS", &it.name)))?;
        let present: Vec<_> = samples
            .iter()
            .zip(are_present)
            .filter(|(_, is_present)| *is_present)
            .collect();
        let fields: Vec<_> = present
            .iter()
            .filter_map(|(it, _)| Some((&it.name, it.field.as_ref()?)))
            .collect();
        let values: Vec<Option<String>> = link.run(
            fields
                .iter()
                .map(|(name, (field, _))| command("HGET", (name, field))),
        )?;
        let mut tally = Self {
            all: samples.len(),
            present: present.len(),
            ..Self::default()
        };
        for ((_, (_, saved)), live) in fields.into_iter().zip(values) {
            let number = |text: &str| text.parse::<i64>().unwrap_or(0);
            tally.equal += usize::from(live.as_ref() == Some(saved));
            tally.lower += usize::from(number(&live.unwrap_or_default()) < number(saved));
        }
        Ok(tally)
    }
}

fn latest_past_hour(fields: &[(String, String)], time: Millis) -> Option<&(String, String)> {
    let end_of = |(hour, _): &(String, String)| {
        Some((hour.parse::<f64>().ok()? * HOUR as f64) as Millis + HOUR)
    };
    let past = fields
        .iter()
        .filter(|field| end_of(field).is_some_and(|end| end < time));
    past.max_by_key(|field| end_of(field))
}
