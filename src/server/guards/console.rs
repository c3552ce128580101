//! The console's guard, and signing in and out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, RawQuery, Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::{Markup, html};
use tokio::sync::Semaphore;
use tollgate_core::limit::{HOUR, Millis};
use tollgate_operations::rights::{Actor, Via};
use tollgate_operations::sessions;

use super::{Operators, forms};
use crate::access::Visitor;
use crate::access::session::{Cookie, Session, now};
use crate::access::signing::random_id;
use crate::access::throttle::{Recent, Throttle, Wait};
use crate::access::tokens::Refusal;
use crate::connections::read_body;
use crate::pages::look::{address, sign_in_page};
use crate::problem::Problem;
use crate::store::Store;

const COOKIE: Cookie = Cookie("tollgate_console");
const SESSION_LASTS: Millis = 12 * HOUR;
const CALLS_AT_ONCE: u32 = 600;
const BETWEEN_CALLS: Duration = Duration::from_millis(50);
/// Anyone can send the form for signing in, and slowly. So only this many can hold a connection that way.
const SIGN_INS_AT_ONCE: usize = 32;
/// Redis remembers each session that was signed out, so one role can sign out only so many.
const SIGN_OUTS_AT_ONCE: u32 = 100;
const BETWEEN_SIGN_OUTS: Duration = Duration::from_secs(1);
/// How long a page waits to hear whether a session that this server knows has been signed out.
const PATIENCE: Duration = Duration::from_secs(1);

struct Console {
    operators: Arc<Operators>,
    calls: Throttle<String>,
    /// Whether each session went on, when this server last knew.
    goes_on: Recent<String, bool>,
    sign_ins: Semaphore,
    sign_outs: Throttle<&'static str>,
}

/// The pages behind the guard, and the way in.
pub fn routes(operators: Arc<Operators>, pages: Router<Store>) -> Router<Store> {
    let console = Arc::new(Console {
        operators,
        calls: Throttle::new(CALLS_AT_ONCE, BETWEEN_CALLS),
        goes_on: Recent::new(),
        sign_ins: Semaphore::new(SIGN_INS_AT_ONCE),
        sign_outs: Throttle::new(SIGN_OUTS_AT_ONCE, BETWEEN_SIGN_OUTS),
    });
    pages
        .route("/sign-out", post(sign_out).with_state(console.clone()))
        .route_layer(from_fn_with_state(console.clone(), guard))
        .route(
            "/sign-in",
            get(ask_for_token).post(sign_in).with_state(console),
        )
}

async fn guard(
    State(console): State<Arc<Console>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (operators, headers) = (&console.operators, request.headers());
    let way_in = to_sign_in(request.method().is_safe().then(|| request.uri()));
    let user = operators.user_in(headers);
    if COOKIE.value_in(headers).is_none() {
        return Ok(way_in);
    }
    let (session, signer) = match operators
        .tokens
        .session_by(|signer| COOKIE.read(headers, signer), client.ip())
    {
        Ok(signed) => signed,
        Err(Refusal::Wrong) => return Ok(way_in),
        Err(Refusal::TooMany(wait)) => return Ok(wait.into_response()),
    };
    if let Err(wait) = console.calls.take(session.id.clone()) {
        return Ok(wait.into_response());
    }
    if !console
        .goes_on(&session, request.method().is_safe())
        .await?
    {
        return Ok(way_in);
    }
    let actor = Actor {
        role: session.role,
        via: Via::Console,
        user,
        tenant: None,
    };
    let visitor = Visitor::new(operators.site.clone(), actor, Some((session, signer)));
    // As a task of its own, a change is finished and logged even if the browser hangs up.
    let answer = tokio::spawn(forms::pass(visitor, request, next));
    Ok(answer.await.map_err(anyhow::Error::from)?)
}

impl Console {
    /// Whether the session has not been signed out. The console must be able to show that Redis has failed,
    /// so a session that only reads then stands as this server last knew it.
    async fn goes_on(&self, session: &Session, only_reads: bool) -> Result<bool, Problem> {
        let (id, store) = (session.id.clone(), self.store());
        let known = self.goes_on.with(|all| all.get(&id).copied());
        let asked = store.run(move |policy, link| sessions::is_signed_out(policy, link, &id));
        let is_signed_out = match known {
            Some(false) => true,
            Some(true) if only_reads => {
                matches!(tokio::time::timeout(PATIENCE, asked).await, Ok(Ok(true)))
            }
            _ => asked.await?,
        };
        // It may have been signed out here meanwhile.
        Ok(self.goes_on.with(|all| {
            let goes_on = all.get_or_insert_mut(session.id.clone(), || true);
            *goes_on &= !is_signed_out;
            *goes_on
        }))
    }

    fn store(&self) -> Store {
        self.operators.site.store.clone().for_reading()
    }

    fn sign_in_page(&self, error: Option<&str>, next: &str) -> Markup {
        let hidden = html! { input type="hidden" name="next" value=(next); };
        sign_in_page(&self.operators.site.brand, error, hidden)
    }
}

async fn ask_for_token(State(console): State<Arc<Console>>, RawQuery(query): RawQuery) -> Markup {
    console.sign_in_page(
        None,
        &forms::field(query.unwrap_or_default().as_bytes(), "next"),
    )
}

async fn sign_in(
    State(console): State<Arc<Console>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    forms::check_site(&parts.headers)?;
    let Ok(_permit) = console.sign_ins.try_acquire() else {
        return Ok(Wait(Duration::from_secs(1)).into_response());
    };
    let (form, tokens) = (read_body(body).await?, &console.operators.tokens);
    let (token, next) = (forms::field(&form, "token"), forms::field(&form, "next"));
    let role = match tokens.role_of(token.trim().as_bytes(), client.ip()) {
        Ok(role) => role,
        Err(Refusal::TooMany(wait)) => return Ok(wait.into_response()),
        Err(Refusal::Wrong) => {
            let page = console.sign_in_page(Some("That is none of this server's tokens."), &next);
            return Ok((StatusCode::FORBIDDEN, page).into_response());
        }
    };
    let session = Session {
        id: random_id(),
        role,
        ends: now() + SESSION_LASTS,
        tenant: None,
        user: None,
    };
    console
        .goes_on
        .with(|all| all.put(session.id.clone(), true));
    let signer = tokens.signers().find(|(its, _)| *its == role);
    let (_, signer) = signer.expect("the role came from a token");
    Ok(COOKIE.begin(
        (&session, signer),
        is_secure(&parts.headers),
        &own_page(&next),
    ))
}

async fn sign_out(
    State(console): State<Arc<Console>>,
    visitor: Visitor,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    if let Err(wait) = console.sign_outs.take(visitor.role().name()) {
        return Ok(wait.into_response());
    }
    if let Some((session, _)) = visitor.session() {
        let (id, left, store) = (session.id.clone(), session.left(), console.store());
        // The servers' clocks may differ.
        let left = left.min(SESSION_LASTS) + HOUR;
        store
            .run(move |policy, link| sessions::sign_out(policy, link, &id, left))
            .await?;
        console
            .goes_on
            .with(|all| all.put(session.id.clone(), false));
    }
    Ok(COOKIE.end(is_secure(&headers), "sign-in"))
}

/// Only the browser knows the address that it uses, and it says so with each form.
fn is_secure(headers: &HeaderMap) -> bool {
    !(headers.get(header::ORIGIN)).is_some_and(|origin| origin.as_bytes().starts_with(b"http:"))
}

/// Sends the browser to sign in, and from there on to the page that it wanted.
fn to_sign_in(wanted: Option<&Uri>) -> Response {
    let next = wanted
        .and_then(Uri::path_and_query)
        .map_or("", |it| it.as_str());
    Redirect::to(&address(
        "sign-in",
        &[("next", next.trim_start_matches('/'))],
    ))
    .into_response()
}

/// The address if it is one in the console's own directory, and else that of the first page.
fn own_page(address: &str) -> String {
    let page = address.split('?').next().unwrap_or_default();
    let is_own = !page.starts_with('.')
        && page
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it))
        && address.bytes().all(|it| it.is_ascii_graphic());
    format!("./{}", if is_own { address } else { "" })
}
