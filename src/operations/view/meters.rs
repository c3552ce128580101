//! Where a tenant and its keys stand with each limit, and which limit binds a key.

use std::collections::HashMap;
use std::iter;
use std::rc::Rc;

use anyhow::Result;
use tollgate_core::charge::Charge;
use tollgate_core::classify::{Identity, Value};
use tollgate_core::keyspace;
use tollgate_core::limit::{Algorithm, Millis, Rate};
use tollgate_core::policy::{Attribute, AttributeSet, KeyRecord, Limit, limit_and_value};
use tollgate_core::store::Snapshot;

use super::TenantView;
use super::applies::may_apply;
use super::keys::KeyView;
use crate::changes::as_shown;
use crate::figures::read_counters;

/// The most counters that are read for one call.
const MAX_COUNTERS: usize = 2000;
/// A tenant's teams, and the like, are found in the records of this many of its keys.
const KEYS_FOR_VALUES: usize = 200;

/// One counter, as it stands now.
#[derive(Clone)]
pub struct Meter {
    pub limit: Rc<Limit>,
    /// What it is for besides its tenant, key and plan, as the names and the values of attributes.
    pub values: Vec<(String, String)>,
    pub level: Level,
}

/// How much of a limit is left. Amounts are as counters hold them.
#[derive(Clone, Copy)]
pub enum Level {
    Unlimited,
    Counted {
        used: u64,
        rate: Rate,
        /// When the whole capacity is back.
        resets_at: Millis,
    },
    Credit {
        /// Below zero it is a debt.
        balance: i64,
        /// What a call can take now: the balance and the allowance, less the holds.
        available: u64,
        /// What is left of the allowance, if there is one.
        included: Option<u64>,
    },
}

/// The meters of a tenant or a key.
#[derive(Default)]
pub struct Meters {
    /// In the policy's order.
    pub meters: Vec<Meter>,
    /// Limits with no meter, each with the attribute that only requests give.
    pub left_out: Vec<(Rc<Limit>, String)>,
    /// There are more counters than were read.
    pub is_partial: bool,
}

/// Meters whose counters have yet to be read.
#[derive(Default)]
struct Unread {
    /// By the counter's name. They are unlimited until they have been read.
    found: HashMap<String, (Meter, Option<Charge>)>,
    rest: Meters,
}

impl TenantView<'_> {
    /// The counters that the tenant's keys share.
    pub fn meters(&mut self) -> Result<Meters> {
        let limits = Vec::from_iter(self.limits().filter(|limit| !limit.is_per(Attribute::KEY)));
        let recorded = self.policy.attributes.from_records.as_deref();
        let recorded = recorded.map(|it| it.attributes()).unwrap_or_default();
        let (mut unread, caller) = (Unread::default(), self.caller(None));
        self.find(&mut unread, &limits, &caller, MAX_COUNTERS / 2);

        let per_record = limits.iter().filter(|limit| limit.uses.overlaps(recorded));
        let per_record = Vec::from_iter(per_record.copied());
        if !per_record.is_empty() {
            let keys = self.keys("", "", KEYS_FOR_VALUES)?;
            unread.rest.is_partial |= keys.next.is_some();
            for key in keys
                .keys
                .iter()
                .filter(|key| key.record.is_valid_at(self.now))
            {
                self.find(
                    &mut unread,
                    &per_record,
                    &self.caller(Some(&key.record)),
                    MAX_COUNTERS,
                );
            }
        }
        let overrides = as_shown(self.policy, &self.record.overrides).at(self.now).0;
        for name in overrides.caps.keys().chain(overrides.grants.keys()) {
            let (name, value) = limit_and_value(name);
            let limit = limits.iter().find(|limit| limit.name == name);
            if let Some((limit, value)) = limit.zip(value)
                && let Some(attribute) = limit.beside_tenant()
            {
                self.find(
                    &mut unread,
                    &[limit],
                    &with(&caller, attribute, value),
                    MAX_COUNTERS,
                );
            }
        }
        Ok(self.read(vec![unread])?.remove(0))
    }

    /// For each key, its own counters and those that it shares.
    pub fn meters_of(&mut self, keys: &[KeyView]) -> Result<Vec<Meters>> {
        let limits = Vec::from_iter(self.limits());
        let of_key = |record: &KeyRecord| {
            let mut unread = Unread::default();
            self.find(
                &mut unread,
                &limits,
                &self.caller(Some(record)),
                MAX_COUNTERS / keys.len(),
            );
            unread
        };
        let unread = keys.iter().map(|key| of_key(&key.record)).collect();
        self.read(unread)
    }

    /// Adds the caller's counters on these limits, until there are `most`.
    fn find(&self, unread: &mut Unread, limits: &[&Rc<Limit>], caller: &Identity, most: usize) {
        let models = &self.policy.llm.models;
        let (per_model, others): (Vec<&Rc<Limit>>, Vec<_>) =
            limits.iter().copied().partition(|limit| {
                limit.is_per(Attribute::MODEL)
                    && caller.text(Attribute::MODEL).is_none()
                    && !models.is_empty()
            });
        // Models come last, since there can be thousands.
        let for_models = (models.iter().filter(|_| !per_model.is_empty()))
            .map(|model| (with(caller, Attribute::MODEL, &model.name), &per_model));
        let mut looked_at = unread.found.len();
        for (caller, limits) in iter::once((caller.clone(), &others)).chain(for_models) {
            for limit in limits {
                if looked_at >= most {
                    unread.rest.is_partial = true;
                    return;
                }
                looked_at += 1;
                if may_apply(self.policy, limit, &caller) {
                    self.add(unread, limit, &caller);
                }
            }
        }
    }

    fn add(&self, unread: &mut Unread, limit: &Rc<Limit>, caller: &Identity) {
        let attributes = &self.policy.attributes;
        let name = match keyspace::counter(self.policy, limit, caller) {
            Ok(name) => name,
            // What only records give is not missing from the page, but from the caller.
            Err(lacking) if caller.is_readable(lacking) && !lacking.is_built_in() => return,
            Err(lacking) => {
                let left_out = &mut unread.rest.left_out;
                if left_out
                    .iter()
                    .all(|(known, _)| known.position != limit.position)
                {
                    left_out.push((limit.clone(), attributes.name(lacking).into()));
                }
                return;
            }
        };
        let implied: AttributeSet = [Attribute::TENANT, Attribute::KEY, Attribute::PLAN]
            .into_iter()
            .collect();
        let value = |attribute: &Attribute| {
            let text = String::from_utf8_lossy(caller.text(*attribute)?);
            Some((attributes.name(*attribute).into(), text.into()))
        };
        let meter = Meter {
            limit: limit.clone(),
            values: (limit
                .per
                .iter()
                .filter(|it| !implied.contains(**it))
                .filter_map(value))
            .collect(),
            level: Level::Unlimited,
        };
        let charge = Charge::new(self.policy, limit, caller).ok().flatten();
        unread.found.insert(name, (meter, charge));
    }

    /// A counter that several share is read once.
    fn read(&mut self, all: Vec<Unread>) -> Result<Vec<Meters>> {
        let found = all.iter().flat_map(|unread| &unread.found);
        let charges: HashMap<_, _> = (found
            .filter_map(|(name, (_, charge))| Some((name.clone(), charge.clone()?))))
        .collect();
        let (names, charges): (Vec<_>, Vec<_>) = charges.into_iter().unzip();
        let snapshots: HashMap<_, _> = names
            .into_iter()
            .zip(read_counters(self.link, &charges)?)
            .collect();
        let finish = |Unread { found, mut rest }| {
            for (name, (mut meter, charge)) in found {
                if let Some((charge, snapshot)) = charge.zip(snapshots.get(&name)) {
                    meter.level = Level::of(charge.rate, snapshot);
                }
                rest.meters.push(meter);
            }
            rest.meters.sort_by(|one, other| {
                (one.limit.position, &one.values).cmp(&(other.limit.position, &other.values))
            });
            rest
        };
        Ok(all.into_iter().map(finish).collect())
    }
}

impl Level {
    fn of(rate: Rate, snapshot: &Snapshot) -> Self {
        let (counter, details) = (&snapshot.before, snapshot.details.as_deref());
        if rate.algorithm != Algorithm::Balance {
            let (used, resets_at) = (rate.load(counter), rate.resets_at(counter));
            return Self::Counted {
                used,
                rate,
                resets_at,
            };
        }
        Self::Credit {
            balance: details.map_or(counter.balance(), |details| details.balance),
            available: rate.remaining(counter),
            included: (details.filter(|_| rate.limit > 0))
                .map(|details| rate.limit.saturating_sub(details.allowance_used)),
        }
    }

    /// How much of it is used, from 0 to 1. Credit has no top, so it is only either spent or not.
    pub fn share(&self) -> f64 {
        match *self {
            Self::Counted { used, rate, .. } if used < rate.capacity => {
                used as f64 / rate.capacity as f64
            }
            Self::Counted { .. } | Self::Credit { available: 0, .. } => 1.0,
            Self::Credit { .. } | Self::Unlimited => 0.0,
        }
    }
}

impl Meters {
    /// The meter that is nearest to refusing. Of several that are as near, it is the one that allows least in a given time.
    pub fn binding(&self, now: Millis) -> Option<&Meter> {
        let can_refuse =
            |meter: &&Meter| !meter.limit.shadow && !matches!(meter.level, Level::Unlimited);
        let pace = |meter: &Meter| match meter.level {
            Level::Counted { rate, .. } if rate.algorithm != Algorithm::Concurrency => {
                rate.limit as f64 / rate.window.length_at(now) as f64
            }
            _ => f64::INFINITY,
        };
        let ranked = (self.meters.iter().filter(can_refuse))
            .map(|meter| (self.nearness(meter), pace(meter), meter));
        let nearest =
            ranked.min_by(|one, other| other.0.total_cmp(&one.0).then(one.1.total_cmp(&other.1)));
        nearest.map(|(.., meter)| meter)
    }

    /// Credit that would run out before a budget is as near as that budget would be with so little left.
    fn nearness(&self, meter: &Meter) -> f64 {
        let Level::Credit { available, .. } = meter.level else {
            return meter.level.share();
        };
        let of_budget = |budget: &Meter| match budget.level {
            Level::Counted { used, rate, .. }
                if budget.limit.unit.currency().is_some()
                    && budget.limit.unit == meter.limit.unit
                    && used.saturating_add(available) < rate.capacity =>
            {
                1.0 - available as f64 / rate.capacity as f64
            }
            _ => 0.0,
        };
        (self.meters.iter().map(of_budget)).fold(meter.level.share(), f64::max)
    }
}

fn with(caller: &Identity, attribute: Attribute, value: &str) -> Identity {
    let mut caller = caller.clone();
    caller.set(attribute, Value::Single(value.into()));
    caller
}
