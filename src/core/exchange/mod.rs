//! A request's whole life, as a state machine with no I/O.
//!
//! `machine` is one request: it takes an [`Event`] and gives a [`Step`]. `worker` owns all the
//! exchanges of one thread, and carries their questions to the store and its answers back. Envoy's
//! side drives a worker in the module, and the commands drive one through `offline`.

mod access;
mod event;
mod held_body;
mod inquiry;
mod lowering;
mod machine;
mod meter;
mod obligations;
mod observer;
mod offline;
mod receipt;
mod responder;
mod senders;
mod shedding;
mod upload;
mod worker;

#[cfg(test)]
#[cfg(not(target_family = "wasm"))]
mod properties;
#[cfg(test)]
#[cfg(not(target_family = "wasm"))]
mod simulation;
#[cfg(test)]
mod tests;

pub use event::{Event, Next, Step};
pub use observer::{Observer, Unobserved};
pub use offline::{EndedWait, Offline, Outcome, Response};
pub use receipt::{Receipt, receipt_property};
pub use responder::LOG_PROPERTY;
pub use upload::{HOLDER_HEADER, Ticket};
pub use worker::{Environment, Worker};
