//! The routes for tenants.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use tollgate_operations::delete::Deleted;
use tollgate_operations::tenants::{Tenant, TenantChanges};
use tollgate_operations::terms::AttributeChanges;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{self, Amounts, Answer, Body, Page, Paging, Purge, present};
use crate::access::Visitor;
use crate::problem::Problem;
use crate::store::Store;

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TenantInput {
    /// Null takes the plan away.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    plan: Option<Option<String>>,
    /// The day on which the tenant's `month` windows begin.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u8>, minimum = 1, maximum = 31)]
    billing_day: Option<Option<u8>>,
    /// What is taken off each cost in money, as in 20%. Null takes the discount away.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    discount: Option<Option<String>>,
    /// Values for the policy's sources `{record: NAME}`. Null removes one.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<String>>)]
    attributes: AttributeChanges,
    /// Lower limits, by name or as LIMIT:VALUE. Null removes a cap.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    caps: Amounts,
    /// The caps that the tenant can change itself. Null lifts one.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    own_caps: Amounts,
    /// Limits of its own, by name or as LIMIT:VALUE. Null removes a grant.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    grants: Amounts,
    /// When these changes end, as in 2027-01-31T18:00:00Z.
    #[schema(format = DateTime)]
    until: Option<String>,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new()
        .routes(routes!(list_tenants))
        .routes(routes!(get_tenant, put_tenant, delete_tenant))
}

/// List the tenants
#[utoipa::path(get, path = "/v1/tenants", params(Paging), responses((status = 200, body = Page<Tenant>), Problem))]
async fn list_tenants(
    State(store): State<Store>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Tenant>> {
    let store = store.for_reading();
    let page = store.in_directory(move |directory| {
        let page = Page::from(directory.page_of_tenants(&paging.wanted()?)?);
        Ok(page.map(|tenant| Tenant::new(directory.policy, &tenant, directory.now)))
    });
    page.await.map(Json)
}

/// Show a tenant
#[utoipa::path(get, path = "/v1/tenants/{tenant}", params(("tenant" = String, Path)), responses((status = 200, body = Tenant), Problem))]
async fn get_tenant(State(store): State<Store>, Path(tenant): Path<String>) -> Answer<Tenant> {
    let store = store.for_reading();
    let tenant = store.in_directory(move |directory| {
        let tenant = directory.known_tenant(&tenant)?;
        let found = directory.with_records(vec![tenant])?;
        Ok(Tenant::new(directory.policy, &found[0], directory.now))
    });
    tenant.await.map(Json)
}

/// Add a tenant, or change its plan, caps, grants, discount or attributes
#[utoipa::path(put, path = "/v1/tenants/{tenant}", params(("tenant" = String, Path)), request_body = TenantInput, responses((status = 200, body = Tenant), Problem))]
async fn put_tenant(
    visitor: Visitor,
    Path(tenant): Path<String>,
    Body(given): Body<TenantInput>,
) -> Answer<Tenant> {
    let tenant = visitor.change(move |editor| {
        let until = input::until(given.until.as_deref(), editor.now)?;
        let changes = TenantChanges {
            plan: given.plan.map(|plan| plan.unwrap_or("none".into())),
            billing_day: given.billing_day,
            discount: given
                .discount
                .map(|discount| discount.unwrap_or("none".into())),
            attributes: given.attributes,
            amounts: input::changes([&given.caps, &given.own_caps, &given.grants], until)?,
        };
        let written = editor.put_tenant(&tenant, &changes)?;
        Ok(Tenant::new(editor.policy, &written, editor.now))
    });
    tenant.await.map(Json)
}

/// Remove a tenant with its keys, counters and blocks
///
/// The answer waits until proxies have forgotten the records.
#[utoipa::path(delete, path = "/v1/tenants/{tenant}", params(("tenant" = String, Path), Purge), responses((status = 200, body = Deleted), Problem))]
async fn delete_tenant(
    visitor: Visitor,
    Path(tenant): Path<String>,
    Query(Purge { purge }): Query<Purge>,
) -> Answer<Deleted> {
    visitor.delete(tenant, None, purge).await.map(Json)
}
