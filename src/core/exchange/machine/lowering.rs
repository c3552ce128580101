//! Asks again for a call that was refused, with a lower maximum.

use super::{Exchange, State};

use crate::charge::Charge;
use crate::exchange::event::Step;
use crate::exchange::lowering::{maximum_within_limits, maximum_within_rest, reserve_for};
use crate::reply::Edit;
use crate::store::{Decision, Verdict};

/// Other calls can take what is left between two tries.
pub(super) const MAX_TRIES: u8 = 3;

impl Exchange {
    /// Asks for the request's admission. A call that its limits could never hold is lowered first.
    pub(super) fn ask_for_admission(&mut self, mut charges: Vec<Charge>, edits: Vec<Edit>) -> Step {
        if let Some(call) = self.obligations.call()
            && let Some(output) = maximum_within_limits(call, &charges)
        {
            reserve_for(call, output, &mut charges);
            self.obligations.meter.lowered = Some(output);
        }
        self.ask(charges, |charges| State::Admitting { charges, edits })
    }

    /// The charges to try next, if a lower maximum gets the call past this verdict.
    pub(super) fn lowered_charges(
        &mut self,
        charges: &[Charge],
        verdict: &Verdict,
    ) -> Option<Vec<Charge>> {
        let output = self.lower_maximum(charges, verdict)?;
        let mut charges = charges.to_vec();
        reserve_for(self.obligations.call()?, output, &mut charges);
        let meter = &mut self.obligations.meter;
        (meter.lowered, meter.tries) = (Some(output), meter.tries + 1);
        Some(charges)
    }

    /// The maximum that gets the call past this verdict, if a lower one does.
    pub fn lower_maximum(&self, charges: &[Charge], verdict: &Verdict) -> Option<u64> {
        let meter = &self.obligations.meter;
        if verdict.decision != Decision::Refused || meter.tries == MAX_TRIES {
            return None;
        }
        let call = self.obligations.call()?;
        let output = meter.lowered.unwrap_or(call.demand.output);
        maximum_within_rest(call, charges, verdict, output)
    }
}
