//! The limit that a counter's caller has, which its name alone does not say.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::Result;
use tollgate_core::charge::effective_rate;
use tollgate_core::classify::{Identity, Value};
use tollgate_core::keyspace;
use tollgate_core::limit::Rate;
use tollgate_core::policy::{
    Account, Attribute, Directory, KeyRecord, Limit, Overrides, Policy, TenantRecord,
    limit_and_value,
};

use crate::counter_name::CounterName;
use crate::long_names::Caller;
use crate::redis_link::Link;
use crate::view::applies::may_apply;
use crate::{LongNames, RedisDirectory};

/// Works out callers' limits from the directory. It is quickest if each tenant's counters come together.
pub struct Capacities<'a> {
    policy: &'a Policy,
    pub long_names: LongNames<'a>,
    /// Those of the last call. `None` where the tenant's record cannot be read.
    tenants: HashMap<String, Option<Records>>,
}

#[derive(Default)]
struct Records {
    tenant: Option<Rc<TenantRecord>>,
    /// Only the keys that have caps or grants, by id.
    keys: HashMap<String, Overrides>,
}

impl<'a> Capacities<'a> {
    /// One that has read no record yet.
    pub fn new(policy: &'a Policy) -> Self {
        Self {
            policy,
            long_names: LongNames::new(policy),
            tenants: HashMap::new(),
        }
    }

    /// Whether a caller's limit depends on nothing that only its requests carry.
    pub fn are_known(policy: &Policy, limit: &Limit) -> bool {
        let has_record = policy.directory.is_some()
            && limit.needs_account()
            && (policy.attributes.checks_keys() || limit.is_per(Attribute::TENANT));
        let knows_plan = has_record
            && (policy.attributes.checks_keys()
                || policy.attributes.sources(Attribute::PLAN).is_empty());
        limit.cap_from.is_none()
            && limit.grant_from.is_none()
            && (limit.plans.is_empty() || knows_plan)
    }

    /// The most that each counter can hold, unless that is unknown or unlimited.
    pub fn of(&mut self, link: &mut Link, counters: &[CounterName]) -> Result<Vec<Option<u64>>> {
        let rates = self.rates_of(link, counters)?.into_iter();
        Ok(rates.map(|(_, rate)| Some(rate?.capacity)).collect())
    }

    /// Each counter's caller, and its rate unless that is unknown or unlimited.
    pub fn rates_of(
        &mut self,
        link: &mut Link,
        counters: &[CounterName],
    ) -> Result<Vec<(Caller, Option<Rate>)>> {
        let mut callers = Vec::new();
        for counter in counters {
            callers.push(self.long_names.caller_of(link, counter)?);
        }
        let named = callers.iter().map(|caller| caller.tenant.clone());
        self.load(link, named.filter(|tenant| !tenant.is_empty()).collect())?;
        let rate = |counter: &CounterName, caller: Caller| {
            let limit = counter
                .limit
                .filter(|limit| Self::are_known(self.policy, limit))?;
            let mut identity = Identity::new(self.policy);
            if let Some(records) = self.tenants.get(&caller.tenant) {
                let records = records.as_ref()?;
                let overrides = records.keys.get(&caller.key).cloned().unwrap_or_default();
                let key = Rc::new(KeyRecord {
                    id: caller.key,
                    tenant: caller.tenant,
                    overrides,
                    ..KeyRecord::default()
                });
                identity.set_account(Ok(Account {
                    key,
                    tenant: records.tenant.clone(),
                }));
                name_value(&mut identity, counter);
            }
            effective_rate(limit, &identity)
        };
        let with_rate = |(counter, caller): (_, Caller)| (caller.clone(), rate(counter, caller));
        Ok(counters.iter().zip(callers).map(with_rate).collect())
    }

    /// False if the record of a tenant that was just judged keeps all its requests from this limit.
    pub fn may_apply(&self, limit: &Limit, tenant: &str) -> bool {
        let records = self.tenants.get(tenant).and_then(Option::as_ref);
        let mut caller = Identity::of_tenant(self.policy, tenant);
        caller.set_tenant_record(records.and_then(|records| records.tenant.clone()));
        may_apply(self.policy, limit, &caller)
    }

    fn load(&mut self, link: &mut Link, wanted: BTreeSet<String>) -> Result<()> {
        self.tenants.retain(|name, _| wanted.contains(name));
        let new: Vec<_> = wanted
            .into_iter()
            .filter(|name| !self.tenants.contains_key(name))
            .collect();
        let mut records: HashMap<_, _> = new
            .iter()
            .map(|name| (name.clone(), Records::default()))
            .collect();
        let mut note_key = |key: &KeyRecord, now| {
            if let Some(records) = records
                .get_mut(&key.tenant)
                .filter(|_| key.is_valid_at(now) && key.overrides != Overrides::default())
            {
                records.keys.insert(key.id.clone(), key.overrides.at(now).0);
            }
        };
        let tenants: Vec<_> = match &self.policy.directory {
            None => return Ok(()),
            Some(Directory::Static(directory)) => {
                directory.keys.values().for_each(|key| note_key(key, 0));
                new.iter()
                    .map(|name| Some(directory.tenants.get(name).cloned()))
                    .collect()
            }
            Some(Directory::Redis(_)) => {
                let mut directory = RedisDirectory::new(self.policy, link)?;
                let now = directory.now;
                let needs_keys = self
                    .policy
                    .limits
                    .iter()
                    .any(|limit| limit.is_per(Attribute::KEY));
                directory.for_each_key(if needs_keys { &new } else { &[] }, |key| {
                    note_key(&key.record, now);
                    Ok(())
                })?;
                let in_force = |record: Result<(Option<TenantRecord>, _)>| {
                    let (record, _) = record.inspect_err(|error| log::warn!("{error:#}")).ok()?;
                    Some(record.map(|record| Rc::new(record).at(now)))
                };
                directory.tenants(&new)?.into_iter().map(in_force).collect()
            }
        };
        for (name, tenant) in new.into_iter().zip(tenants) {
            let keys = records.remove(&name).unwrap_or_default().keys;
            self.tenants
                .insert(name, tenant.map(|tenant| Records { tenant, keys }));
        }
        Ok(())
    }
}

/// Gives the caller the counter's value, if its tenant has a cap or a grant for that one. The name may
/// hold only a digest, so each of those values is tried.
fn name_value(identity: &mut Identity, counter: &CounterName) {
    let attribute = counter.limit.and_then(|limit| limit.beside_tenant());
    let (Some(attribute), Some(tenant)) = (attribute, identity.tenant_record()) else {
        return;
    };
    let names = tenant
        .overrides
        .caps
        .keys()
        .chain(tenant.overrides.grants.keys());
    let values = names.filter_map(|name| limit_and_value(name).1);
    for value in Vec::from_iter(values.map(Vec::from)) {
        identity.set(attribute, Value::Single(value));
        let mut spelling = String::new();
        let is_spelt = keyspace::push_attribute(&mut spelling, identity, attribute).is_ok();
        if is_spelt && counter.value(attribute) == Some(&spelling) {
            return;
        }
    }
    // No cap or grant is for the empty value.
    identity.set(attribute, Value::Single(Vec::new()));
}
