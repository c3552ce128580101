//! Days, weeks, months and years as a customer's own calendar has them.

use std::ops::Range;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};

use super::units::{DAY, Millis};
use super::zone::Zone;

/// A window that follows a calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Calendar {
    pub period: Period,
    pub zone: Zone,
}

/// The part of a calendar that one window covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    Day,
    /// From Monday.
    Week,
    /// From this day of the month, or from the last day of a month that is shorter.
    Month {
        first_day: u8,
    },
    Year,
}

impl Calendar {
    /// The window that `time` lies in.
    pub fn around(self, time: Millis) -> Range<Millis> {
        // The calendar ends with the year 9999, and only a broken clock gets near that.
        self.try_around(time)
            .unwrap_or(time - time % DAY..time - time % DAY + DAY)
    }

    fn try_around(self, time: Millis) -> Option<Range<Millis>> {
        let moment = Timestamp::from_millisecond(time.try_into().ok()?).ok()?;
        let today = self.zone.0.to_datetime(moment).date();
        let edge = |offset| self.first_moment(self.period.first_day(today, offset)?);
        // A billing day can be later in this month, and where clocks go back across midnight,
        // yesterday's date returns for an hour.
        let (start, end) = (edge(0)?, edge(1)?);
        if time < start {
            Some(edge(-1)?..start)
        } else if time >= end {
            Some(end..edge(2)?)
        } else {
            Some(start..end)
        }
    }

    /// Midnight, or where daylight saving skips it, the moment that the day begins.
    fn first_moment(self, day: Date) -> Option<Millis> {
        let moment = self.zone.0.to_timestamp(day.at(0, 0, 0, 0)).ok()?;
        Some(moment.as_millisecond().try_into().unwrap_or(0))
    }
}

impl Zone {
    /// The day of this zone that `time` lies in.
    pub fn day_around(self, time: Millis) -> Range<Millis> {
        // A calendar takes thousands of instructions.
        if self == Self::UTC {
            return time - time % DAY..time - time % DAY + DAY;
        }
        let (period, zone) = (Period::Day, self);
        Calendar { period, zone }.around(time)
    }
}

impl Period {
    /// The day that begins the window of the day, week, month or year `offset` after today's.
    fn first_day(self, today: Date, offset: i32) -> Option<Date> {
        let after = |first: Date, span| first.checked_add::<jiff::Span>(span).ok();
        match self {
            Self::Day => after(today, offset.days()),
            Self::Week => {
                let since_monday = i32::from(today.weekday().to_monday_zero_offset());
                after(today, (7 * offset - since_monday).days())
            }
            Self::Month { first_day } => {
                let month = after(today.first_of_month(), offset.months())?;
                Date::new(
                    month.year(),
                    month.month(),
                    month.days_in_month().min(first_day as i8),
                )
                .ok()
            }
            Self::Year => after(today.first_of_year(), offset.years()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::test;

    fn at(text: &str) -> Millis {
        text.parse::<Timestamp>().unwrap().as_millisecond() as Millis
    }

    #[test]
    fn windows_begin_at_local_midnight() {
        let month = |first_day| Period::Month { first_day };
        for (period, zone, start, end) in [
            // Days of 23 and 25 hours.
            (
                Period::Day,
                "Europe/Berlin",
                "2027-03-27T23:00Z",
                "2027-03-28T22:00Z",
            ),
            (
                Period::Day,
                "europe/berlin",
                "2027-10-30T22:00Z",
                "2027-10-31T23:00Z",
            ),
            // Santiago skips a midnight, and Havana has one twice.
            (
                Period::Day,
                "America/Santiago",
                "2024-09-08T04:00Z",
                "2024-09-09T03:00Z",
            ),
            (
                Period::Day,
                "America/Havana",
                "2024-11-03T04:00Z",
                "2024-11-04T05:00Z",
            ),
            (
                Period::Week,
                "Asia/Kathmandu",
                "2026-12-27T18:15Z",
                "2027-01-03T18:15Z",
            ),
            (
                Period::Year,
                "Pacific/Auckland",
                "2026-12-31T11:00Z",
                "2027-12-31T11:00Z",
            ),
            (
                month(1),
                "America/New_York",
                "2027-03-01T05:00Z",
                "2027-04-01T04:00Z",
            ),
            (month(15), "UTC", "2026-12-15T00:00Z", "2027-01-15T00:00Z"),
            (month(31), "UTC", "2027-01-31T00:00Z", "2027-02-28T00:00Z"),
            (month(31), "UTC", "2028-02-29T00:00Z", "2028-03-31T00:00Z"),
        ] {
            let calendar = Calendar {
                period,
                zone: Zone::named(zone).unwrap(),
            };
            for time in [at(start), at(start).midpoint(at(end)), at(end) - 1] {
                assert_eq!(calendar.around(time), at(start)..at(end), "{zone} {start}");
            }
        }
    }

    #[test]
    fn days_leave_no_gap_where_clocks_go_back_across_midnight() {
        let calendar = Calendar {
            period: Period::Day,
            zone: Zone::named("America/St_Johns").unwrap(),
        };
        let start = at("2010-11-06T12:00Z");
        for time in (start..start + 2 * DAY).step_by(600_000) {
            let window = calendar.around(time);
            assert!(window.contains(&time) && calendar.around(window.end).start == window.end);
        }
    }
}
