//! The route for the log of changes.

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use tollgate_operations::change_log::{self, Entry};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{Answer, Page, Paging};
use crate::problem::Problem;
use crate::store::Store;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OneTenant {
    /// Only the changes to this tenant and its keys.
    tenant: Option<String>,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new().routes(routes!(list_changes))
}

/// List who changed what, newest first
#[utoipa::path(get, path = "/v1/changes", params(OneTenant, Paging), responses((status = 200, body = Page<Entry>), Problem))]
async fn list_changes(
    State(store): State<Store>,
    Query(OneTenant { tenant }): Query<OneTenant>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Entry>> {
    let store = store.for_reading();
    let page = store.run(move |policy, link| {
        Ok(change_log::page(policy, link, tenant.as_deref(), &paging.wanted()?)?.into())
    });
    page.await.map(Json)
}
