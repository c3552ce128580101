//! Changes to keys.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Digest;

use super::{Editor, details};
use crate::change_log::Deed;
use crate::changes::Changes;
use crate::delete::Deletion;
use crate::fault::forbidden;
use crate::records::StoredKey;
use crate::rights::Action;
use crate::secrets::{Consent, Minted};
use crate::terms::Terms;
use crate::time::utc;

impl Editor<'_> {
    /// Makes a key that does not exist yet.
    pub fn create_key(
        &mut self,
        tenant: &str,
        id: &str,
        until: Option<Millis>,
        terms: &Terms,
    ) -> Result<Minted> {
        self.actor.require(Action::CreateKey, Some(tenant))?;
        let result = self
            .directory_of_keys()?
            .create_key(tenant, id, until, terms);
        let deed = Deed::new("key.create", Some(tenant), Some(id));
        self.log(deed.with(details::of_secret(until, terms)), result)
    }

    /// Makes the key `id` with the `allow`, attributes, expiry and operator's caps of the live key `like`,
    /// unless the tenant has `most` keys already.
    pub fn copy_key(&mut self, tenant: &str, id: &str, like: &str, most: usize) -> Result<Minted> {
        self.actor.require(Action::CopyKey, Some(tenant))?;
        let result = self.directory_of_keys()?.copy_key((tenant, id), like, most);
        let deed = Deed::new("key.create", Some(tenant), Some(id));
        self.log(deed.with(json!({"like": like})), result)
    }

    /// Adds or changes one secret. Returns the records that were written, its own first.
    pub fn put_secret(
        &mut self,
        (tenant, id): (&str, &str),
        secret: Digest,
        until: Option<Millis>,
        terms: &Terms,
        consent: Consent,
    ) -> Result<Vec<StoredKey>> {
        self.actor.require(Action::CreateKey, Some(tenant))?;
        let mut directory = self.directory_of_keys()?;
        let result = directory.put_secret((tenant, id), secret, until, terms, consent);
        let mut details = details::of_secret(until, terms);
        (details["restore"], details["move"]) = (consent.restore.into(), consent.reassign.into());
        self.log(
            Deed::new("key.put", Some(tenant), Some(id)).with(details),
            result,
        )
    }

    /// Changes the caps, the grants and the terms of all a key's secrets.
    pub fn adjust_key(
        &mut self,
        tenant: &str,
        id: &str,
        changes: &Changes,
        terms: &Terms,
    ) -> Result<Vec<StoredKey>> {
        let changes = self.permitted(Action::ChangeKey, tenant, changes, terms.is_empty())?;
        self.check_support_s_grants(tenant, Some(id), &changes)?;
        let result = (self.directory_of_keys()?).adjust_key(tenant, id, &changes, terms);
        let deed = Deed::new("key.change", Some(tenant), Some(id));
        self.log(deed.with(details::of_key(&changes, terms)), result)
    }

    /// Gives a key a new secret, and ends its others after `grace`. Only an admin can say how long it lasts.
    pub fn rotate_key(
        &mut self,
        (tenant, id): (&str, &str),
        grace: Millis,
        until: Option<Millis>,
        restore: bool,
    ) -> Result<Minted> {
        self.actor.require(Action::RotateKey, Some(tenant))?;
        let result = if self.actor.role.is_of_tenant() {
            ensure!(
                until.is_none() && !restore,
                forbidden("only the operator can change how long a key lasts")
            );
            self.directory_of_keys()?
                .rotate_own_key((tenant, id), grace)
        } else {
            (self.directory_of_keys()?).rotate_key((tenant, id), grace, until, restore)
        };
        let grace = jiff::SignedDuration::try_from(Duration::from_millis(grace))?;
        let details =
            json!({"grace": format!("{grace:#}"), "until": until.map(utc), "restore": restore});
        self.log(
            Deed::new("key.rotate", Some(tenant), Some(id)).with(details),
            result,
        )
    }

    /// Revokes all secrets of a key.
    pub fn revoke_key(&mut self, tenant: &str, id: &str) -> Result<Vec<StoredKey>> {
        self.actor.require(Action::RevokeKey, Some(tenant))?;
        let result = self.directory_of_keys()?.revoke_key(tenant, id);
        self.log(Deed::new("key.revoke", Some(tenant), Some(id)), result)
    }

    /// Revokes one secret, and leaves its key's others alone.
    pub fn revoke_secret(&mut self, secret: &Digest) -> Result<Vec<StoredKey>> {
        self.actor.require(Action::RevokeKey, None)?;
        let result = self.directory_of_keys()?.revoke_secret(secret);
        let key = result.iter().flatten().map(|it| &it.record).next();
        let (tenant, id) = key.map(|key| (&*key.tenant, &*key.id)).unzip();
        self.log(Deed::new("secret.revoke", tenant, id), result)
    }

    /// Deletes the records of a key's secrets. [`Editor::finish_deletion`] deletes the rest.
    pub fn delete_key(&mut self, tenant: &str, id: &str) -> Result<Deletion> {
        self.actor.require(Action::Delete, Some(tenant))?;
        let deletion = self.directory_of_keys()?.delete_key(tenant, id)?;
        self.log_first_step(deletion)
    }
}
