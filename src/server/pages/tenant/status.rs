//! Whether a key works, in a word.

use maud::Markup;
use tollgate_core::limit::Millis;
use tollgate_core::policy::{Block, BlockTarget, KeyRecord};

use crate::pages::look::{Tone, badge};

/// Whether a key, or one secret, works.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Active,
    Blocked,
    Expired,
    Revoked,
}

impl Status {
    /// `blocks` are those of the key's tenant.
    pub fn of(record: &KeyRecord, blocks: &[Block], now: Millis) -> Self {
        match () {
            () if record.revoked => Self::Revoked,
            () if !record.is_valid_at(now) => Self::Expired,
            () if blocks.iter().any(|block| covers(block, &record.id)) => Self::Blocked,
            () => Self::Active,
        }
    }

    /// As a page shows it.
    pub fn badge(self) -> Markup {
        match self {
            Self::Active => badge(Tone::Good, "Active"),
            Self::Blocked => badge(Tone::Bad, "Blocked"),
            Self::Expired => badge(Tone::Plain, "Expired"),
            Self::Revoked => badge(Tone::Plain, "Revoked"),
        }
    }
}

/// Whether a block of the key's tenant holds for this key.
pub fn covers(block: &Block, key: &str) -> bool {
    !matches!(&block.target, BlockTarget::Key { id, .. } if id != key)
}
