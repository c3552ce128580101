//! The policy that is rendered, and the flags that every platform takes.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tollgate_core::policy::{Policy, StoreSettings};

use super::bridge::Bridge;
use super::redis_cluster::{Authority, Password, RedisCluster};
use crate::output::{count, warn};
use crate::policy_file::PolicyFile;
use crate::redis_flags::RedisFlags;
use crate::warnings;

#[derive(clap::Args)]
pub struct Inputs {
    /// A YAML or JSON file
    policy: PathBuf,
    #[command(flatten)]
    redis: RedisFlags,
    /// Redis is a cluster: sets store.redis.sharded
    #[arg(long, conflicts_with = "follow_primary")]
    sharded: bool,
    /// Redis is sharded behind one address, as under Azure's Enterprise policy: sets store.redis.sharded
    #[arg(long, conflicts_with = "follow_primary")]
    proxied: bool,
}

/// A policy as the module will get it.
pub struct Loaded {
    pub document: Value,
    pub policy: Policy,
    /// `None` for the local store.
    pub bridge: Option<Bridge>,
}

impl Inputs {
    /// Reads the policy, and prints its warnings.
    pub fn load(&self, password: Option<Password>) -> Result<Loaded> {
        let file = PolicyFile::load(&self.policy)?;
        let (shown, total) = warnings::of(&file);
        for warning in &shown {
            warn(&warning.to_string());
        }
        if total > shown.len() {
            warn(&format!(
                "and {}",
                count(total - shown.len(), "more warning")
            ));
        }
        let endpoints = self.redis.options().endpoints()?;
        let mut document = file.document.clone();
        if file.insists_on_local_store() && !endpoints.is_empty() {
            warn("the policy's store is local, so Redis is left out");
        } else if document.get("store").is_none() && !endpoints.is_empty() {
            document["store"] = json!({"redis": {"cluster": "tollgate"}});
        }
        if self.sharded || self.proxied {
            ensure!(
                document["store"].get("redis").is_some(),
                "--sharded and --proxied need --redis, and a policy whose store is not local"
            );
            document["store"]["redis"]["sharded"] = true.into();
        }
        let policy = Policy::from_value(&document).map_err(|problems| file.mistakes(problems))?;
        let StoreSettings::Redis(settings) = policy.store.clone() else {
            if let Some(what) = policy.needs_redis_for() {
                bail!("{what} lives only in Redis, so give --redis URL or set TOLLGATE_REDIS");
            }
            return Ok(Loaded {
                document,
                policy,
                bridge: None,
            });
        };

        let Some(first) = endpoints.first() else {
            bail!("the policy's store is Redis, so give --redis URL or set TOLLGATE_REDIS")
        };
        let follows_primary = self.redis.follow_primary;
        ensure!(
            !(settings.sharded && follows_primary),
            "a cluster finds its primaries by itself, so `sharded` takes no --follow-primary"
        );
        let is_cluster = settings.sharded && !self.proxied;
        ensure!(
            is_cluster || follows_primary || endpoints.len() == 1,
            "several Redis addresses are for a cluster, which needs --sharded, or for a primary and its replicas, which need --follow-primary"
        );
        if follows_primary && endpoints.len() == 2 {
            warn(
                "only a primary that has a replica is used, so with two nodes, losing either stops the service; run three",
            );
        }
        ensure!(
            password.is_some() || !(first.has_password() || first.user().is_some()),
            "a password is never written into the configuration; add --redis-password-file or --redis-password-env, or in Kubernetes --redis-password-secret"
        );
        let redis = RedisCluster {
            endpoints,
            is_cluster,
            follows_primary,
            password,
            authority: self
                .redis
                .ca
                .clone()
                .map_or(Authority::System, Authority::File),
        };
        Ok(Loaded {
            document,
            policy,
            bridge: Some(Bridge::new(settings, redis)),
        })
    }
}
