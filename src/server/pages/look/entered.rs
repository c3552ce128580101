//! What was typed into a form, and why it was refused.

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use tollgate_core::limit::Millis;
use tollgate_operations::fault::{Blame, invalid};
use tollgate_operations::time;

use crate::problem::Problem;

/// What begins the name under which a form sends a field's first value.
pub(super) const FORMER: &str = "was:";

/// The fields of a form that was posted. The default is a form that has not been sent yet.
#[derive(Clone, Default)]
pub struct Entered {
    fields: Option<Vec<(String, String)>>,
    pub(super) refusal: Option<Refusal>,
}

#[derive(Clone)]
pub(super) struct Refusal {
    status: StatusCode,
    pub field: Option<String>,
    pub message: String,
}

impl<S: Send + Sync> FromRequest<S> for Entered {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let bytes = Bytes::from_request(request, state).await.blame("body")?;
        Ok(Self {
            fields: Some(form_urlencoded::parse(&bytes).into_owned().collect()),
            refusal: None,
        })
    }
}

impl Entered {
    /// Whether the form has been sent.
    pub fn is_sent(&self) -> bool {
        self.fields.is_some()
    }

    /// The names of the fields that were sent.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().flatten().map(|(name, _)| name.as_str())
    }

    /// A field just as it was sent.
    pub fn exactly(&self, name: &str) -> Option<&str> {
        let mut fields = self.fields.iter().flatten();
        fields.find_map(|(known, value)| (known == name).then_some(value.as_str()))
    }

    /// A field without the spaces around it. It is empty if the form lacks it.
    pub fn text(&self, name: &str) -> &str {
        self.exactly(name).unwrap_or_default().trim()
    }

    /// The same, unless it is empty.
    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    /// A field that must not be empty.
    pub fn required(&self, name: &str) -> Result<&str> {
        self.given(name)
            .ok_or_else(|| invalid(name, "this must be filled in"))
    }

    /// A field that was made with [`Field::holding`](super::Field::holding), if the user has changed it.
    pub fn changed(&self, name: &str) -> Option<&str> {
        let former = self.exactly(&[FORMER, name].concat());
        let now = self.exactly(name).filter(|now| Some(*now) != former);
        now.map(str::trim)
    }

    /// Whether a box was ticked.
    pub fn is_on(&self, name: &str) -> bool {
        self.given(name).is_some()
    }

    /// The time in a [`Field::end`](super::Field::end), which holds a duration, a day or a time.
    pub fn end(&self, name: &str, now: Millis) -> Result<Option<Millis>> {
        let read = |text: &str| {
            let after_duration = time::duration(text).map(|duration| now + duration);
            let end = after_duration
                .or_else(|_| time::time(text))
                .map_err(|error| {
                    let error = error.to_string();
                    anyhow::anyhow!(error.replacen(
                        "expected",
                        "expected a duration, as in 2h or 30d,",
                        1
                    ))
                })?;
            time::in_future(end, now)
        };
        self.given(name).map(read).transpose().blame(name)
    }

    /// The same form, to be shown again with what was wrong.
    pub fn refused(self, problem: Problem) -> Self {
        let (field, detail) = (problem.field(), problem.detail());
        let cause = field.and_then(|field| detail.strip_prefix(field)?.strip_prefix(": "));
        let refusal = Some(Refusal {
            status: problem.status(),
            field: field.map(String::from),
            message: cause.unwrap_or(detail).into(),
        });
        Self { refusal, ..self }
    }

    /// The status of the page that shows it.
    pub fn status(&self) -> StatusCode {
        (self.refusal.as_ref()).map_or(StatusCode::OK, |refusal| refusal.status)
    }
}
