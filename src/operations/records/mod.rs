//! The records of keys and tenants: reading them, finding them in order, and changing them safely.
//!
//! An operation reads what it needs, decides, and describes the result as a [`Change`]. That is
//! committed only if all that it relied on is still so. Otherwise the operation begins again.

mod change;
mod commit;
mod count;
mod directory;
mod index;
mod lookup;
mod stepwise;

pub(crate) use change::Change;
pub use directory::{RedisDirectory, StoredKey, leading_secret, validate_key};
pub(crate) use index::List;
pub(crate) use lookup::KeyState;
