//! Scans Redis in the background, and keeps the last result for the overview.
//!
//! Only a look at that page starts a scan, so none runs while nobody looks.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tollgate_operations::notices;
use tollgate_operations::scan::{Findings, scan};

use crate::source::{Connection, Source};

/// After a scan, none begins for this long, nor for as long as that one took.
const SHORTEST_REST: Duration = Duration::from_secs(2);
/// A small deployment's scan ends within this, so its overview is never out of date.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// The thread that scans. Its clones are one and the same.
#[derive(Clone)]
pub struct Scanner {
    wanted: SyncSender<()>,
    state: watch::Sender<Scans>,
}

/// What the scans have come to.
#[derive(Clone, Default)]
pub struct Scans {
    /// Those of the last scan that succeeded.
    pub findings: Option<Arc<Findings>>,
    /// Why the last scan failed, if it did.
    pub failure: Option<String>,
    pub is_running: bool,
    last_took: Duration,
    rests_until: Option<Instant>,
}

impl Scanner {
    /// Starts the thread, which does nothing yet.
    pub fn start(source: Source) -> Self {
        let ((wanted, wishes), state) = (sync_channel(1), watch::Sender::default());
        let results = state.clone();
        std::thread::spawn(move || scan_when_wanted(&source, &wishes, &results));
        Self { wanted, state }
    }

    /// Begins a scan if one is due, and gives the latest result.
    pub async fn look(&self) -> Scans {
        let has_begun = self.state.send_if_modified(|scans| {
            let has_rested = scans.rests_until.is_none_or(|end| end <= Instant::now());
            let is_due = !scans.is_running && has_rested && self.wanted.try_send(()).is_ok();
            scans.is_running |= is_due;
            is_due
        });
        if has_begun && self.state.borrow().last_took < LONGEST_WAIT {
            let mut changes = self.state.subscribe();
            let ended = changes.wait_for(|scans| !scans.is_running);
            drop(tokio::time::timeout(LONGEST_WAIT, ended).await);
        }
        self.state.borrow().clone()
    }
}

fn scan_when_wanted(source: &Source, wishes: &Receiver<()>, state: &watch::Sender<Scans>) {
    let mut connection = None;
    for () in wishes {
        let (connection, began) = (
            connection.get_or_insert_with(|| Connection::new(source)),
            Instant::now(),
        );
        let result = connection.run(|policy, link| {
            // On a cluster this can take a command for each hash slot, which is too slow for a page.
            notices::gather(policy, link)?;
            scan(policy, link)
        });
        state.send_modify(|scans| {
            scans.failure = result.as_ref().err().map(|error| format!("{error:#}"));
            scans.findings = result.ok().map(Arc::new).or(scans.findings.take());
            (scans.is_running, scans.last_took) = (false, began.elapsed());
            scans.rests_until = Some(Instant::now() + scans.last_took.max(SHORTEST_REST));
        });
    }
}
