//! What several routes read alike: JSON bodies, pages, amounts and times.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Number, Value, json};
use tollgate_core::limit::Millis;
use tollgate_operations::changes::{Amount, Changes};
use tollgate_operations::fault::{Blame, invalid};
use tollgate_operations::page::{self, PageRequest};
use tollgate_operations::time;
use utoipa::{IntoParams, ToSchema};

use crate::problem::Problem;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 10_000;

/// A JSON object. No body at all is an empty one.
pub struct Body<T>(pub T);

/// Caps or grants by limit. Null removes one.
pub type Amounts = BTreeMap<String, Option<Number>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// The most items on a page.
    #[param(minimum = 1, maximum = 10000, default = 100)]
    size: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Purge {
    /// Delete the history too, and for a tenant its credit, its payments and its entries in the log of changes.
    #[serde(default)]
    pub purge: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Send it as `after` to get the next page. It is null on the last.
    pub next: Option<String>,
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let bytes = Bytes::from_request(request, state).await.blame("body")?;
        let value: Value = if bytes.is_empty() {
            json!({})
        } else {
            serde_json::from_slice(&bytes).blame("body")?
        };
        if !value.is_object() {
            return Err(invalid("body", "expected a JSON object").into());
        }
        let read = serde_path_to_error::deserialize(value).map_err(|error| {
            let (path, cause) = (error.path().to_string(), error.inner().to_string());
            let missing = cause
                .strip_prefix("missing field `")
                .map(|rest| rest.trim_end_matches('`'));
            invalid(missing.unwrap_or(&path), &cause)
        });
        Ok(Self(read?))
    }
}

impl Paging {
    pub fn size(&self) -> Result<usize> {
        let size = self.size.unwrap_or(DEFAULT_PAGE);
        ensure!(
            (1..=MAX_PAGE).contains(&size),
            invalid("size", format!("must be from 1 to {MAX_PAGE}"))
        );
        Ok(size)
    }

    /// The page that is asked for.
    pub fn wanted(&self) -> Result<PageRequest> {
        let after = self.after.as_deref().map(hex::decode).transpose();
        Ok(PageRequest {
            after: after
                .map_err(|_| invalid("after", "expected the `next` of an earlier page"))?
                .filter(|after| !after.is_empty()),
            size: self.size()?,
        })
    }
}

impl<T> From<page::Page<T>> for Page<T> {
    fn from(page: page::Page<T>) -> Self {
        Self {
            items: page.items,
            next: page.next.map(hex::encode),
        }
    }
}

impl<T> Page<T> {
    pub fn map<U>(self, show: impl FnMut(T) -> U) -> Page<U> {
        Page {
            items: self.items.into_iter().map(show).collect(),
            next: self.next,
        }
    }
}

/// Tells a field that is null from one that is left out.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

pub fn time_in(field: &str, text: Option<&str>) -> Result<Option<Millis>> {
    text.map(time::time).transpose().blame(field)
}

/// The time in the field `until`, for a call that may be a repeat of one from before that time.
pub fn expiry(text: Option<&str>) -> Result<Option<Millis>> {
    until(text, 0)
}

/// The time in the field `until`, which must lie ahead of the store's clock.
pub fn until(text: Option<&str>, now: Millis) -> Result<Option<Millis>> {
    time_in("until", text)?
        .map(|until| time::in_future(until, now))
        .transpose()
        .blame("until")
}

pub fn changes([caps, own_caps, grants]: [&Amounts; 3], until: Option<Millis>) -> Result<Changes> {
    let read = |field: &str, amounts: &Amounts| -> Result<Vec<(String, Amount)>> {
        let one = |(limit, number): (&String, &Option<Number>)| {
            let text = number.as_ref().map_or("none".into(), Number::to_string);
            Ok((
                limit.clone(),
                text.parse().blame(&format!("{field}.{limit}"))?,
            ))
        };
        amounts.iter().map(one).collect()
    };
    Ok(Changes {
        caps: read("caps", caps)?,
        grants: read("grants", grants)?,
        own_caps: read("ownCaps", own_caps)?,
        until,
        ..Changes::default()
    })
}

/// A route's answer.
pub type Answer<T> = Result<axum::Json<T>, Problem>;
