//! Path patterns: `/a/{id}/b` and `/a/**`.

use percent_encoding::percent_decode_str;

use super::node::Node;
use super::problem::Result;
use super::segments::{MAX_SEGMENTS, Segments};

/// A path in a rule, which may have parameters and may end in `/**`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    pub(super) segments: Vec<Segment>,
    /// Ends in `/**`.
    open_ended: bool,
    trailing_slash: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    Literal(Vec<u8>),
    /// `{name}`, or `*` with an empty name.
    Param(String),
}

/// Routers differ on case, on a trailing slash, on empty parameters and on a suffix such as `.json`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// Some router would take the path for this pattern.
    Lenient,
    /// Every router would.
    Exact,
}

impl PathPattern {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let Some(text) = node.text()?.strip_prefix('/') else {
            return node.fail("a path starts with /");
        };
        if text.contains(['?', '#']) {
            return node.fail("a path has no query or fragment; read a query through `identity`");
        }
        let mut parts: Vec<_> = text.split('/').collect();
        let open_ended = parts.pop_if(|last| *last == "**").is_some();
        let trailing_slash = !open_ended && parts.pop_if(|last| last.is_empty()).is_some();
        if parts.len() > MAX_SEGMENTS {
            return node.fail(format!("a path has at most {MAX_SEGMENTS} segments"));
        }
        let read_segment = |part: &str| {
            match part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => Ok(Segment::Param(node.as_name(name)?.into())),
            None if part == "*" => Ok(Segment::Param(String::new())),
            None if matches!(part, "" | "." | "..") => node.fail("write the path without //, . or .."),
            None if part.contains(['*', '{', '}']) => {
                node.fail("{name} and * stand for a whole segment, and ** only ends a path; for more, use {prefix: …}, {suffix: …} or {regex: …}")
            }
            // Other routers' parameters, which as literals would silently match nothing.
            None if part.starts_with([':', '<']) => {
                node.fail("write a parameter as {name}, or percent-encode a literal : or <")
            }
            None => Ok(Segment::Literal(percent_decode_str(part).collect())),
        }
        };
        let mut segments = Vec::with_capacity(parts.len());
        for part in parts {
            segments.push(read_segment(part)?);
        }
        Ok(Self {
            segments,
            open_ended,
            trailing_slash,
        })
    }

    /// `path` is one reading of a request's path.
    pub fn matches(&self, path: &Segments, strictness: Strictness) -> bool {
        let count = self.segments.len();
        let has_right_end = match strictness {
            Strictness::Lenient => {
                self.open_ended || path.count_without_trailing_slashes() <= count
            }
            Strictness::Exact if self.open_ended => path.is_rooted(),
            Strictness::Exact => {
                path.is_rooted()
                    && path.count() == count + usize::from(self.trailing_slash)
                    && path.count_without_trailing_slashes() == count
            }
        };
        let is_lenient = strictness == Strictness::Lenient;
        let segment_fits = |(position, segment): (usize, &Segment)| {
            let Some(part) = path.get(position) else {
                return false;
            };
            let is_last = position + 1 == count;
            match segment {
                Segment::Param(_) => !part.text.is_empty() || (is_lenient && !is_last),
                Segment::Literal(literal) if is_lenient => {
                    part.text.eq_ignore_ascii_case(literal)
                        || (is_last && part.stem.eq_ignore_ascii_case(literal))
                }
                Segment::Literal(literal) => part.text == literal,
            }
        };
        has_right_end && self.segments.iter().enumerate().all(segment_fits)
    }

    /// The value of `{name}`, if the path matches.
    pub fn capture<'a>(&self, name: &str, path: &Segments<'a>) -> Option<&'a [u8]> {
        let part = path.get(self.param_position(name)?)?;
        self.matches(path, Strictness::Lenient).then_some(part.text)
    }

    /// Whether this matches every plainly written path that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let ends_alike = if self.open_ended {
            self.segments.len() <= other.segments.len()
        } else {
            self.segments.len() == other.segments.len()
                && !other.open_ended
                && self.trailing_slash == other.trailing_slash
        };
        let mut pairs = self.segments.iter().zip(&other.segments);
        ends_alike
            && pairs.all(|(ours, theirs)| matches!(ours, Segment::Param(_)) || ours == theirs)
    }

    /// Whether some plainly written path matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let reaches =
            |one: &Self, other: &Self| one.open_ended || one.segments.len() >= other.segments.len();
        let differ = |pair: (&Segment, &Segment)| matches!(pair, (Segment::Literal(ours), Segment::Literal(theirs)) if !ours.eq_ignore_ascii_case(theirs));
        reaches(self, other)
            && reaches(other, self)
            && !self.segments.iter().zip(&other.segments).any(differ)
    }

    /// The segments that are no parameters, each with its position.
    pub fn literals(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.segments
            .iter()
            .enumerate()
            .filter_map(|(position, segment)| match segment {
                Segment::Literal(literal) => Some((position, literal.as_slice())),
                Segment::Param(_) => None,
            })
    }

    /// Of two that match one path, the one with more of this says more about it.
    pub fn closeness(&self) -> (usize, bool, usize) {
        let literals = self.literals().count();
        (self.segments.len(), !self.open_ended, literals)
    }

    /// Appends it as a policy would have it.
    pub fn write(&self, out: &mut String) {
        for segment in &self.segments {
            out.push('/');
            match segment {
                Segment::Literal(literal) => out.push_str(&String::from_utf8_lossy(literal)),
                Segment::Param(name) if name.is_empty() => out.push('*'),
                Segment::Param(name) => out.extend(["{", name, "}"]),
            }
        }
        if self.open_ended {
            out.push_str("/**");
        } else if self.trailing_slash {
            out.push('/');
        }
    }

    /// Whether it is `/**`.
    pub fn matches_everything(&self) -> bool {
        self.open_ended && self.segments.is_empty()
    }

    /// Which segment is `{name}`.
    pub fn param_position(&self, name: &str) -> Option<usize> {
        self.segments
            .iter()
            .position(|segment| matches!(segment, Segment::Param(param) if param == name))
    }

    pub(super) fn params(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Param(name) if !name.is_empty() => Some(name.as_str()),
            _ => None,
        })
    }
}
