//! Adds a backup to a Redis that has lost it, while proxies go on. Every write is safe to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tollgate_core::keyspace::{self, hash_slot};
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Block, Policy};

use super::file::{self, Header, Item};
use super::kinds::Kinds;
use super::losses::Survey;
use super::records::{self, SavedSecret};
use super::{journal, ledger, witness};
use crate::fault::conflict;
use crate::guarded::Guarded;
use crate::notices::Stored;
use crate::progress::progress;
use crate::records::{RedisDirectory, StoredKey};
use crate::redis_link::{Link, command};
use crate::sorter::Sorter;
use crate::{blocks, change_log, ensure_no_eviction, wait_for_replicas};

/// What stands in the note of the last restore in place of its time, until it is whole.
const UNFINISHED: &str = "unfinished";

/// What a restore has done.
pub struct Restored {
    pub items: u64,
    /// The items that were left out, because their hash slots have lost nothing.
    pub kept: u64,
}

/// The items to restore. A scan can have met a name twice, and here each is once.
#[derive(Default)]
struct Sorted {
    /// All that is added to what Redis has, or written where it has nothing.
    ledger: Sorter<Item>,
    blocks: Vec<Block>,
    /// Tenants' names, the log of changes and notices, in the file's order.
    lists: Sorter<Item>,
    secrets: Sorter<SavedSecret>,
    journal: Sorter<Item>,
}

/// Checks the whole file, and then restores what it holds of the hash slots that have lost their data.
pub fn restore(policy: &Policy, link: &mut Link, path: &Path) -> Result<Restored> {
    ensure!(
        path != Path::new("-") && path.metadata().map_or(true, |file| file.is_file()),
        "a backup is checked before it is written, and so read more than once; give a file"
    );
    let (kinds, mut survey) = (Kinds::new(policy, link.now()?), Survey::new(link)?);
    let (header, checksum) = file::read(path, &policy.name, |header, item| {
        survey.note(&kinds, &item, header.time);
        Ok(())
    })?;
    ensure_no_eviction(link, "nothing was restored")?;
    let note = check_last_restore(policy, link, &header, &checksum)?;
    let is_under_way = note.ends_with(UNFINISHED);
    let lost = survey.lost(&policy.name, link, &header, &checksum)?;
    ensure!(
        !lost.is_empty() || is_under_way || survey.is_empty(),
        conflict(format!(
            "this Redis already holds the policy `{}`, and has not come back empty since the backup, so its use \
             would count twice; to go back to the backup, restore it into an empty Redis",
            policy.name
        ))
    );
    let (sorted, restored) = sort(&kinds, path, &checksum, &lost)?;
    begin(policy, link, &checksum, &note)
        .and_then(|()| write(&kinds, link, sorted, (&header, &checksum), &lost))
        .context("the restore is not whole; run it again")?;
    Ok(restored)
}

/// Fails if another backup has been restored since this one was made. Gives the note of the last restore, or an empty text.
fn check_last_restore(
    policy: &Policy,
    link: &mut Link,
    header: &Header,
    checksum: &str,
) -> Result<String> {
    ensure!(
        !link.ask::<bool>(command("EXISTS", keyspace::restoring(&policy.name)))?,
        conflict(
            "release 0.3 has begun a restore here; finish it with that release, or empty this Redis"
        )
    );
    let note: Option<String> = link.ask(command("GET", note_of_restore(policy)))?;
    let note = note.unwrap_or_default();
    let Some((last, time)) = note.split_once(' ') else {
        return Ok(note);
    };
    ensure!(
        last == checksum || time != UNFINISHED,
        conflict(
            "another backup is being restored into this Redis; finish that by running it again"
        )
    );
    ensure!(
        last == checksum || time.parse().is_ok_and(|time: Millis| time <= header.time),
        conflict(
            "another backup has been restored into this Redis since this one was made, and their use would count twice"
        )
    );
    Ok(note)
}

fn note_of_restore(policy: &Policy) -> String {
    [keyspace::PREFIX, &policy.name, ":restored"].concat()
}

fn sort(
    kinds: &Kinds,
    path: &Path,
    checksum: &str,
    lost: &BTreeSet<u16>,
) -> Result<(Sorted, Restored)> {
    let (mut sorted, mut restored) = (Sorted::default(), Restored { items: 0, kept: 0 });
    let [block_list, _] = keyspace::blocks(&kinds.policy.name);
    let (_, checksum_now) = file::read(path, &kinds.policy.name, |_, item| {
        let name = kinds.name_of(&item);
        let is_lost = lost.contains(&hash_slot(&name));
        *if is_lost {
            &mut restored.items
        } else {
            &mut restored.kept
        } += 1;
        match (kinds.key_in(&item), &item) {
            (Some((sha256, record)), Item::Text { value, .. }) => {
                let place = [&*record.tenant, &record.id, &sha256].join("\0");
                let key = StoredKey {
                    sha256,
                    stored: value.clone(),
                    record,
                };
                sorted
                    .secrets
                    .insert(&[place.as_bytes()], &SavedSecret { key, is_lost })
            }
            _ if !is_lost => Ok(()),
            (_, Item::Tenants(_) | Item::Notices(_) | Item::Changes(_)) => sorted.lists.push(&item),
            (_, Item::Journal { .. }) => sorted.journal.push(&item),
            (_, Item::Payments { .. }) => sorted
                .ledger
                .insert(&[name.as_bytes(), &restored.items.to_be_bytes()], &item),
            (_, Item::Text { value, .. }) if name == block_list => {
                match Block::list_from_stored(value.as_bytes()) {
                    Ok(blocks) => {
                        sorted.blocks = blocks;
                        Ok(())
                    }
                    Err(_) => sorted.ledger.insert(&[name.as_bytes()], &item),
                }
            }
            _ => sorted.ledger.insert(&[name.as_bytes()], &item),
        }
    })?;
    ensure!(
        checksum_now == checksum,
        "{} has changed while it was read",
        path.display()
    );
    Ok((sorted, restored))
}

fn write(
    kinds: &Kinds,
    link: &mut Link,
    sorted: Sorted,
    (header, checksum): (&Header, &str),
    lost: &BTreeSet<u16>,
) -> Result<()> {
    let (policy, now) = (kinds.policy, link.now()?);
    link.run::<()>(
        lost.iter()
            .map(|slot| witness::begin_restore(&policy.name, *slot, checksum)),
    )?;
    let bar = progress("writing", Some(sorted.ledger.count + sorted.secrets.count));
    // The blocks go before their saved version, which proxies would otherwise take to stand for no blocks.
    unite_blocks(policy, link, now, &sorted.blocks)?;
    let items = bar.wrap_iter(sorted.ledger.into_rows()?);
    ledger::restore(kinds, link, header.time, items)?;
    restore_lists(policy, link, sorted.lists)?;
    // Keys come after all that, so that proxies let no one in whose credit, counters and blocks are not back yet.
    let directory = &mut RedisDirectory { policy, link, now };
    records::list_live_records(directory, kinds)?;
    records::restore_keys(directory, bar.wrap_iter(sorted.secrets.into_rows()?))?;
    journal::restore(kinds, link, sorted.journal.into_rows()?)?;
    wait_for_replicas(link)?;
    link.run::<()>(
        lost.iter()
            .map(|slot| witness::end_restore(&policy.name, *slot, checksum, now)),
    )?;
    link.ask(command(
        "SET",
        (note_of_restore(policy), format!("{checksum} {now}")),
    ))
}

/// What was found to be lost holds only while the last restore's note is still the one that was `checked`.
fn begin(policy: &Policy, link: &mut Link, checksum: &str, checked: &str) -> Result<()> {
    let (name, ours) = (note_of_restore(policy), format!("{checksum} {UNFINISHED}"));
    let mut script = Guarded::default();
    script
        .check("GET", &name, &[], checked)
        .step("SET", &name, &[&ours]);
    ensure!(
        link.ask::<bool>(script.command())?,
        conflict("another restore has run meanwhile")
    );
    Ok(())
}

/// Of two blocks of one caller, the longer stays.
fn unite_blocks(policy: &Policy, link: &mut Link, now: Millis, saved: &[Block]) -> Result<()> {
    if saved.is_empty() {
        return Ok(());
    }
    blocks::edit(policy, link, now, |list| {
        list.extend(saved.iter().filter(|block| block.is_in_force(now)).cloned());
        list.sort_by_key(|block| block.until.unwrap_or(Millis::MAX));
        let longest: BTreeMap<_, _> = list
            .drain(..)
            .map(|block| (block.target.clone(), block))
            .collect();
        list.extend(longest.into_values());
        Ok(())
    })
}

fn restore_lists(policy: &Policy, link: &mut Link, lists: Sorter<Item>) -> Result<()> {
    let stream = keyspace::notices(&policy.name, 0);
    let join = |notice: Option<Stored>| {
        let (script, notice) = (
            include_str!("join_notices.lua"),
            notice.map(|Stored(id, fields)| (id, fields)),
        );
        command(
            "EVAL",
            (script, 2, &stream, format!("{stream}:joined"), notice),
        )
    };
    for item in lists.into_rows()? {
        match item? {
            Item::Tenants(names) if !names.is_empty() => link.ask(command(
                "SADD",
                (keyspace::tenant_index(&policy.name), names),
            ))?,
            Item::Changes(entries) => change_log::add(policy, link, &entries)?,
            Item::Notices(notices) => {
                drop(link.run::<()>(notices.into_iter().map(Some).map(join))?)
            }
            _ => {}
        }
    }
    while !link.ask::<bool>(join(None))? {}
    Ok(())
}
