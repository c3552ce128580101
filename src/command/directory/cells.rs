//! A record's settings, as a table shows them.

use tollgate_core::limit::Millis;
use tollgate_core::policy::{Allow, Amounts, Overrides, Policy, Recorded, Setting, Temporary};
use tollgate_operations::changes::as_shown;
use tollgate_operations::own_caps;
use tollgate_operations::time::utc;

/// The plans, the caps and the grants.
pub fn settings(
    policy: &Policy,
    plan: Option<&str>,
    overrides: &Overrides,
    now: Millis,
) -> [String; 3] {
    let (own, overrides) = (own_caps::of(policy, overrides), as_shown(policy, overrides));
    let lasting = |amounts: &Amounts| {
        Vec::from_iter(
            amounts
                .iter()
                .map(|(limit, amount)| format!("{limit}={amount}")),
        )
    };
    let mut plans = Vec::from_iter(plan.map(String::from));
    let (mut caps, mut grants) = (lasting(&overrides.caps), lasting(&overrides.grants));
    for Temporary { setting, until } in overrides
        .temporary
        .iter()
        .filter(|temporary| now < temporary.until)
    {
        let (column, text) = match setting {
            Setting::Plan(plan) => (&mut plans, plan.clone()),
            Setting::Cap(limit, amount) => (&mut caps, format!("{limit}={amount}")),
            Setting::Grant(limit, amount) => (&mut grants, format!("{limit}={amount}")),
        };
        column.push(format!("{text} (until {})", utc(*until)));
    }
    caps.extend(lasting(&own).into_iter().map(|cap| cap + " (own)"));
    [plans, caps, grants].map(|column| column.join(" "))
}

/// As `--allow` takes them.
pub fn allow(allow: Option<&Allow>) -> String {
    let mut pairs = Vec::new();
    for restriction in allow.into_iter().flat_map(Allow::restrictions) {
        let part = restriction.part.name();
        pairs.extend(
            restriction
                .values
                .iter()
                .map(|value| format!("{part}={value}")),
        );
    }
    pairs.join(" ")
}

/// As `--attr` takes them.
pub fn attributes(attributes: &Recorded) -> String {
    let pairs = attributes
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(pairs).join(" ")
}
