//! What a policy's directory, of whichever kind, knows of a tenant.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;
use tollgate_core::classify::Identity;
use tollgate_core::policy::{Directory, Policy, TenantRecord};

use crate::RedisDirectory;
use crate::redis_link::Link;
use crate::tenants::check_tenant_name;

/// A tenant that someone has named.
pub struct KnownTenant {
    /// As the directory spells it.
    pub name: String,
    /// It is in the directory, or the policy takes any tenant that a request names.
    pub exists: bool,
    /// An error if the record cannot be read.
    pub record: Result<Option<Rc<TenantRecord>>>,
}

impl KnownTenant {
    /// Fails if no tenant can have this name.
    pub fn find(policy: &Policy, link: &mut Link, tenant: &str) -> Result<Self> {
        check_tenant_name(policy, tenant)?;
        let (name, exists, record) = match &policy.directory {
            Some(Directory::Redis(_)) => {
                let mut directory = RedisDirectory::new(policy, link)?;
                let tenant = directory.spelling_of_tenant(tenant)?;
                let exists = !policy.attributes.checks_keys() || directory.has_tenant(&tenant)?;
                let record = directory.tenant_in_force(&tenant);
                (tenant, exists, record)
            }
            Some(Directory::Static(directory)) => {
                let has_key = directory.keys.values().any(|key| key.tenant == tenant);
                let record = directory.tenants.get(tenant).cloned();
                (tenant.into(), has_key || record.is_some(), Ok(record))
            }
            None => (tenant.into(), true, Ok(None)),
        };
        Ok(Self {
            name,
            exists,
            record,
        })
    }

    /// A caller of this tenant. A record that cannot be read counts as none.
    pub fn identity(&self, policy: &Policy) -> Identity {
        let mut caller = Identity::of_tenant(policy, &self.name);
        caller.set_tenant_record(self.record.as_ref().ok().cloned().flatten());
        caller
    }
}

/// [`KnownTenant::exists`] for many tenants at once, spelt as the directory has them.
pub fn which_exist(policy: &Policy, link: &mut Link, tenants: &[&str]) -> Result<Vec<bool>> {
    if tenants.is_empty() {
        return Ok(Vec::new());
    }
    match &policy.directory {
        Some(Directory::Redis(_)) if policy.attributes.checks_keys() => {
            RedisDirectory::new(policy, link)?.has_tenants(tenants)
        }
        Some(Directory::Static(directory)) => {
            let of_keys = directory.keys.values().map(|key| &key.tenant);
            let known: HashSet<_> = of_keys
                .chain(directory.tenants.keys())
                .map(String::as_str)
                .collect();
            Ok(tenants
                .iter()
                .map(|tenant| known.contains(tenant))
                .collect())
        }
        _ => Ok(vec![true; tenants.len()]),
    }
}
