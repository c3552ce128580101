//! What a request has yet to pay or to give back, and the debts that it leaves for the store.

use std::mem;
use std::rc::Rc;

use super::meter::Meter;
use crate::charge::{Action, BodyMeter, Change, Charge, Debt, Deferred, Due, LeaseId};
use crate::classify::{Headers, Stream, metadata_text};
use crate::journal::Draft;
use crate::limit::Millis;
use crate::llm::{Call, Ending, Measure};
use crate::policy::CostSource;
use crate::reply::LoggedCosts;
use crate::store::{Decision, Fit, Verdict};

/// A lease is renewed this many times in its length, so that it survives a renewal that is late.
const RENEWALS_PER_LEASE: Millis = 3;

#[derive(Default)]
pub(super) struct Obligations {
    pub deferred: Vec<Deferred>,
    /// What an unlimited caller owes if the request goes upstream.
    pub records: Vec<Charge>,
    /// The costs that were known beforehand, until it is known whether the request was served.
    provisional: Vec<Debt>,
    /// False if Envoy failed or refused the request, or its client left, before any upstream had it.
    is_served: Option<bool>,
    /// Ready for the store.
    pub debts: Vec<Debt>,
    /// Ready for the access log.
    pub costs: LoggedCosts,
    /// The charges that took slots.
    slots: Vec<Charge>,
    /// The response's status, once there is one.
    status: Option<u16>,
    /// For each limit whose cost is in the body, its position and its meter.
    meters: Vec<(usize, BodyMeter)>,
    /// For all the limits that count what a language model uses.
    pub meter: Meter,
    /// With a journal, its entry until that is final.
    pub draft: Option<Box<Draft>>,
}

impl Obligations {
    /// Notes the slots and the reservations that the store took with the request's charges.
    pub fn note_admission(&mut self, charges: &[Charge], verdict: &Verdict, lease: LeaseId) {
        for charge in charges {
            if matches!(charge.action, Action::TakeSlot(_)) && verdict.taken_from(charge).is_some()
            {
                self.slots.push(charge.clone());
            } else if charge.is_reservation()
                && let Some(before) = verdict.taken_from(charge)
                && let Some(deferred) = self
                    .deferred
                    .iter_mut()
                    .find(|deferred| deferred.charge.limit.position == charge.limit.position)
            {
                deferred.note_reservation(charge, before, lease);
            }
        }
    }

    /// The request goes upstream, so the costs that were known beforehand stay on their counters.
    pub fn note_forwarding(&mut self, charges: &[Charge]) {
        let is_final = |charge: &&Charge| charge.action == Action::Take && !charge.is_reservation();
        let used = charges.iter().filter(is_final).chain(&self.records);
        self.provisional.extend(used.filter_map(Charge::record));
        self.records.clear();
        for deferred in &mut self.deferred {
            deferred.has_run = true;
        }
    }

    /// Notes whether the request was served, unless that is known. `is_served` may cost a call to Envoy, so
    /// it is asked only if a bill depends on it.
    pub fn note_service(&mut self, is_served: impl FnOnce() -> bool) {
        let is_for_a_bill = |deferred: &Deferred| {
            let limit = &deferred.charge.limit;
            deferred.has_run && (limit.history.is_some() || limit.is_balance())
        };
        if self.provisional.is_empty() && !self.deferred.iter().any(is_for_a_bill) {
            return;
        }
        self.is_served.get_or_insert_with(is_served);
        self.debts.append(&mut self.provisional);
        for deferred in self.take_deferred(Due::Served) {
            self.settle(&deferred, deferred.charge.cost);
        }
    }

    /// Notes that this run of the filter refuses the request itself.
    pub fn note_rejection(&mut self) {
        self.is_served.get_or_insert(false);
    }

    /// If the request was not served, leaves of its debts only what they do to counters.
    pub fn waive_if_unserved(&mut self) {
        if self.is_served != Some(false) {
            return;
        }
        let has_effect = |debt: &Debt| match debt.change {
            Change::Record => false,
            Change::Force => debt.cost > 0,
            _ => true,
        };
        let debts = mem::take(&mut self.debts).into_iter().map(Debt::unbilled);
        self.debts = debts.filter(has_effect).collect();
        // Operators add up the log's costs to check a bill.
        self.costs = LoggedCosts::default();
    }

    /// The request will not go upstream, so all that the store took for it comes back.
    pub fn cancel(&mut self, charges: &[Charge], verdict: &Verdict) {
        let undo = |charge: &Charge| charge.undo(&verdict.taken_from(charge)?);
        self.debts.extend(charges.iter().filter_map(undo));
        self.deferred.retain(|deferred| deferred.has_run);
    }

    /// Takes the response's headers, and returns the charges that it must wait for.
    pub fn on_response(&mut self, status: u16, headers: &Headers) -> Vec<Charge> {
        self.status = Some(status);
        if let Some(draft) = &mut self.draft {
            draft.status = self.status;
        }
        for deferred in &self.deferred {
            if let Some(CostSource::Body(fields)) = deferred.source() {
                self.meters
                    .push((deferred.charge.limit.position, BodyMeter::new(fields)));
            }
        }
        if let Some(call) = self.call().cloned() {
            self.meter.on_response(&call, status, headers);
        }
        let mut awaited = Vec::new();
        for deferred in self.take_deferred(Due::ResponseHeaders) {
            let Some(CostSource::Header(name)) = deferred.source() else {
                let cost = deferred.cost(self.status, None);
                match deferred.question(cost) {
                    Some(charge) => awaited.push(charge),
                    None => self.debts.extend(deferred.debt(cost)),
                }
                continue;
            };
            let has_debt = self.settle(&deferred, deferred.cost(self.status, headers.all(name)));
            // The headers tell what is left after it.
            if !deferred.is_unlimited() && (has_debt || deferred.charge.limit.counts_status(status))
            {
                awaited.push(deferred.charge.with(Action::Read, 0));
            }
        }
        awaited
    }

    /// Takes the verdict on the charges for a status. Those that the store could not be asked for are
    /// owed if the request `has_run`. So is a lockout's when another limit refuses: otherwise spending
    /// that limit would switch the lockout off.
    pub fn note_count(&mut self, charges: &[Charge], verdict: &Verdict, has_run: bool) {
        for charge in charges
            .iter()
            .filter(|charge| charge.action == Action::Take)
        {
            let is_lockout = charge.limit.is_lockout();
            let fit = verdict.standing(&charge.limit).map(|standing| standing.fit);
            let is_owed = match (verdict.decision, fit) {
                (Decision::Admitted, Some(_)) => {
                    self.debts.extend(charge.record());
                    false
                }
                (Decision::Refused, fit) => is_lockout && fit.is_none_or(|fit| fit == Fit::Now),
                (_, fit) => has_run && fit.is_none_or(|fit| fit == Fit::Now),
            };
            self.debts
                .extend(is_owed.then(|| charge.forced(charge.cost)));
        }
    }

    /// Whether [`Self::on_chunk`] may change the response's length.
    pub fn may_edit_response(&self) -> bool {
        self.meter
            .answer
            .as_ref()
            .is_some_and(|answer| answer.may_edit())
    }

    /// Returns what the client gets in the chunk's place, if that differs.
    pub fn on_chunk(&mut self, bytes: &dyn Fn() -> Vec<u8>, is_last: bool) -> Option<Vec<u8>> {
        if self.meters.is_empty() && self.meter.answer.is_none() {
            return None;
        }
        let bytes = bytes();
        for (_, meter) in &mut self.meters {
            meter.read(&bytes);
        }
        self.meter.answer.as_mut()?.read(&bytes, is_last)
    }

    /// The response has come to its proper end.
    pub fn on_response_end(&mut self, trailers: &dyn Fn() -> Headers) {
        self.settle_call(|_| Ending::Proper);
        for deferred in self.take_deferred(Due::ResponseEnd) {
            let cost = if let Some(CostSource::Trailer(name)) = deferred.source() {
                deferred.cost(self.status, trailers().all(name))
            } else {
                deferred.cost(self.status, self.told_by_body(&deferred, true).as_deref())
            };
            self.settle(&deferred, cost);
        }
    }

    /// The stream is over. What it has not told costs the default.
    pub fn on_end(&mut self, stream: &dyn Stream) {
        self.settle_call(|meter| meter.ending_of(stream));
        for deferred in mem::take(&mut self.deferred)
            .into_iter()
            .filter(|deferred| deferred.has_run)
        {
            let told = match deferred.source() {
                Some(CostSource::Metadata(path)) => stream.property_at(path).map(metadata_text),
                _ => self.told_by_body(&deferred, false),
            };
            self.settle(&deferred, deferred.cost(self.status, told.as_deref()));
        }
    }

    /// Gives back the slots, and returns the charges that took them.
    pub fn release_slots(&mut self) -> Vec<Charge> {
        self.owe_for_slots(Change::ReleaseSlot);
        mem::take(&mut self.slots)
    }

    pub fn renew_leases(&mut self) {
        self.owe_for_slots(Change::Renew);
        self.debts
            .extend(self.deferred.iter().filter_map(Deferred::renewal));
    }

    /// How often its leases must be renewed, while it has any.
    pub fn renewal_interval(&self) -> Option<Millis> {
        let of_slots = self.slots.iter().map(|taken| taken.rate.lease());
        let leases = of_slots.chain(self.deferred.iter().filter_map(Deferred::lease));
        Some(leases.min()? / RENEWALS_PER_LEASE)
    }

    /// Whether the request has a cost that no standing tells of.
    pub fn are_billed(&self) -> bool {
        !self.records.is_empty() || self.deferred.iter().any(Deferred::is_unlimited)
    }

    /// The call to a language model whose usage is counted, if there is one.
    pub fn call(&self) -> Option<&Rc<Call>> {
        self.deferred
            .iter()
            .find_map(|deferred| deferred.call.as_ref())
    }

    /// Whether anything still depends on the stream.
    pub fn follow_the_stream(&self) -> bool {
        self.may_cost_more() || !self.slots.is_empty()
    }

    /// Whether some cost has yet to become a debt.
    pub fn may_cost_more(&self) -> bool {
        !self.deferred.is_empty() || !self.provisional.is_empty()
    }

    fn take_deferred(&mut self, due: Due) -> Vec<Deferred> {
        let is_due = |deferred: &mut Deferred| deferred.has_run && deferred.due == due;
        self.deferred.extract_if(.., is_due).collect()
    }

    fn owe_for_slots(&mut self, change: fn(LeaseId) -> Change) {
        for taken in &self.slots {
            if let Action::TakeSlot(slot) = taken.action {
                self.debts.push(taken.owing(change(slot), 0));
            }
        }
    }

    /// Settles the limits that count what a language model has used.
    fn settle_call(&mut self, ending: impl FnOnce(&Meter) -> Ending) {
        let is_due = |deferred: &mut Deferred| deferred.has_run && deferred.call.is_some();
        let due: Vec<_> = self.deferred.extract_if(.., is_due).collect();
        let Some(call) = due.first().and_then(|deferred| deferred.call.as_deref()) else {
            return;
        };
        let measure = |deferred: &Deferred| deferred.charge.limit.cost.measure();
        let is_priced = due
            .iter()
            .any(|deferred| measure(deferred) == Some(Measure::Money));
        let ending = ending(&self.meter);
        let metered = self
            .meter
            .finish(call, ending, is_priced, &mut self.costs.0);
        if let Some(draft) = &mut self.draft {
            draft.note_usage(&metered);
        }
        for deferred in &due {
            let counted = deferred
                .charge
                .tariff()
                .filter(|_| deferred.counts(self.status));
            self.settle(
                deferred,
                counted.map_or(0, |tariff| metered.measured(tariff)),
            );
        }
    }

    /// What the body has told of this charge's cost, as text.
    fn told_by_body(&mut self, deferred: &Deferred, has_ended: bool) -> Option<Vec<u8>> {
        let cost = &deferred.charge.limit.cost;
        let position = deferred.charge.limit.position;
        let (_, meter) = self
            .meters
            .extract_if(.., |(its_limit, _)| *its_limit == position)
            .next()?;
        Some(
            meter
                .finish(has_ended, cost.of_response()?.default)?
                .to_string()
                .into_bytes(),
        )
    }

    /// Takes a cost as final. False if nothing is owed for it.
    fn settle(&mut self, deferred: &Deferred, cost: u64) -> bool {
        if deferred.source().is_some() {
            self.costs.add(&deferred.charge.limit, cost);
        }
        let debt = deferred.debt(cost);
        let is_owed = debt.is_some();
        self.debts.extend(debt);
        is_owed
    }
}
