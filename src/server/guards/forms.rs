//! What every form passes: it must come from this session's own pages, and it acts once.

use std::time::Duration;

use anyhow::anyhow;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use tollgate_core::classify::digest;
use tollgate_operations::fault::{conflict, forbidden};
use tollgate_operations::sessions::{FirstSending, SentForm};

use super::answers::as_page;
use crate::access::Visitor;
use crate::access::session::Session;
use crate::access::stamp::{self, FIELD};
use crate::connections::read_body;
use crate::problem::Problem;
use crate::store::Store;

/// The one form that every role may send, and send again.
pub const SIGN_OUT: &str = "/sign-out";
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// Hands a request with a session to its page.
pub async fn pass(visitor: Visitor, mut request: Request, next: Next) -> Response {
    request.extensions_mut().insert(visitor.clone());
    let response = match request.method().is_safe() {
        true => next.run(request).await,
        false => send(&visitor, request, next).await.into_response(),
    };
    as_page(visitor.site(), Some(&visitor), response).await
}

/// Fails if the browser says that another site's page has sent this.
pub fn check_site(headers: &HeaderMap) -> Result<(), Problem> {
    match headers.get("sec-fetch-site").map(|site| site.as_bytes()) {
        None | Some(b"same-origin" | b"none") => Ok(()),
        Some(_) => Err(forbidden("this form was sent from another site").into()),
    }
}

/// The first value of a field in a form or a query, or an empty text.
pub fn field(form: &[u8], wanted: &str) -> String {
    let mut fields = form_urlencoded::parse(form);
    let value = fields.find_map(|(name, value)| (name == wanted).then_some(value));
    value.unwrap_or_default().into()
}

async fn send(visitor: &Visitor, request: Request, next: Next) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    let (session, signer) = visitor
        .session()
        .ok_or_else(|| anyhow!("a form needs a session"))?;
    let is_sign_out = parts.uri.path() == SIGN_OUT;
    check_site(&parts.headers)?;
    if visitor.role().only_reads() && !is_sign_out {
        return Err(forbidden("a viewer can change nothing").into());
    }
    let body = read_body(body).await?;
    if !stamp::is_valid(&field(&body, FIELD), session, signer) {
        let cause = "this form is not from your present session; load its page again";
        return Err(forbidden(cause).into());
    }
    let form = SentForm {
        session: session.id.clone(),
        digest: hex::encode(
            &digest(&[parts.uri.to_string().as_bytes(), b" ", &body].concat())[..16],
        ),
    };
    parts.headers.remove(header::CONTENT_LENGTH);
    let request = Request::from_parts(parts, without_stamp(&body));
    if is_sign_out {
        return Ok(next.run(request).await);
    }

    let store = visitor.site().store.clone().for_reading();
    if let Some(response) = claim(&store, &form, session).await? {
        return Ok(response);
    }
    let response = next.run(request).await;
    let address = response.headers().get(header::LOCATION);
    let address = address.and_then(|it| it.to_str().ok()).map(String::from);
    let may_have_changed = visitor.may_have_changed();
    let noted = store.run(move |policy, link| match may_have_changed {
        true => form.finish(policy, link, address.as_deref()),
        false => form.release(policy, link),
    });
    // If this fails the form stays sent, which is safe.
    let _ = noted.await;
    Ok(response)
}

/// `None` if the form is to act now. After a double click the browser shows only the second answer, so that
/// waits for the first, and leads to the same page.
async fn claim(
    store: &Store,
    form: &SentForm,
    session: &Session,
) -> Result<Option<Response>, Problem> {
    loop {
        let (form, left) = (form.clone(), session.left());
        let first = store.run(move |policy, link| form.claim(policy, link, left.max(1)));
        match first.await? {
            None => return Ok(None),
            Some(FirstSending::UnderWay) => tokio::time::sleep(BETWEEN_LOOKS).await,
            Some(FirstSending::LedTo(address)) => {
                return Ok(Some(Redirect::to(&address).into_response()));
            }
            Some(FirstSending::Over) => {
                let cause = "this form was sent before, and nothing was done again. \
                             A new secret or link is shown only once";
                return Err(conflict(cause).into());
            }
        }
    }
}

fn without_stamp(form: &Bytes) -> Body {
    let others = form_urlencoded::parse(form).filter(|(name, _)| name != FIELD);
    let mut rest = form_urlencoded::Serializer::new(String::new());
    rest.extend_pairs(others).finish().into()
}
