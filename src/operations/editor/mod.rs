//! The one way to make a change, for the command, the API and the pages alike.
//!
//! Each method checks that the actor may, does the operation, and adds it to the log of changes.

mod details;
mod keys;
mod tenants;

use anyhow::Result;
use serde_json::json;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Policy;

use crate::RedisDirectory;
use crate::blocks::{Changed, Targets};
use crate::change_log::{self, Deed, Entry};
use crate::credit::{Credit, Direction, Receipt};
use crate::durability::Unconfirmed;
use crate::redis_link::Link;
use crate::reset::{self, Reset};
use crate::rights::{Action, Actor, Role};
use crate::selection::Selection;
use crate::support;
use crate::time::utc;

/// Makes one actor's changes.
pub struct Editor<'a> {
    pub policy: &'a Policy,
    /// The store's clock when it was made.
    pub now: Millis,
    link: &'a mut Link,
    actor: &'a Actor,
    logged: Vec<Entry>,
}

impl<'a> Editor<'a> {
    /// It changes nothing yet.
    pub fn new(policy: &'a Policy, link: &'a mut Link, actor: &'a Actor) -> Result<Self> {
        Ok(Self {
            policy,
            now: link.now()?,
            link,
            actor,
            logged: Vec::new(),
        })
    }

    /// What it has added to the log of changes.
    pub fn into_logged(self) -> Vec<Entry> {
        self.logged
    }

    /// Blocks callers until a time, or for good. It shortens no block.
    pub fn block(&mut self, targets: Targets, until: Option<Millis>) -> Result<Changed> {
        self.actor.require(Action::Block, None)?;
        let by_support = self.is_support();
        if by_support {
            support::check_end(until, self.now)?;
        }
        let deed = details::of_block("block.set", &targets, until);
        let result = self.directory()?.block(targets, until, by_support);
        self.log(deed, result)
    }

    /// Lifts the blocks of just these callers.
    pub fn unblock(&mut self, targets: Targets) -> Result<Changed> {
        self.actor.require(Action::Block, None)?;
        let (deed, by_support) = (
            details::of_block("block.lift", &targets, None),
            self.is_support(),
        );
        let result = self.directory()?.unblock(targets, by_support);
        self.log(deed, result)
    }

    /// Books a payment or a refund under `id`, unless that has been done before.
    pub fn book(
        &mut self,
        tenant: &str,
        limit: Option<&str>,
        direction: Direction,
        id: &str,
        amount: &str,
    ) -> Result<Receipt> {
        self.actor.require(Action::Book, Some(tenant))?;
        let result = Credit::of(self.policy, self.link, tenant, limit)?.book(direction, id, amount);
        if result.as_ref().is_ok_and(|receipt| receipt.repeated) {
            return result;
        }
        let (action, until) = match direction {
            Direction::Payment(until) => ("credit.add", until),
            Direction::Refund => ("credit.refund", None),
        };
        let details = json!({"amount": amount, "id": id, "limit": limit, "until": until.map(utc)});
        self.log(Deed::new(action, Some(tenant), None).with(details), result)
    }

    /// Clears the selected counters.
    pub fn reset(&mut self, selection: &Selection) -> Result<Reset> {
        let (tenant, key) = (selection.tenant.as_deref(), selection.key.as_deref());
        self.actor.require(Action::Reset, tenant)?;
        let result = reset::reset(self.policy, self.link, selection);
        // An attribute's value may be a secret.
        let attributes = selection.attributes.iter();
        let names: Vec<_> = attributes.filter_map(|it| it.split('=').next()).collect();
        let details = json!({"limit": selection.limit, "attributes": names});
        self.log(
            Deed::new("counters.reset", tenant, key).with(details),
            result,
        )
    }

    /// Logs what an admin has done in bulk, as in an import or a restore.
    pub fn note(&mut self, deed: Deed) -> Result<()> {
        self.actor.require(Action::ChangeTenant, None)?;
        self.log(deed, Ok(()))
    }

    /// Logs the deed if it was done, or may have been, and hands its result on.
    fn log<T>(&mut self, deed: Deed, result: Result<T>) -> Result<T> {
        let unconfirmed = match &result {
            Ok(_) => false,
            Err(error) if error.is::<Unconfirmed>() => true,
            Err(_) => return result,
        };
        let added = Entry::new(self.actor, deed, self.now).and_then(|entry| {
            let entry = Entry {
                unconfirmed,
                ..entry
            };
            self.logged.push(entry.clone());
            change_log::add(self.policy, self.link, &[entry])
        });
        // The change is made, and its caller must be told so: a new secret would be lost otherwise.
        if let Err(error) = added {
            log::warn!("this change is missing from the log of changes: {error:#}");
        }
        result
    }

    fn is_support(&self) -> bool {
        self.actor.role == Role::Support
    }

    fn directory(&mut self) -> Result<RedisDirectory<'_>> {
        RedisDirectory::at(self.policy, self.link, self.now)
    }

    fn directory_of_keys(&mut self) -> Result<RedisDirectory<'_>> {
        self.directory()?.for_keys()
    }
}
