//! A backup leaves a witness in each hash slot that it reads. It is lost when the slot's data is, so a
//! restore can tell use that Redis still has from use that it must add.

use anyhow::Result;
use redis::Cmd;
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;

use crate::guarded::Guarded;
use crate::redis_link::{Link, command};

/// What a hash slot says of itself. It is all `None` if there is no witness.
pub struct Witness {
    /// The slot has lost nothing that a backup of this time or later holds.
    since: Option<Millis>,
    /// The time of the latest backup or restore.
    last: Option<Millis>,
    /// The checksum of the backup that is being restored into it.
    pub restoring: Option<String>,
}

impl Witness {
    /// Whether the slot has lost nothing since a backup of this time, or has been restored.
    pub fn vouches_for(&self, backup: Millis) -> bool {
        self.since.is_some_and(|since| since <= backup)
    }

    /// Whether it also remembers that backup, and so does not come from an older snapshot.
    pub fn remembers(&self, backup: Millis) -> bool {
        self.vouches_for(backup) && self.last.is_some_and(|last| last >= backup)
    }
}

/// The name of this hash slot's witness.
pub fn name(policy: &str, hash_slot: u16) -> String {
    keyspace::in_hash_slot(policy, "witness", hash_slot)
}

/// The witness of each of these hash slots.
pub fn read(policy: &str, link: &mut Link, hash_slots: &[u16]) -> Result<Vec<Witness>> {
    let read = |slot: &u16| command("HMGET", (name(policy, *slot), "since", "last", "restoring"));
    let fields = link.run(hash_slots.iter().map(read))?.into_iter();
    Ok(fields
        .map(|(since, last, restoring)| Witness {
            since,
            last,
            restoring,
        })
        .collect())
}

/// Notes that a backup of this time is about to read the slot.
pub fn leave(policy: &str, hash_slot: u16, time: Millis) -> Cmd {
    let names = (name(policy, hash_slot), keyspace::signpost(hash_slot));
    command("EVAL", (include_str!("witness.lua"), 2, names, time))
}

/// Readies a slot for a restore, unless one is under way there or has been finished.
pub fn begin_restore(policy: &str, hash_slot: u16, checksum: &str) -> Cmd {
    let name = name(policy, hash_slot);
    command("EVAL", (include_str!("begin.lua"), 1, name, checksum))
}

/// From now on the slot vouches for every backup, since it has had one added.
pub fn end_restore(policy: &str, hash_slot: u16, checksum: &str, now: Millis) -> Cmd {
    let (mut script, name) = (Guarded::default(), name(policy, hash_slot));
    script.check("HGET", &name, &["restoring"], checksum);
    script.step("HSET", &name, &["since", "0", "last", &now.to_string()]);
    script
        .step("HDEL", &name, &["restoring", "added"])
        .command()
}
