//! From a verdict to what the client, the upstream and the access log see.

mod client;
mod cors;
mod edits;
mod forward;
mod headers;
mod id;
mod local_reply;
mod log_entry;
mod message;
mod other_run;
mod refusal;
mod usage;

#[cfg(test)]
mod tests;

pub use client::Client;
pub use edits::{Edit, Header};
pub use forward::request_edits;
pub use headers::{annotate, deciding, described, refusal_code, tell_figure};
pub use id::{ID_HEADER, tell_id};
pub use local_reply::{Content, LocalReply};
pub use log_entry::{LogEntry, LoggedCosts};
pub use other_run::OtherRun;
pub use refusal::Refusal;
pub use usage::usage_reply;
