//! Why a request was refused, in plain words.

use maud::{Markup, html};
use tollgate_core::policy::Code;
use tollgate_operations::journal::Entry;

use crate::pages::look::name;

/// One sentence. An entry whose limit is hidden from the reader has none, and the sentence names none.
pub fn why(entry: &Entry) -> Markup {
    let (code, reason) = (
        entry.refused.as_deref().unwrap_or_default(),
        entry.reason.as_deref(),
    );
    let limit = html! {
        @match &entry.limit {
            Some(limit) => { "the limit " strong { (limit) } }
            None => "a limit",
        }
    };
    let about = name(reason.unwrap_or("caller"));
    let Some(code) = Code::named(code) else {
        return html! { "It was refused as " code { (code) } "." };
    };
    html! {
        @match (code, reason) {
            (Code::RateLimited, _) => { "There was no room left in " (limit) "." }
            (Code::InsufficientCredit, _) => "There was not enough credit for it.",
            (Code::CostExceedsLimit, _) => { "It costs more than " (limit) " ever allows." }
            (Code::Unauthorized, Some("revoked")) => "The key was revoked.",
            (Code::Unauthorized, Some("expired")) => "The key had expired.",
            (Code::Unauthorized, _) => "It had no valid key.",
            (Code::NotAllowed, Some(_)) => { "The key is not allowed this " (about) "." }
            (Code::NotAllowed, None) => "The key is not allowed such a request.",
            (Code::Blocked, _) => { "The " (about) " was blocked." }
            (Code::Unavailable, _) => "The limits could not be checked just then. It was no fault of the request.",
            (Code::MissingAttribute, _) => { "It did not name its " (about) "." }
            (Code::AmbiguousAttribute, _) => { "It named its " (about) " more than once." }
            (Code::AmbiguousCredentials, _) => "It carried more than one key.",
            (Code::AttributeTooLong, _) => { "Its " (about) " was too long." }
            (Code::AmbiguousPath, _) => "Its path could be read in several ways.",
            (Code::PathTooLong, _) => "Its path was too long.",
            (Code::UnreadableBody, _) => "Its body could not be read.",
            (Code::BodyTooLarge, _) => "Its body was too large.",
            (Code::ExpectationFailed, _) => "It waited for a 100 Continue, which cannot be sent.",
            (Code::UnknownModel, _) => "It asked for a model that is not offered.",
            (Code::Unmetered, _) => "What such a call costs cannot be measured, so it is not offered.",
            (Code::Unpriced, _) => {
                "It asked for something that has no price" @if let Some(price) = reason { ": " (name(price)) } "."
            }
        }
    }
}
