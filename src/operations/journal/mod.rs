//! Reads the journal: each tenant's latest calls and refusals. `docs/journal.md` describes it.
//!
//! A tenant has two lists, which are sorted sets with the newest entry first. An id says where in them its entry lies.

mod calls;
mod columns;
mod entry;
mod lists;
mod purge;

pub use calls::{Calls, latest_refusals};
pub use columns::Columns;
pub use entry::Entry;
pub(crate) use lists::{for_each_part, is_list};
pub(crate) use purge::purge;
