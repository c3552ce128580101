//! Lists a tenant's entries, a page at a time, and finds one by its id.

use anyhow::{Result, ensure};
use tollgate_core::journal::{Entry as Stored, Field, RequestId, read_entry};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Attribute, Directory, Policy};

use super::entry::Entry;
use super::lists::{Stretch, lists_of, owner_of};
use crate::counter_name::spelt;
use crate::fault::{conflict, invalid};
use crate::page::{Page, PageRequest};
use crate::redis_link::Link;
use crate::{LongNames, RedisDirectory, spelling};

/// A page of one key's entries looks at no more than this many of its tenant's, unless the page is longer itself.
const MOST_LOOKED_AT: usize = 5000;
/// Bounds how long one command holds Redis.
const MOST_AT_ONCE: usize = 1000;
/// A call and its refusal can share an id, and so can the runs of a request that was redirected.
const MOST_WITH_ONE_ID: usize = 16;

/// Which entries are wanted.
#[derive(Clone, Copy, Default)]
pub struct Calls<'a> {
    /// `None` for the callers who have no tenant.
    pub tenant: Option<&'a str>,
    pub key: Option<&'a str>,
    /// That of a call, or of any one refusal.
    pub id: Option<&'a str>,
    /// Only refusals.
    pub refused: bool,
    pub from: Option<Millis>,
    /// The first time that is not wanted.
    pub to: Option<Millis>,
}

/// How far a listing has come: up to an id, and past so many of the entries that have it.
#[derive(Clone, Copy)]
struct Cursor(RequestId, u8);

/// Turns the stored entries that are wanted into those that are shown.
struct Reader<'a> {
    policy: &'a Policy,
    tenant: Option<String>,
    /// As entries spell it, and as it was given.
    key: Option<[String; 2]>,
    long_names: LongNames<'a>,
}

impl Calls<'_> {
    /// One page, with the newest entry first. With `key` it can be short, or even empty, and still have a `next`.
    pub fn page(
        &self,
        policy: &Policy,
        link: &mut Link,
        wanted: &PageRequest,
    ) -> Result<Page<Entry>> {
        let from = oldest_kept(policy, link)?.max(self.from.unwrap_or(0));
        ensure!(
            self.from.zip(self.to).is_none_or(|(from, to)| from < to),
            invalid("from", "`from` must come before `to`")
        );
        let mut reader = Reader::new(policy, link, self.tenant, self.key)?;
        let lists = lists_of(policy, reader.tenant.as_deref());
        let lists = &lists[usize::from(self.refused)..];
        let Some(id) = self.id else {
            return reader.list(link, lists, Stretch::of_period(from, self.to), wanted);
        };
        let id = parse_id(id)?;
        let is_in_period = (from..self.to.unwrap_or(Millis::MAX)).contains(&id.time());
        let items = match is_in_period {
            true => reader.find(link, lists, id)?,
            false => Vec::new(),
        };
        Ok(Page { items, next: None })
    }
}

/// For each of these names that is a list of refusals, its tenant and up to `each` of its latest entries.
/// The callers who have no tenant have an empty one.
pub fn latest_refusals(
    policy: &Policy,
    link: &mut Link,
    names: &[String],
    each: usize,
) -> Result<Vec<(String, Vec<Entry>)>> {
    let kept = Stretch::of_period(oldest_kept(policy, link)?, None);
    let with_owner = |name| Some((name, owner_of(policy, keyspace::refusals, name)?));
    let lists: Vec<_> = names
        .iter()
        .map(String::as_str)
        .filter_map(with_owner)
        .collect();
    let stored: Vec<Vec<Vec<u8>>> =
        link.run(lists.iter().map(|(name, _)| kept.read(name, each)))?;
    let (mut reader, mut all) = (Reader::new(policy, link, None, None)?, Vec::new());
    for ((_, owner), members) in lists.into_iter().zip(stored) {
        reader.tenant = match owner {
            keyspace::NO_TENANT => None,
            _ => Some(reader.long_names.in_directory(link, owner, None)?),
        };
        let mut entries = Vec::new();
        for member in members {
            entries.extend(reader.entry_of(link, &member)?);
        }
        all.push((reader.tenant.take().unwrap_or_default(), entries));
    }
    Ok(all)
}

impl<'a> Reader<'a> {
    fn new(
        policy: &'a Policy,
        link: &mut Link,
        tenant: Option<&str>,
        key: Option<&str>,
    ) -> Result<Self> {
        let has_keys = matches!(policy.directory, Some(Directory::Redis(_)))
            && policy.attributes.checks_keys();
        let (tenant, key) = match (tenant, key) {
            (Some(tenant), Some(id)) if has_keys => {
                let (tenant, id) =
                    RedisDirectory::new(policy, link)?.spelling_of_key(tenant, id)?;
                (Some(tenant), Some(id))
            }
            (Some(tenant), _) => (
                Some(spelling::of_tenant(policy, link, tenant)?),
                key.map(String::from),
            ),
            (None, _) => (None, key.map(String::from)),
        };
        Ok(Self {
            policy,
            tenant,
            key: key.map(|id| [spelt(Attribute::KEY, &id), id]),
            long_names: LongNames::new(policy),
        })
    }

    fn list(
        &mut self,
        link: &mut Link,
        lists: &[String],
        mut stretch: Stretch,
        wanted: &PageRequest,
    ) -> Result<Page<Entry>> {
        let mut cursor = wanted.after.as_deref().map(Cursor::read).transpose()?;
        let (mut items, mut looked_at) = (Vec::new(), 0);
        loop {
            let lacking = wanted.size + 1 - items.len();
            // A key that has had few of the entries so far needs many more looked at.
            let at_once = lacking.max(looked_at).min(MOST_AT_ONCE);
            let members = next_members(link, lists, &mut stretch, cursor, at_once)?;
            for member in &members {
                let Some(id) = Stored::id_of(member) else {
                    continue;
                };
                if items.len() == wanted.size || looked_at == MOST_LOOKED_AT.max(wanted.size) {
                    let next = cursor.map(Cursor::write);
                    return Ok(Page { items, next });
                }
                items.extend(self.entry_of(link, member)?);
                cursor = Some(Cursor::after(cursor, id));
                looked_at += 1;
            }
            if members.len() < at_once || !members.iter().any(|it| it.len() >= RequestId::SIZE) {
                return Ok(Page { items, next: None });
            }
        }
    }

    /// The last of `lists` is that of the refusals.
    fn find(&mut self, link: &mut Link, lists: &[String], id: RequestId) -> Result<Vec<Entry>> {
        let ids = [id.with_tail(0), id];
        let read =
            |(list, id): (&String, RequestId)| Stretch::of_id(id).read(list, MOST_WITH_ONE_ID);
        let found: Vec<Vec<Vec<u8>>> = link.run(lists.iter().rev().zip(ids).map(read))?;
        let mut entries = Vec::new();
        for member in found.iter().flatten() {
            entries.extend(self.entry_of(link, member)?);
        }
        entries.retain(|entry| entry.count.is_none_or(|count| u64::from(id.tail()) < count));
        Ok(entries)
    }

    /// `None` if it is another key's, or no entry at all.
    fn entry_of(&mut self, link: &mut Link, member: &[u8]) -> Result<Option<Entry>> {
        let Some((id, fields)) = read_entry(member) else {
            log::warn!("the journal holds something that is no entry, which is left out");
            return Ok(None);
        };
        let key = fields.iter().find_map(|field| match field {
            Field::Key(spelling) => Some(*spelling),
            _ => None,
        });
        // Without a directory, a key is known by the digest that listings show.
        let is_wanted = |[spelling, given]: &[String; 2]| {
            key.is_some_and(|key| key == spelling || key.starts_with('#') && key == given)
        };
        if !self.key.as_ref().is_none_or(is_wanted) {
            return Ok(None);
        }
        let mut entry = Entry::new(self.policy, id, &fields);
        if let (Some(key), Some(tenant), true) =
            (key, &self.tenant, self.policy.attributes.checks_keys())
        {
            entry.key = Some(self.long_names.in_directory(link, key, Some(tenant))?);
        }
        Ok(Some(entry))
    }
}

/// Up to `most` of what the lists hold beyond the cursor, in order.
fn next_members(
    link: &mut Link,
    lists: &[String],
    stretch: &mut Stretch,
    cursor: Option<Cursor>,
    most: usize,
) -> Result<Vec<Vec<u8>>> {
    let (mut passed, mut place) = (0, Vec::new());
    if let Some(Cursor(id, count)) = cursor {
        stretch.go_on_at(id);
        (passed, place) = (usize::from(count), Stored::place_of(id).into());
    }
    let stored: Vec<Vec<Vec<u8>>> =
        link.run(lists.iter().map(|list| stretch.read(list, passed + most)))?;
    let mut members: Vec<_> = stored.into_iter().flatten().collect();
    members.sort_unstable();
    let seen = members
        .iter()
        .take(passed)
        .take_while(|it| it.starts_with(&place))
        .count();
    Ok(members.into_iter().skip(seen).take(most).collect())
}

impl Cursor {
    fn after(earlier: Option<Self>, id: RequestId) -> Self {
        match earlier {
            Some(Self(same, count)) if same == id => Self(id, count.saturating_add(1)),
            _ => Self(id, 1),
        }
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        match bytes.split_first_chunk() {
            Some((id, [count])) => Ok(Self(RequestId::from_bytes(*id), *count)),
            _ => Err(invalid("after", "expected the `next` of an earlier page")),
        }
    }

    fn write(self) -> Vec<u8> {
        [self.0.bytes().as_slice(), &[self.1]].concat()
    }
}

/// Redis holds older entries until their list is next written to or expires, but none is shown.
fn oldest_kept(policy: &Policy, link: &mut Link) -> Result<Millis> {
    let why = "the policy keeps no journal; give it `journal: 7d`, and it begins to keep one";
    let settings = policy.journal.ok_or_else(|| conflict(why))?;
    Ok(link.now()?.saturating_sub(settings.keep))
}

/// What is no id is not repeated, since it may be a secret.
fn parse_id(text: &str) -> Result<RequestId> {
    let expected = "expected what X-Tollgate-Id has: `req_` and 24 hex digits";
    let id = RequestId::parse(text).ok_or_else(|| invalid("id", expected))?;
    let why =
        "an id of 20 digits is from a proxy that kept no journal; look for it in the access log";
    ensure!(id.is_timed(), invalid("id", why));
    Ok(id)
}
