//! The script that applies debts and decides requests in Redis, and one call of it.
//!
//! `lua/charge.lua` is its first file. `roster` lists a call's counters, `argument` and `journal` write the call, and
//! `reply` reads what comes back.

mod argument;
mod journal;
mod reply;
mod roster;

use std::sync::LazyLock;

use flate2::bufread::DeflateDecoder;

pub use reply::{Remarks, ScriptReply, has_applied_all};

pub use super::settlement::{Mark, Settlement};
use crate::charge::{Action, Charge};
use crate::limit::{Millis, Rate};
use crate::store::interface::Charges;
use crate::store::redis::link::Server;

/// The script's text. Its first line makes Redis refuse it whenever it could not write, even for a
/// batch that only checks. Otherwise limits that are charged after the response would stand open
/// through such a fault.
pub static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let packed: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/charge"));
    std::io::read_to_string(DeflateDecoder::new(packed)).unwrap_or_default()
});

/// The part of it that adds a notice, which the command needs too.
pub const NOTICES: &str = include_str!("lua/notices.lua");

/// The part of it that reads and writes the credit that expires, which a payment needs too.
pub const EXPIRING: &str = include_str!("lua/expiring.lua");

/// The part of it that notes a balance's totals once a day, which a payment needs too.
pub const CHECKPOINT: &str = include_str!("lua/checkpoint.lua");

/// The part of it that tells how much memory Redis has left, which a restore needs too.
pub const MEMORY_SHARE: &str = include_str!("lua/memory_share.lua");

/// Redis 6 has no flags for scripts. A write that changes nothing makes it refuse the script at the
/// same times, and in the same way.
static SOURCE_FOR_VERSION_6: LazyLock<String> = LazyLock::new(|| {
    [
        "redis.call('SET', KEYS[1] .. '/none', '', 'XX')",
        reading_source(),
    ]
    .concat()
});
static DIGESTS: LazyLock<[String; 2]> = LazyLock::new(|| {
    [&*SOURCE, &*SOURCE_FOR_VERSION_6]
        .map(|source| hex::encode(sha1_smol::Sha1::from(source).digest().bytes()))
});

/// A call that was written, and what is needed to read its reply.
pub struct ScriptCall {
    /// A run is one or more requests in a row with the very same charges, so a flood costs Redis no
    /// more than one request does. Each has its charges, and how many requests it has.
    runs: Vec<(Charges, usize)>,
    /// The place in KEYS of the first counter, counted from 1.
    first_place: u16,
    /// The place of the counter of each charge of each run in turn, and then of each debt, or 0 if that has none.
    places: Vec<u16>,
    /// The rate that the script has for each counter, which is that of its first charge.
    rates: Vec<Rate>,
}

/// What a call needs besides its charges.
pub struct Options<'a> {
    /// The policy's name.
    pub policy: &'a str,
    /// On the store's clock.
    pub deadline: Millis,
    /// About what the store's clock will read, which chooses a calendar's windows.
    pub expected_time: Millis,
    pub sharded: bool,
    pub script: Script<'a>,
}

impl<'a> Options<'a> {
    pub(super) fn new(policy: &'a str, server: &Server) -> Self {
        Self {
            policy,
            deadline: server.deadline,
            expected_time: server.expected_time,
            sharded: server.is_sharded,
            script: Script::for_server(server.is_version_6, server.has_script),
        }
    }
}

/// How a call names its script.
#[derive(Clone, Copy)]
pub enum Script<'a> {
    Text(&'a str),
    Digest(&'a str),
}

impl Script<'_> {
    /// The form that a server takes, by its digest if that server `has_it` already.
    pub fn for_server(is_version_6: bool, has_it: bool) -> Self {
        let [digest, digest_for_version_6] = &*DIGESTS;
        match (is_version_6, has_it) {
            (false, false) => Self::Text(&SOURCE),
            (false, true) => Self::Digest(digest),
            (true, false) => Self::Text(&SOURCE_FOR_VERSION_6),
            (true, true) => Self::Digest(digest_for_version_6),
        }
    }
}

/// The script for checks alone, which then runs even while Redis refuses writes.
pub fn reading_source() -> &'static str {
    SOURCE.trim_start_matches("#!lua")
}

/// Whether a request with the charges `next` can join the run of `previous`.
pub(super) fn is_repetition(previous: &[Charge], next: &[Charge]) -> bool {
    let repeats = |(previous, next): (&Charge, &Charge)| {
        matches!(
            next.action,
            Action::Take | Action::Check | Action::Peek | Action::Read | Action::ReadRecent
        ) && previous.has_same_terms(next)
    };
    previous.len() == next.len() && previous.iter().zip(next).all(repeats)
}
