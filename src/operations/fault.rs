//! Errors that are the caller's to mend. Any other error of an operation is the store's.

use std::fmt::{self, Display};

use anyhow::{Error, Result};

/// Why an operation changed nothing.
#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    /// It names the input's fields, and never a flag or a route, since all callers show it.
    cause: String,
    pub remedy: Option<Remedy>,
}

/// What would help, for each caller to put in its own words.
#[derive(Clone, Copy, Debug)]
pub enum Remedy {
    /// Consent to a revoked secret's being valid again.
    Restore,
    /// Consent to a secret's going to another key.
    Move,
    /// Give a later expiry, or none.
    Prolong,
    ListKeys,
    ListBlocks,
    /// Give a tenant, a key, an attribute or a limit.
    NameCaller,
    NameKeyByDigest,
    NameKeyById,
    /// Book a payment or a refund.
    Book,
    ShowBalance,
}

/// What sort of mistake it is.
#[derive(Debug)]
pub enum Kind {
    /// This field of the input is wrong.
    Invalid(String),
    /// What the input names does not exist.
    Missing,
    /// The input is at odds with the policy, or with what is stored.
    Conflict,
    /// Whoever asks may not do this.
    Forbidden,
}

/// This field of the input is wrong.
pub fn invalid(field: &str, cause: impl Display) -> Error {
    fault(Kind::Invalid(field.into()), cause)
}

/// What the input names does not exist.
pub fn missing(cause: impl Display) -> Error {
    fault(Kind::Missing, cause)
}

/// The input is at odds with the policy, or with what is stored.
pub fn conflict(cause: impl Display) -> Error {
    fault(Kind::Conflict, cause)
}

/// Whoever asks may not do this.
pub fn forbidden(cause: impl Display) -> Error {
    fault(Kind::Forbidden, cause)
}

/// The directory does not know this tenant.
pub fn no_such_tenant(tenant: &str) -> Error {
    missing(format!("the directory has no tenant `{tenant}`"))
}

/// The tenant has no key with the id that was given. That is not repeated, since it may be a secret.
pub fn no_such_key(tenant: &str) -> Error {
    Remedy::ListKeys.of(missing(format!(
        "tenant `{tenant}` has no key with that id"
    )))
}

/// What Redis holds under this name cannot be read.
pub fn invalid_record(name: &str, problem: impl Display) -> Error {
    conflict(format!(
        "the record {name} is not valid; correct or delete it: {problem}"
    ))
}

impl Remedy {
    /// Offers this as the remedy of a fault.
    pub fn of(self, mut error: Error) -> Error {
        if let Some(fault) = error.downcast_mut::<Fault>() {
            fault.remedy = Some(self);
        }
        error
    }
}

fn fault(kind: Kind, cause: impl Display) -> Error {
    Fault {
        kind,
        cause: format!("{cause:#}"),
        remedy: None,
    }
    .into()
}

/// Makes a [`Fault`] of another error.
pub trait Blame<T> {
    /// Lays an error to this field of the input.
    fn blame(self, field: &str) -> Result<T>;
}

impl<T, E: Display> Blame<T> for Result<T, E> {
    fn blame(self, field: &str) -> Result<T> {
        self.map_err(|error| invalid(field, error))
    }
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.cause)
    }
}

impl std::error::Error for Fault {}
