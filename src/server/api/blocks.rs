//! The routes for blocks.

use std::collections::BTreeSet;

use anyhow::Result;
use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use tollgate_operations::blocks::{Changed, Targets, describe, range};
use tollgate_operations::fault::Blame;
use tollgate_operations::sorter::Sorter;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{self, Answer, Body, Page, Paging};
use crate::access::Visitor;
use crate::problem::Problem;
use crate::store::Store;

/// An address, a tenant, or a tenant and a key.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Target {
    /// An address or a CIDR range.
    address: Option<String>,
    tenant: Option<String>,
    /// A key's id.
    key: Option<String>,
}

/// An address, a tenant, or a tenant and a key.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BlockInput {
    /// An address or a CIDR range.
    address: Option<String>,
    tenant: Option<String>,
    /// A key's id.
    key: Option<String>,
    /// When the block ends.
    #[schema(format = DateTime)]
    until: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Block {
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// Unix time.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<u64>,
    /// `support` for a block that support has set, and so may lift.
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ChangedBlock {
    #[serde(flatten)]
    block: Block,
    /// Why the change may not do all that was meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new().routes(routes!(list_blocks, block, unblock))
}

/// List the blocks in force
#[utoipa::path(get, path = "/v1/blocks", params(Paging), responses((status = 200, body = Page<Block>), Problem))]
async fn list_blocks(
    State(store): State<Store>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Block>> {
    let store = store.for_reading();
    let page = store.in_directory(move |directory| {
        let mut blocks = Sorter::default();
        let of_support = directory.blocks_of_support()?;
        let of_support: BTreeSet<_> = of_support.iter().map(|it| &it.target).collect();
        for block in directory.blocks_in_force()? {
            let shown = Block {
                by: of_support.contains(&block.target).then(|| "support".into()),
                ..serde_json::from_value(block.to_stored())?
            };
            blocks.insert(&[describe(&block.target).as_bytes()], &shown)?;
        }
        Ok(blocks.into_page(&paging.wanted()?)?.into())
    });
    page.await.map(Json)
}

/// Refuse an address range, a tenant or a key with 403
#[utoipa::path(post, path = "/v1/blocks", request_body = BlockInput, responses((status = 200, body = ChangedBlock), Problem))]
async fn block(
    visitor: Visitor,
    Body(BlockInput {
        address,
        tenant,
        key,
        until,
    }): Body<BlockInput>,
) -> Answer<ChangedBlock> {
    let changed = visitor.change(move |editor| {
        let until = input::until(until.as_deref(), editor.now)?;
        shown(
            editor.block(
                Target {
                    address,
                    tenant,
                    key,
                }
                .read()?,
                until,
            )?,
        )
    });
    changed.await.map(Json)
}

/// Lift a block
#[utoipa::path(delete, path = "/v1/blocks", params(Target), responses((status = 200, body = ChangedBlock), Problem))]
async fn unblock(visitor: Visitor, Query(target): Query<Target>) -> Answer<ChangedBlock> {
    visitor
        .change(move |editor| shown(editor.unblock(target.read()?)?))
        .await
        .map(Json)
}

impl Target {
    fn read(self) -> Result<Targets> {
        let range = self
            .address
            .as_deref()
            .map(range)
            .transpose()
            .blame("address")?;
        Ok(Targets {
            addresses: range.into_iter().collect(),
            tenant: self.tenant,
            key: self.key,
        })
    }
}

fn shown(Changed { blocks, caveat }: Changed) -> Result<ChangedBlock> {
    Ok(ChangedBlock {
        block: serde_json::from_value(blocks[0].to_stored())?,
        warning: caveat,
    })
}
