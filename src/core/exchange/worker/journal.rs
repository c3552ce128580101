//! A worker's part in the journal: it keeps its recorder's time, and hands the refusals to the store.

use super::{Environment, Worker};
use crate::exchange::receipt::Receipt;
use crate::journal::{RequestId, Shortage};

impl Worker {
    /// The id of a request that has just come, if the policy has a journal. All runs on one request share it.
    pub(super) fn journal_id(
        &mut self,
        receipt: &Receipt,
        environment: &mut dyn Environment,
    ) -> Option<RequestId> {
        let recorder = self.recorder.as_mut()?;
        recorder.set_time(self.store.time(environment.now()));
        Some(receipt.id().unwrap_or_else(|| recorder.next_id()))
    }

    /// Gives the store the refusals whose second is over, or all if the worker `is_ending`.
    pub(super) fn record_refusals(&mut self, is_ending: bool, environment: &mut dyn Environment) {
        let Some(recorder) = &mut self.recorder else {
            return;
        };
        let now = environment.now();
        recorder.set_time(self.store.time(now));
        if !is_ending && !recorder.is_due() {
            return;
        }
        let (entries, dropped) = recorder.close();
        for entry in entries {
            self.store.record(entry, now);
        }
        if dropped > 0 {
            environment.observer().dropped(dropped, Shortage::Backlog);
        }
    }
}
