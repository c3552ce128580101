//! The operator's pages that are about all tenants.

mod blocks;
mod callers;
mod changes;
mod health;
mod overview;
mod policy;
mod redaction;
mod tenants;

use axum::routing::{get, post};
use axum::{Extension, Router};
use maud::Markup;
use serde::Deserialize;
use tollgate_operations::fault::invalid;
use tollgate_operations::page::PageRequest;
use tollgate_operations::secrets;

use super::look::{address, pager};
use crate::problem::Problem;
use crate::scanner::Scanner;
use crate::source::CurrentPolicy;
use crate::store::Store;
use crate::webhook::Trouble;

const ROWS_ON_A_PAGE: usize = 50;

/// What these pages show that Redis does not hold.
#[derive(Clone)]
pub struct Surroundings {
    pub policy: CurrentPolicy,
    pub scanner: Scanner,
    /// That of this server's webhook for notices, if it has one.
    pub webhook: Option<Trouble>,
}

/// The query of a page that has a long list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    /// What is searched for.
    #[serde(alias = "tenant")]
    q: String,
    after: String,
    done: Option<String>,
}

pub fn routes(surroundings: Surroundings) -> Router<Store> {
    Router::new()
        .route("/", get(overview::show))
        .route("/tenants", get(tenants::list))
        .route("/blocks", get(blocks::list))
        .route("/block", get(blocks::ask).post(blocks::add))
        .route("/lift-block", post(blocks::lift))
        .route("/policy", get(policy::show))
        .route("/changes", get(changes::list))
        .layer(Extension(surroundings))
}

impl Listing {
    fn sought(&self) -> &str {
        self.q.trim()
    }

    fn wanted(&self) -> Result<PageRequest, Problem> {
        // The list's page would repeat it, and put it in its links.
        if self.sought().starts_with(secrets::PREFIX) {
            return Err(invalid("q", "that is a key's secret; search for a name").into());
        }
        let after = hex::decode(&self.after)
            .map_err(|_| invalid("after", "that is no page of this list"))?;
        Ok(PageRequest {
            after: Some(after).filter(|after| !after.is_empty()),
            size: ROWS_ON_A_PAGE,
        })
    }

    /// The links to the list's first page and to the one that begins at `next`.
    fn pager(&self, page: &str, next: Option<Vec<u8>>) -> Markup {
        let at = |after: &str| address(page, &[("q", self.sought()), ("after", after)]);
        pager(
            (!self.after.is_empty()).then(|| at("")),
            next.map(|next| at(&hex::encode(next))),
        )
    }
}
