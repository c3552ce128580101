//! Reads the script's reply. Numbers are as in `argument.rs`.
//!
//! ```text
//! now[6] the remarks' length[4], and for each remark: kind[1] place[2] length[2] text
//!   the text of a balance's details: balance[6] held[6] allowance used[6] its end[6] expired[8], and amount[6] end[6]…
//!   for entries that were not written, the place is their number, and there is a text if memory is short
//! each counter as the requests found it[19]
//! only if some counter lacked room for all of them:
//!   how many counters tell what is reserved[2], and for each: place[2] reserved[6]
//!   for each run, how many were admitted[2]
//! ```
//!
//! The reply is short because we replay the runs on those counters to learn what each request
//! found. After the deadline, or outside a calendar's windows, the script charges nothing and
//! replies with the time alone.

use std::rc::Rc;

use super::super::entries::Unwritten;
use super::ScriptCall;
use crate::charge::Charge;
use crate::limit::{BalanceDetails, Counter, Millis, Rate, Window, read_u48};
use crate::store::failure::{Cause, Failure};
use crate::store::verdict::{Snapshot, Snapshots, admits};

/// The kinds of remark.
const UNSAVED: u8 = 1;
const UNRECORDED: u8 = 2;
const TROUBLE: u8 = 3;
const NOTICE: u8 = 4;
const DETAILS: u8 = 5;
const UNWRITTEN: u8 = 6;

/// What the script did.
pub struct ScriptReply {
    /// The store's clock.
    pub now: Millis,
    /// For each request. `None` if nothing was charged, and the call can be made again.
    pub snapshots: Option<Vec<Snapshots>>,
    pub remarks: Remarks,
}

/// What the script tells of its writing. Debts go by their positions in the settlement.
#[derive(Default)]
pub struct Remarks {
    /// Why some counter could not be written. No request's verdict can then be relied on.
    pub failure: Option<Failure>,
    /// The debts on such counters, of which nothing was applied.
    pub unsaved: Vec<usize>,
    /// The debts whose history Redis would not add to.
    pub unrecorded: Vec<usize>,
    /// An error that has changed neither a verdict nor a bill.
    pub trouble: Option<Failure>,
    pub has_notice: bool,
    /// Of the journal's entries.
    pub(in super::super) unwritten: Unwritten,
}

impl ScriptCall {
    /// `None` if the reply is not one that the script could give to this call.
    pub fn read(&self, mut reply: &[u8]) -> Option<ScriptReply> {
        let now = read_u48(take(&mut reply)?);
        if reply.is_empty() {
            return Some(ScriptReply {
                now,
                snapshots: None,
                remarks: Remarks::default(),
            });
        }
        let length = u32::from_le_bytes(*take(&mut reply)?);
        let remarks = reply.split_off(..length as usize)?;
        // `None` is a foreign value.
        let advance = |(bytes, rate): (&[u8], &Rate)| {
            let stored = match bytes {
                [0, ..] => None,
                _ => Some(Counter::read(bytes)?),
            };
            Some(Snapshot::new(now, rate.advance(stored, now)))
        };
        let stored = reply.split_off(..self.rates.len() * Counter::SIZE)?;
        let stored = stored.chunks_exact(Counter::SIZE).zip(&self.rates);
        let mut counters: Vec<_> = stored.map(advance).collect();
        let remarks = self.read_remarks(remarks, &mut counters)?;
        if !reply.is_empty() {
            for _ in 0..read_u16(&mut reply)? {
                let counter = counters.get_mut(self.index_of(read_u16(&mut reply)?))?;
                counter.as_mut()?.reserved = read_u48(take(&mut reply)?);
            }
            if reply.len() != 2 * self.runs.len() {
                return None;
            }
        }
        Some(ScriptReply {
            now,
            snapshots: Some(self.replay(counters, reply)?),
            remarks,
        })
    }

    /// What each request found. `None` if the script has decided otherwise than we would.
    fn replay(
        &self,
        mut counters: Vec<Option<Snapshot>>,
        mut admitted: &[u8],
    ) -> Option<Vec<Snapshots>> {
        let mut all = Vec::with_capacity(self.runs.len());
        let mut later_places = self.places.as_slice();
        for (charges, count) in &self.runs {
            let admitted = read_u16(&mut admitted).map_or(*count, usize::from);
            let places = later_places.split_off(..charges.len())?;
            for request in 0..*count {
                let snapshot = |(charge, place): (&Charge, &u16)| {
                    let found = counters.get(self.index_of(*place)).cloned().flatten();
                    found.ok_or_else(|| Failure::with_detail(Cause::ForeignValue, &charge.counter))
                };
                let snapshots: Snapshots = charges.iter().zip(places).map(snapshot).collect();
                let is_admitted = admits(charges, &snapshots);
                if is_admitted != (request < admitted) {
                    return None;
                }
                for (charge, place) in charges.iter().zip(places).filter(|_| is_admitted) {
                    if let Some(counter) = counters.get_mut(self.index_of(*place))?
                        && let Some(after) = charge.apply(&counter.before)
                    {
                        counter.before = after;
                        counter.reserved += if charge.is_reservation() {
                            charge.cost
                        } else {
                            0
                        };
                    }
                }
                all.push(snapshots);
            }
        }
        Some(all)
    }

    fn read_remarks(&self, mut bytes: &[u8], counters: &mut [Option<Snapshot>]) -> Option<Remarks> {
        let mut remarks = Remarks::default();
        while !bytes.is_empty() {
            let (kind, place, text) = take_remark(&mut bytes)?;
            match kind {
                UNSAVED => {
                    let charge_count = self.runs.iter().map(|(charges, _)| charges.len()).sum();
                    let of_debts = self.places.iter().skip(charge_count).enumerate();
                    let on_it = of_debts.filter(|(_, its_place)| **its_place == place);
                    remarks.unsaved.extend(on_it.map(|(debt, _)| debt));
                    remarks.failure = Some(Failure::from_redis(text));
                }
                UNRECORDED => remarks.unrecorded.push(place.into()),
                TROUBLE => remarks.trouble = Some(Failure::from_redis(text)),
                NOTICE => remarks.has_notice = true,
                UNWRITTEN => {
                    let (count, is_for_memory) = (place, !text.is_empty());
                    remarks.unwritten = Unwritten {
                        count,
                        is_for_memory,
                    };
                }
                DETAILS => {
                    let balance = counters.get_mut(self.index_of(place))?.as_mut()?;
                    let window = self.rates.get(self.index_of(place))?.window;
                    balance.details = Some(Rc::new(read_details(text, window)?));
                }
                _ => return None,
            }
        }
        Some(remarks)
    }

    fn index_of(&self, place: u16) -> usize {
        place.wrapping_sub(self.first_place).into()
    }
}

/// Whether a call that had only a settlement has applied all of it, for a reader that has not written the
/// call. `None` if the reply does not show that it ran.
pub fn has_applied_all(mut reply: &[u8]) -> Option<bool> {
    take::<6>(&mut reply)?;
    let length = u32::from_le_bytes(*take(&mut reply)?);
    let mut remarks = reply.split_off(..length as usize)?;
    while !remarks.is_empty() {
        if let (UNSAVED | UNRECORDED, ..) = take_remark(&mut remarks)? {
            return Some(false);
        }
    }
    Some(true)
}

/// Its kind, its place and its text.
fn take_remark<'a>(bytes: &mut &'a [u8]) -> Option<(u8, u16, &'a [u8])> {
    let ([kind], place, length) = (take(bytes)?, read_u16(bytes)?, read_u16(bytes)?);
    Some((*kind, place, bytes.split_off(..length.into())?))
}

fn read_details(mut bytes: &[u8], window: Window) -> Option<BalanceDetails> {
    let mut number = || take(&mut bytes).map(read_u48);
    let (shown, held) = (number()?, number()?);
    let (allowance_used, allowance_ends_at) = (number()?, number()?);
    let expired = u64::from_le_bytes(*take(&mut bytes)?);
    let lots = bytes.as_chunks().0.as_chunks().0.iter();
    Some(BalanceDetails {
        balance: Counter::balance_in(shown),
        held,
        expired,
        allowance_used,
        // After a change of the billing day, the period goes on to the next such day.
        allowance_ends_at: window.around(allowance_ends_at.saturating_sub(1)).end,
        expiring: lots
            .map(|[amount, ends]| (read_u48(amount), read_u48(ends)))
            .collect(),
    })
}

fn take<'a, const LENGTH: usize>(bytes: &mut &'a [u8]) -> Option<&'a [u8; LENGTH]> {
    bytes.split_off(..LENGTH)?.first_chunk()
}

fn read_u16(bytes: &mut &[u8]) -> Option<u16> {
    take(bytes).copied().map(u16::from_le_bytes)
}
