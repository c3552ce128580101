//! A tenant's billing periods, by the days that it has had.

use std::ops::Range;

use anyhow::Result;
use tollgate_core::limit::{Millis, Zone};

use super::Month;

/// When one tenant's periods begin.
pub struct BillingDays {
    /// Until when it had which day, from the oldest on.
    pub former: Vec<(Millis, u8)>,
    pub present: u8,
    pub zone: Zone,
}

impl BillingDays {
    /// When this month's period begins, and by which billing day.
    pub fn start(&self, month: Month) -> Result<(Millis, u8)> {
        let mut days = (self.former.iter().map(|(_, day)| *day)).chain([self.present]);
        let first_day = days.next().unwrap_or(self.present);
        let mut start = (month.start(first_day, self.zone)?, first_day);
        for ((moved_at, _), day) in self.former.iter().zip(days) {
            // A move changes neither a start that has passed, nor any start to one that has.
            let moved = month.start(day, self.zone)?;
            if start.0.min(moved) > *moved_at {
                start = (moved, day);
            }
        }
        Ok(start)
    }

    pub fn period(&self, month: Month) -> Result<Range<Millis>> {
        Ok(self.start(month)?.0..self.start(month.next())?.0)
    }

    /// The month whose period `time` lies in.
    pub fn month_around(&self, time: Millis) -> Result<Month> {
        let month = Month::in_utc(time)?;
        let period = self.period(month)?;
        Ok(match time {
            _ if time < period.start => month.previous(),
            _ if time >= period.end => month.next(),
            _ => month,
        })
    }
}
