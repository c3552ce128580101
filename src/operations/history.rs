//! One counter's history, as Redis holds it.

use anyhow::{Context, Result};
use tollgate_core::limit::{HOUR, Millis};

use crate::redis_link::{Link, command};

/// Each hour with any use, by its start and in order, with what was used in it.
pub type History = Vec<(Millis, u64)>;

/// The histories with these names.
pub fn read_histories(link: &mut Link, names: &[String]) -> Result<Vec<History>> {
    let hashes: Vec<Vec<(String, String)>> =
        link.run(names.iter().map(|name| command("HGETALL", name)))?;
    let hashes = names.iter().zip(hashes);
    hashes
        .map(|(name, fields)| parse_history(name, fields))
        .collect()
}

/// Only these hours of the same, given by their starts.
pub fn read_hours(link: &mut Link, names: &[String], hours: &[Millis]) -> Result<Vec<History>> {
    let fields = Vec::from_iter(
        hours
            .iter()
            .map(|it| (*it as f64 / HOUR as f64).to_string()),
    );
    let values: Vec<Vec<Option<String>>> =
        link.run(names.iter().map(|name| command("HMGET", (name, &fields))))?;
    let read = |(name, values): (&String, Vec<Option<String>>)| {
        let pairs = fields.iter().zip(values);
        parse_history(
            name,
            pairs.filter_map(|(hour, used)| used.map(|used| (hour.clone(), used))),
        )
    };
    names.iter().zip(values).map(read).collect()
}

/// The history that has these fields.
pub fn parse_history(
    name: &str,
    fields: impl IntoIterator<Item = (String, String)>,
) -> Result<History> {
    let mut history = History::new();
    for (hour, used) in fields {
        let parsed = start_of(&hour).zip(used.parse::<i64>().ok());
        let (hour, used) =
            parsed.with_context(|| format!("{name} holds something that is no history"))?;
        history.extend((used > 0).then_some((hour, used as u64)));
    }
    history.sort_unstable();
    Ok(history)
}

/// When the hour begins that a history's field stands for.
pub fn start_of(hour: &str) -> Option<Millis> {
    // Some zones' hours begin at a half or a quarter of UTC's.
    Some((hour.parse::<f64>().ok()? * HOUR as f64) as Millis)
}
