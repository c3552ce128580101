//! The routes for statements and for the usage feed's status.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use tollgate_operations::fault::{Blame, missing};
use tollgate_operations::feed::{self, FeedStatus};
use tollgate_operations::statement::{self, Statement, Wanted};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::Answer;
use crate::problem::Problem;
use crate::store::Store;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct OtherDay {
    /// Begin the period on this day, and not on the tenant's billing day.
    #[param(minimum = 1, maximum = 31)]
    billing_day: Option<u8>,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new()
        .routes(routes!(get_statement))
        .routes(routes!(get_usage_feed))
}

/// Show one billing period of a tenant
///
/// `month` is the one in which the period begins, as in 2027-01.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/statements/{month}", params(("tenant" = String, Path), ("month" = String, Path, example = "2026-01"), OtherDay), responses((status = 200, body = Statement), Problem))]
async fn get_statement(
    State(store): State<Store>,
    Path((tenant, month)): Path<(String, String)>,
    Query(OtherDay { billing_day }): Query<OtherDay>,
) -> Answer<Statement> {
    let store = store.for_reading();
    let statement = store.run(move |policy, link| {
        let wanted = Wanted {
            tenant: &tenant,
            month: Some(month.parse().blame("month")?),
            billing_day,
            ..Wanted::default()
        };
        statement::read(policy, link, &wanted)
    });
    statement.await.map(Json)
}

/// Show how the usage feed is doing
#[utoipa::path(get, path = "/v1/usage-feed", responses((status = 200, body = FeedStatus), Problem))]
async fn get_usage_feed(State(store): State<Store>) -> Answer<FeedStatus> {
    let store = store.for_reading();
    let status = store.run(|policy, link| {
        feed::status(policy, link)?.ok_or_else(|| missing("no usage feed has run on this Redis"))
    });
    status.await.map(Json)
}
