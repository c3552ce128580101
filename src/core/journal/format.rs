//! An entry as Redis holds it. This is a stored format: see `docs/storage.md`.
//!
//! It is a member of a sorted set: its id with each bit inverted, so that the newest comes first, and then its
//! fields. A field is a tag, whose two high bits say whether a text and a number follow. So a reader can pass over
//! a tag that it does not know.

use super::id::RequestId;
use crate::llm::{Quantities, Quantity};

const HAS_TEXT: u8 = 0x80;
const HAS_NUMBER: u8 = 0x40;

/// Each is its own tag, from 0. Any other method is the client's own text, and is left out.
const METHODS: [&str; 9] = [
    "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE",
];
pub(super) const STATED: u8 = 0x10;
pub(super) const ESTIMATED: u8 = 0x11;
pub(super) const STATUS: u8 = 0x40;
pub(super) const COUNT: u8 = 0x41;
/// The other quantities follow it, in the order of their discriminants.
pub(super) const FIRST_QUANTITY: u8 = 0x60;
pub(super) const KEY: u8 = 0x80;
pub(super) const PATH: u8 = 0x81;
pub(super) const MODEL: u8 = 0x82;
pub(super) const ATTRIBUTE: u8 = 0x83;
pub(super) const TIER: u8 = 0x84;
pub(super) const CURRENCY: u8 = 0x85;
pub(super) const REFUSED: u8 = 0x86;
pub(super) const LIMIT: u8 = 0x87;
pub(super) const REASON: u8 = 0x88;
pub(super) const COST: u8 = 0xc0;
pub(super) const MONEY: u8 = 0xc1;

/// One call, or like refusals, on the way to Redis.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The name of its sorted set.
    pub list: String,
    pub member: Vec<u8>,
    pub is_refusal: bool,
}

/// One thing that an entry says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    /// As a counter's name spells it.
    Key(&'a str),
    Method(&'static str),
    /// The policy's pattern that matched.
    Path(&'a str),
    /// As a counter's name spells it.
    Model(&'a str),
    /// The name and the value of one that is shown.
    Attribute(&'a str, &'a str),
    Status(u16),
    Used(Quantity, u64),
    Tier(&'a str),
    /// Whether some of a language model's usage was not stated.
    IsEstimated(bool),
    /// Of the amounts of money that follow.
    Currency(&'a str),
    /// A limit's stored name, and what it has billed.
    Cost(&'a str, u64),
    /// The same in millionths.
    Money(&'a str, u64),
    /// The error's code.
    Refused(&'a str),
    /// The stored name of the limit that refused.
    Limit(&'a str),
    Reason(&'a str),
    /// How many refusals it stands for.
    Count(u64),
}

/// Some fields, as they are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Fields(pub Vec<u8>);

impl Entry {
    /// What the member of the entry with this id begins with.
    pub fn place_of(id: RequestId) -> [u8; RequestId::SIZE] {
        id.bytes().map(|byte| !byte)
    }

    /// The id of the entry that this member is.
    pub fn id_of(member: &[u8]) -> Option<RequestId> {
        let place: &[u8; RequestId::SIZE] = member.first_chunk()?;
        Some(RequestId::from_bytes(place.map(|byte| !byte)))
    }

    pub(super) fn member_of(id: RequestId, parts: [&Fields; 3]) -> Vec<u8> {
        let [one, two, three] = parts.map(|part| part.0.as_slice());
        [&Self::place_of(id), one, two, three].concat()
    }
}

impl Fields {
    pub fn method(&mut self, method: &[u8]) {
        let tag = METHODS.iter().position(|name| name.as_bytes() == method);
        self.0.extend(tag.map(|tag| tag as u8));
    }

    pub fn flag(&mut self, tag: u8) {
        self.0.push(tag);
    }

    #[inline(never)]
    pub fn number(&mut self, tag: u8, number: u64) {
        self.0.push(tag);
        self.digits(number);
    }

    /// An empty text is left out.
    #[inline(never)]
    pub fn text(&mut self, tag: u8, text: &str) {
        if !text.is_empty() {
            self.number(tag, text.len() as u64);
            self.0.extend_from_slice(text.as_bytes());
        }
    }

    pub fn amount(&mut self, tag: u8, name: &str, amount: u64) {
        self.text(tag, name);
        self.digits(amount);
    }

    /// LEB128: seven bits in each byte, the lowest first, and the high bit set in all but the last.
    fn digits(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }
}

/// The id and the fields of a stored entry. `None` if it is none.
pub fn read_entry(member: &[u8]) -> Option<(RequestId, Vec<Field<'_>>)> {
    let (id, mut rest) = (Entry::id_of(member)?, member.get(RequestId::SIZE..)?);
    let mut fields = Vec::new();
    while let Some(&tag) = rest.split_off_first() {
        let (mut text, mut number) = ("", 0);
        if tag & HAS_TEXT != 0 {
            let length = read_number(&mut rest)?.try_into().ok()?;
            text = str::from_utf8(rest.split_off(..length)?).ok()?;
        }
        if tag & HAS_NUMBER != 0 {
            number = read_number(&mut rest)?;
        }
        fields.extend(field(tag, text, number));
    }
    Some((id, fields))
}

fn field(tag: u8, text: &str, number: u64) -> Option<Field<'_>> {
    Some(match tag {
        STATED | ESTIMATED => Field::IsEstimated(tag == ESTIMATED),
        STATUS => Field::Status(number.try_into().ok()?),
        COUNT => Field::Count(number),
        KEY => Field::Key(text),
        PATH => Field::Path(text),
        MODEL => Field::Model(text),
        ATTRIBUTE => text
            .split_once('=')
            .map(|(name, value)| Field::Attribute(name, value))?,
        TIER => Field::Tier(text),
        CURRENCY => Field::Currency(text),
        REFUSED => Field::Refused(text),
        LIMIT => Field::Limit(text),
        REASON => Field::Reason(text),
        COST => Field::Cost(text, number),
        MONEY => Field::Money(text, number),
        FIRST_QUANTITY..HAS_TEXT => {
            let mut quantities = Quantities::ALL;
            Field::Used(quantities.nth((tag - FIRST_QUANTITY).into())?, number)
        }
        _ => Field::Method(METHODS.get(usize::from(tag))?),
    })
}

fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::test;

    #[test]
    fn an_entry_of_version_4_is_read_whole_and_an_unknown_field_is_passed_over() {
        let member = b"\xfe\x5d\x4c\x3b\x2a\x19\xff\xff\xff\xfe\xff\xfd\x80\x03app\x01\x82\x05large\
            \xff\x01?\x05\x60\xac\x06\x69\x5f\x76\x01\x10\x85\x03USD\xc1\x06budget\x95\x1e\x40\xc8\x01";
        let (id, fields) = read_entry(member).unwrap();
        assert_eq!(id, RequestId::timed(0x01a2_b3c4_d5e6, 1, 2));
        let expected = [
            Field::Key("app"),
            Field::Method("POST"),
            Field::Model("large"),
            Field::Used(Quantity::Input, 812),
            Field::Used(Quantity::Output, 95),
            Field::Used(Quantity::OtherTool, 1),
            Field::IsEstimated(false),
            Field::Currency("USD"),
            Field::Money("budget", 3861),
            Field::Status(200),
        ];
        assert_eq!(fields, expected);
        assert_eq!(read_entry(&member[..member.len() - 1]), None);
    }
}
