//! The command and the module, in one program of tests, so that their support is built once.

mod command;
mod envoy;
mod support;
