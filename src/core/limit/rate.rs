//! A limit as it stands for one caller, and what it makes of a counter.

use super::counter::{Algorithm, Counter, LAST_TIME};
use super::token_bucket::Refill;
use super::units::{MAX_AMOUNT, Millis, SECOND};
use super::window::Window;
use super::{fixed_window, sliding_window, token_bucket};

/// A clock that steps back by no more than this is waited for, so that a small correction at a
/// window's edge does not carry the new window's count into the old one.
const CLOCK_TOLERANCE: Millis = SECOND;

/// No one can tell when a stream will end, so a caller without a slot is told to wait this long.
const SLOT_WAIT: Millis = SECOND;

/// A limit as it stands for one caller, after plans, grants and caps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub algorithm: Algorithm,
    /// For concurrency, the lease of a slot.
    pub window: Window,
    /// For a balance, its allowance in each window.
    pub limit: u64,
    /// The most that can be spent at once: a bucket's burst, otherwise `limit`.
    pub capacity: u64,
}

impl Rate {
    /// The counter as it stands at `now`.
    pub fn advance(&self, stored: Option<Counter>, now: Millis) -> Counter {
        let unused = Counter {
            algorithm: self.algorithm,
            at: now,
            used: 0,
            carry: 0,
        };
        let mut counter = stored.unwrap_or(unused);
        if counter.algorithm != self.algorithm {
            counter.carry = 0;
        }
        if Self::is_from_the_future(&counter, now) {
            counter.at = now;
        }
        let at = now.max(counter.at);
        let (used, carry) = match self.algorithm {
            Algorithm::FixedWindow => fixed_window::advance(self.window, &counter, at),
            Algorithm::TokenBucket => token_bucket::advance(self.refill(), &counter, at),
            Algorithm::SlidingWindow => sliding_window::advance(self.window, &counter, at),
            Algorithm::Concurrency => (counter.used, 0),
            // Redis always reports one. Offline, a tenant has all the credit that it could need.
            Algorithm::Balance => {
                return Counter {
                    at,
                    ..stored.unwrap_or(Counter::of_balance(MAX_AMOUNT, at))
                };
            }
        };
        Counter {
            at,
            used,
            carry,
            ..unused
        }
    }

    /// Whether the clock has stepped back since the counter was stored. It then counts as of now,
    /// and a store must save that even for a refused request, or it would never refill.
    pub fn is_from_the_future(counter: &Counter, now: Millis) -> bool {
        counter.at > now + CLOCK_TOLERANCE
    }

    /// How much of the capacity is taken.
    pub fn load(&self, counter: &Counter) -> u64 {
        match self.algorithm {
            Algorithm::SlidingWindow => sliding_window::load(self.window, counter),
            Algorithm::Balance => self.capacity.saturating_sub(counter.available()),
            _ => counter.used,
        }
    }

    /// Whether there is room for `cost` now. What costs nothing fits even a counter that is overspent.
    pub fn fits(&self, counter: &Counter, cost: u64) -> bool {
        self.can_ever_fit(cost) && (cost == 0 || self.load(counter) + cost <= self.capacity)
    }

    /// A limit of 0 is no access, even for what costs nothing.
    pub fn can_ever_fit(&self, cost: u64) -> bool {
        self.capacity > 0 && cost <= self.capacity
    }

    /// What the client is told is left. A bucket's burst above the limit is not shown.
    pub fn remaining(&self, counter: &Counter) -> u64 {
        let free = self.capacity.saturating_sub(self.load(counter));
        match self.algorithm {
            Algorithm::Balance => free,
            _ => free.min(self.limit),
        }
    }

    /// The first moment at which `cost`, which does not fit now, will. `None` is never.
    pub fn fits_at(&self, counter: &Counter, cost: u64) -> Option<Millis> {
        if !self.can_ever_fit(cost) {
            return None;
        }
        let allowed_load = self.capacity - cost;
        Some(match self.algorithm {
            Algorithm::Balance => return None,
            Algorithm::FixedWindow | Algorithm::Concurrency => self.resets_at(counter),
            Algorithm::TokenBucket => token_bucket::falls_to(self.refill(), counter, allowed_load),
            Algorithm::SlidingWindow => {
                sliding_window::falls_to(self.window, counter, allowed_load)
            }
        })
    }

    /// The first moment at which `cost` can fit, if others take `ahead` first and as soon as they can.
    pub fn fits_behind(&self, counter: &Counter, ahead: u64, mut cost: u64) -> Option<Millis> {
        if !self.can_ever_fit(cost) {
            return None;
        }
        let mut counter = *counter;
        let total = ahead.saturating_add(counter.used.min(self.capacity) + cost);
        let full_windows = total.saturating_sub(1) / self.capacity;
        if self.algorithm == Algorithm::TokenBucket || ahead == 0 || full_windows == 0 {
            counter.take(ahead);
        } else {
            let window = self.window.around(counter.at);
            let later = (full_windows - 1).saturating_mul(window.end - window.start);
            counter.at = window.end.saturating_add(later).min(LAST_TIME);
            (counter.used, counter.carry) = (0, self.capacity);
            cost = total - full_windows * self.capacity;
        }
        if self.fits(&counter, cost) {
            return Some(counter.at);
        }
        self.fits_at(&counter, cost)
    }

    /// When the whole capacity is back, and the counter can be forgotten.
    pub fn resets_at(&self, counter: &Counter) -> Millis {
        match self.algorithm {
            Algorithm::FixedWindow => self.window.around(counter.at).end,
            Algorithm::TokenBucket => token_bucket::falls_to(self.refill(), counter, 0),
            Algorithm::SlidingWindow => sliding_window::resets_at(self.window, counter),
            Algorithm::Concurrency => counter.at + SLOT_WAIT,
            Algorithm::Balance => LAST_TIME,
        }
    }

    /// The `since` with which to hand back a charge made on the counter `before`.
    pub fn hand_back_since(&self, before: &Counter) -> Millis {
        match self.algorithm {
            Algorithm::TokenBucket => self.resets_at(before).saturating_sub(1).max(before.at),
            _ => before.at,
        }
    }

    /// Undoes a charge, less whatever time has already undone.
    pub fn hand_back(&self, counter: &mut Counter, cost: u64, since: Millis) {
        match self.algorithm {
            Algorithm::FixedWindow => fixed_window::hand_back(self.window, counter, cost, since),
            Algorithm::TokenBucket => token_bucket::hand_back(self.refill(), counter, cost, since),
            Algorithm::SlidingWindow => {
                sliding_window::hand_back(self.window, counter, cost, since)
            }
            // A slot or a hold is released by its id.
            Algorithm::Concurrency | Algorithm::Balance => {}
        }
    }

    /// How long a slot lasts unless it is renewed.
    pub fn lease(&self) -> Millis {
        self.window.length_at(0)
    }

    fn refill(&self) -> Refill {
        Refill {
            tokens: self.limit,
            period: self.window.length_at(0),
        }
    }
}
