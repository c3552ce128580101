//! The built module in real Envoy with real Redis, one file for each topic.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod algorithms;
mod backup;
mod bodies;
mod booking;
mod cluster;
mod concurrency;
mod costs;
mod credit;
mod directory;
mod distance;
mod doctor;
mod faults;
mod host_calls;
mod identity;
mod incidents;
mod isolation;
mod kubernetes;
mod ledger;
mod lines;
mod llm;
mod load;
mod lua;
mod notices;
mod observability;
mod odd_input;
mod platform;
mod prepay;
mod protocols;
mod proxied;
mod races;
mod renaming;
mod replay;
mod replies;
mod reruns;
mod rules;
mod secured;
mod sentinel;
mod streams;
mod uncounted;
mod updates;
mod upgrade;
