//! Real clients against real Envoy: the retry helpers of `examples/clients/`, and gRPC.
//! `make test-clients` installs and builds what they need.

#[path = "../support/mod.rs"]
mod support;

mod admin_api;
mod billing;
mod grpc;
mod mcp;
mod retry_helpers;
mod sdks;
