//! What the log of changes says of each change.

use serde_json::{Map, Value, json};
use tollgate_core::limit::Millis;

use crate::blocks::Targets;
use crate::change_log::Deed;
use crate::changes::{Amount, Changes};
use crate::tenants::TenantChanges;
use crate::terms::Terms;
use crate::time::utc;

pub fn of_block(action: &'static str, targets: &Targets, until: Option<Millis>) -> Deed {
    let addresses: Vec<_> = targets.addresses.iter().map(|it| it.to_string()).collect();
    Deed::new(action, targets.tenant.as_deref(), targets.key.as_deref())
        .with(json!({"addresses": addresses, "until": until.map(utc)}))
}

pub fn of_tenant(changes: &TenantChanges) -> Value {
    let day = (changes.billing_day).map(|day| day.map_or(json!("none"), Value::from));
    let details = json!({
        "plan": changes.plan,
        "billingDay": day,
        "discount": changes.discount,
        "attributes": changes.attributes,
    });
    with_amounts(details, &changes.amounts)
}

pub fn of_key(changes: &Changes, terms: &Terms) -> Value {
    let details = json!({"allow": terms.allow, "attributes": terms.attributes});
    with_amounts(details, changes)
}

/// A key's first secret, or one that is brought.
pub fn of_secret(until: Option<Millis>, terms: &Terms) -> Value {
    let changes = Changes {
        until,
        ..Changes::default()
    };
    of_key(&changes, terms)
}

fn with_amounts(mut details: Value, changes: &Changes) -> Value {
    let by_limit = |amounts: &[(String, Amount)]| -> Map<_, _> {
        let pairs = amounts.iter();
        pairs.map(|(name, it)| (name.clone(), it.json())).collect()
    };
    details["caps"] = by_limit(&changes.caps).into();
    details["ownCaps"] = by_limit(&changes.own_caps).into();
    details["grants"] = by_limit(&changes.grants).into();
    details["until"] = changes.until.map(utc).into();
    details
}
