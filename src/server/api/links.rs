//! The routes for links to the portal.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tollgate_operations::fault::{Blame, conflict};
use tollgate_operations::rights::Role;
use tollgate_operations::time;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{Answer, Body};
use crate::access::{PortalLink, Visitor};
use crate::problem::Problem;
use crate::store::Store;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LinkInput {
    #[serde(default)]
    role: LinkRole,
    /// How long the session lasts, up to 24h.
    #[serde(rename = "for")]
    #[schema(default = "1h", pattern = "^[0-9]+(ms|s|m|h|d)$")]
    lasts: Option<String>,
    /// The person, for the log of changes.
    #[schema(max_length = 256)]
    user: Option<String>,
}

/// An owner can manage the tenant's keys and its own caps. A viewer only looks.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum LinkRole {
    Owner,
    #[default]
    Viewer,
}

#[derive(Serialize, ToSchema)]
struct LinksEnded {
    tenant: String,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new().routes(routes!(make_link, end_links))
}

/// Make a link into the tenant's own pages
///
/// It works once, within five minutes.
#[utoipa::path(post, path = "/v1/tenants/{tenant}/portal-links", params(("tenant" = String, Path)), request_body = LinkInput, responses((status = 201, body = PortalLink), Problem))]
async fn make_link(
    visitor: Visitor,
    Path(tenant): Path<String>,
    Body(given): Body<LinkInput>,
) -> Result<(StatusCode, Json<PortalLink>), Problem> {
    let portal = visitor.portal();
    let portal = portal.ok_or_else(|| conflict("this server has no portal, nor its address"))?;
    let lasts = time::duration(given.lasts.as_deref().unwrap_or("1h")).blame("for")?;
    let role = match given.role {
        LinkRole::Owner => Role::Owner,
        LinkRole::Viewer => Role::TenantViewer,
    };
    let link = portal.link_for(&visitor, &tenant, (role, given.user), lasts);
    Ok((StatusCode::CREATED, Json(link.await?)))
}

/// End all of the tenant's links, and its sessions in the portal
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/portal-links", params(("tenant" = String, Path)), responses((status = 200, body = LinksEnded), Problem))]
async fn end_links(visitor: Visitor, Path(tenant): Path<String>) -> Answer<LinksEnded> {
    let ended =
        visitor.change(move |editor| editor.end_links(&tenant).map(|()| LinksEnded { tenant }));
    ended.await.map(Json)
}
