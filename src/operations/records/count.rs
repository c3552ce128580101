//! Counts a tenant's keys for a change that depends on their number.

use anyhow::Result;

use super::change::Change;
use super::directory::RedisDirectory;
use super::index::{ENTRIES_AT_ONCE, List, Range, split_entry};

impl RedisDirectory<'_> {
    /// How many keys the change's tenant has, though no more than `most` are counted. If they are fewer,
    /// the change relies on no secret's coming or going.
    pub(crate) fn count_keys(&mut self, change: &mut Change, most: usize) -> Result<usize> {
        let (list, mut entries) = (List::KeysOf(&change.tenant), Vec::<String>::new());
        self.freshen(&[list])?;
        loop {
            let rest = Range::after(entries.last().map_or("", String::as_str));
            let more = self
                .read_indexes(&[(list, vec![rest])], ENTRIES_AT_ONCE)?
                .concat();
            let is_last = more.len() < ENTRIES_AT_ONCE;
            entries.extend(more);
            let is_same_key =
                |one: &String, other: &String| split_entry(one).0 == split_entry(other).0;
            let count = entries.chunk_by(is_same_key).count();
            if count >= most {
                return Ok(most);
            }
            if is_last {
                change.all_entries = Some(entries);
                return Ok(count);
            }
        }
    }
}
