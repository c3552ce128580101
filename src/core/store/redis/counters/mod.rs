//! Admits requests on their counters, and delivers what they owe to the counters and the ledger.
//!
//! `admissions` waits for verdicts, with `split` for a cluster, `recent` for repeated refusals and
//! `prepayments` for `prepay`. `outbox` keeps debts until Redis confirms them, and with `entries` the journal's entries. `commands` sends both, and
//! has the table of what each does when a call fails. `script` speaks to the Lua.

mod admissions;
mod commands;
mod entries;
mod leases;
mod outbox;
mod prepaid_counter;
mod prepayments;
mod recent;
pub mod script;
mod settlement;
mod split;
mod work;

pub use commands::{CounterCall, Counters};
pub use settlement::MARK_KEPT_FOR;
pub use work::Work;
