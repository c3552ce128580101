//! The route for a tenant's journal.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use tollgate_operations::journal::{Calls, Entry};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{Answer, Page, Paging, time_in};
use crate::problem::Problem;
use crate::store::Store;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// Only this key's entries. A page of them can be short, or even empty, and still have a `next`.
    key: Option<String>,
    /// Only the entry of the response with this X-Tollgate-Id.
    id: Option<String>,
    /// Only refusals.
    #[serde(default)]
    refused: bool,
    /// The earliest time, as in 2027-01-04 or 2027-01-04T14:00+01:00.
    from: Option<String>,
    /// The first time not to list.
    to: Option<String>,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new().routes(routes!(list_calls))
}

/// List a tenant's latest calls and refusals
///
/// The newest comes first. It gets 409 unless the policy has `journal`.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/calls", params(("tenant" = String, Path), Wanted, Paging), responses((status = 200, body = Page<Entry>), Problem))]
async fn list_calls(
    State(store): State<Store>,
    Path(tenant): Path<String>,
    Query(wanted): Query<Wanted>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Entry>> {
    let store = store.for_reading();
    let page = store.run(move |policy, link| {
        let calls = Calls {
            tenant: Some(&tenant),
            key: wanted.key.as_deref(),
            id: wanted.id.as_deref(),
            refused: wanted.refused,
            from: time_in("from", wanted.from.as_deref())?,
            to: time_in("to", wanted.to.as_deref())?,
        };
        Ok(calls.page(policy, link, &paging.wanted()?)?.into())
    });
    page.await.map(Json)
}
