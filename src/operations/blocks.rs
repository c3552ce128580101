//! Blocking callers, and lifting blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Block, BlockTarget, MAX_BLOCKS, Policy, canonical_range};

use crate::fault::{
    Blame, Remedy, conflict, forbidden, invalid, invalid_record, missing, no_such_key,
    no_such_tenant,
};
use crate::guarded::{Guarded, unique_token};
use crate::records::RedisDirectory;
use crate::redis_link::{Link, command};
use crate::tenants::check_tenant_name;
use crate::{ensure_no_eviction, wait_for_replicas};

/// Several people block at once during an attack.
const ATTEMPTS: usize = 100;

/// Whom to block or to let in again: addresses, a tenant, or one of its keys.
pub struct Targets {
    pub addresses: Vec<IpNet>,
    pub tenant: Option<String>,
    pub key: Option<String>,
}

/// The blocks that were made or lifted, and why that may not do all that was meant.
pub struct Changed {
    pub blocks: Vec<Block>,
    pub caveat: Option<String>,
}

/// The list that proxies read, and beside it a copy of those blocks that are support's.
#[derive(Clone, PartialEq)]
struct Lists {
    all: Vec<Block>,
    of_support: Vec<Block>,
}

impl RedisDirectory<'_> {
    /// The blocks that have not ended.
    pub fn blocks_in_force(&mut self) -> Result<Vec<Block>> {
        let (Lists { mut all, .. }, _) = read(self.policy, self.link)?;
        all.retain(|block| block.is_in_force(self.now));
        Ok(all)
    }

    /// Those of them that support has set, and so may lift.
    pub fn blocks_of_support(&mut self) -> Result<Vec<Block>> {
        let (mut lists, _) = read(self.policy, self.link)?;
        lists.tidy(self.now);
        Ok(lists.of_support)
    }

    /// Blocks callers until a time, or for good. It shortens no block.
    pub(crate) fn block(
        &mut self,
        mut given: Targets,
        until: Option<Millis>,
        by_support: bool,
    ) -> Result<Changed> {
        self.respell(&mut given.tenant, &mut given.key)?;
        let targets = given.all()?;
        given.check_known(self)?;
        let (mut added, mut longer) = (Vec::new(), Vec::new());
        edit_lists(self.policy, self.link, self.now, |lists| {
            lists.release(&targets, by_support)?;
            let list = &mut lists.all;
            // A block for two hours must not lift one that is for good.
            let end = |until: Option<Millis>| until.unwrap_or(Millis::MAX);
            longer = list
                .extract_if(.., |block| targets.contains(&block.target))
                .collect();
            longer.retain(|block| end(block.until) > end(until));
            let mut ends: BTreeMap<_, _> = targets.iter().map(|target| (target, until)).collect();
            ends.extend(longer.iter().map(|block| (&block.target, block.until)));
            added = ends
                .into_iter()
                .map(|(target, until)| Block {
                    target: target.clone(),
                    until,
                })
                .collect();
            list.extend_from_slice(&added);
            if by_support {
                lists.of_support.extend_from_slice(&added);
            }
            Ok(())
        })?;

        wait_for_replicas(self.link)?;
        ensure_no_eviction(self.link, "the block is written, but may not last")?;
        let caveat = longer.first().map(|block| {
            format!(
                "{} has a longer block already, which stays; to shorten it, unblock first",
                describe(&block.target)
            )
        });
        Ok(Changed {
            blocks: added,
            caveat,
        })
    }

    /// Lifts the blocks of just these callers.
    pub(crate) fn unblock(&mut self, mut given: Targets, by_support: bool) -> Result<Changed> {
        self.respell(&mut given.tenant, &mut given.key)?;
        let (targets, mut lifted, mut left) = (given.all()?, Vec::new(), Vec::new());
        edit_lists(self.policy, self.link, self.now, |lists| {
            lists.release(&targets, by_support)?;
            let list = &mut lists.all;
            lifted = list
                .extract_if(.., |block| targets.contains(&block.target))
                .collect();
            left.clone_from(list);
            let known: BTreeSet<_> = lifted.iter().map(|block| &block.target).collect();
            let Some(unknown) = targets.iter().find(|target| !known.contains(target)) else {
                return Ok(());
            };
            bail!(Remedy::ListBlocks.of(missing(format!(
                "{} has no block of its own",
                describe(unknown)
            ))))
        })?;
        wait_for_replicas(self.link)?;
        let wider = left
            .iter()
            .find(|block| targets.iter().any(|target| includes(&block.target, target)));
        let caveat =
            wider.map(|block| format!("the block of {} still applies", describe(&block.target)));
        Ok(Changed {
            blocks: lifted,
            caveat,
        })
    }
}

impl Targets {
    fn all(&self) -> Result<BTreeSet<BlockTarget>> {
        Ok(
            match (
                self.tenant.clone(),
                self.key.clone(),
                self.addresses.as_slice(),
            ) {
                (Some(tenant), Some(id), []) => [BlockTarget::Key { tenant, id }].into(),
                (Some(tenant), None, []) => [BlockTarget::Tenant(tenant)].into(),
                (None, None, ranges @ [_, ..]) => {
                    ranges.iter().copied().map(BlockTarget::Addresses).collect()
                }
                _ => bail!(invalid(
                    "address",
                    "say who: an address, a tenant, or a tenant and a key"
                )),
            },
        )
    }

    /// A misspelt name would block no one, in the middle of an attack.
    fn check_known(&self, directory: &mut RedisDirectory) -> Result<()> {
        let Some(tenant) = &self.tenant else {
            return Ok(());
        };
        check_tenant_name(directory.policy, tenant)?;
        directory.list_evicted_secrets(tenant)?;
        if !directory.policy.attributes.checks_keys() {
            ensure!(
                self.key.is_none(),
                invalid(
                    "key",
                    "under `only: tenants` a key has no id; block its tenant or its address"
                )
            );
        } else if let Some(id) = &self.key {
            ensure!(
                !directory.secrets_of(tenant, id)?.is_empty(),
                no_such_key(tenant)
            );
        } else {
            ensure!(directory.has_tenant(tenant)?, no_such_tenant(tenant));
        }
        Ok(())
    }
}

impl Lists {
    /// Sorts them, and drops what has ended. A block that was changed since support set it is no longer support's.
    fn tidy(&mut self, now: Millis) {
        let by_target = |one: &Block, other: &Block| one.target.cmp(&other.target);
        self.all.retain(|block| block.is_in_force(now));
        self.all.sort_by(by_target);
        self.of_support.sort_by(by_target);
        self.of_support.retain(|block| {
            let place = self.all.binary_search_by(|it| by_target(it, block));
            place.is_ok_and(|place| self.all[place] == *block)
        });
    }

    /// Makes these callers' blocks no one's, before they are changed. Support may change only its own.
    fn release(&mut self, targets: &BTreeSet<BlockTarget>, by_support: bool) -> Result<()> {
        let is_meant = |block: &Block| targets.contains(&block.target);
        let released: Vec<_> = self.of_support.extract_if(.., |it| is_meant(it)).collect();
        match self
            .all
            .iter()
            .find(|it| by_support && is_meant(it) && !released.contains(it))
        {
            Some(block) => Err(forbidden(format!(
                "an admin has blocked {}, which support may not change",
                describe(&block.target)
            ))),
            None => Ok(()),
        }
    }
}

/// The name of the list of support's blocks, in the hash slot of the list of all.
pub(crate) fn name_of_support_s(policy: &str) -> String {
    let [all, _] = keyspace::blocks(policy);
    all + ":support"
}

/// The lists, and what Redis holds for each.
fn read(policy: &Policy, link: &mut Link) -> Result<(Lists, [String; 2])> {
    let [name, _] = keyspace::blocks(&policy.name);
    let both = (
        include_str!("read_together.lua"),
        2,
        &name,
        name_of_support_s(&policy.name),
    );
    let stored: [Option<Vec<u8>>; 2] = link.ask(command("EVAL", both))?;
    let [all, of_support] = (stored.each_ref()).map(|it| {
        it.as_deref()
            .map_or(Ok(Vec::new()), Block::list_from_stored)
    });
    let lists = Lists {
        all: all.map_err(|problem| invalid_record(&name, problem))?,
        of_support: of_support.unwrap_or_default(),
    };
    let [all, of_support] = stored.map(|it| String::from_utf8(it.unwrap_or_default()));
    Ok((lists, [all?, of_support?]))
}

/// Changes the list of the blocks in force.
pub(crate) fn edit(
    policy: &Policy,
    link: &mut Link,
    now: Millis,
    mut change: impl FnMut(&mut Vec<Block>) -> Result<()>,
) -> Result<()> {
    edit_lists(policy, link, now, |lists| change(&mut lists.all))
}

/// Writes the lists and their version together, and only over the lists that it read.
fn edit_lists(
    policy: &Policy,
    link: &mut Link,
    now: Millis,
    mut change: impl FnMut(&mut Lists) -> Result<()>,
) -> Result<()> {
    let ([name, version], of_support) = (
        &keyspace::blocks(&policy.name),
        &name_of_support_s(&policy.name),
    );
    for _ in 0..ATTEMPTS {
        let (before, stored) = read(policy, link)?;
        let mut lists = before.clone();
        lists.tidy(now);
        change(&mut lists)?;
        ensure!(
            lists.all.len() <= MAX_BLOCKS,
            conflict(format!(
                "that would make {} blocks and the most is {MAX_BLOCKS}; block wider ranges",
                lists.all.len()
            ))
        );
        lists.tidy(now);
        if lists == before {
            return Ok(());
        }
        let (text, mut script) = (
            Block::list_to_stored(&lists.all).to_string(),
            Guarded::default(),
        );
        Block::list_from_stored(text.as_bytes()).blame("until")?;
        script
            .check("GET", name, &[], &stored[0])
            .check("GET", of_support, &[], &stored[1]);
        if lists.all.is_empty() {
            script.step_on("DEL", &[name, version], &[]);
        } else {
            script
                .step("SET", name, &[&text])
                .step("SET", version, &[&unique_token()?]);
        }
        match lists.of_support.as_slice() {
            [] => script.step("DEL", of_support, &[]),
            blocks => script.step(
                "SET",
                of_support,
                &[&Block::list_to_stored(blocks).to_string()],
            ),
        };
        if link.ask(script.even_if_full().command())? {
            return Ok(());
        }
    }
    bail!(conflict(
        "others keep changing the blocks, and this change was not made; try again"
    ))
}

/// Reads an address or a CIDR range.
pub fn range(text: &str) -> Result<IpNet> {
    let text = text.trim();
    let range = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let range = range
        .ok()
        .context("expected an address or a CIDR range, as in 203.0.113.0/24")?;
    Ok(canonical_range(range).trunc())
}

fn includes(wide: &BlockTarget, narrow: &BlockTarget) -> bool {
    match (wide, narrow) {
        (BlockTarget::Addresses(wide), BlockTarget::Addresses(narrow)) => wide.contains(narrow),
        (BlockTarget::Tenant(blocked), BlockTarget::Key { tenant, .. }) => blocked == tenant,
        _ => false,
    }
}

/// Who is blocked, in words.
pub fn describe(target: &BlockTarget) -> String {
    match target {
        BlockTarget::Addresses(range) => range.to_string(),
        BlockTarget::Tenant(tenant) => format!("tenant {tenant}"),
        BlockTarget::Key { tenant, id } => format!("key {id} of tenant {tenant}"),
    }
}
