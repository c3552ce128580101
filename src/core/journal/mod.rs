//! The journal: an entry for each call that is billed, and for each second of like refusals.
//!
//! An exchange fills in a [`Draft`], and its worker's [`Recorder`] gives out the ids and merges the refusals.
//! The store writes each [`Entry`] with a settlement. `format` is what Redis holds.

mod draft;
mod format;
mod id;
mod recorder;

pub use draft::{Draft, tenant_of};
pub use format::{Entry, Field, read_entry};
pub use id::RequestId;
pub use recorder::{Grounds, Recorder};

/// Why entries were dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// More were waiting for Redis than a worker keeps.
    Backlog,
    /// Redis was near its `maxmemory`.
    Memory,
    /// Redis refused one of the journal's commands.
    Error,
}

impl Shortage {
    /// In the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Backlog, Self::Memory, Self::Error];

    /// As in the metric.
    pub fn name(self) -> &'static str {
        match self {
            Self::Backlog => "backlog",
            Self::Memory => "memory",
            Self::Error => "error",
        }
    }

    /// As in Envoy's log.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Backlog => "more are waiting for Redis than a worker keeps",
            Self::Memory => "Redis is near its maxmemory",
            Self::Error => "Redis refuses them; check the ACL with `tollgate doctor`",
        }
    }
}

/// A server that uses more of its `maxmemory` than this loses its oldest calls. `give_way.lua` has the same figure.
pub const FULL_AT_PERCENT: u64 = 80;
