//! The built module in real Envoy with real Redis, one file for each topic.

#[path = "../support/mod.rs"]
mod support;

mod algorithms;
mod booking;
mod cluster;
mod concurrency;
mod costs;
mod directory;
mod faults;
mod identity;
mod istio;
mod lua;
mod observability;
mod odd_input;
mod platform;
mod protocols;
mod replies;
mod secured;
mod updates;
