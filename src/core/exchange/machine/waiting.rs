//! What an exchange lets the worker know and do while its request waits for room.

use super::lowering::MAX_TRIES;
use super::{Exchange, State};

use crate::charge::{Action, Charge};
use crate::limit::Millis;
use crate::store::Charges;

impl Exchange {
    /// The charges that its request needs a verdict on, for as long as it can still go upstream.
    pub fn admission(&self) -> Option<&Charges> {
        match &self.state {
            State::Admitting { charges, .. } => Some(charges),
            _ => None,
        }
    }

    /// The same for another try. It has leases of its own, since the release of an earlier try's may still be on its way.
    pub fn try_again(&mut self) -> Option<Charges> {
        let State::Admitting { charges, .. } = &mut self.state else {
            return None;
        };
        self.slot = self.slot.wrapping_add(1);
        let renewed = |charge: &Charge| match charge.action {
            Action::TakeSlot(_) => charge.with(Action::TakeSlot(self.slot), charge.cost),
            Action::Hold(_) => charge.with(Action::Hold(self.slot), charge.cost),
            _ => charge.clone(),
        };
        *charges = Vec::from_iter(charges.iter().map(renewed)).into();
        Some(charges.clone())
    }

    /// Its next verdict is its last. It has `waited` for that, unless it is refused at once.
    pub fn end_wait(&mut self, waited: Option<Millis>) {
        self.obligations.meter.tries = MAX_TRIES;
        if let Some(waited) = waited {
            self.responder.note_wait(waited);
        }
    }
}
