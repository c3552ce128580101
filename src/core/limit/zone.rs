//! Time zones, whose rules are compiled in.

use std::hash::{Hash, Hasher};
use std::io::Read;
use std::sync::{Mutex, PoisonError};

use flate2::bufread::DeflateDecoder;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::units::{HOUR, Millis};

/// Written by `build.rs`: each zone's name and its rules, each behind its length in two bytes, all deflated.
const PACKED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/zones"));

/// A zone of the IANA time zone database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone(pub(super) &'static TimeZone);

impl Zone {
    pub const UTC: Self = {
        static UTC: TimeZone = TimeZone::UTC;
        Self(&UTC)
    };

    /// The zone called `name`, in any case.
    pub fn named(name: &str) -> Option<Self> {
        // Each zone is kept for good, so that a `Rate` stays a plain value. There are about 600.
        static LOADED: Mutex<Vec<&'static TimeZone>> = Mutex::new(Vec::new());
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let is_it = |known: &str| known.eq_ignore_ascii_case(name);
        if is_it("UTC") {
            return Some(Self::UTC);
        }
        if let Some(known) = loaded
            .iter()
            .find(|known| known.iana_name().is_some_and(is_it))
        {
            return Some(Self(known));
        }
        let (name, rules) = all_zones().find(|(known, _)| is_it(known))?;
        let zone = Box::leak(Box::new(TimeZone::tzif(&name, &rules).ok()?));
        loaded.push(zone);
        Some(Self(zone))
    }

    /// When the hour of this zone's clocks began that `time` lies in.
    pub fn hour_start(self, time: Millis) -> Millis {
        time.saturating_sub(self.on_its_clocks(time) % HOUR)
    }

    /// The time at which UTC's clocks read what this zone's do at `time`.
    pub fn on_its_clocks(self, time: Millis) -> Millis {
        let offset = i64::try_from(time)
            .ok()
            .and_then(|time| Timestamp::from_millisecond(time).ok())
            .map_or(0, |moment| self.0.to_offset(moment).seconds());
        time.saturating_add_signed(i64::from(offset) * 1000)
    }

    /// As in `Europe/Berlin`.
    pub fn name(self) -> &'static str {
        self.0.iana_name().unwrap_or_default()
    }

    /// Every zone's name.
    pub fn names() -> Vec<String> {
        all_zones().map(|(name, _)| name).collect()
    }
}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iana_name().hash(hasher);
    }
}

fn all_zones() -> impl Iterator<Item = (String, Vec<u8>)> {
    let mut source = DeflateDecoder::new(PACKED);
    let mut next_part = move || {
        let mut length = [0; 2];
        source.read_exact(&mut length).ok()?;
        let mut part = vec![0; u16::from_le_bytes(length).into()];
        source.read_exact(&mut part).ok().map(|()| part)
    };
    std::iter::from_fn(move || Some((String::from_utf8(next_part()?).ok()?, next_part()?)))
}
