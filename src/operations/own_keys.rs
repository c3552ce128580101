//! The keys that a tenant makes and rotates for itself. None gives it more than the operator gave.

use anyhow::{Result, ensure};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{
    Allowance, Blocks, Figure, KeyRecord, Overrides, Policy, Setting, Temporary, limit_and_value,
};

use crate::fault::{Blame, conflict, forbidden};
use crate::records::{RedisDirectory, validate_key};
use crate::secrets::{Minted, successor};
use crate::{ensure_no_eviction, own_caps, support};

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
        let plan = self.plan_of(&tenant)?;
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
            record.id.clone_from(&id);
            remove_grants(directory.policy, &mut record, plan.as_deref(), directory.now);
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

/// Takes away a record's grants, and the tenant's own caps. The operator's caps stay. A grant below the
/// plan's limit holds the key down as a cap does, so it becomes one.
fn remove_grants(policy: &Policy, record: &mut KeyRecord, plan: Option<&str>, now: Millis) {
    let old = &mut record.overrides;
    own_caps::take_out(old);
    support::take_out(old);
    old.temporary.retain(|it| now < it.until);
    let lowers = |name: &str, figure: Figure| {
        let limit = policy.limit(policy.current_name(limit_and_value(name).0));
        limit.is_some_and(|limit| {
            Allowance::Limited(figure.of(limit.unit))
                < limit.uncapped(plan.map(str::as_bytes), None)
        })
    };
    let temporary = old.temporary.iter().filter_map(|it| match &it.setting {
        Setting::Grant(name, figure) => Some((name, figure)),
        _ => None,
    });
    let mut new = Overrides {
        caps: old.caps.clone(),
        grants: Default::default(),
        temporary: Vec::from_iter(old.temporary.iter().filter(|it| is_cap(it)).cloned()),
    };
    for (name, grant) in old.grants.iter().chain(temporary) {
        if !lowers(name, *grant) {
            continue;
        }
        let cap = new.caps.entry(name.clone()).or_insert(*grant);
        *cap = (*cap).min(*grant);
        for temporary in &mut new.temporary {
            if let Setting::Cap(capped, cap) = &mut temporary.setting
                && capped == name
            {
                *cap = (*cap).min(*grant);
            }
        }
    }
    *old = new;
}

fn is_cap(temporary: &Temporary) -> bool {
    matches!(temporary.setting, Setting::Cap(..))
}
