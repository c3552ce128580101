//! Billing periods, each named for the month in which it begins.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Serialize, Serializer};
use tollgate_core::limit::{Calendar, DAY, Millis, Period, Zone};

/// A month of a year, written as in `2027-01`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(Date);

impl Month {
    /// The month before.
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1.month()))
    }

    /// The month after.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1.month()))
    }

    /// The one that `time` lies in by UTC's calendar.
    pub(super) fn in_utc(time: Millis) -> Result<Self> {
        let moment = Timestamp::from_millisecond(time as i64)?.to_zoned(TimeZone::UTC);
        Ok(Self(moment.date().first_of_month()))
    }

    /// When a period begins in it.
    pub(super) fn start(self, first_day: u8, zone: Zone) -> Result<Millis> {
        let start = self.0.to_zoned(TimeZone::UTC)?.timestamp().as_millisecond() as Millis;
        let day = first_day.min(self.0.days_in_month() as u8);
        // Two days on, the period has begun in every zone.
        let within = start + (Millis::from(day) + 1) * DAY;
        let period = Period::Month { first_day };
        Ok(Calendar { period, zone }.around(within).start)
    }
}

impl FromStr for Month {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORMS: [&str; 6] = ["%Y-%m", "%Y/%m", "%m/%Y", "%m.%Y", "%b %Y", "%B %Y"];
        let read = |form| Date::strptime(format!("%d {form}"), format!("1 {}", text.trim())).ok();
        let mut months = FORMS.into_iter().filter_map(read);
        let month = months.find(|month| (1971..=9997).contains(&month.year()));
        month.map(Self).context("expected a month, as in 2027-01")
    }
}

impl fmt::Display for Month {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%Y-%m").fmt(out)
    }
}

impl Serialize for Month {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
