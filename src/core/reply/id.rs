//! The headers that tell a client its request's id.

use super::client::Client;
use super::edits::{Edit, Header};
use crate::journal::RequestId;

/// With a journal, every response that Tollgate has decided has this.
pub const ID_HEADER: &str = "x-tollgate-id";

/// For a reply of our own.
pub(super) fn id_headers(id: RequestId) -> impl Iterator<Item = Header> {
    let names = ["x-request-id", ID_HEADER].into_iter();
    let names = names.take(1 + usize::from(id.is_timed()));
    names.map(move |name| (name.into(), id.to_string()))
}

/// For a response that is not ours.
pub fn tell_id(id: RequestId, client: &Client, edits: &mut Vec<Edit>) {
    if !id.is_timed() {
        return;
    }
    let mut text = String::with_capacity(32);
    id.write(&mut text);
    edits.push(Edit::Set((ID_HEADER.into(), text)));
    if client.origin.is_some() {
        let exposure = ("access-control-expose-headers".into(), ID_HEADER.into());
        edits.push(Edit::Add(exposure));
    }
}
