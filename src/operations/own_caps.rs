//! The caps that a tenant sets for itself, kept apart from the operator's in the same record.
//!
//! Proxies know one cap for each limit, and ignore one for a limit that the policy lacks. So a record holds
//! the lower of the two under the limit's name, the tenant's under `own/LIMIT`, and any of the operator's that
//! this hides under `operator/LIMIT`. No limit's name has a slash.

use tollgate_core::policy::{
    Amounts, Figure, Overrides, Policy, Setting, Temporary, limit_and_value,
};

const OWN: &str = "own/";
const HIDDEN: &str = "operator/";

/// The tenant's own caps in a record, under the names that their limits have now.
pub fn of(policy: &Policy, overrides: &Overrides) -> Amounts {
    let caps = overrides.caps.iter();
    caps.filter_map(|(name, figure)| {
        Some((policy.current_name(name.strip_prefix(OWN)?).into(), *figure))
    })
    .collect()
}

/// Takes the tenant's own caps out of a record, and leaves the operator's as they were set.
///
/// A cap that differs from the tenant's is the operator's, also where it was written by hand since.
pub(crate) fn take_out(overrides: &mut Overrides) -> Amounts {
    let (own, hidden) = (
        take_prefixed(&mut overrides.caps, OWN),
        take_prefixed(&mut overrides.caps, HIDDEN),
    );
    let is_own = |name: &str, figure: &Figure| own.get(limit_and_value(name).0) == Some(figure);
    let lasting = std::mem::take(&mut overrides.caps).into_iter();
    overrides.caps = lasting
        .filter_map(|(name, figure)| match is_own(&name, &figure) {
            true => hidden.get(&name).map(|hidden| (name, *hidden)),
            false => Some((name, figure)),
        })
        .collect();

    let is_hidden = |it: &mut Temporary| matches!(&it.setting, Setting::Cap(name, _) if name.starts_with(HIDDEN));
    let hidden: Vec<_> = overrides.temporary.extract_if(.., is_hidden).collect();
    for Temporary { setting, until } in &mut overrides.temporary {
        let Setting::Cap(name, figure) = setting else {
            continue;
        };
        let original = hidden.iter().find_map(|it| match &it.setting {
            Setting::Cap(twin, original) if it.until == *until && twin[HIDDEN.len()..] == *name => {
                Some(*original)
            }
            _ => None,
        });
        if let Some(original) = original.filter(|_| is_own(name, figure)) {
            *figure = original;
        }
    }
    own
}

/// Puts them back, so that at every time the lower of the operator's cap and the tenant's is in force.
pub(crate) fn put_in(overrides: &mut Overrides, own: &Amounts) {
    // Gives the operator's figure, if the tenant's has taken its place.
    let lower = |name: &str, figure: &mut Figure| {
        let own = own.get(limit_and_value(name).0)?;
        (*own <= *figure).then(|| std::mem::replace(figure, *own))
    };
    let mut added = Amounts::new();
    for (name, figure) in &mut overrides.caps {
        added.extend(lower(name, figure).map(|hidden| ([HIDDEN, name].concat(), hidden)));
    }
    for (name, figure) in own {
        overrides.caps.entry(name.clone()).or_insert(*figure);
        added.insert([OWN, name].concat(), *figure);
    }
    overrides.caps.append(&mut added);

    let mut added = Vec::new();
    for Temporary { setting, until } in &mut overrides.temporary {
        if let Setting::Cap(name, figure) = setting {
            added.extend(lower(name, figure).map(|hidden| Temporary {
                setting: Setting::Cap([HIDDEN, name].concat(), hidden),
                until: *until,
            }));
        }
    }
    overrides.temporary.append(&mut added);
}

fn take_prefixed(amounts: &mut Amounts, prefix: &str) -> Amounts {
    let mut taken = Amounts::new();
    amounts.retain(|name, figure| {
        let rest = name.strip_prefix(prefix);
        taken.extend(rest.map(|rest| (rest.into(), *figure)));
        rest.is_none()
    });
    taken
}
