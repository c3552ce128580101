//! The flags of `tollgate serve` for the usage feed.

use anyhow::{Result, ensure};
use tollgate_core::limit::{HOUR, Millis, SECOND};
use tollgate_operations::feed::{Feed, LONGEST_INTERVAL};
use tollgate_operations::time;

#[derive(clap::Args)]
pub struct FeedFlags {
    /// Post what the histories grow by here, as CloudEvents signed with TOLLGATE_WEBHOOK_SECRET
    #[arg(long, value_name = "URL")]
    usage_webhook: Option<String>,
    /// How often, from 1s to 1h
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = interval, requires = "usage_webhook")]
    usage_every: Millis,
    /// The first hour to send, as in 2027-01-01 [default: the one in which the feed first ran]
    #[arg(long, value_name = "TIME", value_parser = first_hour, requires = "usage_webhook")]
    usage_from: Option<Millis>,
}

impl FeedFlags {
    /// The receiver's address and the feed, if there is to be one.
    pub fn settings(&self) -> Option<(String, Feed)> {
        let feed = Feed::new(self.usage_every, self.usage_from);
        Some((self.usage_webhook.clone()?, feed))
    }
}

fn interval(text: &str) -> Result<Millis> {
    let interval = time::duration(text)?;
    let is_allowed = (SECOND..=LONGEST_INTERVAL).contains(&interval);
    ensure!(is_allowed, "expected a duration from 1s to 1h");
    Ok(interval)
}

fn first_hour(text: &str) -> Result<Millis> {
    let time = time::time(text)?;
    // Some zones' hours begin at a half or a quarter of UTC's.
    let cause = "history is kept by the hour, and that is not the start of one";
    ensure!(time % (HOUR / 4) == 0, cause);
    Ok(time)
}
