//! Reading the notices that the proxies have made.
//!
//! A script can write only in its own hash slot, so on a cluster each slot has a stream. Readers
//! gather those into that of slot 0, which gives every notice one id and all of them one order.
//! A proxy that has made a notice names its hash slot in one set, so that readers need ask no others.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tollgate_core::keyspace::{self, HASH_SLOTS};
use tollgate_core::limit::{HOUR, Millis, SECOND};
use tollgate_core::policy::{Policy, Unit};
use tollgate_core::store::redis::script::NOTICES;

use crate::counter_name::CounterName;
use crate::guarded::Guarded;
use crate::redis_link::{Link, PIPELINE, command};
use crate::time::utc;
use crate::{Decimal, LongNames};

/// How many are read from each hash slot at a time, which bounds what all of them take at once.
const GATHERED_AT_ONCE: usize = 16;
const MOVED_PER_SCRIPT: usize = 200;
/// Every hash slot is asked once in about this long, in case a proxy has died before it could name one.
const FULL_PASS: Millis = HOUR;
/// That pass takes a step at most this often.
const PASS_STEP: Millis = 10 * SECOND;

/// A caller has reached a figure of a limit's `notify`.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Notice {
    pub id: String,
    pub time: String,
    pub limit: String,
    pub tenant: Option<String>,
    pub key: Option<String>,
    /// As in `80%`, or for a balance `5 USD`.
    pub threshold: String,
    pub used: Decimal,
    /// The limit, or for a balance what was paid in.
    pub of: Decimal,
    /// What is left of a balance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<Decimal>,
    /// The counter's other attributes, as in `model=large`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<String>,
}

/// A place in a stream. The default lies before all notices.
#[derive(Clone, Copy, Default)]
pub struct NoticeId(u64, u64);

/// A stream's entry: its id, and its fields with their values in turn.
#[derive(Serialize, Deserialize)]
pub struct Stored(pub String, pub Vec<String>);

/// Up to `most` of the notices that [`gather`] has found, from the one after `after` on.
pub fn read(policy: &Policy, link: &mut Link, after: NoticeId, most: usize) -> Result<Vec<Notice>> {
    let stored = read_stored(policy, link, after, most)?;
    all_shown(policy, link, stored.into_iter())
}

/// The last `most` of the notices that [`gather`] has found, the newest first.
pub fn latest(policy: &Policy, link: &mut Link, most: usize) -> Result<Vec<Notice>> {
    let stream = keyspace::notices(&policy.name, 0);
    let entries: Entries = link.ask(command("XREVRANGE", (stream, "+", "-", "COUNT", most)))?;
    all_shown(policy, link, stored_of(entries))
}

fn all_shown(
    policy: &Policy,
    link: &mut Link,
    stored: impl Iterator<Item = Stored>,
) -> Result<Vec<Notice>> {
    let mut long_names = LongNames::new(policy);
    stored
        .map(|stored| stored.shown(policy, link, &mut long_names))
        .collect()
}

/// The same as [`read`], as Redis holds them.
pub fn read_stored(
    policy: &Policy,
    link: &mut Link,
    after: NoticeId,
    most: usize,
) -> Result<Vec<Stored>> {
    let entries: Entries = link.ask(range(policy, 0, after, most))?;
    Ok(stored_of(entries).collect())
}

/// Brings in what the hash slots have that proxies have named, and those whose turn it is. Several may
/// do so at once.
pub fn gather(policy: &Policy, link: &mut Link) -> Result<()> {
    if !link.is_sharded_for(policy)? {
        return Ok(());
    }
    let pending = keyspace::pending_notices(&policy.name);
    let tags: Vec<String> = link.ask(command("SMEMBERS", &pending))?;
    if !tags.is_empty() {
        let slots: BTreeSet<_> = tags.iter().map(|tag| keyspace::hash_slot(tag)).collect();
        gather_from(policy, link, &slots)?;
        link.ask::<()>(command("SREM", (pending, tags)))?;
        // A notice that came just now found its hash slot named already.
        gather_from(policy, link, &slots)?;
    }
    take_step_of_pass(policy, link)
}

/// Brings in what any hash slot has, which takes a command for each.
pub fn gather_all(policy: &Policy, link: &mut Link) -> Result<()> {
    if link.is_sharded_for(policy)? {
        gather_from(policy, link, &(0..HASH_SLOTS).collect())?;
    }
    Ok(())
}

/// Each hash slot has its moment in each [`FULL_PASS`]. This asks those whose moment has come since the last step.
fn take_step_of_pass(policy: &Policy, link: &mut Link) -> Result<()> {
    let name = keyspace::notices(&policy.name, 0) + ":passed";
    let last: Option<Millis> = link.ask(command("GET", &name))?;
    // Any clock will do, since a wrong one only makes a step larger.
    let (last, now) = (
        last.unwrap_or(0),
        jiff::Timestamp::now().as_millisecond() as Millis,
    );
    if now.abs_diff(last) < PASS_STEP {
        return Ok(());
    }
    let turn = |time: Millis| time / (FULL_PASS / Millis::from(HASH_SLOTS));
    let due = (turn(last.min(now))..turn(last.max(now))).take(HASH_SLOTS.into());
    gather_from(
        policy,
        link,
        &due.map(|turn| (turn % Millis::from(HASH_SLOTS)) as u16)
            .collect(),
    )?;
    let mut script = Guarded::default();
    link.ask(
        script
            .step("SET", &name, &[&now.to_string()])
            .even_if_full()
            .command(),
    )
}

fn gather_from(policy: &Policy, link: &mut Link, slots: &BTreeSet<u16>) -> Result<()> {
    let names = [
        keyspace::notices(&policy.name, 0),
        keyspace::gathered_notices(&policy.name),
    ];
    let script = [
        "local function open_notices(...)\n",
        NOTICES,
        "end\n",
        include_str!("gather.lua"),
    ]
    .concat();
    let slots: Vec<_> = slots.iter().copied().filter(|slot| *slot != 0).collect();
    let read_last = |slots| command("HMGET", (&names[1], slots));
    let last_gathered: Vec<Vec<Option<String>>> =
        link.run(slots.chunks(PIPELINE).map(read_last))?;
    let mut unfinished = Vec::new();
    for (slot, last) in slots.iter().zip(last_gathered.into_iter().flatten()) {
        unfinished.push((
            *slot,
            last.map_or(Ok(NoticeId::default()), |id| id.parse())?,
        ));
    }
    while !unfinished.is_empty() {
        let ranges = unfinished
            .iter()
            .map(|(slot, after)| range(policy, *slot, *after, GATHERED_AT_ONCE));
        let pages: Vec<Entries> = link.run(ranges)?;
        let mut found = Vec::new();
        for ((slot, _), page) in std::mem::take(&mut unfinished).into_iter().zip(pages) {
            for (place, Stored(id, fields)) in stored_of(page).enumerate() {
                let id: NoticeId = id.parse()?;
                unfinished.extend((place + 1 == GATHERED_AT_ONCE).then_some((slot, id)));
                found.push((id.0, id.1, slot, serde_json::to_string(&fields)?));
            }
        }
        found.sort_unstable();
        for notices in found.chunks(MOVED_PER_SCRIPT) {
            link.ask::<()>(command("EVAL", (&script, 2, &names, notices)))?;
        }
    }
    Ok(())
}

/// A figure of `notify` in words.
pub fn threshold(figure: u64, is_balance: bool, unit: Unit) -> String {
    if is_balance {
        unit.words(figure)
    } else {
        format!("{figure}%")
    }
}

/// Each entry of a reply is a list of its own, which the client would otherwise take for pairs.
type Entries = Vec<Vec<(String, Vec<String>)>>;

fn stored_of(entries: Entries) -> impl Iterator<Item = Stored> {
    entries
        .into_iter()
        .flatten()
        .map(|(id, fields)| Stored(id, fields))
}

fn range(
    policy: &Policy,
    hash_slot: u16,
    NoticeId(time, serial): NoticeId,
    most: usize,
) -> redis::Cmd {
    let next = NoticeId(time, serial.saturating_add(1)).to_string();
    command(
        "XRANGE",
        (
            keyspace::notices(&policy.name, hash_slot),
            next,
            "+",
            "COUNT",
            most,
        ),
    )
}

impl Stored {
    fn shown(
        &self,
        policy: &Policy,
        link: &mut Link,
        long_names: &mut LongNames,
    ) -> Result<Notice> {
        let unreadable = || format!("the notice {} cannot be read", self.0);
        let field = |name| {
            Some(
                &self
                    .1
                    .as_chunks()
                    .0
                    .iter()
                    .find(|[field, _]| field == name)?[1],
            )
        };
        let number = |name| {
            field(name)
                .and_then(|digits| digits.parse::<i64>().ok())
                .with_context(unreadable)
        };
        let counter = field("counter")
            .and_then(|name| CounterName::parse(policy, name))
            .with_context(unreadable)?;
        let (used, of, unit, is_balance) = (
            number("used")?,
            number("of")?,
            counter.unit,
            counter.suffix == "c",
        );
        let caller = long_names.caller_of(link, &counter)?;
        let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
        Ok(Notice {
            id: self.0.clone(),
            time: utc(number("time")? as Millis),
            limit: counter.limit_name.into(),
            tenant: unless_empty(caller.tenant),
            key: unless_empty(caller.key),
            threshold: threshold(number("figure")? as u64, is_balance, unit),
            used: Decimal::signed(unit, used),
            of: Decimal::signed(unit, of),
            balance: is_balance.then(|| Decimal::signed(unit, of - used)),
            per: unless_empty(caller.per),
        })
    }
}

impl NoticeId {
    /// When the notice came into its stream.
    pub fn time(self) -> Millis {
        self.0
    }
}

impl FromStr for NoticeId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse =
            |(time, serial): (&str, &str)| Some(Self(time.parse().ok()?, serial.parse().ok()?));
        text.split_once('-')
            .and_then(parse)
            .context("expected a notice's id, as in 1798236000123-0")
    }
}

impl fmt::Display for NoticeId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.0, self.1)
    }
}
