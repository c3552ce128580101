//! The journal in a backup. It is restored last, and only as far as Redis has memory to spare.

use anyhow::Result;
use tollgate_core::journal::FULL_AT_PERCENT;
use tollgate_core::limit::Millis;
use tollgate_core::store::redis::script::MEMORY_SHARE;

use super::file::{Item, Writer};
use super::kinds::Kinds;
use crate::journal::for_each_part;
use crate::redis_link::{Link, command};

/// Writes one list, a part on each line.
pub fn save(kinds: &Kinds, link: &mut Link, list: &str, out: &mut Writer) -> Result<()> {
    let lasts: i64 = link.ask(command("PTTL", list))?;
    let expires = kinds.now + Millis::try_from(lasts).unwrap_or(0);
    for_each_part(link, list, |_, members| {
        out.write(&Item::Journal {
            name: list[kinds.prefix.len()..].into(),
            entries: members.iter().map(hex::encode).collect(),
            expires,
        })
    })
}

/// Adds the entries to those that Redis has. An entry is its own name, so none comes twice.
pub fn restore(
    kinds: &Kinds,
    link: &mut Link,
    items: impl Iterator<Item = Result<Item>>,
) -> Result<()> {
    let script = format!(
        "local memory_share = function()\n{MEMORY_SHARE}\nend\n{}",
        include_str!("add_entries.lua")
    );
    let mut left_out = 0;
    for item in items {
        let item = item?;
        let list = kinds.name_of(&item);
        let Item::Journal {
            entries, expires, ..
        } = item
        else {
            continue;
        };
        let members: Vec<_> = entries.iter().map(hex::decode).collect::<Result<_, _>>()?;
        let lasts = expires.saturating_sub(kinds.now);
        if lasts > 0
            && !link.ask::<bool>(command(
                "EVAL",
                (&script, 1, list, FULL_AT_PERCENT, lasts, members),
            ))?
        {
            left_out += entries.len();
        }
    }
    if left_out > 0 {
        log::warn!("Redis is short of memory, so {left_out} entries of the journal are left out");
    }
    Ok(())
}
