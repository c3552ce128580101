//! The pages of one tenant. The console and the portal share them, and the visitor's role decides what they show.

mod calls;
mod credit;
mod download;
mod forms;
pub mod gauges;
mod home;
mod key;
mod overrides;
mod place;
pub mod refusals;
mod settings;
mod statement;
mod status;
mod usage;

use axum::Router;
use axum::routing::{get, post};

use crate::store::Store;
use forms::{amounts, blocks, keys, links, money, removal, show, submit, terms};

/// Those that the console has.
pub fn console_routes() -> Router<Store> {
    shared_routes()
        .route("/new-tenant", get(terms::show_new).post(terms::add))
        .route(
            "/plan",
            get(show::<terms::Plan>).post(submit::<terms::Plan>),
        )
        .route(
            "/edit-terms",
            get(show::<terms::Edit>).post(submit::<terms::Edit>),
        )
        .route(
            "/grant",
            get(show::<amounts::Grant>).post(submit::<amounts::Grant>),
        )
        .route(
            "/edit-key",
            get(show::<keys::Edit>).post(submit::<keys::Edit>),
        )
        .route(
            "/payment",
            get(show::<money::Payment>).post(submit::<money::Payment>),
        )
        .route(
            "/refund",
            get(show::<money::Refund>).post(submit::<money::Refund>),
        )
        .route(
            "/block-tenant",
            get(show::<blocks::Block>).post(submit::<blocks::Block>),
        )
        .route("/unblock-tenant", post(blocks::lift))
        .route(
            "/reset",
            get(show::<removal::Reset>).post(submit::<removal::Reset>),
        )
        .route(
            "/delete",
            get(show::<removal::Delete>).post(submit::<removal::Delete>),
        )
        .route(
            "/portal-link",
            get(show::<links::Make>).post(submit::<links::Make>),
        )
        .route(
            "/end-links",
            get(show::<links::End>).post(submit::<links::End>),
        )
}

/// Those that the portal has.
pub fn portal_routes() -> Router<Store> {
    shared_routes().route("/", get(home::show))
}

fn shared_routes() -> Router<Store> {
    Router::new()
        .route("/tenant", get(home::show))
        .route("/key", get(key::show))
        .route("/usage", get(usage::show))
        .route("/usage.csv", get(usage::download))
        .route("/calls", get(calls::show))
        .route("/calls.csv", get(calls::download))
        .route("/call", get(calls::show_one))
        .route("/credit", get(credit::show))
        .route("/payments.csv", get(credit::download))
        .route("/statement", get(statement::show))
        .route("/statement.csv", get(statement::download))
        .route("/terms", get(settings::show))
        .route(
            "/cap",
            get(show::<amounts::Cap>).post(submit::<amounts::Cap>),
        )
        .route("/lift", post(amounts::lift))
        .route("/new-key", get(show::<keys::New>).post(submit::<keys::New>))
        .route(
            "/rotate-key",
            get(show::<keys::Rotate>).post(submit::<keys::Rotate>),
        )
        .route(
            "/revoke-key",
            get(show::<keys::Revoke>).post(submit::<keys::Revoke>),
        )
}
