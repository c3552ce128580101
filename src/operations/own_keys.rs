//! The keys that a tenant makes and rotates for itself. None gives it more than the operator gave.

use std::rc::Rc;

use anyhow::{Result, ensure};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{
    Allowance, Attribute, Blocks, Figure, KeyRecord, Limit, Overrides, Policy, Setting, Temporary,
    TenantRecord, Text,
};

use crate::changes::as_shown;
use crate::ensure_no_eviction;
use crate::fault::{Blame, conflict, forbidden, invalid};
use crate::records::{RedisDirectory, validate_key};
use crate::secrets::{Minted, successor};

/// Each rotation leaves a record behind, so a tenant's own must end somewhere.
const MAX_SECRETS: usize = 200;
const NOT_LIVE: &str = "that key is revoked or has expired, or its newest secret is revoked";

impl RedisDirectory<'_> {
    /// Makes the key `id` on the terms of the live key `like`, unless the tenant has `most` keys already.
    pub(crate) fn copy_key(
        &mut self,
        (tenant, id): (&str, &str),
        like: &str,
        most: usize,
    ) -> Result<Minted> {
        let ((tenant, id), (_, like)) = (
            self.spelling_of_key(tenant, id)?,
            self.spelling_of_key(tenant, like)?,
        );
        ensure_no_eviction(self.link, "nothing was written")?;
        self.ensure_unblocked(&tenant, &like)?;
        let (policy, now, mut of_tenant) = (
            self.policy,
            self.now,
            self.tenant(&tenant)?.0.unwrap_or_default(),
        );
        of_tenant.overrides = as_shown(policy, &of_tenant.overrides);
        let has_settings = |limit: &Rc<Limit>| {
            figures_for_key(&of_tenant.overrides, limit, &id, now)
                .iter()
                .any(|it| !it.is_empty())
        };
        ensure!(
            are_alike_to_rules(policy, [&id, &like]) && !policy.limits.iter().any(has_settings),
            invalid(
                "id",
                "other limits would apply under this name than to the key that it copies; choose a name more like that key's"
            )
        );
        self.until_committed(|directory| {
            let (model, key) = (
                directory.known_key(&tenant, &like)?,
                directory.key_state(&tenant, &id)?,
            );
            let mut change = directory.change(&tenant);
            ensure!(
                directory.count_keys(&mut change, most)? < most,
                forbidden(format!(
                    "a tenant can make keys only while it has fewer than {most}, revoked ones included"
                ))
            );
            ensure!(
                key.secrets.is_empty(),
                conflict("there is a key with that id already")
            );
            let Ok(mut record) = successor(&model.secrets, None, false, directory.now) else {
                return directory.refuse(&model, conflict(NOT_LIVE));
            };
            record.overrides = overrides_of_copy(policy, &record, &of_tenant, now);
            record.id.clone_from(&id);
            validate_key(&record).blame("id")?;
            change.rely_on(&model);
            directory.commit_minted(change, &key, Minted::new(record)?)
        })
    }

    /// Gives a live key a new secret, which ends when the key would have.
    pub(crate) fn rotate_own_key(
        &mut self,
        (tenant, id): (&str, &str),
        grace: Millis,
    ) -> Result<Minted> {
        let (tenant, id) = &self.spelling_of_key(tenant, id)?;
        self.ensure_unblocked(tenant, id)?;
        let now = self.now;
        self.rotate_to((tenant, id), grace, |secrets| {
            ensure!(
                secrets.len() < MAX_SECRETS,
                forbidden(format!(
                    "this key has had {MAX_SECRETS} secrets, so only the operator can give it another"
                ))
            );
            successor(secrets, None, false, now).map_err(|_| conflict(NOT_LIVE))
        })
    }

    fn ensure_unblocked(&mut self, tenant: &str, id: &str) -> Result<()> {
        let blocks = Blocks::new(&self.blocks_in_force()?, self.now);
        ensure!(
            !blocks.includes_caller(tenant.as_bytes(), Some(id)),
            forbidden("that key is blocked")
        );
        Ok(())
    }
}

/// Whether no rule of the policy tells these two ids apart. A rule can exempt a key by its id, or limit it.
fn are_alike_to_rules(policy: &Policy, ids: [&str; 2]) -> bool {
    let holds = |id: &str, wanted: &[Text]| {
        wanted.iter().any(|text| match text {
            Text::Regex { exact, .. } => policy.regexes.matching(id.as_bytes()).contains(*exact),
            _ => text.matches_literally(id.as_bytes(), <[u8]>::eq),
        })
    };
    let conditions = policy.rules().flat_map(|rule| &rule.attributes);
    conditions
        .filter(|(attribute, _)| *attribute == Attribute::KEY)
        .all(|(_, wanted)| holds(ids[0], wanted) == holds(ids[1], wanted))
}

/// The caps and the grants that a record has under this name, for good or for a while.
fn figures(overrides: &Overrides, name: &str, now: Millis) -> [Vec<Figure>; 2] {
    let [mut caps, mut grants] =
        [&overrides.caps, &overrides.grants].map(|it| Vec::from_iter(it.get(name).copied()));
    for temporary in overrides.temporary.iter().filter(|it| now < it.until) {
        match &temporary.setting {
            Setting::Cap(its, figure) if its == name => caps.push(*figure),
            Setting::Grant(its, figure) if its == name => grants.push(*figure),
            _ => {}
        }
    }
    [caps, grants]
}

/// What a tenant's record, as it is shown, sets on a limit for this one key.
fn figures_for_key(
    of_tenant: &Overrides,
    limit: &Limit,
    id: &str,
    now: Millis,
) -> [Vec<Figure>; 2] {
    match limit.beside_tenant() {
        Some(Attribute::KEY) => figures(of_tenant, &format!("{}:{id}", limit.name), now),
        _ => Default::default(),
    }
}

/// The most that a key with no grant of its own has of a limit, now or once the tenant's temporary settings end.
fn most_without_grant(limit: &Limit, tenant: &TenantRecord, now: Millis) -> Allowance {
    if limit.grant_from.is_some() {
        return Allowance::Unlimited;
    }
    let temporary_plans = tenant
        .overrides
        .temporary
        .iter()
        .filter_map(|it| match &it.setting {
            Setting::Plan(plan) if now < it.until => Some(plan.as_bytes()),
            _ => None,
        });
    let [_, grants] = figures(&tenant.overrides, &limit.name, now);
    let granted = grants
        .iter()
        .map(|it| Allowance::Limited(it.of(limit.unit)));
    let lasting = limit.uncapped(tenant.plan.as_deref().map(str::as_bytes), None);
    let planned = temporary_plans.map(|plan| limit.uncapped(Some(plan), None));
    planned.chain(granted).fold(lasting, Allowance::max)
}

/// The settings for a copy of a key: the operator's caps, and no grant. Whatever else holds the key down becomes
/// a cap, which is a grant below what the copy would get, or a cap that the tenant's record has for that key.
fn overrides_of_copy(
    policy: &Policy,
    model: &KeyRecord,
    tenant: &TenantRecord,
    now: Millis,
) -> Overrides {
    let (of_model, mut copy) = (as_shown(policy, &model.overrides), Overrides::default());
    for limit in policy.limits.iter().filter(|it| it.is_per(Attribute::KEY)) {
        let [_, grants] = figures(&of_model, &limit.name, now);
        let [caps, more_grants] = figures_for_key(&tenant.overrides, limit, &model.id, now);
        let most = most_without_grant(limit, tenant, now);
        let grants = grants.into_iter().chain(more_grants);
        let lowering = grants.filter(|it| Allowance::Limited(it.of(limit.unit)) < most);
        let ceiling = lowering.chain(caps).min();

        let lasting = of_model
            .caps
            .get(&limit.name)
            .copied()
            .into_iter()
            .chain(ceiling)
            .min();
        copy.caps
            .extend(lasting.map(|cap| (limit.stored_name.clone(), cap)));
        for Temporary { setting, until } in of_model.temporary.iter().filter(|it| now < it.until) {
            if let Setting::Cap(name, cap) = setting
                && *name == limit.name
            {
                let cap = ceiling.map_or(*cap, |ceiling| ceiling.min(*cap));
                let (setting, until) = (Setting::Cap(limit.stored_name.clone(), cap), *until);
                copy.temporary.push(Temporary { setting, until });
            }
        }
    }
    copy
}
