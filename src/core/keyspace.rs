//! Every name that Tollgate gives a value in the store. They are a stored format: see
//! `docs/storage.md`.
//!
//! A counter is `tg1:POLICY:{OWNER}:LIMIT[=CURRENCY][:VALUE…]`. Policy and limit names have no `:` or braces,
//! and values are escaped or hashed, so two counters cannot share a name. Redis Cluster places a
//! name by what is in the braces, which keeps a tenant's counters in one slot.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use percent_encoding::percent_encode_byte;

use crate::classify::{Identity, digest, recurring_digest};
use crate::limit::Algorithm;
use crate::policy::{Attribute, Digest, IfMissing, Limit, Policy};

/// The format version.
pub const PREFIX: &str = "tg1:";

/// How many hash slots a cluster has.
pub const HASH_SLOTS: u16 = 16384;

/// What begins a caller who stands in for a missing attribute. A real value has it escaped.
pub const STAND_IN: char = '~';

/// What stands for the tenant in the journal of callers who have none. A real value has it escaped.
pub const NO_TENANT: &str = "*";

/// The endings of a counter's [`generation`], and of its reservations that are leases.
pub const GENERATION: &str = "/l";
pub const LEASES: &str = "/r";

const MAX_READABLE_BYTES: usize = 64;

/// The counter's name, or the attribute that it lacks.
pub fn counter(policy: &Policy, limit: &Limit, identity: &Identity) -> Result<String, Attribute> {
    let owner = owner(
        limit,
        identity.checks_keys || identity.key_record().is_some(),
    );
    let push = |name: &mut String, attribute| match push_attribute(name, identity, attribute) {
        Err(_)
            if limit.if_missing == IfMissing::Caller && !identity.unknown.contains(attribute) =>
        {
            push_stand_in(name, identity);
            Ok(())
        }
        pushed => pushed,
    };
    let mut name = String::with_capacity(80);
    name.push_str(PREFIX);
    name.push_str(&policy.name);
    name.push_str(":{");
    match owner {
        Some(owner) => push(&mut name, owner)?,
        None => name.push('*'),
    }
    name.push_str("}:");
    push_limit(&mut name, limit);
    for attribute in limit
        .per
        .iter()
        .filter(|attribute| Some(**attribute) != owner)
    {
        name.push(':');
        push(&mut name, *attribute)?;
    }
    name.push_str(ending(limit));
    Ok(name)
}

/// Appends the part of a counter's name that stands for its limit.
pub fn push_limit(name: &mut String, limit: &Limit) {
    name.push_str(&limit.stored_name);
    // Millionths must not be taken for tokens, even once the limit has changed or left the policy.
    if let Some(currency) = limit.unit.currency() {
        name.push('=');
        name.push_str(currency);
    }
}

/// Slots and credit are no counters, so a limit that changes its algorithm must not find them in one's place.
pub fn ending(limit: &Limit) -> &'static str {
    match limit.algorithm {
        Algorithm::Concurrency => "/s",
        Algorithm::Balance => "/c",
        _ => "",
    }
}

/// The attribute that stands in a name's braces. `has_account` is for a key that the directory knows.
pub fn owner(limit: &Limit, has_account: bool) -> Option<Attribute> {
    if limit.is_per(Attribute::TENANT) || (has_account && limit.is_per(Attribute::KEY)) {
        Some(Attribute::TENANT)
    } else if limit.is_per(Attribute::KEY) {
        Some(Attribute::KEY)
    } else {
        limit.per.first().copied()
    }
}

/// Appends an attribute in the form that is safe in a name or a log line. The policy's own
/// attributes are hashed, since any of them may be a secret, unless only records supply them.
pub fn push_attribute(
    out: &mut String,
    identity: &Identity,
    attribute: Attribute,
) -> Result<(), Attribute> {
    match (identity.text(attribute), identity.unchecked_key()) {
        (Some(value), _) if identity.is_readable(attribute) => push_readable(out, value),
        (Some(value), _) => push_digest(out, &recurring_digest(value)),
        (None, Some(key)) if attribute == Attribute::KEY => push_digest(out, key),
        (None, _) => return Err(attribute),
    }
    Ok(())
}

/// Appends a value that is no secret.
pub fn push_readable(out: &mut String, value: &[u8]) {
    if value.len() > MAX_READABLE_BYTES {
        return push_digest(out, &digest(value));
    }
    for &byte in value {
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'A'..=b'Z' | b'.' | b'_' | b'-' => out.push(byte.into()),
            _ => out.push_str(percent_encode_byte(byte)),
        }
    }
}

fn push_stand_in(out: &mut String, identity: &Identity) {
    out.push(STAND_IN);
    match (
        identity.key_record(),
        identity.unchecked_key(),
        identity.text(Attribute::ADDRESS),
    ) {
        (Some(key), ..) => {
            out.push_str("key=");
            push_readable(out, key.tenant.as_bytes());
            out.push('+');
            push_readable(out, key.id.as_bytes());
        }
        (None, Some(key), _) => {
            out.push_str("key=");
            push_digest(out, key);
        }
        (None, None, Some(address)) => {
            out.push_str("address=");
            push_readable(out, address);
        }
        (None, None, None) => out.push_str("anyone"),
    }
}

/// The first 128 bits, which no one can make collide.
fn push_digest(out: &mut String, digest: &Digest) {
    // Base64 for URLs. The library's encoder takes three times as long for so few bytes.
    const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let bits = u128::from_be_bytes(digest.first_chunk().copied().unwrap_or_default());
    let letters = |bits: u64| -> [u8; 8] {
        std::array::from_fn(|at| {
            LETTERS
                .get((bits >> (58 - 6 * at)) as usize % 64)
                .map_or(0, |it| *it)
        })
    };
    let text = [0, 48, 96].map(|skipped| letters((bits << skipped >> 64) as u64));
    out.push('#');
    let text = str::from_utf8(text.as_flattened()).unwrap_or_default();
    out.push_str(text.get(..22).unwrap_or_default());
}

/// Reads a digest as a name or a log line shows it. The half that names do not use is zero.
pub fn parse_short_digest(text: &str) -> Option<Digest> {
    let mut digest = Digest::default();
    (BASE64_URL_SAFE_NO_PAD.decode_slice(text.strip_prefix('#')?, &mut digest) == Ok(16))
        .then_some(digest)
}

/// The hash of a counter's hourly totals.
pub fn history(counter: &str) -> String {
    [counter.strip_suffix("/c").unwrap_or(counter), "/h"].concat()
}

/// The hash of the payments into a balance.
pub fn payments(balance: &str) -> String {
    [balance.strip_suffix("/c").unwrap_or(balance), "/e"].concat()
}

/// The hash of a balance's checkpoints.
pub fn checkpoints(balance: &str) -> String {
    [balance.strip_suffix("/c").unwrap_or(balance), "/d"].concat()
}

/// The hash of how much of each hour of a history the usage feed has made events of.
pub fn sent(history: &str) -> String {
    let name = history.strip_suffix("/h").unwrap_or(history);
    name.replacen(":{", ":sent:{", 1)
}

/// The journal's list of a tenant's calls. `tenant` is as counters' names spell it, so it lies in their hash slot.
pub fn calls(policy: &str, tenant: &str) -> String {
    [PREFIX, policy, ":calls:{", tenant, "}"].concat()
}

/// The same for its refusals.
pub fn refusals(policy: &str, tenant: &str) -> String {
    [PREFIX, policy, ":refusals:{", tenant, "}"].concat()
}

/// The stream of the notices that are made in this hash slot. That of slot 0 gathers the others.
pub fn notices(policy: &str, hash_slot: u16) -> String {
    [PREFIX, policy, ":notices:", &tag_in(hash_slot)].concat()
}

/// When a counter was last made anew, and how much of it is reserved.
pub fn generation(counter: &str) -> String {
    [counter, GENERATION].concat()
}

/// Which of a worker's settlements in this hash slot Redis has applied.
pub fn mark(policy: &str, hash_slot: u16, worker: u64) -> String {
    let (tag, worker) = (tag_in(hash_slot), hex::encode(worker.to_be_bytes()));
    [PREFIX, policy, ":mark:", &tag, ":", &worker].concat()
}

/// How far the sweep of the server that holds this hash slot has come.
pub fn sweep(policy: &str, hash_slot: u16) -> String {
    [PREFIX, policy, ":sweeper:", &tag_in(hash_slot)].concat()
}

/// A name that holds nothing, by which a command finds the server of this hash slot.
pub fn signpost(hash_slot: u16) -> String {
    [PREFIX, &tag_in(hash_slot)].concat()
}

/// What the names of all secrets' records begin with.
pub fn key_records(policy: &str) -> String {
    [PREFIX, policy, ":key:"].concat()
}

/// The record of the secret with this digest.
pub fn key_record(policy: &str, digest: &Digest) -> String {
    [PREFIX, policy, ":key:", &hex::encode(digest)].concat()
}

/// What the names of all labels begin with.
pub fn labels(policy: &str) -> String {
    [PREFIX, policy, ":label:"].concat()
}

/// The label of an attribute's value, which says what this digest in a counter's name stands for.
pub fn label(policy: &str, attribute: &str, digest: &str) -> String {
    [&labels(policy), attribute, ":{", digest, "}"].concat()
}

/// The record of a tenant.
pub fn tenant_record(policy: &str, tenant: &str) -> String {
    [PREFIX, policy, ":tenant:", tenant].concat()
}

/// The set of a tenant's key digests, which spares the command-line tool a scan.
pub fn key_index(policy: &str, tenant: &str) -> String {
    [PREFIX, policy, ":keys:", tenant].concat()
}

/// The sorted set of the names of the histories in this hash slot.
pub fn histories(policy: &str, hash_slot: u16) -> String {
    [PREFIX, policy, ":histories:", &tag_in(hash_slot)].concat()
}

/// The sorted set of the hours of this hash slot's histories that have grown lately.
pub fn growing(policy: &str, hash_slot: u16) -> String {
    [&histories(policy, hash_slot), ":growing"].concat()
}

/// One part of the usage feed's bookkeeping in this hash slot.
pub fn feed(policy: &str, hash_slot: u16, part: &str) -> String {
    [&in_hash_slot(policy, "feed", hash_slot), ":", part].concat()
}

/// The set of the hash slots, by their tags, that have notices which no reader has gathered yet.
pub fn pending_notices(policy: &str) -> String {
    [&notices(policy, 0), ":pending"].concat()
}

/// A name of this kind in this hash slot, for the command's own bookkeeping.
pub fn in_hash_slot(policy: &str, kind: &str, hash_slot: u16) -> String {
    [PREFIX, policy, ":", kind, ":", &tag_in(hash_slot)].concat()
}

/// For each hash slot, the last of its notices that was gathered.
pub fn gathered_notices(policy: &str) -> String {
    [&notices(policy, 0), ":gathered"].concat()
}

/// The last notice that the webhook has taken, and beside it which `serve` is delivering.
pub fn webhook(policy: &str) -> [String; 2] {
    [":delivered", ":deliverer"].map(|end| [&notices(policy, 0), end].concat())
}

/// While release 0.3 is restoring a backup, the checksum of its file.
pub fn restoring(policy: &str) -> String {
    [PREFIX, policy, ":restoring"].concat()
}

/// The set of all tenants.
pub fn tenant_index(policy: &str) -> String {
    [PREFIX, policy, ":tenants"].concat()
}

/// The list of blocks, and beside it in the same hash slot a value that changes whenever it does.
pub fn blocks(policy: &str) -> [String; 2] {
    ["", ":version"].map(|end| [PREFIX, policy, ":blocks:{", policy, "}", end].concat())
}

/// The hash slot of a name, by the cluster specification's rule for braces.
pub fn hash_slot(name: &str) -> u16 {
    let tag = name
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .map(|(tag, _)| tag)
        .filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(name).as_bytes()) % HASH_SLOTS
}

/// Its tag, in braces.
fn tag_in(hash_slot: u16) -> String {
    ["{", itoa::Buffer::new().format(tag_of(hash_slot)), "}"].concat()
}

/// The least number that lies in this hash slot.
pub fn tag_of(wanted: u16) -> u32 {
    const IN_SLOT_0: u32 = 3560;
    const FILLS_EVERY_SLOT: u32 = 110_000;
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; HASH_SLOTS.into()];
        for number in (0..FILLS_EVERY_SLOT).rev() {
            let slot = hash_slot(itoa::Buffer::new().format(number));
            if let Some(tag) = tags.get_mut(usize::from(slot)) {
                *tag = number;
            }
        }
        tags
    });
    // One primary has only that slot, and is spared the table.
    match wanted {
        0 => IN_SLOT_0,
        _ => TAGS.get(usize::from(wanted)).copied().unwrap_or(IN_SLOT_0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::test;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(hash_slot("123456789"), 0x31c3);
        assert_eq!(hash_slot("a{123456789}{b}"), 0x31c3);
        assert_ne!(hash_slot("a{}{123456789}"), 0x31c3);
        assert_ne!(hash_slot("tg1:{a}"), hash_slot("tg1:{b}"));
    }

    #[test]
    fn every_hash_slot_has_a_mark_of_its_own() {
        for slot in 0..HASH_SLOTS {
            assert_eq!(hash_slot(&mark("p", slot, 1)), slot);
        }
    }
}
