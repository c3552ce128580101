//! One piece of work for one server.

use crate::limit::Millis;
use crate::store::clocks::Deadline;
use crate::store::interface::Load;

/// What a link needs to know of the work that it carries.
pub trait Work {
    /// What it takes to read the reply to one command.
    type Command;

    /// How many names this adds to a call in which it follows `previous`.
    fn names(&self, previous: Option<&Self>) -> usize;
}

/// Work, and when and where it is to go.
pub struct Job<W> {
    pub work: W,
    /// On one primary, all jobs have 0.
    pub hash_slot: u16,
    /// A job that has not been sent by then fails. One that has none sits out an outage.
    pub deadline: Deadline,
    pub priority: Priority,
    pub resends: u8,
}

/// Which of a server's two queues a job waits in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Ordinary,
    /// Its sender has many waiting, so it takes the room that the others leave.
    Flood,
}

/// What is known of the server that a call is being written for.
pub struct Server {
    /// Which of the link's servers it is.
    pub number: usize,
    /// On its clock: when no one waits for this call any more.
    pub deadline: Millis,
    /// About what its clock will read.
    pub expected_time: Millis,
    pub is_sharded: bool,
    /// Whether all the names of the call are known to be on this one server.
    pub holds_every_name: bool,
    /// Whether it can be expected to know the counters' script by its digest.
    pub has_script: bool,
    pub is_version_6: bool,
    /// See [`super::Link::disruptions`].
    pub disruptions: u32,
}

impl From<Load> for Priority {
    fn from(load: Load) -> Self {
        match load {
            Load::Ordinary => Self::Ordinary,
            Load::Flooding | Load::Shed => Self::Flood,
        }
    }
}

impl<W> Job<W> {
    pub fn new(work: W, hash_slot: u16, deadline: Deadline, priority: Priority) -> Self {
        Self {
            work,
            hash_slot,
            deadline,
            priority,
            resends: 0,
        }
    }

    /// The job around other work, and the work that it had.
    pub fn replace<V>(self, work: V) -> (Job<V>, W) {
        let job = Job {
            work,
            hash_slot: self.hash_slot,
            deadline: self.deadline,
            priority: self.priority,
            resends: self.resends,
        };
        (job, self.work)
    }

    pub(super) fn widened<V: From<W>>(self) -> Job<V> {
        let (job, work) = self.replace(());
        job.replace(work.into()).0
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.deadline != Deadline::NEVER
    }
}
