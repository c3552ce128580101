//! Keeps the index of histories whole, since no page may scan for what proxies of 0.3 have left out of it.

use std::time::Duration;

use tollgate_operations::export::index_old_histories;

use crate::source::{Connection, Source};

const PAUSE: Duration = Duration::from_secs(120);

/// Starts a thread that works for as long as the process runs.
pub fn start(source: Source) {
    std::thread::spawn(move || {
        let (mut connection, mut is_first) = (Connection::new(&source), true);
        loop {
            match connection.run(|policy, link| index_old_histories(policy, link, is_first)) {
                Ok(()) => is_first = false,
                Err(error) => {
                    log::warn!("the histories of release 0.3 were not indexed: {error:#}")
                }
            }
            std::thread::sleep(PAUSE);
        }
    });
}
