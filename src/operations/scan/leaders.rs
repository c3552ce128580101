//! The first few of a list of any length.

const MOST_KEPT: usize = 20;

/// The items with the highest ranks, and how many there were in all.
pub struct Leaders<T> {
    kept: Vec<(f64, T)>,
    pub total: u64,
}

impl<T> Default for Leaders<T> {
    fn default() -> Self {
        Self {
            kept: Vec::new(),
            total: 0,
        }
    }
}

impl<T> Leaders<T> {
    /// Of two items with one rank, the earlier leads.
    pub(super) fn offer(&mut self, rank: f64, item: T) {
        self.total += 1;
        let place = self.kept.partition_point(|(higher, _)| *higher >= rank);
        self.kept.insert(place, (rank, item));
        self.kept.truncate(MOST_KEPT);
    }

    /// From the highest rank on.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.kept.iter().map(|(_, item)| item)
    }
}
