//! The routes for keys.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Policy;
use tollgate_operations::delete::Deleted;
use tollgate_operations::editor::Editor;
use tollgate_operations::fault::Blame;
use tollgate_operations::keys::Key;
use tollgate_operations::records::StoredKey;
use tollgate_operations::secrets::{DEFAULT_GRACE, NewKey};
use tollgate_operations::terms::{AllowChanges, AttributeChanges, Terms};
use tollgate_operations::time;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{self, Amounts, Answer, Body, Page, Paging, Purge};
use crate::access::Visitor;
use crate::problem::Problem;
use crate::store::Store;

/// A tenant, and a key's id.
type KeyPath = Path<(String, String)>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Creation {
    /// The key's name within the tenant. It appears in logs.
    #[schema(min_length = 1, max_length = 256)]
    id: String,
    /// What the key may be used for: lists of values for `address`, `method`, `path` and `model`.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<Vec<String>>>)]
    allow: AllowChanges,
    /// Values for the policy's sources `{record: NAME}`.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<String>>)]
    attributes: AttributeChanges,
    /// When the key expires.
    #[schema(format = DateTime)]
    until: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rotation {
    /// How long the older secrets stay valid, as in 30m or 0s.
    #[schema(default = "24h", pattern = "^[0-9]+(ms|s|m|h|d)$")]
    grace: Option<String>,
    /// When the new secret expires. By default it lasts as long as the key would have.
    #[schema(format = DateTime)]
    until: Option<String>,
    /// Give a new secret even to a key that is revoked or has expired, and take away its expiry.
    #[serde(default)]
    restore: bool,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct KeyInput {
    /// Lower limits, by name. Null removes a cap.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    caps: Amounts,
    /// The caps that the tenant can change itself. Null lifts one.
    #[serde(default, rename = "ownCaps")]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    own_caps: Amounts,
    /// Limits of its own, by name. Null removes a grant.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    grants: Amounts,
    /// What the key may be used for: lists of values for `address`, `method`, `path` and `model`. Null lifts one restriction.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<Vec<String>>>)]
    allow: AllowChanges,
    /// Values for the policy's sources `{record: NAME}`. Null removes one.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Option<String>>)]
    attributes: AttributeChanges,
    /// When these changes end, as in 2027-01-31T18:00:00Z.
    #[schema(format = DateTime)]
    until: Option<String>,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new()
        .routes(routes!(list_keys, create_key))
        .routes(routes!(get_key, change_key, delete_key))
        .routes(routes!(rotate_key))
        .routes(routes!(revoke_key))
}

/// List the secrets of a tenant's keys
#[utoipa::path(get, path = "/v1/tenants/{tenant}/keys", params(("tenant" = String, Path), Paging), responses((status = 200, body = Page<Key>), Problem))]
async fn list_keys(
    State(store): State<Store>,
    Path(tenant): Path<String>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Key>> {
    let store = store.for_reading();
    let page = store.on_keys(move |directory| {
        let page = Page::from(directory.page_of_keys(&tenant, &paging.wanted()?)?);
        Ok(page.map(|key| Key::new(directory.policy, &key, directory.now)))
    });
    page.await.map(Json)
}

/// Make a key with a random secret
#[utoipa::path(post, path = "/v1/tenants/{tenant}/keys", params(("tenant" = String, Path)), request_body = Creation, responses((status = 201, body = NewKey), Problem))]
async fn create_key(
    visitor: Visitor,
    Path(tenant): Path<String>,
    Body(given): Body<Creation>,
) -> Result<(StatusCode, Json<NewKey>), Problem> {
    let key = visitor.change(move |editor| {
        let until = input::until(given.until.as_deref(), editor.now)?;
        let terms = Terms {
            allow: given.allow,
            attributes: given.attributes,
        };
        Ok(editor
            .create_key(&tenant, &given.id, until, &terms)?
            .shown(editor.policy, editor.now))
    });
    Ok((StatusCode::CREATED, Json(key.await?)))
}

/// Show a key's secrets
#[utoipa::path(get, path = "/v1/tenants/{tenant}/keys/{id}", params(("tenant" = String, Path), ("id" = String, Path)), responses((status = 200, body = Vec<Key>), Problem))]
async fn get_key(State(store): State<Store>, Path((tenant, id)): KeyPath) -> Answer<Vec<Key>> {
    let store = store.for_reading();
    let keys = store.on_keys(move |directory| {
        let keys = directory.known_secrets_of(&tenant, &id)?;
        Ok(shown(directory.policy, &keys, directory.now))
    });
    keys.await.map(Json)
}

/// Change a key's caps, grants, `allow` or attributes
#[utoipa::path(patch, path = "/v1/tenants/{tenant}/keys/{id}", params(("tenant" = String, Path), ("id" = String, Path)), request_body = KeyInput, responses((status = 200, body = Vec<Key>), Problem))]
async fn change_key(
    visitor: Visitor,
    Path((tenant, id)): KeyPath,
    Body(given): Body<KeyInput>,
) -> Answer<Vec<Key>> {
    changed(visitor, move |editor| {
        let until = input::until(given.until.as_deref(), editor.now)?;
        editor.adjust_key(
            &tenant,
            &id,
            &input::changes([&given.caps, &given.own_caps, &given.grants], until)?,
            &Terms {
                allow: given.allow,
                attributes: given.attributes,
            },
        )
    })
    .await
}

/// Remove a key with its secrets, counters and block
///
/// The answer waits until proxies have forgotten the records.
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/keys/{id}", params(("tenant" = String, Path), ("id" = String, Path), Purge), responses((status = 200, body = Deleted), Problem))]
async fn delete_key(
    visitor: Visitor,
    Path((tenant, id)): KeyPath,
    Query(Purge { purge }): Query<Purge>,
) -> Answer<Deleted> {
    visitor.delete(tenant, Some(id), purge).await.map(Json)
}

/// Give a key a new secret, and end its older ones after a grace
#[utoipa::path(post, path = "/v1/tenants/{tenant}/keys/{id}/rotate", params(("tenant" = String, Path), ("id" = String, Path)), request_body = Option<Rotation>, responses((status = 200, body = NewKey), Problem))]
async fn rotate_key(
    visitor: Visitor,
    Path((tenant, id)): KeyPath,
    Body(given): Body<Rotation>,
) -> Answer<NewKey> {
    let key = visitor.change(move |editor| {
        let grace = time::grace(given.grace.as_deref().unwrap_or(DEFAULT_GRACE)).blame("grace")?;
        let until = input::until(given.until.as_deref(), editor.now)?;
        Ok(editor
            .rotate_key((&tenant, &id), grace, until, given.restore)?
            .shown(editor.policy, editor.now))
    });
    key.await.map(Json)
}

/// Revoke all secrets of a key
#[utoipa::path(post, path = "/v1/tenants/{tenant}/keys/{id}/revoke", params(("tenant" = String, Path), ("id" = String, Path)), responses((status = 200, body = Vec<Key>), Problem))]
async fn revoke_key(visitor: Visitor, Path((tenant, id)): KeyPath) -> Answer<Vec<Key>> {
    changed(visitor, move |editor| editor.revoke_key(&tenant, &id)).await
}

/// Answers with the secrets that `work` has written.
async fn changed(
    visitor: Visitor,
    work: impl FnOnce(&mut Editor) -> anyhow::Result<Vec<StoredKey>> + Send + 'static,
) -> Answer<Vec<Key>> {
    let keys = visitor.change(|editor| Ok(shown(editor.policy, &work(editor)?, editor.now)));
    keys.await.map(Json)
}

fn shown(policy: &Policy, keys: &[StoredKey], now: Millis) -> Vec<Key> {
    keys.iter().map(|key| Key::new(policy, key, now)).collect()
}
