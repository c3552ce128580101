//! What Envoy loads: the filter, the holder and the bridge. Only this crate knows proxy-wasm.

#![cfg(target_os = "wasi")]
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

mod allocator;
mod bridge;
mod callouts;
mod envoy;
mod filter;
mod holder;
mod metrics;
mod nearby;
mod notes;
mod queue;
mod root;
mod runtime;
mod steps;
mod timer;
mod waker;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    holder::leave_release_on_panic();
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
