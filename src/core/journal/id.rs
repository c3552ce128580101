//! What ties a response to its line in the access log, and to its entry in the journal.

use std::fmt;

use crate::limit::Millis;

const RANDOM_BYTES: usize = 10;

/// Without a journal it is 10 random bytes. With one it says where its entry lies, so that no index is needed:
///
/// ```text
/// the millisecond[6] a number that is its own in that millisecond[4] tail[2], all big-endian
/// ```
///
/// Refusals that share an entry differ only in their tails, which count from 0. A call's tail is random.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestId {
    bytes: [u8; Self::SIZE],
    is_timed: bool,
}

impl RequestId {
    /// The bytes of one that tells its time.
    pub const SIZE: usize = 12;

    /// One for a policy without a journal.
    pub fn random(random: &mut fastrand::Rng) -> Self {
        let mut id = Self::default();
        random.fill(&mut id.bytes);
        id
    }

    /// One that tells its time.
    pub fn timed(time: Millis, number: u32, tail: u16) -> Self {
        let whole = u128::from(time) << 48 | u128::from(number) << 16 | u128::from(tail);
        let [_, _, _, _, bytes @ ..] = whole.to_be_bytes();
        Self::from_bytes(bytes)
    }

    /// The one of which these are the [`Self::bytes`].
    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        let is_timed = true;
        Self { bytes, is_timed }
    }

    /// Reads an id of either kind, in either case, and with or without its `req_`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.strip_prefix("req_").unwrap_or(&text);
        let mut id = Self {
            is_timed: digits.len() == 2 * Self::SIZE,
            ..Self::default()
        };
        let length = id.shown().len();
        hex::decode_to_slice(digits, id.bytes.get_mut(..length)?).ok()?;
        Some(id)
    }

    /// Whether it is of a policy with a journal.
    pub fn is_timed(self) -> bool {
        self.is_timed
    }

    pub fn bytes(self) -> [u8; Self::SIZE] {
        self.bytes
    }

    /// When its request came, or when the first of its entry's refusals was made.
    pub fn time(self) -> Millis {
        let [a, b, c, d, e, f, ..] = self.bytes;
        Millis::from_be_bytes([0, 0, a, b, c, d, e, f])
    }

    /// For a refusal, how many came before it in its entry.
    pub fn tail(self) -> u16 {
        let [.., high, low] = self.bytes;
        u16::from_be_bytes([high, low])
    }

    pub fn with_tail(mut self, tail: u16) -> Self {
        let [.., high, low] = &mut self.bytes;
        [*high, *low] = tail.to_be_bytes();
        self
    }

    /// Appends it as text.
    pub fn write(self, out: &mut String) {
        let (mut digits, shown) = ([0; 2 * Self::SIZE], self.shown());
        let (digits, _) = digits.split_at_mut(2 * shown.len());
        // It has room for exactly these.
        let _ = hex::encode_to_slice(shown, digits);
        out.push_str("req_");
        out.push_str(str::from_utf8(digits).unwrap_or_default());
    }

    fn shown(&self) -> &[u8] {
        if self.is_timed {
            &self.bytes
        } else {
            self.bytes.split_at(RANDOM_BYTES).0
        }
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::with_capacity(4 + 2 * Self::SIZE);
        self.write(&mut text);
        out.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::test;

    #[test]
    fn an_id_tells_its_time_and_is_read_as_people_paste_it() {
        let id = RequestId::timed(0x01a2_b3c4_d5e6, 0xfeed_beef, 7);
        assert_eq!(id.to_string(), "req_01a2b3c4d5e6feedbeef0007");
        assert_eq!((id.time(), id.tail()), (0x01a2_b3c4_d5e6, 7));
        for text in [
            " REQ_01A2B3C4D5E6FEEDBEEF0007\r\n",
            "01a2b3c4d5e6feedbeef0007",
        ] {
            assert_eq!(RequestId::parse(text), Some(id));
        }
        let plain = RequestId::random(&mut fastrand::Rng::with_seed(1)).to_string();
        assert_eq!(plain.len(), 24);
        assert!(!RequestId::parse(&plain).unwrap().is_timed());
        assert_eq!(["", "req_01", "req_ü"].map(RequestId::parse), [None; 3]);
    }
}
