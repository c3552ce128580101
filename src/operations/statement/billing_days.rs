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
        for (until, day) in &self.former {
            let start = month.start(*day, self.zone)?;
            if start <= *until {
                return Ok((start, *day));
            }
        }
        Ok((month.start(self.present, self.zone)?, self.present))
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
