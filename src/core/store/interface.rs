//! What both stores offer. A store does no I/O: questions and replies go in, answers and callouts
//! come out, and the time is an argument.

use std::net::IpAddr;
use std::rc::Rc;

use super::clocks::{Deadline, Uptime};
use super::failure::Failure;
use super::verdict::Verdict;
use crate::charge::{Charge, Debt, Label};
use crate::journal::{Entry, Shortage};
use crate::limit::Millis;
use crate::policy::{Blocks, Digest, KeyVerdict, TenantRecord};

/// Charges that are settled together, all or nothing.
pub type Charges = Rc<[Charge]>;

/// The directory's answer.
pub type Lookup = Result<Found, Failure>;

/// The number of the stream that waits for an answer.
pub type StreamId = u32;

/// Where counters live. Each question gets exactly one answer.
pub trait Store {
    /// Answers at once if it can, and otherwise later through [`Self::next_answer`].
    fn ask(&mut self, question: Question, now: Uptime) -> Option<Answer>;

    fn next_answer(&mut self) -> Option<(StreamId, Answer)>;

    /// Takes a debt for what has already happened. The store applies it once, however long that
    /// takes, and before it answers any later question about the same counter.
    fn owe(&mut self, debt: Debt, from: Option<IpAddr>, now: Uptime);

    /// Keeps a label beside the counters, if operators can read those.
    fn keep_label(&mut self, _label: Label, _now: Uptime) {}

    /// Puts an entry in the journal, if it keeps one, no earlier than the debts that it has taken before.
    fn record(&mut self, _entry: Entry, _now: Uptime) {}

    /// About what the clock that the journal goes by reads.
    fn time(&self, now: Uptime) -> Millis {
        now.0
    }

    /// Leaves the debts that are not yet confirmed to the policy's other workers, since this one is about to end.
    fn bequeath(&mut self, _now: Uptime) {}

    /// The next thing that an operator should hear of, and that no answer tells.
    fn next_report(&mut self) -> Option<Report>;

    /// Whether [`Self::next_answer`] or [`Self::next_callout`] has something to do.
    fn has_work(&self, now: Uptime) -> bool;

    /// Whether nothing at all is left to do, so that the store can be dropped.
    fn is_idle(&self) -> bool;

    /// The deadline of a request that begins to wait now.
    fn deadline(&self, now: Uptime) -> Deadline;

    /// How often [`Self::tick`] must be called.
    fn tick_period(&self) -> Millis;

    fn tick(&mut self, _now: Uptime) {}

    /// The blocks in force. `None` until they are read, which any [`Topic::Directory`] brings about.
    fn blocks(&self) -> Option<&Blocks>;

    /// How often open streams are held against the directory again, if that can change.
    fn review_period(&self) -> Option<Millis> {
        None
    }

    /// What the directory last said of this key, however long ago. An old record is read again.
    fn review(&mut self, _key: &Digest, _now: Uptime) -> Option<KeyVerdict> {
        None
    }

    /// Whether [`Asker::address`] is worth the call to Envoy that it costs.
    fn wants_addresses(&self) -> bool {
        false
    }

    fn next_callout(&mut self, _now: Uptime) -> Option<Callout> {
        None
    }

    /// Takes a callout's replies, or the reason that there are none.
    fn receive(&mut self, _callout: u64, _replies: Result<&[u8], Failure>, _now: Uptime) {}
}

/// Something that a paused stream needs of the store.
pub struct Question {
    pub topic: Topic,
    pub asker: Asker,
}

/// Who waits for an answer, until when, and what a store needs to know of its sender to be fair.
#[derive(Clone, Copy, Debug)]
pub struct Asker {
    pub stream: StreamId,
    /// From [`Store::deadline`].
    pub deadline: Deadline,
    pub address: Option<IpAddr>,
    pub load: Load,
}

/// What a question is about.
#[derive(Clone, Debug)]
pub enum Topic {
    /// What does the directory know of this caller?
    Directory(RecordQuery),
    /// May the request go on? If the store answers too late for it, the charges are handed back.
    Admission(Charges),
}

/// What a store has to tell besides its answers.
#[derive(Debug)]
pub enum Report {
    /// Debts could not be delivered yet.
    Failed(Failure),
    /// A debt will never reach its counter, or the history, for this reason.
    Lost(Debt, &'static str),
    /// The same for a debt that an earlier module has left, as its amount and its counter.
    LostBequest(String, &'static str),
    /// The journal has dropped this many more entries.
    Dropped(u64, Shortage),
    /// Redis has evicted this many more keys.
    Evicted(u64),
}

/// Whose record the directory is asked for.
#[derive(Clone, Debug)]
pub enum RecordQuery {
    Key(Digest),
    Tenant(String),
    /// The request needs only the blocks.
    Nobody,
}

/// What the directory knows of a [`RecordQuery`].
#[derive(Debug)]
pub enum Found {
    Key(KeyVerdict),
    Tenant(Option<Rc<TenantRecord>>),
    Nothing,
}

/// How many of a sender's requests are waiting already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    #[default]
    Ordinary,
    /// Many, so others' go first.
    Flooding,
    /// Too many, so it gets only an answer that is at hand.
    Shed,
}

/// The answer to a question of the same kind.
#[derive(Debug)]
pub enum Answer {
    Directory(Lookup),
    Verdict(Verdict),
}

/// A call to the bridge, for the host to make.
pub struct Callout {
    pub id: u64,
    /// Redis commands.
    pub body: Vec<u8>,
    pub commands: usize,
    /// The jobs in it. A probe has none.
    pub jobs: usize,
    pub timeout: Millis,
}

impl Topic {
    /// The answer when there is none to be had.
    pub fn failed(&self, failure: Failure) -> Answer {
        match self {
            Self::Directory(_) => Answer::Directory(Err(failure)),
            Self::Admission(charges) => Answer::Verdict(Verdict::failed(charges, failure)),
        }
    }
}

impl Found {
    /// With what has expired by `now` left out.
    pub fn at(self, now: Millis) -> Self {
        match self {
            Self::Key(account) => Self::Key(account.and_then(|account| account.at(now))),
            Self::Tenant(record) => Self::Tenant(record.map(|record| record.at(now))),
            Self::Nothing => Self::Nothing,
        }
    }
}

impl Answer {
    /// What went wrong with it, in whole or in part.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Directory(lookup) => lookup.as_ref().err(),
            Self::Verdict(verdict) => verdict.failure.as_ref(),
        }
    }
}
