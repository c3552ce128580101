//! Requests that have gone upstream, each with the time at which it ends.

use std::collections::BTreeMap;

use tollgate_core::exchange::{EndedWait, Offline};
use tollgate_core::limit::Millis;

/// With more open than this, those that would end first are ended early.
const MAX_OPEN: usize = 20_000;

/// `T` is what its user needs to end a stream.
pub struct OpenStreams<T>(BTreeMap<(Millis, u32), T>);

/// Something that its user must attend to, in the order of their times.
pub enum Happening<T> {
    /// The stream with this number ends at this time.
    End(Millis, u32, T),
    /// The clock must be advanced to this time, when a wait may end.
    Alarm(Millis),
    WaitEnded(EndedWait),
}

impl<T> OpenStreams<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn insert(&mut self, ends_at: Millis, id: u32, stream: T) {
        self.0.insert((ends_at, id), stream);
    }

    /// What happens next by `now`, to these streams or to the requests that wait in `offline`.
    pub fn next_event(&mut self, offline: &mut Offline, now: Millis) -> Option<Happening<T>> {
        if let Some(ended) = offline.next_ended_wait() {
            return Some(Happening::WaitEnded(ended));
        }
        let alarm = offline.next_alarm().filter(|alarm| *alarm <= now);
        match self.next_ended(alarm.unwrap_or(now)) {
            Some((at, id, stream)) => Some(Happening::End(at, id, stream)),
            None => alarm.map(Happening::Alarm),
        }
    }

    fn next_ended(&mut self, now: Millis) -> Option<(Millis, u32, T)> {
        let is_crowded = self.0.len() > MAX_OPEN;
        let first = self
            .0
            .first_entry()
            .filter(|first| first.key().0 <= now || is_crowded)?;
        let ((ends_at, id), stream) = first.remove_entry();
        Some((ends_at.min(now), id, stream))
    }
}
