//! The names of a tenant's lists, and stretches of them.

use anyhow::Result;
use redis::Cmd;
use tollgate_core::journal::{Entry, RequestId};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, Policy};

use crate::counter_name::spelt;
use crate::redis_link::{Link, command};

/// A whole list is read this many entries at a time, so that Redis is never held up.
const PART: usize = 500;

/// Part of a list, by its two ends as `ZRANGEBYLEX` takes them.
#[derive(Clone)]
pub struct Stretch {
    newest: Vec<u8>,
    oldest: Vec<u8>,
}

impl Stretch {
    /// The entries of `from` and later, up to but not including `to`.
    pub fn of_period(from: Millis, to: Option<Millis>) -> Self {
        let older_than = |time: Millis| {
            Entry::place_of(RequestId::timed(time.saturating_sub(1), u32::MAX, u16::MAX))
        };
        Self {
            newest: to.map_or(b"-".into(), |to| end(b'[', &older_than(to))),
            oldest: end(b'(', &older_than(from)),
        }
    }

    /// The entries with this very id. No field has the tag 0xff.
    pub fn of_id(id: RequestId) -> Self {
        let place = Entry::place_of(id);
        Self {
            newest: end(b'[', &place),
            oldest: end(b'(', &[place.as_slice(), &[0xff]].concat()),
        }
    }

    /// Leaves out what is newer than this id.
    pub fn go_on_at(&mut self, id: RequestId) {
        let there = Self::of_id(id).newest;
        // `-` comes before `[`.
        self.newest = there.max(std::mem::take(&mut self.newest));
    }

    /// The command that reads up to `most` of it.
    pub fn read(&self, list: &str, most: usize) -> Cmd {
        let ends = (list, &self.newest, &self.oldest);
        command("ZRANGEBYLEX", (ends, "LIMIT", 0, most))
    }
}

fn end(kind: u8, place: &[u8]) -> Vec<u8> {
    [&[kind], place].concat()
}

/// The list of a tenant's calls, and that of its refusals.
pub fn lists_of(policy: &Policy, tenant: Option<&str>) -> [String; 2] {
    let owner = tenant.map_or(keyspace::NO_TENANT.into(), |tenant| {
        spelt(Attribute::TENANT, tenant)
    });
    [keyspace::calls, keyspace::refusals].map(|list| list(&policy.name, &owner))
}

/// The tenant as this name spells it, if it is one that `list` gives.
pub fn owner_of<'a>(
    policy: &Policy,
    list: fn(&str, &str) -> String,
    name: &'a str,
) -> Option<&'a str> {
    let owner = name.split_once('{')?.1.strip_suffix('}')?;
    (list(&policy.name, owner) == name).then_some(owner)
}

/// Whether this name is one of the policy's lists.
pub fn is_list(policy: &Policy, name: &str) -> bool {
    let lists = [keyspace::calls, keyspace::refusals];
    lists
        .iter()
        .any(|list| owner_of(policy, *list, name).is_some())
}

/// Visits all of a list as it is stored, a part at a time.
pub fn for_each_part(
    link: &mut Link,
    list: &str,
    mut visit: impl FnMut(&mut Link, Vec<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    let (newest, oldest) = (b"-".into(), b"+".into());
    let mut rest = Stretch { newest, oldest };
    loop {
        let members: Vec<Vec<u8>> = link.ask(rest.read(list, PART))?;
        let Some(last) = members.last() else {
            return Ok(());
        };
        rest.newest = end(b'(', last);
        visit(link, members)?;
    }
}
