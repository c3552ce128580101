//! Which `serve` delivers to one of a policy's webhooks, and how far the delivery of notices has come.

use anyhow::Result;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::Policy;

use crate::notices::NoticeId;
use crate::redis_link::{Link, command};

/// How long messages wait for a `serve` that has died.
const LEASE: Millis = 10 * SECOND;

/// One `serve`'s claim to be the one that delivers.
pub struct WebhookLease {
    /// Tells this `serve` from the others.
    deliverer: String,
    names: fn(&str) -> [String; 2],
}

impl WebhookLease {
    /// A claim that no other has. It holds nothing yet.
    ///
    /// `names` gives, for a policy's name, those of the last notice that was delivered and of the lease.
    pub fn new(names: fn(&str) -> [String; 2]) -> Result<Self> {
        let mut deliverer = [0; 16];
        getrandom::getrandom(&mut deliverer).map_err(anyhow::Error::msg)?;
        Ok(Self {
            deliverer: hex::encode(deliverer),
            names,
        })
    }

    /// Takes or renews the lease, and notes a notice as `delivered`.
    /// Returns the last that was, or `None` if another has the lease.
    pub fn hold(
        &self,
        policy: &Policy,
        link: &mut Link,
        delivered: Option<&str>,
    ) -> Result<Option<NoticeId>> {
        let (script, names) = (include_str!("hold.lua"), (self.names)(&policy.name));
        let call = (script, 2, &names, &self.deliverer, LEASE, delivered);
        let last: Option<String> = link.ask(command("EVAL", call))?;
        last.map(|id| id.parse()).transpose()
    }

    /// Lets another take the lease at once, if this one has it.
    pub fn give_up(&self, policy: &Policy, link: &mut Link) -> Result<()> {
        let [_, lease] = (self.names)(&policy.name);
        let call = (include_str!("give_up.lua"), 1, lease, &self.deliverer);
        link.ask(command("EVAL", call))
    }
}
