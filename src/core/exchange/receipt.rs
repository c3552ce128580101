//! What one run of the filter leaves for the next run on the same request, so that no limit is
//! charged twice. Envoy runs the filter again after an internal redirect, or if it is installed twice.
//!
//! It travels in Envoy's filter state, which no client can write.

use crate::charge::{Action, Bill, Charge, LeaseId};
use crate::journal::RequestId;
use crate::limit::{Counter, read_u48, write_u48};
use crate::policy::Limit;
use crate::store::{Snapshot, Standing, StreamId};

/// The property that holds the receipt of the policy with this name.
pub fn receipt_property(policy: &str) -> String {
    ["tollgate.receipt.", policy].concat()
}

/// A list of entries. A later one on a limit overrides an earlier one.
///
/// ```text
/// name's length[1] name kind[1], then for STANDING now[6] counter[19], for REDIRECT stream[4] slot[8], or for ID id[12]
/// ```
#[derive(Clone, Default)]
pub struct Receipt(pub Vec<u8>);

const CHARGED: u8 = 0;
const STANDING: u8 = 1;
const RELEASED: u8 = 2;
const REDIRECT: u8 = 3;
const ID: u8 = 4;

enum Entry {
    /// A run has taken on the limit, both before the request and after its response.
    Charged(Option<Snapshot>),
    /// It has given its slot back, so the next run needs another.
    Released,
    /// It was redirected, and this exchange keeps its deferred charges for the next run.
    Redirect(StreamId, LeaseId),
    /// The journal has the request under this id.
    Id(RequestId),
}

impl Receipt {
    pub(super) fn add(&mut self, limit: &Limit, standing: Option<&Standing>) {
        self.begin(
            &limit.name,
            if standing.is_some() {
                STANDING
            } else {
                CHARGED
            },
        );
        if let Some(standing) = standing {
            write_u48(&mut self.0, standing.now);
            standing.before.write(&mut self.0);
        }
    }

    pub(super) fn add_release(&mut self, limit: &Limit) {
        self.begin(&limit.name, RELEASED);
    }

    /// `slot` tells the exchange from one of another worker that has the same number.
    pub(super) fn add_redirect(&mut self, stream: StreamId, slot: LeaseId) {
        self.begin("", REDIRECT);
        self.0.extend(stream.to_le_bytes());
        self.0.extend(slot.to_le_bytes());
    }

    /// Passes on an id that finds an entry in the journal.
    pub(super) fn add_id(&mut self, id: RequestId) {
        if id.is_timed() && self.id().is_none() {
            self.begin("", ID);
            self.0.extend(id.bytes());
        }
    }

    pub(super) fn id(&self) -> Option<RequestId> {
        self.entries().find_map(|(_, entry)| match entry {
            Entry::Id(id) => Some(id),
            _ => None,
        })
    }

    /// The exchanges that earlier runs have left behind.
    pub(super) fn redirects(&self) -> impl Iterator<Item = (StreamId, LeaseId)> {
        self.entries().filter_map(|(_, entry)| match entry {
            Entry::Redirect(stream, slot) => Some((stream, slot)),
            _ => None,
        })
    }

    /// Takes out of the bill what an earlier run has charged, and returns the standings it found.
    pub(super) fn deduct_from(&self, bill: &mut Bill) -> Vec<Standing> {
        let mut standings = Vec::new();
        if self.0.is_empty() {
            return standings;
        }
        bill.upfront
            .retain(|charge: &Charge| match self.find(&charge.limit) {
                Some(Entry::Charged(snapshot)) => {
                    standings
                        .extend(snapshot.map(|snapshot| Standing::new(charge, &snapshot, true)));
                    false
                }
                Some(Entry::Released) => matches!(charge.action, Action::TakeSlot(_)),
                _ => true,
            });
        bill.awaiting_body
            .retain(|limit| self.find(limit).is_none());
        bill.records
            .retain(|charge| self.find(&charge.limit).is_none());
        bill.deferred
            .retain(|deferred| self.find(&deferred.charge.limit).is_none());
        // The request has run, so a limit that it has passed must not refuse it now.
        standings.retain(|standing| !standing.refuses());
        standings
    }

    fn begin(&mut self, name: &str, kind: u8) {
        self.0.reserve(128);
        self.0.push(name.len() as u8);
        self.0.extend_from_slice(name.as_bytes());
        self.0.push(kind);
    }

    fn find(&self, limit: &Limit) -> Option<Entry> {
        let on_it = self
            .entries()
            .filter(|(name, _)| *name == limit.name.as_bytes());
        on_it.last().map(|(_, entry)| entry)
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], Entry)> {
        let mut bytes = self.0.as_slice();
        std::iter::from_fn(move || {
            let mut take = |length: usize| bytes.split_off(..length);
            let length = *take(1)?.first()?;
            let name = take(length.into())?;
            let entry = match *take(1)?.first()? {
                CHARGED => Entry::Charged(None),
                STANDING => Entry::Charged(Some(Snapshot::new(
                    read_u48(take(6)?.first_chunk()?),
                    Counter::read(take(Counter::SIZE)?)?,
                ))),
                RELEASED => Entry::Released,
                ID => Entry::Id(RequestId::from_bytes(
                    *take(RequestId::SIZE)?.first_chunk()?,
                )),
                _ => Entry::Redirect(
                    StreamId::from_le_bytes(*take(4)?.first_chunk()?),
                    LeaseId::from_le_bytes(*take(8)?.first_chunk()?),
                ),
            };
            Some((name, entry))
        })
    }
}
