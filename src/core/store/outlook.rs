//! How long a request that does not fit would have to wait.

use super::verdict::{Fit, Standing};
use crate::limit::{Algorithm, Millis};

impl Standing {
    /// When time alone will have made room. `None` if it never will, as for a slot.
    pub fn delay(&self) -> Option<Millis> {
        match (self.fit, self.rate.algorithm) {
            (Fit::Now, _) => Some(0),
            (_, Algorithm::Balance) => {
                let details = self.details.as_ref().filter(|_| self.rate.limit > 0)?;
                Some(details.allowance_ends_at.saturating_sub(self.now))
            }
            (Fit::Never, _) | (_, Algorithm::Concurrency) => None,
            (Fit::After(delay), _) => Some(delay),
        }
    }

    /// The soonest that there could be room, behind others who take `ahead`: that is if all that is reserved
    /// were handed back now. `None` if only a payment or a higher limit can help.
    pub fn least_delay(&self, ahead: u64) -> Option<Millis> {
        let (rate, mut settled) = (self.rate, self.before);
        if rate.algorithm == Algorithm::SlidingWindow {
            let of_last_window = self.reserved.saturating_sub(settled.used);
            settled.carry = settled.carry.saturating_sub(of_last_window);
        }
        settled.used = settled.used.saturating_sub(self.reserved);
        match rate.algorithm {
            _ if !rate.can_ever_fit(self.cost) => None,
            Algorithm::Concurrency => Some(0),
            Algorithm::Balance if rate.fits(&settled, self.cost) => Some(0),
            Algorithm::Balance => self.delay(),
            _ => {
                let ahead = if self.limit.is_foreseeable() {
                    ahead
                } else {
                    0
                };
                let then = rate.fits_behind(&settled, ahead, self.cost)?;
                Some(then.saturating_sub(self.now))
            }
        }
    }

    /// Whether its limit lets a request wait that has waited for so long already, and room could come in time.
    pub fn is_worth_waiting(&self, waited: Millis, ahead: u64) -> bool {
        let time_left = self.limit.wait.and_then(|wait| wait.checked_sub(waited));
        time_left.is_some_and(|left| self.least_delay(ahead).is_some_and(|delay| delay <= left))
    }
}
