//! How far the feed has come, and how it is doing.

use std::collections::HashMap;

use anyhow::Result;
use redis::ToRedisArgs;
use serde::{Serialize, Serializer};
use tollgate_core::keyspace;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::Policy;

use crate::redis_link::{Link, command};
use crate::time::utc;

/// How often a `serve` that works on the feed says so.
const SIGN_OF_LIFE: Millis = 60 * SECOND;
/// Twice the longest pause between two tries.
const LONGEST_SILENCE: Millis = 600 * SECOND;
const MAX_ERROR_CHARS: usize = 500;

/// How the usage feed is doing.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedStatus {
    /// All growth up to this time has become events.
    #[serde(serialize_with = "as_time")]
    #[schema(value_type = Option<String>)]
    pub collected: Option<Millis>,
    /// When the receiver last took a batch.
    #[serde(serialize_with = "as_time")]
    #[schema(value_type = Option<String>)]
    pub delivered: Option<Millis>,
    /// When the feed last failed.
    #[serde(serialize_with = "as_time")]
    #[schema(value_type = Option<String>)]
    pub failed: Option<Millis>,
    /// Why it did.
    pub error: Option<String>,
    /// How many events the receiver has not taken yet.
    pub waiting: u64,
    /// Nothing has succeeded since that failure.
    pub is_failing: bool,
    /// Some `serve` has worked on the feed in the last ten minutes.
    pub is_running: bool,
}

/// The feed's hash in Redis.
pub struct Progress {
    /// When the last round began that was finished.
    pub collected: Option<Millis>,
    /// The same for a round over all histories, and the start that the feed had then.
    pub passed: Option<(Millis, Millis)>,
    pub waiting: u64,
    pub is_failing: bool,
    /// About when a `serve` last worked on it.
    seen: Option<Millis>,
    delivered: Option<Millis>,
    failed: Option<Millis>,
    error: Option<String>,
}

/// `None` if no feed has run on this Redis.
pub fn status(policy: &Policy, link: &mut Link) -> Result<Option<FeedStatus>> {
    let progress = Progress::read(policy, link)?;
    let Some(seen) = progress.seen else {
        return Ok(None);
    };
    Ok(Some(FeedStatus {
        collected: progress.collected,
        delivered: progress.delivered,
        failed: progress.failed,
        error: progress.error,
        waiting: progress.waiting,
        is_failing: progress.is_failing,
        is_running: link.now()? < seen + LONGEST_SILENCE,
    }))
}

impl Progress {
    pub fn read(policy: &Policy, link: &mut Link) -> Result<Self> {
        let fields: HashMap<String, String> = link.ask(command("HGETALL", name(policy)))?;
        let number = |field: &str| fields.get(field)?.parse::<u64>().ok();
        Ok(Self {
            collected: number("collected"),
            passed: number("passed").zip(number("passed_from")),
            waiting: number("waiting").unwrap_or(0),
            is_failing: number("failing") == Some(1),
            seen: number("seen"),
            delivered: number("delivered"),
            failed: number("failed"),
            error: fields.get("error").cloned(),
        })
    }

    pub fn show_life(&self, policy: &Policy, link: &mut Link, now: Millis) -> Result<()> {
        match self.seen {
            Some(seen) if now.abs_diff(seen) < SIGN_OF_LIFE => Ok(()),
            _ => note(policy, link, ("seen", now)),
        }
    }
}

pub fn note_delivery(policy: &Policy, link: &mut Link) -> Result<()> {
    let now = link.now()?;
    note(policy, link, ("delivered", now, "failing", 0))
}

pub fn note_recovery(policy: &Policy, link: &mut Link) -> Result<()> {
    note(policy, link, ("failing", 0))
}

pub fn note_failure(policy: &Policy, link: &mut Link, cause: &str) -> Result<()> {
    let (now, cause) = (link.now()?, cause.chars().take(MAX_ERROR_CHARS));
    let cause = String::from_iter(cause);
    note(policy, link, ("failed", now, "error", cause, "failing", 1))
}

/// Sets some fields.
pub fn note(policy: &Policy, link: &mut Link, fields: impl ToRedisArgs) -> Result<()> {
    link.ask(command("HSET", (name(policy), fields)))
}

fn name(policy: &Policy) -> String {
    keyspace::feed(&policy.name, 0, "progress")
}

fn as_time<S: Serializer>(time: &Option<Millis>, out: S) -> Result<S::Ok, S::Error> {
    time.map(utc).serialize(out)
}
