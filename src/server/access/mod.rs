//! Who someone is: tokens, sessions and links, and the [`Visitor`] that handlers see.
//!
//! What a role may change is decided by the operations' editor, for the API and the pages alike.

mod deletion;
pub mod links;
pub mod session;
pub mod signing;
pub mod stamp;
pub mod throttle;
pub mod tokens;
mod visitor;

pub use links::{Portal, PortalLink};
pub use tokens::Tokens;
pub use visitor::Visitor;

use crate::brand::Brand;
use crate::store::Store;

/// The most of a person's name that is kept.
pub const MAX_USER_BYTES: usize = 256;

/// What all requests to one listener share.
pub struct Site {
    pub store: Store,
    pub brand: Brand,
    /// On the admin's listener, the way to make links if there is one.
    pub portal: Option<Portal>,
    /// How many keys a tenant can have before the portal makes no more.
    pub most_keys: usize,
}
