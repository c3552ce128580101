//! Whoever a request comes from, as handlers see them.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use maud::{Markup, html};
use tollgate_operations::editor::Editor;
use tollgate_operations::fault::{invalid, missing};
use tollgate_operations::rights::{Action, Actor, Role, Via};

use super::session::Session;
use super::signing::Signer;
use super::{Portal, Site, stamp};
use crate::brand::Brand;
use crate::problem::Problem;

/// A guard has made it, so a handler that asks for one cannot run without.
#[derive(Clone)]
pub struct Visitor(Arc<Visit>);

struct Visit {
    site: Arc<Site>,
    actor: Actor,
    /// A call of the API has none.
    session: Option<(Session, Signer)>,
    may_have_changed: AtomicBool,
}

impl Visitor {
    pub(crate) fn new(site: Arc<Site>, actor: Actor, session: Option<(Session, Signer)>) -> Self {
        Self(Arc::new(Visit {
            site,
            actor,
            session,
            may_have_changed: false.into(),
        }))
    }

    /// What their token or their link makes them.
    pub fn role(&self) -> Role {
        self.0.actor.role
    }

    /// The person, where single sign-on or the link has named one.
    pub fn name(&self) -> Option<&str> {
        self.0.actor.user.as_deref()
    }

    /// In the portal, the one tenant that they can see.
    pub fn own_tenant(&self) -> Option<&str> {
        self.0.actor.tenant.as_deref()
    }

    /// The tenant that a page is about: in the portal their own, and in the console the one that is named.
    pub fn tenant(&self, named: Option<&str>) -> Result<String, Problem> {
        match (self.own_tenant(), named.filter(|name| !name.is_empty())) {
            (Some(own), Some(named)) if own != named => {
                Err(missing("there is no such page").into())
            }
            (Some(tenant), _) | (None, Some(tenant)) => Ok(tenant.into()),
            (None, None) => Err(invalid("tenant", "say which tenant").into()),
        }
    }

    /// Whether to offer them this. [`Visitor::change`] has the last word.
    pub fn may(&self, action: Action) -> bool {
        self.role().may(action)
            && match action {
                Action::CopyKey => self.most_keys() > 0,
                Action::MakeLink => self.portal().is_some(),
                _ => true,
            }
    }

    /// What each form that posts must carry. Each call gives another, so that each form acts once.
    pub fn form_fields(&self) -> Markup {
        html! {
            @if let Some((session, signer)) = self.session() {
                input type="hidden" name=(stamp::FIELD) value=(stamp::new(session, signer));
            }
        }
    }

    /// The site's name and colour.
    pub fn brand(&self) -> &Brand {
        &self.0.site.brand
    }

    /// How many keys a tenant can have before the portal makes no more.
    pub fn most_keys(&self) -> usize {
        self.0.site.most_keys
    }

    /// In the API and the console, the way to make links if there is one.
    pub fn portal(&self) -> Option<&Portal> {
        self.0.site.portal.as_ref()
    }

    /// Makes a change in their name. The editor checks their rights, and writes the log of changes.
    pub async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Editor) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let visit = self.0.clone();
        let result = self.0.site.store.run(move |policy, link| {
            let mut editor = Editor::new(policy, link, &visit.actor)?;
            let result = work(&mut editor);
            // The API prints its calls.
            if visit.actor.via != Via::Api {
                for entry in editor.into_logged() {
                    let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(entry));
                }
            }
            result
        });
        let result = result.await;
        if !(result.as_ref()).is_err_and(|problem| problem.status().is_client_error()) {
            self.0.may_have_changed.store(true, Ordering::Relaxed);
        }
        result
    }

    pub(crate) fn may_have_changed(&self) -> bool {
        self.0.may_have_changed.load(Ordering::Relaxed)
    }

    pub(crate) fn site(&self) -> &Site {
        &self.0.site
    }

    pub(crate) fn session(&self) -> Option<&(Session, Signer)> {
        self.0.session.as_ref()
    }
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let visitor = parts.extensions.get::<Self>().cloned();
        Ok(visitor.ok_or_else(|| anyhow!("this route has no guard"))?)
    }
}
