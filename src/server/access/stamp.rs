//! The stamp that each form carries, which is a random text that is signed for its session.

use super::session::Session;
use super::signing::{Signer, random_id};

/// The name of the field that holds it.
pub const FIELD: &str = "_form";

/// A stamp for one form.
pub fn new(session: &Session, signer: &Signer) -> String {
    signer.sign(&purpose(session), &random_id())
}

/// Whether it was made for this session.
pub fn is_valid(stamp: &str, session: &Session, signer: &Signer) -> bool {
    signer.verify::<String>(&purpose(session), stamp).is_some()
}

fn purpose(session: &Session) -> String {
    format!("form {}", session.id)
}
