//! Lets a call spend the last of a budget, by lowering the most output that it asks for.

use crate::charge::Charge;
use crate::limit::{Counter, Millis, SECOND};
use crate::llm::Call;
use crate::store::{Standing, Verdict};

/// SDKs wait this long by themselves, and a whole answer then is better than a short one now.
const LONGEST_WAIT: Millis = 60 * SECOND;

/// The maximum with which a call would fit its limits if they were unused. `None` if it needs no lower one,
/// or cannot have one.
pub(super) fn maximum_within_limits(call: &Call, charges: &[Charge]) -> Option<u64> {
    let within = |charge: &Charge| {
        let (tariff, room) = (charge.tariff()?, charge.rate.capacity);
        let is_too_small = charge.cost == room && call.reservation(tariff) > room;
        (is_too_small && charge.can_refuse()).then_some(())?;
        call.maximum_within(tariff, room, call.demand.output)
    };
    charges.iter().filter_map(within).min()
}

/// The maximum below `output` with which a call that was refused would pass. `None` if its refusal stands.
pub(super) fn maximum_within_rest(
    call: &Call,
    charges: &[Charge],
    verdict: &Verdict,
    output: u64,
) -> Option<u64> {
    let mut lowered = output;
    for standing in verdict
        .standings
        .iter()
        .filter(|standing| standing.refuses())
    {
        let is_its = |charge: &&Charge| charge.limit.position == standing.limit.position;
        let (tariff, rate) = (charges.iter().find(is_its)?.tariff(), standing.rate);
        let tariff = tariff.filter(|tariff| !would_fit_soon(standing, call.reservation(*tariff)));
        let tariff = match tariff {
            // The call will wait for this limit, and may need a lower maximum for another.
            None if standing.is_worth_waiting(0, 0) => continue,
            tariff => tariff?,
        };
        let room = rate.capacity.saturating_sub(rate.load(&standing.before));
        lowered = call.maximum_within(tariff, room, lowered)?;
    }
    (lowered < output).then_some(lowered)
}

/// Makes the charges reserve for this maximum.
pub(super) fn reserve_for(call: &Call, output: u64, charges: &mut [Charge]) {
    for charge in charges {
        if let Some(tariff) = charge.tariff() {
            charge.cost = charge.cost.min(call.reservation_at(tariff, output));
        }
    }
}

/// Whether `cost` would fit after a short wait, if no reservation were open.
fn would_fit_soon(standing: &Standing, cost: u64) -> bool {
    let settled = Counter {
        used: standing.before.used.saturating_sub(standing.reserved),
        ..standing.before
    };
    let is_soon = |then: Millis| then <= standing.now + LONGEST_WAIT;
    standing.rate.fits(&settled, cost) || standing.rate.fits_at(&settled, cost).is_some_and(is_soon)
}
