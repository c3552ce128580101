//! `tollgate usage`, `reset` and `top`: the commands for the counters in Redis.

mod export;
mod reset;
mod selection;
mod top;
mod usage;

pub use reset::Reset;
pub use top::Top;
pub use usage::Usage;
