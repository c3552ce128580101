//! From charges to verdicts: in Redis, or in Envoy's shared data.

mod clocks;
mod failure;
mod interface;
pub mod local;
mod outlook;
pub mod redis;
mod shared_data;
mod verdict;

pub use clocks::{Deadline, Uptime};
pub use failure::{Cause, Failure};
pub use interface::{
    Answer, Asker, Callout, Charges, Found, Load, Lookup, Question, RecordQuery, Report, Store,
    StreamId, Topic,
};
pub use shared_data::{Memory, SharedData};
pub use verdict::{Decision, Fit, Snapshot, Snapshots, Standing, Verdict, admits};
