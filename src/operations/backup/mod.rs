//! Saves what a policy has stored in a file, and adds such a file to a Redis that has lost it.

mod file;
mod journal;
mod kinds;
mod ledger;
mod losses;
mod records;
mod restore;
mod save;
mod witness;

pub use restore::{Restored, restore};
pub use save::save;
