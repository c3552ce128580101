//! One worker's part in the journal: it gives out the ids, and merges each second's refusals.

use std::collections::HashMap;
use std::mem;

use super::draft::Draft;
use super::format::{self, Entry, Fields};
use super::id::RequestId;
use crate::keyspace;
use crate::limit::{Millis, SECOND};
use crate::policy::{Code, Limit, Policy};

/// The most entries of refusals that a worker makes in a second. They take up to 3 MB, and usually a tenth of that.
const MAX_OPEN: usize = 2000;

/// Why a request is refused.
pub struct Grounds<'a> {
    pub code: Code,
    /// The limit that refuses it, if one does.
    pub limit: Option<&'a Limit>,
    /// As in the access log.
    pub reason: &'a str,
}

/// Gives out ids, and keeps refusals until their second is over.
pub struct Recorder {
    /// On the store's clock, as of the last request or tick.
    time: Millis,
    /// That of the last id in this millisecond.
    number: u32,
    random: fastrand::Rng,
    /// By the tenant, the key and the grounds. Clients choose some of those, hence the keyed hash.
    open: HashMap<Vec<u8>, Merged>,
    opened_at: Millis,
    /// Refusals that found no room.
    dropped: u64,
}

/// Refusals that share an entry.
struct Merged {
    first: RequestId,
    count: u64,
    list: String,
    key: Fields,
    /// Empty unless all have asked for the same.
    request: Fields,
    grounds: Fields,
}

impl Recorder {
    /// `seed` must differ between workers.
    pub fn new(seed: u64) -> Self {
        Self {
            time: 0,
            number: 0,
            random: fastrand::Rng::with_seed(seed),
            open: HashMap::new(),
            opened_at: 0,
            dropped: 0,
        }
    }

    /// Takes a reading of the store's clock. A small correction backwards must not put ids out of order.
    pub fn set_time(&mut self, time: Millis) {
        if time > self.time || self.time - time > SECOND {
            (self.time, self.number) = (time, self.random.u32(..) >> 1);
        }
    }

    /// The id for a request that has just come.
    pub fn next_id(&mut self) -> RequestId {
        self.number = self.number.wrapping_add(1);
        RequestId::timed(self.time, self.number, self.random.u32(..) as u16)
    }

    /// Counts a refusal in its entry, and gives it an id that finds that entry.
    pub fn refuse(&mut self, policy: &Policy, draft: &mut Draft, why: &Grounds) -> RequestId {
        let (status, _) = why.code.as_told(why.limit);
        draft.status = Some(status);
        let mut grounds = Fields(Vec::with_capacity(64));
        grounds.number(format::STATUS, status.into());
        grounds.text(format::REFUSED, why.code.name());
        grounds.text(format::LIMIT, why.limit.map_or("", |it| &it.stored_name));
        grounds.text(format::REASON, why.reason);
        // A tenant's spelling is ASCII, and the tags that can follow it are not, or are escaped in it.
        let name = [draft.tenant.as_bytes(), &draft.key.0, &grounds.0].concat();
        let has_room = self.open.len() < MAX_OPEN;
        match self.open.get_mut(&name) {
            Some(merged) if merged.count <= u16::MAX.into() => {
                if merged.request != draft.request {
                    merged.request.0.clear();
                }
                merged.count += 1;
                return merged.first.with_tail((merged.count - 1) as u16);
            }
            None if has_room => {}
            _ => {
                self.dropped += 1;
                return self.next_id();
            }
        }
        if self.open.is_empty() {
            self.opened_at = self.time;
        }
        let first = self.next_id().with_tail(0);
        let merged = Merged {
            first,
            count: 1,
            list: keyspace::refusals(&policy.name, &draft.tenant),
            key: draft.key.clone(),
            request: draft.request.clone(),
            grounds,
        };
        self.open.insert(name, merged);
        first
    }

    /// Whether it keeps refusals whose second is over.
    pub fn is_due(&self) -> bool {
        !self.is_idle() && self.time.abs_diff(self.opened_at) >= SECOND
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// Ends the second. Gives its entries, and how many refusals are in none.
    pub fn close(&mut self) -> (impl Iterator<Item = Entry> + use<>, u64) {
        let entries = mem::take(&mut self.open).into_values().map(|mut merged| {
            merged.grounds.number(format::COUNT, merged.count);
            let parts = [&merged.key, &merged.request, &merged.grounds];
            Entry {
                member: Entry::member_of(merged.first, parts),
                list: merged.list,
                is_refusal: true,
            }
        });
        (entries, mem::take(&mut self.dropped))
    }
}
