//! Where windows begin and end.

use std::num::NonZeroU64;
use std::ops::Range;

use super::calendar::{Calendar, Period};
use super::units::{DAY, HOUR, Millis};
use super::zone::Zone;

/// The stretch of time that a limit counts over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Window {
    /// This many milliseconds, counted from the Unix epoch.
    Every(NonZeroU64),
    /// The UTC calendar's month, which needs no time zone database.
    Month,
    Calendar(Calendar),
}

impl Window {
    /// The window that `time` lies in.
    pub fn around(self, time: Millis) -> Range<Millis> {
        match self {
            Self::Every(length) => {
                let start = time - time % length;
                start..start + length.get()
            }
            Self::Calendar(calendar) => calendar.around(time),
            Self::Month => {
                let day = time / DAY;
                // No month is longer than 31 days, so this guess is never too late.
                let mut month = day / 31;
                while first_day(month + 1) <= day {
                    month += ((day - first_day(month + 1)) / 31).max(1);
                }
                first_day(month) * DAY..first_day(month + 1) * DAY
            }
        }
    }

    /// When the hour began that `time` lies in. Some zones' hours begin at :15 or :30 of UTC's.
    pub fn hour_start(self, time: Millis) -> Millis {
        match self {
            Self::Calendar(calendar) => calendar.zone.hour_start(time),
            Self::Every(_) | Self::Month => time - time % HOUR,
        }
    }

    /// Its zone, if it is a month.
    pub fn zone_of_month(self) -> Option<Zone> {
        match self {
            Self::Month => Some(Zone::UTC),
            Self::Calendar(Calendar {
                period: Period::Month { .. },
                zone,
            }) => Some(zone),
            _ => None,
        }
    }

    /// The length of the window that `time` lies in.
    pub fn length_at(self, time: Millis) -> Millis {
        let window = self.around(time);
        window.end - window.start
    }
}

/// The day on which a month begins, both counted from January 1970.
fn first_day(month: u64) -> u64 {
    // Years that begin in March have their leap day last.
    let since_march_of_year_0 = month + 1969 * 12 + 10;
    let (year, month) = (since_march_of_year_0 / 12, since_march_of_year_0 % 12);
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - 719_468
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::test;

    #[test]
    fn months_follow_the_calendar_for_four_centuries() {
        let mut start = 0;
        for year in 1970..2402 {
            let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            for days in [
                31,
                28 + u64::from(leap),
                31,
                30,
                31,
                30,
                31,
                31,
                30,
                31,
                30,
                31,
            ] {
                let end = start + days * DAY;
                assert_eq!(Window::Month.around(start), start..end);
                assert_eq!(Window::Month.around(end - 1), start..end);
                start = end;
            }
        }
    }

    #[test]
    fn the_last_millisecond_of_a_minute_is_not_in_the_next() {
        let minute = Window::Every(NonZeroU64::new(60_000).unwrap());
        assert_eq!(minute.around(119_999), 60_000..120_000);
        assert_eq!(minute.around(120_000), 120_000..180_000);
    }
}
