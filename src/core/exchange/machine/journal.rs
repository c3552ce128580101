//! An exchange's part in the journal. Without one, it has no draft.

use super::{Context, Exchange, State};
use crate::classify::{Matcher, Request};
use crate::journal::{Entry, RequestId};
use crate::policy::{Code, Policy};

impl Exchange {
    /// Gives it an id that can find its entry.
    pub fn set_id(&mut self, id: RequestId) {
        self.responder.id = id;
    }

    /// Begins its entry, unless it has taken over that of a call which an upstream has redirected.
    pub(super) fn describe(&mut self, policy: &Policy, request: &Request, by: Option<&Matcher>) {
        if policy.journal.is_some() && !self.obligations.follow_the_stream() {
            let draft = self.obligations.draft.get_or_insert_default();
            draft.describe(policy, request, by);
        }
    }

    /// Counts its refusal, which changes its id.
    pub(super) fn record_refusal(&mut self, code: Code, context: &mut Context) {
        if let (Some(recorder), Some(draft)) = (&mut context.recorder, &mut self.obligations.draft)
        {
            let grounds = self.responder.grounds(code);
            self.responder.id = recorder.refuse(context.policy, draft, &grounds);
        }
    }

    /// Notes the debts that are about to go to the store. Gives its entry, if they are the last of its bill.
    pub fn take_entry(&mut self, policy: &Policy) -> Option<Entry> {
        let draft = self.obligations.draft.as_mut()?;
        for debt in &self.obligations.debts {
            draft.note_debt(debt);
        }
        let is_final = draft.is_billed()
            && !self.obligations.may_cost_more()
            && matches!(
                self.state,
                State::Streaming | State::Rewriting(_) | State::Done
            );
        let draft = self.obligations.draft.take_if(|_| is_final)?;
        Some(draft.finish(policy, self.responder.id))
    }
}
