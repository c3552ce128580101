//! The journal's entries in the outbox. They have room of their own there, and give way when Redis has little.
//!
//! To look at Redis's memory costs the script as much as several entries do. So one look lets a worker send a
//! few hundred entries to that server, and is renewed after a second.

use std::collections::VecDeque;
use std::mem;

use crate::journal::{Entry, Shortage};
use crate::limit::{Millis, SECOND};
use crate::policy::JournalSettings;
use crate::store::clocks::Uptime;
use crate::store::interface::Report;

/// What calls may take, which is room for about 70,000, and what refusals may.
const MAX_BYTES: [usize; 2] = [16 << 20, 2 << 20];
/// What an entry takes here besides its own bytes. It takes about as much in Redis.
const BYTES_PER_ENTRY: usize = 100;
/// Bounds how long the entries in one call hold Redis.
pub(super) const MAX_ENTRIES_PER_CALL: usize = 256;
/// What one look at a server's memory allows.
const BYTES_PER_LOOK: usize = 128 << 10;
const LOOK_HOLDS_FOR: Millis = SECOND;

/// The entries of one settlement.
pub struct Entries {
    pub entries: Vec<Entry>,
    pub settings: JournalSettings,
    /// The script must look at Redis's memory before it writes them.
    pub needs_look: bool,
    server: usize,
}

/// What the script has not written of them.
#[derive(Clone, Copy, Default)]
pub struct Unwritten {
    pub count: u16,
    pub is_for_memory: bool,
}

/// Accounts for one worker's entries, from their arrival until Redis has them.
pub(super) struct EntryBudget {
    settings: JournalSettings,
    /// Of calls, and of refusals.
    bytes: [usize; 2],
    /// By the server's number.
    looks: Vec<Look>,
    /// By the shortage, and not yet reported.
    dropped: [u64; Shortage::ALL.len()],
}

/// What the last look at a server's memory has shown.
#[derive(Clone, Copy, Default)]
struct Look {
    holds_until: Millis,
    is_short: bool,
    bytes_left: usize,
    is_being_renewed: bool,
}

impl EntryBudget {
    pub fn new(settings: JournalSettings) -> Self {
        Self {
            settings,
            bytes: [0; 2],
            looks: Vec::new(),
            dropped: Default::default(),
        }
    }

    /// Makes room for an entry that is for this server, or counts it as dropped.
    pub fn admit(&mut self, entry: &Entry, server: usize, now: Uptime) -> bool {
        let is_short = |look: &Look| look.is_short && now.0 < look.holds_until;
        if self.looks.get(server).is_some_and(is_short) {
            self.count(1, Shortage::Memory);
            return false;
        }
        let [for_calls, for_refusals] = MAX_BYTES;
        let most = match entry.is_refusal {
            true => for_refusals,
            false => for_calls,
        };
        let has_room = *self.bytes_like(entry) + bytes_of(entry) <= most;
        match has_room {
            true => *self.bytes_like(entry) += bytes_of(entry),
            false => self.count(1, Shortage::Backlog),
        }
        has_room
    }

    /// Takes the oldest of those that wait, for a call that has `room` for this many more.
    pub fn take(
        &mut self,
        waiting: &mut VecDeque<Entry>,
        room: &mut usize,
        server: usize,
        now: Uptime,
    ) -> Option<Entries> {
        let count = waiting.len().min(*room).min(MAX_ENTRIES_PER_CALL);
        if count == 0 {
            return None;
        }
        *room -= count;
        let entries: Vec<_> = (0..count).filter_map(|_| waiting.pop_front()).collect();
        if self.looks.len() <= server {
            self.looks.resize(server + 1, Look::default());
        }
        let look = self.looks.get_mut(server)?;
        let size = entries.iter().map(bytes_of).sum();
        look.bytes_left = look.bytes_left.saturating_sub(size);
        // One settlement renews the look while some bytes are left, lest all those of a call to a cluster must.
        let is_due = now.0 >= look.holds_until || look.bytes_left < BYTES_PER_LOOK / 2;
        let needs_look =
            look.bytes_left == 0 || is_due && !mem::replace(&mut look.is_being_renewed, true);
        Some(Entries {
            entries,
            settings: self.settings,
            needs_look,
            server,
        })
    }

    /// The script has run with these. If that `was_repeated`, it may have passed over them, and over its look.
    pub fn confirm(
        &mut self,
        sent: Entries,
        unwritten: Unwritten,
        was_repeated: bool,
        now: Uptime,
    ) {
        let is_short = unwritten.is_for_memory;
        if let Some(look) = self.looks.get_mut(sent.server).filter(|_| sent.needs_look) {
            *look = Look {
                holds_until: now.0 + LOOK_HOLDS_FOR,
                is_short,
                bytes_left: if is_short || was_repeated {
                    0
                } else {
                    BYTES_PER_LOOK
                },
                is_being_renewed: false,
            };
        }
        let why = match is_short {
            true => Shortage::Memory,
            false => Shortage::Error,
        };
        self.count(unwritten.count.into(), why);
        for entry in &sent.entries {
            *self.bytes_like(entry) -= bytes_of(entry);
        }
    }

    /// Redis has not run the script with these, perhaps for want of memory. They wait again.
    pub fn put_back(&mut self, sent: Entries, waiting: &mut VecDeque<Entry>) {
        if let Some(look) = self.looks.get_mut(sent.server) {
            look.bytes_left = 0;
        }
        for entry in sent.entries.into_iter().rev() {
            waiting.push_front(entry);
        }
    }

    /// Forgets one that will not be sent again.
    pub fn give_up(&mut self, entry: &Entry) {
        *self.bytes_like(entry) -= bytes_of(entry);
        self.count(1, Shortage::Backlog);
    }

    /// Whether all that it has dropped has been reported.
    pub fn has_told_all(&self) -> bool {
        self.dropped == [0; Shortage::ALL.len()]
    }

    pub fn next_report(&mut self) -> Option<Report> {
        let mut counts = self.dropped.iter_mut().zip(Shortage::ALL);
        let (count, why) = counts.find(|(count, _)| **count > 0)?;
        Some(Report::Dropped(mem::take(count), why))
    }

    fn count(&mut self, entries: u64, why: Shortage) {
        if let Some(count) = self.dropped.get_mut(why as usize) {
            *count += entries;
        }
    }

    fn bytes_like(&mut self, entry: &Entry) -> &mut usize {
        let [of_calls, of_refusals] = &mut self.bytes;
        match entry.is_refusal {
            true => of_refusals,
            false => of_calls,
        }
    }
}

pub(super) fn bytes_of(entry: &Entry) -> usize {
    BYTES_PER_ENTRY + entry.list.len() + entry.member.len()
}
