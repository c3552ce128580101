//! The only code that knows proxy-wasm.

mod bridge;
mod callouts;
mod envoy;
mod filter;
mod holder;
mod metrics;
mod queue;
mod root;
mod runtime;
mod steps;
mod waker;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
