//! One tenant as a page shows it. Nothing here scans, and each reading is bounded however many keys
//! the tenant has, so some say that they are only a part.

pub(crate) mod applies;
mod keys;
mod meters;
mod over_time;

use std::rc::Rc;

use anyhow::{Result, anyhow, ensure};
use tollgate_core::classify::Identity;
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{
    Account, Attribute, AttributeSet, Block, BlockTarget, Directory, KeyRecord, Limit, Policy,
    Recorded, TenantRecord,
};

use crate::RedisDirectory;
use crate::counter_name::spelt;
use crate::credit::Credit;
use crate::fault::no_such_tenant;
use crate::history_index::HistoryIndex;
use crate::known_tenant::KnownTenant;
use crate::payments::Entry;
use crate::redis_link::{Link, command};
pub use keys::{KeyView, SomeKeys};
pub use meters::{Level, Meter, Meters};
pub use over_time::{Bound, Group, Histories, Wanted};

/// Who is looking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Operator,
    /// The tenant itself, from which hidden and shadow limits are kept.
    Tenant,
}

/// Reads what one audience may see of one tenant.
pub struct TenantView<'a> {
    pub policy: &'a Policy,
    pub link: &'a mut Link,
    /// The store's clock when it was opened.
    pub now: Millis,
    /// As the directory spells it.
    pub name: String,
    /// With its temporary settings. It is empty if the tenant has none.
    pub record: Rc<TenantRecord>,
    /// The directory no longer has the tenant, but Redis has its history or its credit.
    pub is_deleted: bool,
    pub audience: Audience,
    in_force: Rc<TenantRecord>,
}

impl Audience {
    /// Whether it may know of this limit.
    pub fn sees(self, limit: &Limit) -> bool {
        self == Self::Operator || !(limit.hidden || limit.shadow)
    }

    /// The same by a name. A limit that has left the policy may have been hidden.
    pub fn sees_named(self, policy: &Policy, name: &str) -> bool {
        let limit = policy.limit(policy.current_name(name));
        limit.map_or(self == Self::Operator, |limit| self.sees(limit))
    }

    /// Whether it may know this attribute. What records say is the operator's own note, unless a limit that it sees uses that.
    pub fn sees_attribute(self, policy: &Policy, attribute: Attribute) -> bool {
        let sources = policy.attributes.sources(attribute);
        let uses_it = |limit: &Rc<Limit>| self.sees(limit) && limit.uses.contains(attribute);
        self == Self::Operator
            || sources.iter().all(|source| source.record().is_none())
            || policy.limits.iter().any(uses_it)
    }

    /// Why a record cannot be read can name a hidden limit. To a tenant it is a failure like any other of the store.
    fn told_of<T>(self, read: Result<T>) -> Result<T> {
        read.map_err(|error| match self {
            Self::Operator => error,
            Self::Tenant => anyhow!("{error:#}"),
        })
    }
}

impl<'a> TenantView<'a> {
    /// Fails for a tenant that a directory of keys does not know. Where requests name their tenant, any name is one.
    pub fn open(
        policy: &'a Policy,
        link: &'a mut Link,
        tenant: &str,
        audience: Audience,
    ) -> Result<Self> {
        let KnownTenant {
            name,
            exists,
            record,
        } = KnownTenant::find(policy, link, tenant)?;
        let in_force = audience.told_of(record)?.unwrap_or_default();
        let record = match policy.directory {
            Some(Directory::Redis(_)) => Rc::new(
                RedisDirectory::new(policy, link)?
                    .tenant(&name)?
                    .0
                    .unwrap_or_default(),
            ),
            _ => in_force.clone(),
        };
        let mut view = Self {
            policy,
            now: link.now()?,
            link,
            name,
            record,
            is_deleted: !exists && policy.attributes.checks_keys(),
            audience,
            in_force,
        };
        ensure!(
            !view.is_deleted || (audience == Audience::Operator && view.has_ledger()?),
            no_such_tenant(tenant)
        );
        Ok(view)
    }

    /// The plan that it has now.
    pub fn plan(&self) -> Option<&str> {
        self.in_force.plan.as_deref()
    }

    /// Whether its records are in Redis, and so can be changed.
    pub fn is_editable(&self) -> bool {
        matches!(self.policy.directory, Some(Directory::Redis(_)))
    }

    /// The limits that count for it or for its keys, and that the audience may know of.
    pub fn limits(&self) -> impl Iterator<Item = &'a Rc<Limit>> + use<'a> {
        let (audience, checks_keys) = (self.audience, self.policy.attributes.checks_keys());
        self.policy.limits.iter().filter(move |limit| {
            let is_its = keyspace::owner(limit, checks_keys) == Some(Attribute::TENANT);
            is_its && audience.sees(limit)
        })
    }

    /// Those of a record's attributes that the audience may know.
    pub fn attributes<'r>(&self, recorded: &'r Recorded) -> Vec<(&'r str, &'r str)> {
        let is_seen = |name: &str| {
            let mut attributes = self.policy.attributes.iter();
            attributes.any(|(attribute, _, sources)| {
                sources.iter().any(|source| source.record() == Some(name))
                    && self.audience.sees_attribute(self.policy, attribute)
            })
        };
        let all = recorded.iter().map(|(name, value)| (&**name, &**value));
        all.filter(|(name, _)| self.audience == Audience::Operator || is_seen(name))
            .collect()
    }

    /// The blocks in force on it and on its keys.
    pub fn blocks(&mut self) -> Result<Vec<Block>> {
        if !self.is_editable() {
            return Ok(Vec::new());
        }
        let blocks = RedisDirectory::new(self.policy, self.link)?.blocks_in_force();
        let mut blocks = self.audience.told_of(blocks)?;
        blocks.retain(|block| match &block.target {
            BlockTarget::Tenant(tenant) | BlockTarget::Key { tenant, .. } => *tenant == self.name,
            BlockTarget::Addresses(_) => false,
        });
        Ok(blocks)
    }

    /// The payments and refunds on a balance, from the newest on. `None` if there are more than `most`.
    pub fn payments(&mut self, balance: &Limit, most: usize) -> Result<Option<Vec<Entry>>> {
        let counter = keyspace::counter(self.policy, balance, &self.caller(None));
        let name = keyspace::payments(&counter.expect("a balance is per tenant alone"));
        if self.link.ask::<usize>(command("HLEN", name))? > most {
            return Ok(None);
        }
        let mut credit = Credit::of(self.policy, self.link, &self.name, Some(&balance.name))?;
        let mut entries = credit.entries()?.into_rows()?.collect::<Result<Vec<_>>>()?;
        entries.reverse();
        Ok(Some(entries))
    }

    /// A caller of whom only the records are known: the tenant's, and perhaps a key's.
    fn caller(&self, key: Option<&KeyRecord>) -> Identity {
        let mut caller = Identity::of_tenant(self.policy, &self.name);
        let tenant = Some(self.in_force.clone());
        caller.unknown = AttributeSet::ALL;
        match key {
            Some(key) => {
                let key = Rc::new(KeyRecord {
                    overrides: key.overrides.at(self.now).0,
                    ..key.clone()
                });
                caller.set_account(Ok(Account { key, tenant }));
            }
            None => caller.set_tenant_record(tenant),
        }
        caller
    }

    /// What the names of all its counters begin with.
    fn counters_prefix(&self) -> String {
        let owner = spelt(Attribute::TENANT, &self.name);
        format!("{}{}:{{{owner}}}:", keyspace::PREFIX, self.policy.name)
    }

    fn has_ledger(&mut self) -> Result<bool> {
        let (prefix, caller) = (self.counters_prefix(), self.caller(None));
        let balances = self.limits().filter(|limit| limit.is_balance());
        let names =
            balances.filter_map(|limit| keyspace::counter(self.policy, limit, &caller).ok());
        let exist: Vec<bool> = self.link.run(names.map(|name| command("EXISTS", name)))?;
        let index = HistoryIndex::new(self.policy, self.link)?;
        Ok(exist.contains(&true) || !index.starting_with(self.link, &prefix, 1)?.is_empty())
    }
}
