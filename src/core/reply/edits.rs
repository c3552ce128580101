//! Changes to a request's or a response's headers.

use std::borrow::Cow;

use crate::body::Splice;

/// A name in lower case, and its value.
pub type Header = (Cow<'static, str>, String);

/// One change to a set of headers, or to a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Takes the place of every header of that name.
    Set(Header),
    /// Goes beside the headers of that name.
    Add(Header),
    Remove(String),
    /// To the body of a request that the holder has.
    Body(Splice),
}

impl Edit {
    /// The header that it sets or adds.
    pub fn into_header(self) -> Option<Header> {
        match self {
            Self::Set(header) | Self::Add(header) => Some(header),
            Self::Remove(_) | Self::Body(_) => None,
        }
    }
}
