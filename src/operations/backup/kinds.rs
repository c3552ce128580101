//! Which of a policy's names cannot be made again, and so belong in a backup.

use tollgate_core::keyspace;
use tollgate_core::limit::{Algorithm, HOUR, Millis};
use tollgate_core::policy::{KeyRecord, Policy, parse_digest};

use super::file::Item;
use crate::counter_name::CounterName;
use crate::former_billing_days;
use crate::journal::is_list;
use crate::{blocks, change_log};

/// The day on which the clocks go forward.
const SHORTEST_DAY: Millis = 23 * HOUR;

/// How a name is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Counter,
    History,
    Balance,
    Payments,
    Tenants,
    Notices,
    /// It is saved only if that is asked for.
    Journal,
}

/// Tells what a backup holds of each name.
pub struct Kinds<'a> {
    pub policy: &'a Policy,
    pub now: Millis,
    pub prefix: String,
    labels: String,
    billing_days: String,
    starts: [(String, Kind); 2],
    whole: Vec<(String, Kind)>,
}

impl<'a> Kinds<'a> {
    /// `now` decides how long a window on a calendar is.
    pub fn new(policy: &'a Policy, now: Millis) -> Self {
        let name = &policy.name;
        let ([blocks, version], [delivered, _]) = (keyspace::blocks(name), keyspace::webhook(name));
        let feed_from = keyspace::feed(name, 0, "from");
        let of_support = blocks::name_of_support_s(name);
        let mut whole = Vec::from(
            [blocks, version, of_support, delivered, feed_from].map(|name| (name, Kind::Text)),
        );
        whole.extend([
            (keyspace::tenant_index(name), Kind::Tenants),
            (keyspace::notices(name, 0), Kind::Notices),
        ]);
        let starts = [
            keyspace::key_records(name),
            keyspace::tenant_record(name, ""),
        ]
        .map(|start| (start, Kind::Text));
        Self {
            policy,
            now,
            prefix: [keyspace::PREFIX, name, ":"].concat(),
            labels: keyspace::labels(name),
            billing_days: former_billing_days::name(policy, ""),
            starts,
            whole,
        }
    }

    /// `None` for what is soon over, or is made again. The sets of keys follow from the records.
    pub fn of(&self, name: &str) -> Option<Kind> {
        let started = self
            .starts
            .iter()
            .find(|(start, _)| name.starts_with(start));
        if let Some((_, kind)) =
            started.or_else(|| self.whole.iter().find(|(whole, _)| whole == name))
        {
            return Some(*kind);
        }
        if is_list(self.policy, name) {
            return Some(Kind::Journal);
        }
        if name.starts_with(&self.billing_days) {
            return Some(Kind::Text);
        }
        // A label expires, as a counter does.
        if name.starts_with(&self.labels) {
            return Some(Kind::Counter);
        }
        let counter = CounterName::parse(self.policy, name)?;
        let is_long = counter.limit.is_none_or(|limit| {
            limit.algorithm != Algorithm::Concurrency
                && limit.window.length_at(self.now) >= SHORTEST_DAY
        });
        match counter.suffix {
            "h" => Some(Kind::History),
            "c" => Some(Kind::Balance),
            "e" => Some(Kind::Payments),
            // Slots and leased reservations belong to requests that will be over.
            "s" | "r" => None,
            // Checkpoints are saved with their balance.
            "d" => None,
            _ => is_long.then_some(Kind::Counter),
        }
    }

    /// The full name of what an item holds.
    pub fn name_of(&self, item: &Item) -> String {
        match item {
            Item::Text { name, .. }
            | Item::Bytes { name, .. }
            | Item::Hash { name, .. }
            | Item::Journal { name, .. }
            | Item::Payments { name, .. } => [&*self.prefix, name].concat(),
            Item::Notices(_) => keyspace::notices(&self.policy.name, 0),
            Item::Changes(_) => change_log::name(&self.policy.name),
            _ => keyspace::tenant_index(&self.policy.name),
        }
    }

    /// Whether this is the name of a key's or a tenant's record.
    pub fn is_record(&self, name: &str) -> bool {
        self.starts.iter().any(|(start, _)| name.starts_with(start))
    }

    /// The digest and the record, if the item is a valid record of a secret.
    pub fn key_in(&self, item: &Item) -> Option<(String, KeyRecord)> {
        let Item::Text { name, value } = item else {
            return None;
        };
        let sha256 = name.strip_prefix(&self.starts[0].0[self.prefix.len()..])?;
        // Under any other spelling of its digest, no proxy finds it.
        parse_digest(sha256).filter(|digest| hex::encode(digest) == sha256)?;
        Some((
            sha256.into(),
            KeyRecord::from_stored(value.as_bytes()).ok()?,
        ))
    }

    /// The hash slots whose loss would take away this item, or its place in its tenant's set.
    pub fn slots_of(&self, item: &Item) -> impl Iterator<Item = u16> + use<> {
        let set = self
            .key_in(item)
            .map(|(_, key)| keyspace::key_index(&self.policy.name, &key.tenant));
        set.into_iter()
            .chain([self.name_of(item)])
            .map(|name| keyspace::hash_slot(&name))
    }
}
