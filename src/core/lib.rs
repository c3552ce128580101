//! The core of Tollgate, an API rate limiter for Envoy and Istio.
//!
//! [`policy`] says what the limits are, [`classify`] who is calling and which limits match, and
//! [`charge`] what that costs. [`store`] settles the charges with the arithmetic of [`limit`], and
//! [`reply`] words the verdict. [`exchange`] takes one request through those steps. All of it
//! takes the time as an argument, and does no I/O.
//! [`body`] reads bodies, and [`llm`] knows what language models say in them.
//! [`journal`] puts calls and refusals on the record.
//! [`keyspace`] names all that is stored, and [`bridge`] is the way from the filter to Redis.
//! `docs/architecture.md` follows a request through them.
//!
//! This library is no stable API. It is public for the other crates and the tests.

// A panic in the module is an outage.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice
)]
#![deny(
    clippy::todo,
    clippy::unimplemented,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod body;
pub mod bridge;
pub mod charge;
pub mod classify;
pub mod exchange;
pub mod journal;
pub mod keyspace;
pub mod limit;
pub mod llm;
pub mod policy;
pub mod reply;
pub mod store;

#[cfg(test)]
mod testing;
