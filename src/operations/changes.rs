//! Caps and grants to set in a record, or to take out of it.

use std::mem::discriminant;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tollgate_core::limit::{MAX_AMOUNT, Millis};
use tollgate_core::policy::{
    Amounts, Attribute, Currency, FieldPath, Figure, Overrides, Policy, Setting, Temporary, Unit,
    limit_and_value,
};

use crate::fault::{forbidden, invalid};
use crate::input::unknown_limit;
use crate::needless::without_effect;
use crate::renaming::{joined, renamed, with_current_names};
use crate::spelling::composed;
use crate::{own_caps, support};

/// The error for an end that is given with a removal.
pub const REMOVAL_IS_AT_ONCE: &str = "a removal is at once and for good, so it cannot have an end";

/// A cap's or a grant's number, or `none` to remove it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    figure: Option<Figure>,
    currency: Option<String>,
}

/// Caps and grants to set or remove, by limit or by `LIMIT:VALUE`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Changes {
    pub caps: Vec<(String, Amount)>,
    pub grants: Vec<(String, Amount)>,
    /// The tenant's own caps, which it can lift.
    pub own_caps: Vec<(String, Amount)>,
    /// If they are to expire.
    pub until: Option<Millis>,
    /// The editor sets this from its actor's role.
    #[serde(skip)]
    pub author: Author,
}

/// Whose changes they are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Author {
    #[default]
    Admin,
    Support,
    Tenant,
}

/// The key or the tenant whose record is changed.
pub struct Owner<'a> {
    pub kind: Attribute,
    pub plan: Option<&'a str>,
}

impl FromStr for Amount {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            !text.starts_with(['+', '-']),
            "a grant or a cap is the whole limit, not a change to it; write the total, with no sign"
        );
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self {
                figure: None,
                currency: None,
            });
        }
        let Some((figure, currency)) = Figure::parse(text) else {
            bail!(
                "expected a whole number from 0 to {MAX_AMOUNT} in plain digits, money as in 20.50, or `none`"
            )
        };
        Ok(Self {
            figure: Some(figure),
            currency: currency.map(|currency| currency.code().into()),
        })
    }
}

impl Amount {
    /// Whether it removes the cap or the grant.
    pub fn is_none(&self) -> bool {
        self.figure.is_none()
    }

    /// A number, or null.
    pub(crate) fn json(&self) -> serde_json::Value {
        self.figure.map(Figure::json).into()
    }

    /// Its figure if it has one, or why that cannot be in this unit.
    pub(crate) fn figure_in(&self, unit: Unit) -> Result<Option<Figure>, String> {
        let currency = self.currency.as_deref().and_then(Currency::parse);
        let misfit = self.figure.and_then(|it| it.misfit(currency, unit));
        misfit.map_or(Ok(self.figure), Err)
    }
}

impl Changes {
    /// Whether it sets and removes nothing.
    pub fn is_empty(&self) -> bool {
        self.caps.is_empty() && self.grants.is_empty() && self.own_caps.is_empty()
    }

    /// Applies the changes, unless one would not do what it says. What has expired by `now` is dropped.
    pub fn apply(
        &self,
        policy: &Policy,
        owner: &Owner,
        overrides: &mut Overrides,
        now: Millis,
    ) -> Result<()> {
        overrides
            .temporary
            .retain(|temporary| now < temporary.until);
        let (mut own, mut of_support) =
            (own_caps::take_out(overrides), support::take_out(overrides));
        // Under the stored name they hold on proxies that do not know of a renaming yet.
        *overrides = renamed(policy, overrides, |name| {
            policy
                .limit(name)
                .map_or(name, |limit| &limit.stored_name)
                .into()
        });
        match self.author {
            Author::Support => {
                self.apply_as_support(policy, owner, (overrides, &mut of_support), now)?
            }
            _ => {
                self.apply_caps_and_grants(policy, owner, overrides, now)?;
                // A grant that an admin has repeated is the admin's.
                of_support.retain(|grant| !self.sets(policy, grant));
            }
        }
        ensure!(
            self.until.is_none() || self.own_caps.is_empty(),
            invalid(
                "until",
                "a tenant's own caps do not expire, so set them apart"
            )
        );
        for cap in &self.own_caps {
            change_own_cap(policy, (owner, &overrides.at(now).0), &mut own, cap)?;
        }
        support::put_in(overrides, &of_support);
        own_caps::put_in(overrides, &own);
        Ok(())
    }

    /// Applies grants that leave every admin's as it is, and adds them to `of_support`.
    fn apply_as_support(
        &self,
        policy: &Policy,
        owner: &Owner,
        (overrides, of_support): (&mut Overrides, &mut Vec<Temporary>),
        now: Millis,
    ) -> Result<()> {
        let mut rest = Self {
            until: self.until,
            ..Self::default()
        };
        for (given, amount) in &self.grants {
            let name = stored_name(policy, given);
            let is_its =
                |it: &Temporary| of_support.contains(it) && limit_of(&it.setting) == Some(&name);
            if amount.is_none() && self.until.is_none() && overrides.temporary.iter().any(is_its) {
                overrides.temporary.retain(|it| !is_its(it));
                continue;
            }
            if amount.is_none() {
                // Lifting a grant for one value leaves the one for the whole limit alone.
                let mut same_name = overrides.clone();
                same_name.grants.retain(|it, _| *it == name);
                same_name
                    .temporary
                    .retain(|it| limit_of(&it.setting) == Some(&name));
                support::check_no_admin_s_grant((&same_name, of_support), &name, now)?;
            } else {
                let limit = policy.limit(limit_and_value(given).0);
                let refusal = limit.and_then(|it| support::why_no_grant(policy, it, owner.plan));
                refusal.map_or(Ok(()), |cause| Err(forbidden(cause)))?;
                support::check_no_admin_s_grant((overrides, of_support), &name, now)?;
            }
            rest.grants.push((given.clone(), amount.clone()));
        }
        rest.apply_caps_and_grants(policy, owner, overrides, now)?;
        of_support.retain(|it| !rest.sets(policy, it));
        let added = overrides
            .temporary
            .iter()
            .filter(|it| rest.sets(policy, it));
        of_support.extend(added.cloned());
        Ok(())
    }

    /// Whether this is one of the temporary grants that it sets.
    fn sets(&self, policy: &Policy, temporary: &Temporary) -> bool {
        let is_it = |(name, amount): &(String, Amount)| {
            let setting = amount
                .figure
                .map(|it| Setting::Grant(stored_name(policy, name), it));
            setting.as_ref() == Some(&temporary.setting)
        };
        self.until == Some(temporary.until) && self.grants.iter().any(is_it)
    }

    fn apply_caps_and_grants(
        &self,
        policy: &Policy,
        owner: &Owner,
        overrides: &mut Overrides,
        now: Millis,
    ) -> Result<()> {
        let mut changed = Vec::new();
        for (field, changes) in [("grants", &self.grants), ("caps", &self.caps)] {
            for (limit, given) in changes {
                let amount = &given.figure;
                let place = format!("{field}.{limit}");
                let shown = composed(limit);
                let name = limit_and_value(&shown).0;
                let known = policy.limit(name);
                if let Some(Err(cause)) = known.map(|limit| given.figure_in(limit.unit)) {
                    return Err(invalid(&place, format!("{place}: {cause}")));
                }
                changed.push(FieldPath::default().field(field).field(&shown));
                let limit = &stored_name(policy, limit);
                let setting = if field == "caps" {
                    Setting::Cap
                } else {
                    Setting::Grant
                }(limit.clone(), amount.unwrap_or_default());
                let had_temporary = remove_temporary(overrides, &setting, self.until);
                let lasting = if field == "caps" {
                    &mut overrides.caps
                } else {
                    &mut overrides.grants
                };
                match (amount, self.until) {
                    (Some(_), Some(until)) => {
                        overrides.temporary.push(Temporary { setting, until })
                    }
                    (Some(amount), None) => lasting.extend([(limit.clone(), *amount)]),
                    (None, Some(_)) => {
                        return Err(invalid("until", REMOVAL_IS_AT_ONCE));
                    }
                    // A record may name a limit that the policy has since lost.
                    (None, None) => ensure!(
                        lasting.remove(limit).is_some() || had_temporary || known.is_some(),
                        invalid(&place, unknown_limit(policy, name))
                    ),
                }
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        let faults = without_effect(
            policy,
            owner.kind,
            &as_shown(policy, &overrides.at(now).0),
            owner.plan,
            &FieldPath::default(),
        );
        faults
            .into_iter()
            .find(|fault| changed.contains(&fault.path))
            .map_or(Ok(()), |fault| {
                Err(invalid(&fault.path.to_string(), &fault))
            })
    }
}

/// Sets one of the tenant's own caps or lifts it, unless it would have no effect beside the operator's settings.
fn change_own_cap(
    policy: &Policy,
    (owner, in_force): (&Owner, &Overrides),
    own: &mut Amounts,
    (name, amount): &(String, Amount),
) -> Result<()> {
    let place = format!("ownCaps.{name}");
    let refusal = |cause: &str| invalid(&place, format!("{place}: {cause}"));
    ensure!(
        limit_and_value(name).1.is_none(),
        refusal("a tenant's own cap is for a whole limit")
    );
    let Some(limit) = policy.limit(name) else {
        // A record may name a limit that the policy has since lost.
        let is_lifted = amount.is_none() && own.remove(name).is_some();
        ensure!(is_lifted, refusal(&unknown_limit(policy, name)));
        return Ok(());
    };
    let Some(figure) = amount.figure_in(limit.unit).map_err(|it| refusal(&it))? else {
        own.remove(&limit.stored_name);
        return Ok(());
    };
    let mut with_it = as_shown(policy, in_force);
    let of_operator = with_it.caps.insert(name.clone(), figure);
    if let Some(most) = of_operator.filter(|most| figure > *most) {
        return Err(refusal(&format!(
            "{figure} is above the operator's cap of {most}"
        )));
    }
    let root = FieldPath::default();
    let faults = without_effect(policy, owner.kind, &with_it, owner.plan, &root);
    let its_path = root.field("caps").field(name);
    if let Some(fault) = faults.iter().find(|fault| fault.path == its_path) {
        return Err(refusal(&fault.cause));
    }
    own.insert(limit.stored_name.clone(), figure);
    Ok(())
}

/// Takes out the temporary settings that `new` replaces for good, and says whether there were any. One
/// that outlasts `until` stays, to be back afterwards.
pub fn remove_temporary(overrides: &mut Overrides, new: &Setting, until: Option<Millis>) -> bool {
    let is_replaced = |old: &mut Temporary| {
        discriminant(&old.setting) == discriminant(new)
            && limit_of(&old.setting) == limit_of(new)
            && until.is_none_or(|until| old.until <= until)
    };
    overrides.temporary.extract_if(.., is_replaced).count() > 0
}

/// The name that a record has for a cap or a grant.
fn stored_name(policy: &Policy, given: &str) -> String {
    let given = composed(given);
    let (name, value) = limit_and_value(&given);
    joined(policy.limit(name).map_or(name, |it| &it.stored_name), value)
}

fn limit_of(setting: &Setting) -> Option<&str> {
    match setting {
        Setting::Cap(limit, _) | Setting::Grant(limit, _) => Some(limit),
        Setting::Plan(_) => None,
    }
}

/// The operator's settings in a record, with each limit under the name that it has now.
pub fn as_shown(policy: &Policy, overrides: &Overrides) -> Overrides {
    let mut of_operator = overrides.clone();
    own_caps::take_out(&mut of_operator);
    support::take_out(&mut of_operator);
    with_current_names(policy, &of_operator)
}

/// A record's temporary settings that are in force, for JSON. Support's grants say so.
pub fn temporary_in_force(
    policy: &Policy,
    overrides: &Overrides,
    now: Millis,
) -> Vec<serde_json::Value> {
    let of_support = support::grants_in(policy, overrides);
    let as_json = |temporary: &Temporary| {
        let mut json = temporary.to_stored();
        if of_support.contains(temporary) {
            json["by"] = "support".into();
        }
        json
    };
    let all = as_shown(policy, overrides).temporary;
    all.iter()
        .filter(|it| now < it.until)
        .map(as_json)
        .collect()
}
