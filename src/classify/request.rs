//! What the classifier may ask about a request.

use std::net::IpAddr;

/// A request's or a response's headers as Envoy holds them: lower-case names, pseudo-headers among
/// them, and values that need not be UTF-8.
#[derive(Clone, Debug, Default)]
pub struct Headers(pub Vec<(String, Vec<u8>)>);

/// What Envoy knows beyond the headers.
pub trait Connection {
    fn address(&self) -> Option<IpAddr>;
    /// The dynamic metadata at `path`, as text.
    fn metadata(&self, path: &[String]) -> Option<Vec<u8>>;
}

/// A request known by its address alone.
impl Connection for Option<IpAddr> {
    fn address(&self) -> Option<IpAddr> {
        *self
    }

    fn metadata(&self, _: &[String]) -> Option<Vec<u8>> {
        None
    }
}

impl Headers {
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.trim_ascii())
    }

    pub fn first(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    pub fn method(&self) -> &[u8] {
        self.first(":method").unwrap_or_default()
    }

    pub fn path(&self) -> &[u8] {
        self.target().next().unwrap_or_default()
    }

    pub fn query(&self) -> &[u8] {
        self.target().nth(1).unwrap_or_default()
    }

    /// Without its port or a trailing dot.
    pub fn host(&self) -> &[u8] {
        let authority = self.first(":authority").unwrap_or_default();
        let host = match authority.ends_with(b"]") {
            true => authority,
            false => authority.rsplitn(2, |byte| *byte == b':').last().unwrap_or_default(),
        };
        host.strip_suffix(b".").unwrap_or(host)
    }

    pub fn is_preflight(&self) -> bool {
        self.method() == b"OPTIONS"
            && self.first("origin").is_some()
            && self.first("access-control-request-method").is_some()
    }

    /// The same test as Envoy's, which decides how a local reply is framed.
    pub fn is_grpc(&self) -> bool {
        let rest = self.first("content-type").and_then(|value| value.strip_prefix(b"application/grpc"));
        matches!(rest, Some([] | [b'+', ..]))
    }

    fn target(&self) -> impl Iterator<Item = &[u8]> {
        self.first(":path").unwrap_or_default().splitn(2, |byte| *byte == b'?')
    }
}

impl<N: AsRef<str>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(headers: I) -> Self {
        Self(
            headers
                .into_iter()
                .map(|(name, value)| (name.as_ref().to_ascii_lowercase(), value.as_ref().to_vec()))
                .collect(),
        )
    }
}
