//! Changes to tenants, their caps and grants, and their way into the portal.

use anyhow::{Result, ensure};
use serde_json::json;
use tollgate_core::policy::{Directory, TenantRecord, limit_and_value};

use super::{Editor, details};
use crate::change_log::{self, Deed};
use crate::changes::{Amount, Author, Changes};
use crate::delete::{Deleted, Deletion};
use crate::fault::{invalid, no_such_tenant};
use crate::rights::{Action, Role};
use crate::sessions::PortalSessions;
use crate::tenants::{TenantChanges, check_tenant_name};
use crate::terms::Terms;
use crate::{spelling, support, wait_for_replicas};

impl Editor<'_> {
    /// Adds a tenant or changes it, and returns its name as it is spelt, with its record.
    pub fn put_tenant(
        &mut self,
        tenant: &str,
        changes: &TenantChanges,
    ) -> Result<(String, TenantRecord)> {
        let only_amounts = changes.has_only_amounts();
        let changes = TenantChanges {
            amounts: self.permitted(
                Action::ChangeTenant,
                tenant,
                &changes.amounts,
                only_amounts,
            )?,
            ..changes.clone()
        };
        self.check_support_s_grants(tenant, None, &changes.amounts)?;
        let result = self.directory()?.put_tenant(tenant, &changes);
        let deed = Deed::new("tenant.put", Some(tenant), None);
        self.log(deed.with(details::of_tenant(&changes)), result)
    }

    /// Sets or lifts the tenant's own caps, on itself or on one of its keys.
    pub fn set_own_caps(
        &mut self,
        tenant: &str,
        key: Option<&str>,
        caps: &[(String, Amount)],
    ) -> Result<()> {
        self.actor.require(Action::SetOwnCaps, Some(tenant))?;
        let amounts = Changes {
            own_caps: caps.into(),
            ..Changes::default()
        };
        match key {
            _ if caps.is_empty() => Ok(()),
            Some(id) => (self.adjust_key(tenant, id, &amounts, &Terms::default())).map(drop),
            None => {
                let changes = TenantChanges {
                    amounts,
                    ..TenantChanges::default()
                };
                self.put_tenant(tenant, &changes).map(drop)
            }
        }
    }

    /// Deletes the records of a tenant and its secrets. [`Editor::finish_deletion`] deletes the rest.
    pub fn delete_tenant(&mut self, tenant: &str) -> Result<Deletion> {
        self.actor.require(Action::Delete, Some(tenant))?;
        let deletion = self.directory()?.delete_tenant(tenant)?;
        self.log_first_step(deletion)
    }

    /// The records are gone even if the second step is never taken, so they are logged at once.
    pub(super) fn log_first_step(&mut self, deletion: Deletion) -> Result<Deletion> {
        match deletion.has_deleted() {
            true => self.log(deed_of(&deletion), Ok(deletion)),
            false => Ok(deletion),
        }
    }

    /// Deletes the counters and the blocks. With `purge` it deletes the history too, and a tenant's credit
    /// and entries in the log of changes.
    pub fn finish_deletion(&mut self, deletion: &Deletion, purge: bool) -> Result<Deleted> {
        let (tenant, key) = (&*deletion.tenant, deletion.key.as_deref());
        self.actor.require(Action::Delete, Some(tenant))?;
        if purge && key.is_none() {
            change_log::forget(self.policy, self.link, tenant)?;
        }
        let result = self.directory()?.finish_deletion(deletion, purge);
        if deletion.has_deleted() && !purge {
            return result;
        }
        self.log(deed_of(deletion).with(json!({"purge": purge})), result)
    }

    /// Lets the link `id` lead into the portal once, in this role. Returns the tenant's name as it is spelt.
    pub fn add_link(
        &mut self,
        tenant: &str,
        id: &str,
        (role, user): (Role, Option<&str>),
    ) -> Result<String> {
        self.actor.require(Action::MakeLink, Some(tenant))?;
        let tenant = self.known_tenant(tenant)?;
        let sessions = PortalSessions::of(self.policy, &tenant);
        sessions.add_link(self.link, id)?;
        // A deletion that has ended the tenant's links meanwhile has missed this one.
        if let Err(error) = self.known_tenant(&tenant) {
            return sessions.end_all(self.link).and(Err(error));
        }
        let deed = Deed::new("link.create", Some(&tenant), None);
        self.log(deed.with(json!({"role": role, "user": user})), Ok(tenant))
    }

    /// Ends a tenant's links to the portal, and its sessions there.
    pub fn end_links(&mut self, tenant: &str) -> Result<()> {
        self.actor.require(Action::MakeLink, Some(tenant))?;
        let tenant = self.known_tenant(tenant)?;
        PortalSessions::of(self.policy, &tenant).end_all(self.link)?;
        let result = wait_for_replicas(self.link);
        self.log(Deed::new("links.end", Some(&tenant), None), result)
    }

    /// The changes as the actor may make them. `anything` is the right to change all of the record, and
    /// `are_alone` says that nothing else in it is to change.
    pub(super) fn permitted(
        &self,
        anything: Action,
        tenant: &str,
        changes: &Changes,
        are_alone: bool,
    ) -> Result<Changes> {
        let kinds = [&changes.caps, &changes.own_caps, &changes.grants].map(|it| !it.is_empty());
        let needed = match kinds {
            [false, true, false] if are_alone => Action::SetOwnCaps,
            [false, false, true] if are_alone => Action::Grant,
            _ => anything,
        };
        self.actor.require(needed, Some(tenant))?;
        let author = match self.actor.role {
            Role::Support => Author::Support,
            Role::Owner => Author::Tenant,
            _ => Author::Admin,
        };
        if author == Author::Support && changes.grants.iter().any(|(_, it)| !it.is_none()) {
            support::check_end(changes.until, self.now)?;
        }
        // The usual errors would name the limits that are hidden from a tenant.
        for (name, _) in changes.own_caps.iter().filter(|_| author == Author::Tenant) {
            ensure!(
                self.policy
                    .limit(name)
                    .is_some_and(|limit| !limit.hidden && !limit.shadow),
                invalid(&format!("ownCaps.{name}"), "there is no such limit")
            );
        }
        Ok(Changes {
            author,
            ..changes.clone()
        })
    }

    /// Holds support's grants, on the tenant or on one of its keys, against the tenant's record.
    pub(super) fn check_support_s_grants(
        &mut self,
        tenant: &str,
        key: Option<&str>,
        changes: &Changes,
    ) -> Result<()> {
        let Some(until) = changes.until.filter(|_| self.is_support()) else {
            return Ok(());
        };
        let (policy, now, mut directory) = (self.policy, self.now, self.directory()?);
        let (mut tenant, mut key) = (Some(tenant.into()), key.map(String::from));
        directory.respell(&mut tenant, &mut key)?;
        let record = directory
            .tenant(&tenant.unwrap_or_default())?
            .0
            .unwrap_or_default();
        for (name, _) in &changes.grants {
            if let Some(limit) = policy.limit(limit_and_value(name).0) {
                support::check_beside_tenant(policy, limit, (&record, key.as_deref()), now..until)?;
            }
        }
        Ok(())
    }

    /// A tenant's name as it is spelt. Where requests name their tenant, any name is one.
    fn known_tenant(&mut self, tenant: &str) -> Result<String> {
        check_tenant_name(self.policy, tenant)?;
        match &self.policy.directory {
            Some(Directory::Redis(_)) if self.policy.attributes.checks_keys() => {
                self.directory()?.known_tenant(tenant)
            }
            Some(Directory::Static(directory)) if self.policy.attributes.checks_keys() => {
                let has_key = directory.keys.values().any(|key| key.tenant == tenant);
                let is_known = has_key || directory.tenants.contains_key(tenant);
                ensure!(is_known, no_such_tenant(tenant));
                Ok(tenant.into())
            }
            _ => spelling::of_tenant(self.policy, self.link, tenant),
        }
    }
}

fn deed_of(deletion: &Deletion) -> Deed {
    let key = deletion.key.as_deref();
    let action = key.map_or("tenant.delete", |_| "key.delete");
    Deed::new(action, Some(&deletion.tenant), key)
}
