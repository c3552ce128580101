//! `tollgate doctor`: whether a Redis and a running Envoy do what the policy says.

mod admin;
mod envoy;
mod finding;
mod journal;
mod redis;
mod stored;
mod wiring;

use anyhow::{Result, ensure};
use serde_json::json;
use tollgate_core::policy::{RedisSettings, StoreSettings};

use crate::deployment::Deployment;
use crate::output::{Output, Reported, count};
use finding::Level;

#[derive(clap::Args)]
#[command(
    after_help = "It charges no one and changes nothing. Give --redis the user that the proxies have, so that their
permissions are the ones that are checked. It fails if it finds a problem, but not for a warning.

Examples:
  tollgate doctor --policy policy.yaml --redis redis://127.0.0.1 --admin 127.0.0.1:9901"
)]
pub struct Doctor {
    /// The address of Envoy's admin interface
    #[arg(long, value_name = "HOST:PORT")]
    admin: Option<String>,
    /// The policy was rendered with --sharded or --proxied
    #[arg(long, visible_alias = "proxied")]
    sharded: bool,
    #[command(flatten)]
    deployment: Deployment,
}

impl Doctor {
    pub fn run(self, output: Output) -> Result<()> {
        let file = self.deployment.policy()?;
        let has_redis = !self.deployment.redis.options().endpoints()?.is_empty();
        ensure!(
            has_redis || self.admin.is_some(),
            "say what to check: --redis URL, --admin HOST:PORT, or both"
        );
        let (mut findings, store_in_force) = match &self.admin {
            Some(address) => envoy::examine(address, &file, has_redis),
            None => (Vec::new(), None),
        };
        if has_redis {
            let settings = match (store_in_force, &file.policy.store) {
                (Some(StoreSettings::Redis(settings)), _) => settings,
                (_, StoreSettings::Redis(settings)) => RedisSettings {
                    sharded: settings.sharded || self.sharded,
                    ..settings.clone()
                },
                _ => RedisSettings {
                    sharded: self.sharded,
                    ..RedisSettings::default()
                },
            };
            findings.extend(redis::examine(
                &self.deployment.redis.options(),
                &file.policy,
                &settings,
            ));
        }
        let [problems, warnings] = [Level::Problem, Level::Warning].map(|level| {
            findings
                .iter()
                .filter(|finding| finding.level == level)
                .count()
        });
        output.report(
            &json!({"problems": problems, "warnings": warnings, "findings": findings}),
            |_| {
                let summary = format!(
                    "{}, {}.",
                    count(problems, "problem"),
                    count(warnings, "warning")
                );
                findings
                    .iter()
                    .flat_map(finding::Finding::lines)
                    .chain([summary])
                    .collect()
            },
        )?;
        ensure!(
            problems == 0,
            Reported(format!("doctor found {}", count(problems, "problem")))
        );
        Ok(())
    }
}
