//! Statements and the usage feed. `tests/clients/billing.rs` has them on real proxies.

mod books;
mod feed;
mod serve;
mod simulation;
mod statement;
mod timeline;
