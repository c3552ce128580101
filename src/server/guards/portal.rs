//! The portal's guard, and the way in by a link. The portal faces the internet, so no request reaches Redis
//! before its signature has been checked and its tenant has room for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{RawQuery, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::html;
use tokio::sync::Semaphore;
use tollgate_operations::fault::forbidden;
use tollgate_operations::redis_link::Link;
use tollgate_operations::rights::{Actor, Via};
use tollgate_operations::sessions::PortalSessions;

use super::forms;
use crate::access::links::{Invitation, id_in_store};
use crate::access::session::{Cookie, Session, now};
use crate::access::throttle::{Recent, Throttle, Wait};
use crate::access::{Portal, Site, Visitor};
use crate::brand::Brand;
use crate::pages::look::{bare, name};
use crate::problem::Problem;
use crate::store::Store;

const COOKIE: Cookie = Cookie("tollgate_portal");
/// How many calls can come at once, and then one in each so many milliseconds.
const OF_A_SESSION: (u32, u64) = (120, 200);
const OF_A_TENANT: (u32, u64) = (300, 100);
const FORMS_OF_A_TENANT: (u32, u64) = (60, 1000);
/// How many of one tenant's calls can be open, and how many of those at work. That leaves threads for the others.
const MOST_OPEN: usize = 16;
const MOST_AT_WORK: usize = 2;

/// What the portal is, as the operator has said.
pub struct PortalSettings {
    /// Without it, this server only makes links to a portal that others serve.
    pub listen: Option<SocketAddr>,
    /// Its public address.
    pub url: String,
    pub brand: Brand,
    /// How many keys a tenant can have before the portal makes no more.
    pub most_keys: usize,
}

struct Customers {
    site: Arc<Site>,
    portal: Portal,
    of_session: Throttle<String>,
    of_tenant: Throttle<String>,
    forms_of_tenant: Throttle<String>,
    places: Recent<String, Arc<Places>>,
    /// The sessions and links that are known to have ended, which must not use up their tenant's calls.
    ended: Recent<String, ()>,
}

/// The room for one tenant's calls.
struct Places {
    open: Semaphore,
    at_work: Semaphore,
    /// Tenants take turns to download, so each has only one in that queue.
    download: Semaphore,
}

/// What a call asks for, where that has a bound of its own.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Page,
    Form,
    Download,
}

/// The pages behind the guard, and the way in.
pub fn routes(site: Arc<Site>, portal: Portal, pages: Router<Store>) -> Router<Store> {
    let throttle = |(burst, between)| Throttle::new(burst, Duration::from_millis(between));
    let customers = Arc::new(Customers {
        site,
        portal,
        of_session: throttle(OF_A_SESSION),
        of_tenant: throttle(OF_A_TENANT),
        forms_of_tenant: throttle(FORMS_OF_A_TENANT),
        places: Recent::new(),
        ended: Recent::new(),
    });
    pages
        .route("/sign-out", post(sign_out).with_state(customers.clone()))
        .route_layer(from_fn_with_state(customers.clone(), guard))
        .route("/enter", get(enter).with_state(customers))
}

async fn guard(State(customers): State<Arc<Customers>>, request: Request, next: Next) -> Response {
    let session = COOKIE.read(request.headers(), &customers.portal.signer);
    let is_valid = |it: &Session| {
        it.role.is_of_tenant() && it.tenant.is_some() && !customers.has_ended(&it.id)
    };
    let Some(session) = session.filter(is_valid) else {
        return no_session().into_response();
    };
    let kind = match request.method().is_safe() {
        true if request.uri().path().ends_with(".csv") => Kind::Download,
        // A viewer's forms are all refused, and must not use up the owner's.
        false if !session.role.only_reads() => Kind::Form,
        _ => Kind::Page,
    };
    let answer = answer(customers.clone(), session.clone(), request, next);
    customers.in_turn(&session, kind, answer).await
}

async fn answer(
    customers: Arc<Customers>,
    session: Session,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if !customers.in_store(&session, PortalSessions::has).await? {
        customers.note_end(&session.id);
        return Err(no_session());
    }
    let actor = Actor {
        role: session.role,
        via: Via::Portal,
        user: session.user.clone(),
        tenant: session.tenant.clone(),
    };
    let signed = (session, customers.portal.signer.clone());
    let visitor = Visitor::new(customers.site.clone(), actor, Some(signed));
    Ok(forms::pass(visitor, request, next).await)
}

impl Customers {
    /// Does `work` once the session and its tenant have room for it, or refuses it.
    async fn in_turn(
        &self,
        session: &Session,
        kind: Kind,
        work: impl Future<Output = Result<Response, Problem>> + Send + 'static,
    ) -> Response {
        let tenant = session.tenant.clone().unwrap_or_default();
        if let Err(wait) = self.count(&session.id, &tenant, kind == Kind::Form) {
            return wait.into_response();
        }
        let new = || Places {
            open: Semaphore::new(MOST_OPEN),
            at_work: Semaphore::new(MOST_AT_WORK),
            download: Semaphore::new(1),
        };
        let places = self
            .places
            .with(|all| all.get_or_insert(tenant, || new().into()).clone());
        // As a task of its own, it keeps its place for as long as it keeps a thread, even if the browser hangs up.
        let task = tokio::spawn(async move {
            let Ok(_open) = places.open.try_acquire() else {
                return Wait(Duration::from_secs(1)).into_response();
            };
            let _download = match kind {
                Kind::Download => Some(places.download.acquire().await),
                _ => None,
            };
            let _at_work = places.at_work.acquire().await;
            work.await.into_response()
        });
        let failed = |_| Problem::for_customers().into_response();
        task.await.unwrap_or_else(failed)
    }

    fn count(&self, session: &str, tenant: &str, is_form: bool) -> Result<(), Wait> {
        self.of_session.take(session.into())?;
        self.of_tenant.take(tenant.into())?;
        match is_form {
            true => self.forms_of_tenant.take(tenant.into()),
            false => Ok(()),
        }
    }

    /// Does `work` with the sessions of this one's tenant, and its id among them.
    async fn in_store<T: Send + 'static>(
        &self,
        session: &Session,
        work: impl FnOnce(&PortalSessions, &mut Link, &str) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let (tenant, id) = (
            session.tenant.clone().unwrap_or_default(),
            id_in_store(session),
        );
        let store = self.site.store.clone().for_reading();
        store
            .run(move |policy, link| work(&PortalSessions::of(policy, &tenant), link, &id))
            .await
    }

    fn has_ended(&self, id: &str) -> bool {
        self.ended.with(|all| all.get(id).is_some())
    }

    fn note_end(&self, id: &str) {
        self.ended.with(|all| all.put(id.into(), ()));
    }
}

/// Trades a link for its session. Without a link, it is the page that follows signing out.
async fn enter(
    State(customers): State<Arc<Customers>>,
    method: Method,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let (brand, portal) = (&customers.site.brand, &customers.portal);
    let Some(query) = query else {
        let advice = html! { p { "To come back, get a new link from " (name(&brand.name)) "." } };
        return Ok(bare(brand, "You are signed out", advice).into_response());
    };
    let link = forms::field(query.as_bytes(), "link");
    let invitation = portal.invitation(&link).ok_or_else(dead_link)?;
    let session = invitation.session.clone();
    if (COOKIE.read(&headers, &portal.signer)).is_some_and(|present| present.id == session.id) {
        return Ok(Redirect::to("./").into_response());
    }
    if session.left() == 0 || customers.has_ended(&name_of_link(&session)) {
        return Err(dead_link());
    }
    if method == Method::HEAD {
        return Ok(StatusCode::OK.into_response());
    }
    // A browser throws away a prefetch that has failed, and asks again when the link is followed.
    if ["sec-purpose", "purpose"]
        .iter()
        .any(|name| headers.contains_key(*name))
    {
        return Err(forbidden("a link works once, so it cannot be fetched ahead").into());
    }
    let entry = use_up(customers.clone(), invitation);
    Ok(customers.in_turn(&session, Kind::Page, entry).await)
}

async fn use_up(
    customers: Arc<Customers>,
    Invitation { session, lasts }: Invitation,
) -> Result<Response, Problem> {
    let entered = customers.in_store(&session, move |sessions, link, id| {
        sessions.enter(link, id, lasts)
    });
    let has_entered = entered.await?;
    customers.note_end(&name_of_link(&session));
    if !has_entered {
        return Err(dead_link());
    }
    let (ends, portal) = (now() + lasts, &customers.portal);
    let session = Session { ends, ..session };
    Ok(COOKIE.begin((&session, &portal.signer), portal.is_secure(), "./"))
}

async fn sign_out(
    State(customers): State<Arc<Customers>>,
    visitor: Visitor,
) -> Result<Response, Problem> {
    if let Some((session, _)) = visitor.session() {
        customers.in_store(session, PortalSessions::end).await?;
    }
    Ok(COOKIE.end(customers.portal.is_secure(), "enter"))
}

fn name_of_link(session: &Session) -> String {
    format!("link {}", session.id)
}

fn no_session() -> Problem {
    let detail = "your session has ended, or there was none. Get a new link from the site that sent you here";
    Problem::new(StatusCode::UNAUTHORIZED, detail)
}

fn dead_link() -> Problem {
    let detail = "this link has been used, or is over five minutes old. Get a new one from the site that sent you here";
    Problem::new(StatusCode::UNAUTHORIZED, detail)
}
