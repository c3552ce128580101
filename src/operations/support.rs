//! The rules for support's grants and blocks, and how a record tells support's grants from an admin's.
//!
//! Each grant of support's has a twin in `temporary`, for the limit `support/LIMIT`. Proxies ignore it,
//! since no limit's name has a slash.

use std::ops::Range;

use anyhow::{Result, ensure};
use tollgate_core::limit::{DAY, Millis, SECOND};
use tollgate_core::policy::{
    Allowance, Attribute, Limit, Overrides, Policy, Setting, Temporary, TenantRecord,
    limit_and_value,
};

use crate::fault::forbidden;
use crate::renaming::with_current_names;

/// How long a grant or a block of support's can last.
pub const LONGEST: Millis = 7 * DAY;
const TWIN: &str = "support/";

/// Fails unless something that ends then is brief enough.
pub(crate) fn check_end(until: Option<Millis>, now: Millis) -> Result<()> {
    // An end is rounded up to a second.
    ensure!(
        until.is_some_and(|until| until <= now + LONGEST + SECOND),
        forbidden("support's grants and blocks must end within 7 days")
    );
    Ok(())
}

/// Why support may give no grant on this limit to a tenant with this plan, if it may not.
pub fn why_no_grant(policy: &Policy, limit: &Limit, plan: Option<&str>) -> Option<&'static str> {
    const NOTHING: Allowance = Allowance::Limited(0);
    // Where requests carry the plan, the tenant could have any.
    let is_plan_unknown = plan.is_none() && !policy.attributes.sources(Attribute::PLAN).is_empty();
    if limit.is_balance() {
        Some("support may give no grant on a balance")
    } else if limit.unit.currency().is_some() {
        Some("support may give no grant on money")
    } else if limit.uncapped(plan.map(str::as_bytes), None) == NOTHING
        || (is_plan_unknown && limit.plans.values().any(|it| *it == NOTHING))
    {
        Some("support may give no grant on a limit of 0")
    } else {
        None
    }
}

/// Fails unless support may give a grant on this limit for this time, to the tenant or to one of its keys.
pub(crate) fn check_beside_tenant(
    policy: &Policy,
    limit: &Limit,
    (tenant, key): (&TenantRecord, Option<&str>),
    time: Range<Millis>,
) -> Result<()> {
    // A grant must not outlast the temporary plan that allows it.
    let ends = tenant.overrides.temporary.iter().map(|it| it.until);
    for end in ends.filter(|end| time.contains(end)) {
        let plan = tenant.overrides.at(end).1.or(tenant.plan.clone());
        why_no_grant(policy, limit, plan.as_deref())
            .map_or(Ok(()), |cause| Err(forbidden(cause)))?;
    }
    // On a limit per both, a key's grant takes the place of its tenant's, and of one that the tenant has for that key.
    let Some(id) = key.filter(|_| limit.is_per(Attribute::TENANT)) else {
        return Ok(());
    };
    let name = match limit.beside_tenant() {
        Some(Attribute::KEY) => format!("{}:{id}", limit.name),
        _ => limit.name.clone(),
    };
    let (all, of_support) = (
        with_current_names(policy, &tenant.overrides),
        grants_in(policy, &tenant.overrides),
    );
    check_no_admin_s_grant((&all, &of_support), &name, time.start)
}

/// The grants in a record that support has set, under the names that their limits have now.
pub fn grants_in(policy: &Policy, overrides: &Overrides) -> Vec<Temporary> {
    let mut overrides = overrides.clone();
    let temporary = take_out(&mut overrides);
    let only_those = Overrides {
        temporary,
        ..Overrides::default()
    };
    with_current_names(policy, &only_those).temporary
}

/// Takes the twins out of a record, and gives the grants that they stand for.
pub(crate) fn take_out(overrides: &mut Overrides) -> Vec<Temporary> {
    let mut grants = Vec::new();
    overrides.temporary.retain(|twin| {
        let Setting::Grant(name, figure) = &twin.setting else {
            return true;
        };
        let name = name.strip_prefix(TWIN);
        grants.extend(name.map(|name| Temporary {
            setting: Setting::Grant(name.into(), *figure),
            until: twin.until,
        }));
        name.is_none()
    });
    grants.retain(|grant| overrides.temporary.contains(grant));
    grants
}

/// Gives a twin to each of these grants that the record still has.
pub(crate) fn put_in(overrides: &mut Overrides, grants: &[Temporary]) {
    for grant in grants {
        if let Setting::Grant(name, figure) = &grant.setting
            && overrides.temporary.contains(grant)
        {
            overrides.temporary.push(Temporary {
                setting: Setting::Grant([TWIN, name].concat(), *figure),
                until: grant.until,
            });
        }
    }
}

/// Fails if a grant of this name would take the place of an admin's, which is any but `of_support`.
pub(crate) fn check_no_admin_s_grant(
    (overrides, of_support): (&Overrides, &[Temporary]),
    name: &str,
    now: Millis,
) -> Result<()> {
    let mut of_admin = overrides.clone();
    of_admin.temporary.retain(|it| !of_support.contains(it));
    let (grants, whole) = (of_admin.at(now).0.grants, limit_and_value(name).0);
    ensure!(
        !grants.contains_key(name) && !grants.contains_key(whole),
        forbidden("an admin has set a grant on this limit, which support may not change")
    );
    Ok(())
}
