//! `tollgate block` and `tollgate unblock`.

use anyhow::Result;
use ipnet::IpNet;
use tollgate_core::policy::Block;
use tollgate_operations::blocks::{self, Changed, describe, range};
use tollgate_operations::time::utc;

use crate::deployment::Deployment;
use crate::expiry::Expiry;
use crate::output::{Output, count, table, warn};

#[derive(clap::Args)]
#[command(
    after_help = "A block is in force within the directory's `cache`, on every request that is not exempt.

Examples:
  tollgate block --address 203.0.113.0/24 --for 2h
  tollgate block --tenant acme --key crm-sync
  tollgate block --list"
)]
pub struct BlockFlags {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    expiry: Expiry,
    /// List the blocks in force
    #[arg(long, conflicts_with_all = ["address", "tenant", "duration", "until"])]
    list: bool,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollgate unblock --address 203.0.113.0/24")]
pub struct Unblock {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
struct Targets {
    /// An address or a range; several with commas between
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range, conflicts_with = "tenant")]
    address: Vec<IpNet>,
    /// A tenant, with all its keys
    #[arg(long)]
    tenant: Option<String>,
    /// One key of the tenant, by its id
    #[arg(long, visible_alias = "id", value_name = "ID", requires = "tenant")]
    key: Option<String>,
}

impl BlockFlags {
    pub fn run(self, output: Output) -> Result<()> {
        if self.list {
            return self.deployment.with_directory(|directory| {
                let blocks = directory.blocks_in_force()?;
                report(
                    output,
                    &blocks,
                    &format!("{} in force.", count(blocks.len(), "block")),
                )
            });
        }
        self.deployment.edit(|editor| {
            let until = self.expiry.resolve(editor.now)?;
            report_change(output, editor.block(self.targets.into(), until)?, "Blocked")
        })
    }
}

impl Unblock {
    pub fn run(self, output: Output) -> Result<()> {
        self.deployment
            .edit(|editor| report_change(output, editor.unblock(self.targets.into())?, "Unblocked"))
    }
}

impl From<Targets> for blocks::Targets {
    fn from(
        Targets {
            address,
            tenant,
            key,
        }: Targets,
    ) -> Self {
        Self {
            addresses: address,
            tenant,
            key,
        }
    }
}

fn report_change(output: Output, Changed { blocks, caveat }: Changed, done: &str) -> Result<()> {
    caveat.inspect(|caveat| warn(caveat));
    report(
        output,
        &blocks,
        &format!("{done}. Proxies notice within the directory's cache."),
    )
}

fn report(output: Output, blocks: &[Block], summary: &str) -> Result<()> {
    output.report(
        &blocks.iter().map(Block::to_stored).collect::<Vec<_>>(),
        |_| {
            let rows = blocks
                .iter()
                .map(|block| [describe(&block.target), block.until.map_or("-".into(), utc)]);
            [table(["WHO", "UNTIL"], rows), vec![summary.into()]].concat()
        },
    )
}
