//! `tollgate tenants`.

use anyhow::{Context, Result, ensure};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Policy, TenantRecord};
use tollgate_operations::RedisDirectory;
use tollgate_operations::changes::{Amount, Changes};
use tollgate_operations::redis_link::PIPELINE;
use tollgate_operations::sorter::in_chunks;
use tollgate_operations::tenants::{Tenant, TenantChanges};

use super::cells;
use super::delete::DeleteTenant;
use super::terms::Attributes;
use crate::deployment::Deployment;
use crate::expiry::Expiry;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Tenants {
    /// Add a tenant, or change its plan, caps, grants, discount or attributes; what is not named stays
    Put(Put),
    /// Remove a tenant with its keys, counters and blocks
    Delete(DeleteTenant),
    /// List tenants
    #[command(after_help = "Example:\n  tollgate tenants list --json")]
    List(Deployment),
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollgate tenants put acme --plan pro
  tollgate tenants put acme --grant tenant=5000 --cap email=none
  tollgate tenants put acme --grant team-budget:search=200 --discount 20%
  tollgate tenants put acme --grant tenant=20000 --until 2027-01-04")]
pub struct Put {
    tenant: String,
    /// A plan's name, or `none`
    #[arg(long)]
    plan: Option<String>,
    /// Lower a limit per tenant, or as LIMIT:VALUE=N for one value of its other attribute; `none` removes the cap
    #[arg(long = "cap", value_name = "LIMIT=N", value_parser = assignment)]
    caps: Vec<(String, Amount)>,
    /// Set a limit per tenant, or as LIMIT:VALUE=N for one value of its other attribute; `none` removes the grant
    #[arg(long = "grant", value_name = "LIMIT=N", value_parser = assignment)]
    grants: Vec<(String, Amount)>,
    /// Set a cap that the tenant can change itself; `none` lifts it
    #[arg(long = "own-cap", value_name = "LIMIT=N", value_parser = assignment)]
    own_caps: Vec<(String, Amount)>,
    /// The day, from 1 to 31, on which the tenant's `month` windows begin, or `none`
    #[arg(long, value_name = "DAY", value_parser = billing_day, conflicts_with_all = ["duration", "until"])]
    billing_day: Option<BillingDay>,
    /// What is taken off each cost in money, as in 20%, or `none`
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true)]
    discount: Option<String>,
    #[command(flatten)]
    attributes: Attributes,
    #[command(flatten)]
    expiry: Expiry,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(Clone, Copy)]
struct BillingDay(Option<u8>);

impl Tenants {
    pub fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Put(put) => put.deployment.edit(|editor| {
                let changes = TenantChanges {
                    plan: put.plan,
                    billing_day: put.billing_day.map(|BillingDay(day)| day),
                    discount: put.discount,
                    attributes: put.attributes.given()?.attributes,
                    amounts: Changes {
                        caps: put.caps,
                        grants: put.grants,
                        own_caps: put.own_caps,
                        until: put.expiry.resolve(editor.now)?,
                        ..Changes::default()
                    },
                };
                let written = editor.put_tenant(&put.tenant, &changes)?;
                report(output, editor.policy, [Ok(written)].into_iter(), editor.now)
            }),
            Self::Delete(delete) => delete.run(output),
            Self::List(deployment) => {
                deployment.with_directory(|directory| list(directory, output))
            }
        }
    }
}

fn list(directory: &mut RedisDirectory, output: Output) -> Result<()> {
    let (policy, now) = (directory.policy, directory.now);
    let chunks = in_chunks(directory.tenant_names()?.into_rows()?, PIPELINE);
    let tenants =
        chunks.flat_map(
            |names| match names.and_then(|names| directory.with_records(names)) {
                Ok(tenants) => tenants.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            },
        );
    report(output, policy, tenants, now)
}

fn assignment(text: &str) -> Result<(String, Amount)> {
    let (limit, amount) = text.rsplit_once('=').context("expected LIMIT=N")?;
    Ok((limit.into(), amount.parse()?))
}

fn billing_day(text: &str) -> Result<BillingDay> {
    let day = text.parse().ok().filter(|day| (1..=31).contains(day));
    ensure!(
        day.is_some() || text == "none",
        "expected a day from 1 to 31, or `none`"
    );
    Ok(BillingDay(day))
}

fn report(
    output: Output,
    policy: &Policy,
    tenants: impl Iterator<Item = Result<(String, TenantRecord)>>,
    now: Millis,
) -> Result<()> {
    output.rows_as(
        [
            "TENANT",
            "PLAN",
            "CAPS",
            "GRANTS",
            "BILLING DAY",
            "DISCOUNT",
            "ATTRIBUTES",
        ],
        tenants,
        |tenant| Tenant::new(policy, &tenant, now),
        |(name, record)| {
            let [plans, caps, grants] =
                cells::settings(policy, record.plan.as_deref(), &record.overrides, now);
            let day = record.billing_day.map(|day| day.to_string());
            [
                name.clone(),
                plans,
                caps,
                grants,
                day.unwrap_or_default(),
                record.discount.text().unwrap_or_default(),
                cells::attributes(&record.attributes),
            ]
        },
    )
}
