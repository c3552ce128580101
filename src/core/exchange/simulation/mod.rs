//! Many exchanges on several workers, against either store, in virtual time.
//!
//! `world` plays the clients, the upstream and the network, and `envoy` the way to the bridge. The
//! other files each check some of `docs/guarantees.md` on it.

mod credit;
mod envoy;
mod guarantees;
mod half_written;
mod isolation;
mod journal;
mod leases;
mod ledger;
mod lines;
mod prepay;
mod redis;
mod terms;
mod traffic;
mod waiting;
mod world;
