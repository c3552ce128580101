//! A record's caps and grants under other names of their limits.

use tollgate_core::policy::{Amounts, Overrides, Policy, Setting, limit_and_value};

/// With each limit under the name that it has now.
pub fn with_current_names(policy: &Policy, overrides: &Overrides) -> Overrides {
    renamed(policy, overrides, |name| policy.current_name(name).into())
}

/// With each limit under the name that `new_name` gives it.
pub fn renamed(
    policy: &Policy,
    overrides: &Overrides,
    new_name: impl Fn(&str) -> String,
) -> Overrides {
    let new_name = |name: &str| {
        let (limit, value) = limit_and_value(name);
        joined(&new_name(limit), value)
    };
    let mut renamed = overrides.clone();
    for amounts in [&mut renamed.caps, &mut renamed.grants] {
        // As in the filter, an entry under a limit's present name outranks one under its old name.
        let all = std::mem::take(amounts).into_iter();
        let (present, old): (Amounts, Amounts) =
            all.partition(|(name, _)| policy.limit(limit_and_value(name).0).is_some());
        amounts.extend(
            old.into_iter()
                .chain(present)
                .map(|(name, figure)| (new_name(&name), figure)),
        );
    }
    for temporary in &mut renamed.temporary {
        if let Setting::Cap(name, _) | Setting::Grant(name, _) = &mut temporary.setting {
            *name = new_name(name);
        }
    }
    renamed
}

/// The name of a cap or a grant for a whole limit, or for one value.
pub fn joined(limit: &str, value: Option<&str>) -> String {
    value.map_or(limit.into(), |value| format!("{limit}:{value}"))
}
