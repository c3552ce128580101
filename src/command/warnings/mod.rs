//! What is valid in a policy, but needless. What cannot mean what it says, the loader refuses.

mod limits;
mod records;
mod waits;

use crate::policy_file::{Located, PolicyFile};

/// The first warnings, and how many there are.
pub fn of(file: &PolicyFile) -> (Vec<Located>, usize) {
    let found = [
        limits::warnings(file),
        waits::warnings(&file.policy),
        records::warnings(file),
    ]
    .concat();
    let total = found.len();
    (file.locate_all(found), total)
}
