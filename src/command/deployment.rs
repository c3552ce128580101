//! The flags that name a running policy and its Redis.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tollgate_core::policy::Policy;
use tollgate_operations::RedisDirectory;
use tollgate_operations::editor::Editor;
use tollgate_operations::redis_link::Link;
use tollgate_operations::rights::{Actor, Role, Via};

use crate::policy_file::PolicyFile;
use crate::redis_flags::RedisFlags;

/// A running policy, and its Redis.
#[derive(clap::Args)]
pub struct Deployment {
    /// The policy, which names the records and the counters
    #[arg(long, env = "TOLLGATE_POLICY", value_name = "FILE")]
    policy: PathBuf,
    #[command(flatten)]
    pub redis: RedisFlags,
}

impl Deployment {
    pub fn policy_path(&self) -> &Path {
        &self.policy
    }

    pub fn policy(&self) -> Result<PolicyFile> {
        PolicyFile::load(&self.policy)
    }

    /// The policy, unless its counters are out of the command's reach.
    pub fn policy_in_redis(&self) -> Result<PolicyFile> {
        let file = self.policy()?;
        ensure!(
            !file.insists_on_local_store(),
            "this policy's store is local, and only Envoy can see those counters"
        );
        Ok(file)
    }

    /// Does `work` on the policy's data in Redis.
    pub fn with_store(&self, work: impl FnOnce(&Policy, &mut Link) -> Result<()>) -> Result<()> {
        work(&self.policy_in_redis()?.policy, &mut self.redis.connect()?)
    }

    /// Makes changes in the name of whoever runs the command.
    pub fn edit(&self, work: impl FnOnce(&mut Editor) -> Result<()>) -> Result<()> {
        self.with_store(|policy, link| work(&mut Editor::new(policy, link, &actor())?))
    }

    /// Does `work` on its directory.
    pub fn with_directory(
        &self,
        work: impl FnOnce(&mut RedisDirectory) -> Result<()>,
    ) -> Result<()> {
        work(&mut RedisDirectory::new(
            &self.policy()?.policy,
            &mut self.redis.connect()?,
        )?)
    }

    /// The same, for work on keys.
    pub fn with_keys(&self, work: impl FnOnce(&mut RedisDirectory) -> Result<()>) -> Result<()> {
        work(&mut RedisDirectory::of_keys(
            &self.policy()?.policy,
            &mut self.redis.connect()?,
        )?)
    }
}

/// Whoever can reach Redis can change anything. The log of changes names them as the system does.
pub fn actor() -> Actor {
    Actor {
        role: Role::Admin,
        via: Via::Command,
        user: std::env::var("USER").ok(),
        tenant: None,
    }
}
