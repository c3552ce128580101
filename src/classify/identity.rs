//! Who is calling: the attributes of one request.

use std::net::IpAddr;

use ipnet::Ipv6Net;
use percent_encoding::percent_decode;

use super::credential::{self, Scheme};
use super::readings::Readings;
use super::request::{Connection, Headers};
use crate::policy::{Account, Attribute, Code, Digest, Policy, Source};

pub const MAX_ATTRIBUTE_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The key itself goes no further than [`Identity::read`].
    pub key: Option<Digest>,
    pub account: Option<Account>,
    /// The whole address, where the `address` attribute is masked.
    pub ip: Option<IpAddr>,
    values: Vec<(Attribute, Vec<u8>)>,
}

impl Identity {
    /// Reads all that it can, and names a fault if there is one: an exempt request passes anyway.
    pub(super) fn read(
        policy: &Policy,
        headers: &Headers,
        readings: &Readings,
        connection: &impl Connection,
    ) -> (Self, Option<Code>) {
        let reader = Reader { headers, readings, connection };
        let mut identity = Self::default();
        let mut fault = None;
        for (attribute, _, sources) in policy.attributes.iter() {
            let outcome = match attribute {
                Attribute::KEY => reader.key(sources).map(|key| identity.key = key),
                _ if policy.directory.is_some() && attribute.is_from_directory() => Ok(()),
                _ => reader.first(sources).map(|value| identity.values.extend(value.map(|value| (attribute, value)))),
            };
            fault = fault.or(outcome.err());
        }
        if policy.reads_address
            && let Some(ip) = connection.address()
        {
            identity.set_address(policy, ip);
        }
        (identity, fault)
    }

    /// An attribute's value. For `key` that is its record's id, never the secret.
    pub fn text(&self, attribute: Attribute) -> Option<&[u8]> {
        match (&self.account, attribute) {
            (Some(account), Attribute::KEY) => Some(account.key.id.as_bytes()),
            (Some(account), Attribute::TENANT) => Some(account.key.tenant.as_bytes()),
            (Some(account), Attribute::PLAN) => Some(account.tenant.as_ref()?.plan.as_ref()?.as_bytes()),
            _ => self.values.iter().find(|(known, _)| *known == attribute).map(|(_, value)| value.as_slice()),
        }
    }

    pub fn set(&mut self, attribute: Attribute, value: Vec<u8>) {
        self.values.retain(|(known, _)| *known != attribute);
        self.values.push((attribute, value));
    }

    pub fn set_address(&mut self, policy: &Policy, ip: IpAddr) {
        let ip = ip.to_canonical();
        let masked = match ip {
            IpAddr::V4(_) => ip,
            IpAddr::V6(v6) => Ipv6Net::new(v6, policy.ipv6_prefix).map_or(ip, |network| network.network().into()),
        };
        self.ip = Some(ip);
        self.set(Attribute::ADDRESS, masked.to_string().into_bytes());
    }
}

/// Envoy hands metadata over untyped: a boolean as one byte, and a number as an 8-byte double.
/// Text has no control characters, while any whole number below 2^45 has a zero byte.
pub fn metadata_text(raw: Vec<u8>) -> Vec<u8> {
    let is_text = str::from_utf8(&raw).is_ok_and(|text| !text.contains(char::is_control));
    match (raw.as_slice(), <[u8; 8]>::try_from(raw.as_slice())) {
        ([0], _) => b"false".into(),
        ([1], _) => b"true".into(),
        (_, Ok(double)) if !is_text => match f64::from_le_bytes(double) {
            whole if whole.fract() == 0.0 && whole.abs() < 1e18 => (whole as i64).to_string().into_bytes(),
            other => serde_json::Value::from(other).to_string().into_bytes(),
        },
        _ => raw,
    }
}

struct Reader<'a, C> {
    headers: &'a Headers,
    readings: &'a Readings<'a>,
    connection: &'a C,
}

impl<C: Connection> Reader<'_, C> {
    /// The first source present wins, but all that the client wrote must agree.
    fn key(&self, sources: &[Source]) -> Result<Option<Digest>, Code> {
        let (mut winner, mut written) = (None, None);
        for source in sources {
            self.each_value(source, true, &mut |value| {
                let digest = credential::digest(value);
                winner.get_or_insert(digest);
                match source.is_client_written() && *written.get_or_insert(digest) != digest {
                    true => Err(Code::AmbiguousCredentials),
                    false => Ok(()),
                }
            })?;
        }
        Ok(winner)
    }

    fn first(&self, sources: &[Source]) -> Result<Option<Vec<u8>>, Code> {
        let mut first = None;
        for source in sources {
            self.each_value(source, false, &mut |value| {
                first.get_or_insert_with(|| value.to_vec());
                Ok(())
            })?;
            if first.is_some() {
                break;
            }
        }
        Ok(first)
    }

    fn each_value(
        &self,
        source: &Source,
        is_key: bool,
        found: &mut dyn FnMut(&[u8]) -> Result<(), Code>,
    ) -> Result<(), Code> {
        let mut offer = |value: &[u8]| match value.trim_ascii() {
            [] => Ok(()),
            value if value.len() > MAX_ATTRIBUTE_BYTES => Err(Code::AttributeTooLong),
            value => found(value),
        };
        let credentials =
            |name, scheme| self.headers.all(name).flat_map(move |value| credential::in_header(value, scheme));
        match source {
            Source::Bearer(name) => credentials(name, Scheme::Bearer).try_for_each(offer),
            Source::Header(name) if !is_key => self.headers.all(name).try_for_each(offer),
            Source::Header(name) if name.ends_with("authorization") => {
                credentials(name, Scheme::Any).try_for_each(offer)
            }
            Source::Header(name) => credentials(name, Scheme::Optional).try_for_each(offer),
            Source::Query(name) => form_urlencoded::parse(self.headers.query())
                .filter(|(field, _)| field == name)
                // A credential has no spaces, so one here is a base64 `+` that went unescaped.
                .try_for_each(|(_, value)| {
                    offer(if is_key { value.trim().replace(' ', "+") } else { value.into() }.as_bytes())
                }),
            Source::Cookie(name) => self
                .headers
                .all("cookie")
                .flat_map(|line| line.split(|byte| *byte == b';'))
                .filter_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii().strip_prefix(b"="))
                .try_for_each(|value| {
                    offer(&percent_decode(credential::unquoted(value.trim_ascii())).collect::<Vec<_>>())
                }),
            Source::PathParam { name, patterns } => self
                .readings
                .iter()
                .filter_map(|path| patterns.iter().find_map(|pattern| pattern.capture(name, path)))
                .try_for_each(|value| offer(&percent_decode(value).collect::<Vec<_>>())),
            Source::Metadata(path) => self.connection.metadata(path).map_or(Ok(()), |value| offer(&value)),
        }
    }
}
