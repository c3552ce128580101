//! From charges to verdicts: in Redis, or in Envoy's shared data.

mod failure;
pub mod local;
pub mod redis;
mod verdict;

pub use failure::{Cause, Failure};
pub use verdict::{Reading, Ruling, Standing, Verdict, admits, apply};

/// The most that one worker lets wait for a store.
pub const MAX_WAITING: usize = 16_384;
