//! Showing and changing tenants.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;
use tollgate_core::limit::Millis;
use tollgate_core::llm::Discount;
use tollgate_core::policy::{
    Attribute, KeyRecord, Policy, Setting, Temporary, TenantRecord, suggest,
};

use crate::changes::{
    Author, Changes, Owner, REMOVAL_IS_AT_ONCE, as_shown, remove_temporary, temporary_in_force,
};
use crate::fault::{Blame, invalid, no_such_tenant};
use crate::former_billing_days;
use crate::input::check_tenant;
use crate::page::{Page, PageRequest};
use crate::records::{RedisDirectory, validate_key};
use crate::terms::{AttributeChanges, set_attributes};
use crate::{Decimal, ensure_no_eviction, own_caps, wait_for_replicas};

/// A tenant with its plan, caps and grants.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    tenant: String,
    plan: Option<String>,
    caps: BTreeMap<String, Decimal>,
    /// The caps that the tenant has set for itself. The lower of two for one limit holds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", default)]
    own_caps: BTreeMap<String, Decimal>,
    grants: BTreeMap<String, Decimal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    billing_day: Option<u8>,
    /// What is taken off each cost in money, as in 20%.
    #[serde(skip_serializing_if = "Option::is_none")]
    discount: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
    /// Plans, caps and grants that expire.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    temporary: Vec<Value>,
}

/// What to change in a tenant's record. What is `None` stays.
#[derive(Clone, Default)]
pub struct TenantChanges {
    /// A plan's name, or `none`.
    pub plan: Option<String>,
    pub billing_day: Option<Option<u8>>,
    /// A percentage, or `none`.
    pub discount: Option<String>,
    pub attributes: AttributeChanges,
    pub amounts: Changes,
}

impl Tenant {
    /// The tenant as people are shown it.
    pub fn new(policy: &Policy, (tenant, record): &(String, TenantRecord), now: Millis) -> Self {
        let overrides = as_shown(policy, &record.overrides);
        Self {
            tenant: tenant.clone(),
            plan: record.plan.clone(),
            caps: Decimal::by_limit(&overrides.caps),
            own_caps: Decimal::by_limit(&own_caps::of(policy, &record.overrides)),
            grants: Decimal::by_limit(&overrides.grants),
            billing_day: record.billing_day,
            discount: record.discount.text(),
            attributes: record.attributes.clone(),
            temporary: temporary_in_force(policy, &record.overrides, now),
        }
    }
}

impl TenantChanges {
    /// Whether it changes nothing but caps and grants.
    pub(crate) fn has_only_amounts(&self) -> bool {
        self.plan.is_none()
            && self.billing_day.is_none()
            && self.discount.is_none()
            && self.attributes.is_empty()
    }

    fn apply(&self, policy: &Policy, record: &mut TenantRecord, now: Millis) -> Result<()> {
        let until = self.amounts.until;
        if let Some(plan) = &self.plan {
            set_plan(record, plan, until).blame("until")?;
            check_plan(policy, plan).blame("plan")?;
        }
        if let Some(day) = self.billing_day {
            ensure!(
                day.is_none_or(|day| (1..=31).contains(&day)),
                invalid("billingDay", "expected a day from 1 to 31")
            );
            ensure!(
                until.is_none(),
                invalid("until", "a billing day does not expire, so set it apart")
            );
            record.billing_day = day;
        }
        ensure!(
            until.is_none() || (self.discount.is_none() && self.attributes.is_empty()),
            invalid(
                "until",
                "a discount and attributes do not expire, so set them apart"
            )
        );
        if let Some(discount) = &self.discount {
            record.discount = read_discount(policy, discount).blame("discount")?;
        }
        set_attributes(policy, &self.attributes, &mut record.attributes)?;
        let plan = record.overrides.at(now).1.or(record.plan.clone());
        let owner = Owner {
            kind: Attribute::TENANT,
            plan: plan.as_deref(),
        };
        self.amounts
            .apply(policy, &owner, &mut record.overrides, now)?;
        TenantRecord::from_stored(record.to_stored().to_string().as_bytes())
            .map_err(|problem| invalid(&problem.path.to_string(), &problem))?;
        Ok(())
    }
}

impl RedisDirectory<'_> {
    /// Adds a tenant or changes it, and returns its name as it is spelt, with its record.
    pub(crate) fn put_tenant(
        &mut self,
        tenant: &str,
        changes: &TenantChanges,
    ) -> Result<(String, TenantRecord)> {
        let (policy, now, until) = (self.policy, self.now, changes.amounts.until);
        check_tenant_name(policy, tenant)?;
        ensure!(
            until.is_none() || changes.plan.is_some() || !changes.amounts.is_empty(),
            invalid(
                "until",
                "a tenant does not expire; say what should: a plan, a cap or a grant"
            )
        );
        let tenant = self.spelling_of_tenant(tenant)?;
        ensure_no_eviction(self.link, "nothing was written")?;
        let record = self.until_committed(|directory| {
            let (record, stored) = directory.tenant(&tenant)?;
            let (mut record, mut change) = (record.unwrap_or_default(), directory.change(&tenant));
            // Only an admin makes a tenant, so no other's change may bring back one that is being deleted.
            if stored.is_empty()
                && changes.amounts.author != Author::Admin
                && policy.attributes.checks_keys()
            {
                let key = directory.keys_from(&tenant, "", 1)?.pop();
                let key = key.ok_or_else(|| no_such_tenant(&tenant))?;
                change.rely_on_secret(&key.sha256, Some(&key.stored), &key.record.id);
            }
            let former_day = record.billing_day.unwrap_or(1);
            changes.apply(policy, &mut record, now)?;
            let day = record.billing_day.unwrap_or(1);
            if day != former_day {
                former_billing_days::before_move(policy, directory.link, &tenant, former_day, day)?;
            }
            change.write_tenant(str::from_utf8(&stored)?, record.to_stored().to_string());
            Ok(directory.commit(&change)?.then_some(record))
        })?;
        wait_for_replicas(self.link)?;
        Ok((tenant, record))
    }

    /// One page of the tenants, with their records.
    pub fn page_of_tenants(
        &mut self,
        wanted: &PageRequest,
    ) -> Result<Page<(String, TenantRecord)>> {
        let mut names = self.tenants_after(&wanted.part_of_after(0), wanted.size + 1)?;
        let has_more = names.len() > wanted.size;
        names.truncate(wanted.size);
        Ok(Page {
            next: names
                .last()
                .filter(|_| has_more)
                .map(|last| last.clone().into()),
            items: self.with_records(names)?,
        })
    }

    /// These tenants with their records. One that has only keys gets an empty record.
    pub fn with_records(&mut self, names: Vec<String>) -> Result<Vec<(String, TenantRecord)>> {
        let records = self.tenants(&names)?;
        let pairs = names.into_iter().zip(records);
        pairs
            .map(|(name, record)| Ok((name, record?.0.unwrap_or_default())))
            .collect()
    }
}

/// Refuses a name that no request and no key's record could have.
pub(super) fn check_tenant_name(policy: &Policy, tenant: &str) -> Result<()> {
    let key = KeyRecord {
        id: "any".into(),
        tenant: tenant.into(),
        ..KeyRecord::default()
    };
    validate_key(&key)
        .and_then(|()| check_tenant(policy, tenant))
        .blame("tenant")
}

/// Reads a percentage or `none`, unless it would have no effect.
pub fn read_discount(policy: &Policy, text: &str) -> Result<Discount> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Discount::NONE);
    }
    match (Discount::parse(text), policy.why_no_discount()) {
        (None, _) => bail!("discount: {}", Discount::EXPECTED),
        (_, Some(cause)) => bail!("discount: {cause}"),
        (Some(discount), None) => Ok(discount),
    }
}

fn set_plan(record: &mut TenantRecord, plan: &str, until: Option<Millis>) -> Result<()> {
    let setting = Setting::Plan(plan.into());
    remove_temporary(&mut record.overrides, &setting, until);
    if let Some(until) = until {
        ensure!(plan != "none", REMOVAL_IS_AT_ONCE);
        record
            .overrides
            .temporary
            .push(Temporary { setting, until });
    } else {
        record.plan = (plan != "none").then(|| plan.into());
    }
    Ok(())
}

/// A misspelt plan would give the tenant each limit's default.
fn check_plan(policy: &Policy, plan: &str) -> Result<()> {
    let known = policy.plans();
    let is_only_a_label = policy
        .forward
        .iter()
        .any(|(attribute, _)| *attribute == Attribute::PLAN)
        || policy
            .limits
            .iter()
            .any(|limit| limit.is_per(Attribute::PLAN));
    ensure!(
        plan == "none" || known.contains(&plan) || (known.is_empty() && is_only_a_label),
        "no limit names the plan `{plan}`; {}. Add it to a limit's `plans`, or write `none` for the defaults",
        suggest(plan, &known)
    );
    Ok(())
}
