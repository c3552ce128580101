//! What a balance's totals were at a past time.
//!
//! Before a balance first changes on a day, the script notes its totals, and since when they have stood. Totals only
//! grow, so one is also known at any time between two notes that agree on it.

use anyhow::{Context, Result};
use tollgate_core::keyspace;
use tollgate_core::limit::Millis;

use crate::credit::{StoredBalance, read_balance};
use crate::history::{History, parse_history};
use crate::redis_link::Link;

const FIELDS: [&str; 6] = [
    "day_ends",
    "paid",
    "used",
    "forfeited",
    "all_included",
    "expiring",
];

/// All that has left a balance up to some time. A total is `None` if it cannot be known.
#[derive(Clone, Copy)]
pub struct Totals {
    /// What calls have taken of the credit.
    pub used: Option<i64>,
    pub expired: Option<i64>,
    pub from_allowance: Option<i64>,
    /// They come from a checkpoint that spans the time, of which a proxy of 0.3 knows nothing.
    pub is_noted: bool,
}

/// The totals that a balance had for a while.
#[derive(Default)]
struct Checkpoint {
    from: Millis,
    to: Millis,
    used: i64,
    expired: i64,
    from_allowance: i64,
    /// Credit that fell due meanwhile, and when. Only the next change takes it out of the balance.
    due: Vec<(Millis, i64)>,
}

/// A balance's checkpoints in order, with its present totals as the last.
pub struct Past {
    checkpoints: Vec<Checkpoint>,
    /// The balance's history, if that has all that was ever spent.
    whole_history: Option<History>,
    /// Whether Redis holds the balance at all.
    pub exists: bool,
}

impl Past {
    /// From `upgraded_at` on, if that is known, every proxy has made checkpoints.
    pub fn read(link: &mut Link, balance: &str, upgraded_at: Option<Millis>) -> Result<Self> {
        let beside = [keyspace::checkpoints(balance), keyspace::history(balance)];
        let (now, fields, hashes): StoredBalance =
            link.ask(read_balance(balance, &FIELDS, &beside))?;
        let [noted, history] = hashes.try_into().ok().context("Redis's reply is short")?;
        let present = Checkpoint::of_balance(&fields, now)
            .with_context(|| format!("{balance} holds something that is no balance"))?;
        let history = parse_history(&beside[1], history)?;
        let is_whole = sum_before(&history, Millis::MAX) == present.used + present.from_allowance;

        let mut checkpoints = Vec::from_iter(noted.values().filter_map(|it| Checkpoint::parse(it)));
        checkpoints.sort_by_key(|checkpoint| checkpoint.to);
        checkpoints.push(present);
        // A balance's very first checkpoint does not know since when it has stood.
        let first = &mut checkpoints[0];
        if let Some(time) = upgraded_at.filter(|_| first.from == first.to) {
            first.from = first.from.min(time);
        }
        Ok(Self {
            checkpoints,
            whole_history: is_whole.then_some(history),
            exists: fields.iter().any(Option::is_some),
        })
    }

    /// The totals at `time`, or those of now if that is still to come.
    pub fn at(&self, time: Millis) -> Totals {
        let place = self.checkpoints.partition_point(|it| it.to < time);
        let (earlier, later) = (self.checkpoints).split_at(place.min(self.checkpoints.len() - 1));
        let next = &later[0];
        // An open call can keep credit past its expiry and use it, which only later totals show.
        let at_most = later[1..].iter().map(|it| it.expired_by(it.to)).min();
        let expired = (next.expired_by(time)).min(at_most.unwrap_or(i64::MAX));
        if next.from <= time || next.to < time {
            return Totals {
                used: Some(next.used),
                expired: Some(expired),
                from_allowance: Some(next.from_allowance),
                is_noted: true,
            };
        }
        let nothing = Checkpoint::default();
        let last = earlier.last().unwrap_or(&nothing);
        let unchanged = |before: i64, after: i64| (before == after).then_some(after);
        let from_allowance = unchanged(last.from_allowance, next.from_allowance);
        let by_history = || {
            let spent = sum_before(self.whole_history.as_ref()?, time);
            Some((spent - from_allowance?).max(last.used).min(next.used))
        };
        Totals {
            used: unchanged(last.used, next.used).or_else(by_history),
            expired: unchanged(last.expired, expired),
            from_allowance,
            is_noted: false,
        }
    }
}

impl Checkpoint {
    fn parse(text: &str) -> Option<Self> {
        let numbers: Option<Vec<i64>> = text.split(' ').map(|word| word.parse().ok()).collect();
        let [from, to, gone, expired, from_allowance, ref due @ ..] = numbers?[..] else {
            return None;
        };
        let due = due.as_chunks().0.iter();
        Some(Self {
            from: from as Millis,
            to: to as Millis,
            used: gone - expired,
            expired,
            from_allowance,
            due: due.map(|[at, amount]| (*at as Millis, *amount)).collect(),
        })
    }

    /// The present totals, from a balance's [`FIELDS`].
    fn of_balance(fields: &[Option<String>], now: Millis) -> Option<Self> {
        let [day_ends, paid, gone, expired, from_allowance, lots] = fields else {
            return None;
        };
        let number = |field: &Option<String>| field.as_deref().unwrap_or("0").parse::<i64>().ok();
        let mut due = Vec::<(Millis, i64)>::new();
        for lot in lots.as_deref().unwrap_or_default().split_terminator(';') {
            let mut words = lot.split(' ');
            due.push((words.next()?.parse().ok()?, words.next()?.parse().ok()?));
        }
        due.sort_unstable();
        // No more expires than the balance has, beside what holds have kept, which has the time 0.
        let mut left = number(paid)? - number(gone)?;
        for (_, amount) in &mut due {
            *amount = left.clamp(0, (*amount).max(0));
            left -= *amount;
        }
        due.retain(|(time, _)| (1..=now).contains(time));
        Some(Self {
            from: day_ends.as_deref().map_or(Ok(now), str::parse).ok()?,
            to: now,
            used: number(gone)? - number(expired)?,
            expired: number(expired)?,
            from_allowance: number(from_allowance)?,
            due,
        })
    }

    /// Credit that lasts until a period's end expires in that period.
    fn expired_by(&self, time: Millis) -> i64 {
        let due = self.due.iter().filter(|(expires, _)| *expires <= time);
        self.expired + due.map(|(_, amount)| amount).sum::<i64>()
    }
}

fn sum_before(history: &History, time: Millis) -> i64 {
    let hours = history.iter().filter(|(hour, _)| *hour < time);
    hours.fold(0, |sum, (_, used)| sum.saturating_add(*used as i64))
}
