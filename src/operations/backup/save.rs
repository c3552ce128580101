//! Reads all that cannot be made again into a file, while proxies go on.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use redis::{Cmd, FromRedisValue};
use tollgate_core::keyspace;
use tollgate_core::limit::{Counter, Millis};
use tollgate_core::policy::Policy;

use super::file::{Header, Item, Writer};
use super::kinds::{Kind, Kinds};
use super::{journal, witness};
use crate::change_log;
use crate::credit::{StoredBalance, read_balance};
use crate::notices::{self, NoticeId};
use crate::page::PageRequest;
use crate::redis_link::{Link, command};

/// Fields, members or notices on one line.
const PAGE: usize = 500;
/// A history has up to 2,160 hours, so few are read at once.
const HISTORIES_AT_ONCE: usize = 100;
/// The fields of a balance that are saved. Its holds belong to requests that will be over.
const LASTING: [&str; 9] = [
    "used",
    "forfeited",
    "expiring",
    "included",
    "all_included",
    "day_ends",
    "low",
    "refused",
    "last",
];
/// The size of one leased reservation, which begins with its amount in 6 bytes.
const LOT_BYTES: usize = 18;

/// A backup that is being made.
struct Saver<'a> {
    kinds: &'a Kinds<'a>,
    with_journal: bool,
    header: Header,
    out: Writer,
    /// The hash slots that have their witness.
    witnessed: BTreeSet<u16>,
}

/// Returns how many items it wrote.
pub fn save(policy: &Policy, link: &mut Link, path: &Path, with_journal: bool) -> Result<u64> {
    let time = link.now()?;
    let refusal = link.ask::<()>(witness::leave(&policy.name, 0, time)).err();
    if let Some(error) = &refusal {
        log::warn!(
            "the backup cannot leave its witnesses, so a restore will have to guess what was lost: {error:#}"
        );
    }
    let (kinds, header) = (
        Kinds::new(policy, time),
        Header {
            time,
            has_witnesses: refusal.is_none(),
        },
    );
    let mut saver = Saver {
        kinds: &kinds,
        with_journal,
        out: Writer::create(path, &policy.name, &header)?,
        header,
        witnessed: BTreeSet::from([0]),
    };
    link.scan(&format!("{}*", kinds.prefix), |link, names| {
        saver.save_names(link, &names)
    })?;
    saver.save_changes(link)?;
    saver.save_notices(link)?;
    let items = saver.out.items;
    saver.out.finish()?;
    Ok(items)
}

impl Saver<'_> {
    fn save_names(&mut self, link: &mut Link, names: &[String]) -> Result<()> {
        let kinds = self.kinds;
        let known: Vec<_> = names
            .iter()
            .filter_map(|name| Some((name, kinds.of(name)?)))
            .filter(|(_, kind)| self.with_journal || *kind != Kind::Journal)
            .collect();
        let of_kind = |wanted| {
            Vec::from_iter(
                known
                    .iter()
                    .filter(|(_, kind)| *kind == wanted)
                    .map(|(name, _)| *name),
            )
        };
        let short = |name: &str| name[kinds.prefix.len()..].to_string();
        // A witness from before the reading is lost if what was read is.
        self.leave_witnesses(
            link,
            known.iter().map(|(name, _)| keyspace::hash_slot(name)),
        )?;

        self.save_each(
            link,
            &of_kind(Kind::Text),
            |name| command("GET", name),
            text,
        )?;
        let read_use = |name: &str| {
            command(
                "EVAL",
                (include_str!("read_use.lua"), 2, name, [name, "/r"].concat()),
            )
        };
        self.save_each(link, &of_kind(Kind::Counter), read_use, counter)?;
        for names in of_kind(Kind::History).chunks(HISTORIES_AT_ONCE) {
            self.save_each(
                link,
                names,
                |name| command("HGETALL", name),
                |name, fields| Some(Item::Hash { name, fields }),
            )?;
        }
        for names in of_kind(Kind::Balance).chunks(HISTORIES_AT_ONCE) {
            let read = |name: &str| read_balance(name, &LASTING, &[keyspace::checkpoints(name)]);
            self.save_each(link, names, read, balance)?;
        }
        for name in of_kind(Kind::Payments) {
            for_each_page(link, "HSCAN", name, |entries| {
                self.out.write(&Item::Payments {
                    name: short(name),
                    entries,
                })
            })?;
        }
        for name in of_kind(Kind::Journal) {
            journal::save(kinds, link, name, &mut self.out)?;
        }
        for name in of_kind(Kind::Tenants) {
            for_each_page(link, "SSCAN", name, |tenants| {
                self.out.write(&Item::Tenants(tenants))
            })?;
        }
        Ok(())
    }

    /// Reads each name, and saves what `item` makes of its short form and the reply.
    fn save_each<T: FromRedisValue>(
        &mut self,
        link: &mut Link,
        names: &[&String],
        read: impl Fn(&str) -> Cmd,
        item: impl Fn(String, T) -> Option<Item>,
    ) -> Result<()> {
        let (kinds, replies) = (self.kinds, link.run(names.iter().map(|name| read(name)))?);
        let item = |(name, reply): (&&String, T)| item(name[kinds.prefix.len()..].into(), reply);
        let items: Vec<_> = names.iter().zip(replies).filter_map(item).collect();
        self.leave_witnesses(link, items.iter().flat_map(|item| kinds.slots_of(item)))?;
        items.iter().try_for_each(|item| self.out.write(item))
    }

    fn leave_witnesses(&mut self, link: &mut Link, slots: impl Iterator<Item = u16>) -> Result<()> {
        let new = slots.filter(|slot| self.header.has_witnesses && self.witnessed.insert(*slot));
        link.run::<()>(
            new.map(|slot| witness::leave(&self.kinds.policy.name, slot, self.header.time)),
        )
        .map(drop)
    }

    fn save_changes(&mut self, link: &mut Link) -> Result<()> {
        let mut wanted = PageRequest {
            after: None,
            size: PAGE,
        };
        loop {
            let page = change_log::page(self.kinds.policy, link, None, &wanted)?;
            if !page.items.is_empty() {
                self.out.write(&Item::Changes(page.items))?;
            }
            wanted.after = page.next;
            if wanted.after.is_none() {
                return Ok(());
            }
        }
    }

    /// They come last, so that none is missing which a saved counter says was made.
    fn save_notices(&mut self, link: &mut Link) -> Result<()> {
        notices::gather_all(self.kinds.policy, link)?;
        let mut after = NoticeId::default();
        loop {
            let page = notices::read_stored(self.kinds.policy, link, after, PAGE)?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.0.parse()?;
            self.out.write(&Item::Notices(page))?;
        }
    }
}

fn text(name: String, value: Option<Vec<u8>>) -> Option<Item> {
    Some(match String::from_utf8(value?) {
        Ok(value) => Item::Text { name, value },
        Err(error) => Item::Bytes {
            name,
            value: hex::encode(error.as_bytes()),
            expires: None,
        },
    })
}

/// A counter is saved without its leased reservations, which would never lapse once it is restored.
fn counter(
    name: String,
    (value, expires, leased): (Option<Vec<u8>>, Millis, Vec<u8>),
) -> Option<Item> {
    let mut value = value?;
    if let Some(mut counter) = Counter::read(&value) {
        for [a, b, c, d, e, f, ..] in leased.as_chunks::<LOT_BYTES>().0 {
            counter.used = counter
                .used
                .saturating_sub(u64::from_le_bytes([*a, *b, *c, *d, *e, *f, 0, 0]));
        }
        value.clear();
        counter.write(&mut value);
    }
    Some(Item::Bytes {
        name,
        value: hex::encode(value),
        expires: Some(expires).filter(|time| *time > 0),
    })
}

/// Its checkpoints go with it, since a restore must join them in the same step as its totals.
fn balance(name: String, (_, values, checkpoints): StoredBalance) -> Option<Item> {
    let checkpoints = checkpoints.into_iter().flatten();
    let checkpoints = checkpoints.map(|(number, text)| (format!("checkpoint {number}"), text));
    let fields = LASTING
        .into_iter()
        .zip(values)
        .filter_map(|(field, value)| {
            Some((
                field.into(),
                value.or((field == "used").then(|| "0".into()))?,
            ))
        });
    Some(Item::Hash {
        name,
        fields: fields.chain(checkpoints).collect(),
    })
}

fn for_each_page<T: FromRedisValue>(
    link: &mut Link,
    scan: &str,
    name: &str,
    mut visit: impl FnMut(Vec<T>) -> Result<()>,
) -> Result<()> {
    let mut cursor = 0_u64;
    loop {
        let page;
        (cursor, page) = link.ask(command(scan, (name, cursor, "COUNT", PAGE)))?;
        visit(page)?;
        if cursor == 0 {
            return Ok(());
        }
    }
}
