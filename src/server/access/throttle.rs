//! Bounds on how often each client, session or tenant calls this one server.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lru::LruCache;

use crate::problem::Problem;

const MOST_REMEMBERED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// A value for each of the callers that have come most recently.
pub struct Recent<K, V>(Mutex<LruCache<K, V>>);

/// A token bucket for each caller.
pub struct Throttle<K> {
    burst: u32,
    between: Duration,
    /// When each bucket will be full again.
    full_at: Recent<K, Instant>,
}

/// How long a caller who was refused must wait.
#[derive(Debug)]
pub struct Wait(pub Duration);

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MOST_REMEMBERED)))
    }

    /// Does `work` while no one else can.
    pub fn with<T>(&self, work: impl FnOnce(&mut LruCache<K, V>) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<K: Hash + Eq> Throttle<K> {
    /// Allows `burst` calls at once, and then one in each `between`.
    pub fn new(burst: u32, between: Duration) -> Self {
        Self {
            burst,
            between,
            full_at: Recent::new(),
        }
    }

    /// Counts a call, unless there is no room for it.
    pub fn take(&self, caller: K) -> Result<(), Wait> {
        self.take_at(caller, Instant::now())
    }

    /// Fails if there is no room for a call, but counts none.
    pub fn check(&self, caller: &K) -> Result<(), Wait> {
        let full_at = self.full_at.with(|all| all.peek(caller).copied());
        full_at.map_or(Ok(()), |full_at| self.has_room(full_at, Instant::now()))
    }

    fn take_at(&self, caller: K, now: Instant) -> Result<(), Wait> {
        self.full_at.with(|all| {
            let full_at = all.get_or_insert_mut(caller, || now);
            self.has_room(*full_at, now)?;
            *full_at = now.max(*full_at) + self.between;
            Ok(())
        })
    }

    fn has_room(&self, full_at: Instant, now: Instant) -> Result<(), Wait> {
        let wait = full_at.saturating_duration_since(now + self.between * (self.burst - 1));
        wait.is_zero().then_some(()).ok_or(Wait(wait))
    }
}

impl IntoResponse for Wait {
    fn into_response(self) -> Response {
        let seconds = self.0.as_secs_f64().ceil().to_string();
        let detail = "there have been too many requests; try again in a moment";
        let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, detail);
        ([(header::RETRY_AFTER, seconds)], problem).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_gets_a_burst_and_then_the_rate() {
        let (second, start) = (Duration::from_secs(1), Instant::now());
        let throttle = Throttle::new(3, second);
        let passed = |caller, seconds| {
            let take = |_: &u32| throttle.take_at(caller, start + second * seconds).is_ok();
            (0..10).filter(take).count()
        };
        assert_eq!([passed("a", 0), passed("b", 0)], [3, 3]);
        assert_eq!(throttle.take_at("a", start).unwrap_err().0, second);
        assert_eq!([passed("a", 2), passed("a", 100)], [2, 3]);
    }
}
