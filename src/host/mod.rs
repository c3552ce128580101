//! The only code that knows proxy-wasm.

mod bell;
mod bridge;
mod envoy;
mod exchange;
mod filter;
mod metrics;
mod response;
mod root;
mod uplink;
mod worker;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
