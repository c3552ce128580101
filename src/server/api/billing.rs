//! The routes for credit, usage, the export and notices.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use serde_json::Number;
use tollgate_operations::credit::{Balance, Credit, Direction, Receipt};
use tollgate_operations::export::{Export, ExportRow};
use tollgate_operations::fault::Blame;
use tollgate_operations::notices::{self, Notice, NoticeId};
use tollgate_operations::payments::Entry;
use tollgate_operations::selection::Selection;
use tollgate_operations::usage::{self, Usage};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input;
use super::input::{Answer, Body, Page, Paging, time_in};
use crate::access::Visitor;
use crate::problem::Problem;
use crate::store::Store;
use tollgate_operations::fault::invalid;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Booking {
    /// In the balance's unit, with at most six decimals.
    #[schema(value_type = f64, exclusive_minimum = 0)]
    amount: Number,
    /// The balance, if the policy has several.
    limit: Option<String>,
    /// For a payment, the time at which what is left of it expires, as in 2027-01-31T18:00:00Z.
    until: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OneLimit {
    /// A limit's name.
    limit: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OneKey {
    /// Only this key's counters, and those that it shares.
    key: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Period {
    /// The first hour to export, as in 2027-01-01 or 2027-01-01T00:00+01:00.
    from: Option<String>,
    /// The first hour not to export.
    to: Option<String>,
    /// Only this tenant's rows.
    tenant: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Statement {
    #[serde(flatten)]
    balance: Balance,
    entries: Vec<Entry>,
    /// Send it as `after` to get more entries. It is null on the last page.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UsagePage {
    limits: Vec<Usage>,
    /// The limits that are also counted per something else, and so are left out.
    not_shown: Vec<String>,
    /// Send it as `after` to get the next page. It is null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ExportPage {
    items: Vec<ExportRow>,
    /// Why the rows may not be all that was used.
    warnings: Vec<String>,
    /// Send it as `after` to get the next page. It is null on the last.
    next: Option<String>,
}

pub fn routes() -> OpenApiRouter<Store> {
    OpenApiRouter::new()
        .routes(routes!(list_credits))
        .routes(routes!(add_credit))
        .routes(routes!(refund_credit))
        .routes(routes!(get_usage))
        .routes(routes!(export))
        .routes(routes!(list_notices))
}

/// Show a tenant's balance, payments and refunds
#[utoipa::path(get, path = "/v1/tenants/{tenant}/credits", params(("tenant" = String, Path), OneLimit, Paging), responses((status = 200, body = Statement), Problem))]
async fn list_credits(
    State(store): State<Store>,
    Path(tenant): Path<String>,
    Query(OneLimit { limit }): Query<OneLimit>,
    Query(paging): Query<Paging>,
) -> Answer<Statement> {
    let store = store.for_reading();
    let statement = store.run(move |policy, link| {
        let mut credit = Credit::of(policy, link, &tenant, limit.as_deref())?;
        let balance = credit.balance()?;
        let Page { items, next } = credit.entries()?.into_page(&paging.wanted()?)?.into();
        Ok(Statement {
            balance,
            entries: items,
            next,
        })
    });
    statement.await.map(Json)
}

/// Book a payment
///
/// An id that is known changes nothing. With another amount it gets 409.
#[utoipa::path(put, path = "/v1/tenants/{tenant}/credits/{id}", params(("tenant" = String, Path), ("id" = String, Path)), request_body = Booking, responses((status = 200, body = Receipt), Problem))]
async fn add_credit(
    visitor: Visitor,
    Path(names): Path<(String, String)>,
    Body(booking): Body<Booking>,
) -> Answer<Receipt> {
    book(visitor, false, names, booking).await
}

/// Book a refund
///
/// Its id must be no payment's. It can leave a debt.
#[utoipa::path(put, path = "/v1/tenants/{tenant}/refunds/{id}", params(("tenant" = String, Path), ("id" = String, Path)), request_body = Booking, responses((status = 200, body = Receipt), Problem))]
async fn refund_credit(
    visitor: Visitor,
    Path(names): Path<(String, String)>,
    Body(booking): Body<Booking>,
) -> Answer<Receipt> {
    book(visitor, true, names, booking).await
}

/// JSON would write a millionth as `1e-6`.
fn plain_digits(number: &Number) -> String {
    match number.as_f64() {
        Some(float) if number.is_f64() => float.to_string(),
        _ => number.to_string(),
    }
}

async fn book(
    visitor: Visitor,
    is_refund: bool,
    (tenant, id): (String, String),
    Booking {
        amount,
        limit,
        until,
    }: Booking,
) -> Answer<Receipt> {
    let receipt = visitor.change(move |editor| {
        let direction = match (is_refund, until.as_deref()) {
            (true, None) => Direction::Refund,
            (true, Some(_)) => return Err(invalid("until", "a refund does not expire")),
            (false, until) => Direction::Payment(input::expiry(until)?),
        };
        editor.book(
            &tenant,
            limit.as_deref(),
            direction,
            &id,
            &plain_digits(&amount),
        )
    });
    receipt.await.map(Json)
}

/// Show where a tenant and its keys stand with each limit
#[utoipa::path(get, path = "/v1/tenants/{tenant}/usage", params(("tenant" = String, Path), OneKey, OneLimit, Paging), responses((status = 200, body = UsagePage), Problem))]
async fn get_usage(
    State(store): State<Store>,
    Path(tenant): Path<String>,
    Query(OneKey { key }): Query<OneKey>,
    Query(OneLimit { limit }): Query<OneLimit>,
    Query(paging): Query<Paging>,
) -> Answer<UsagePage> {
    let store = store.for_reading();
    let page = store.run(move |policy, link| {
        let selection = Selection {
            tenant: Some(tenant),
            key,
            limit,
            ..Selection::default()
        };
        let (page, left_out) = usage::page(policy, link, &selection, &paging.wanted()?)?;
        let Page { items, next } = page.into();
        Ok(UsagePage {
            limits: items,
            not_shown: left_out.iter().map(|limit| format!("{limit}.")).collect(),
            next,
        })
    });
    page.await.map(Json)
}

/// Export the hourly history
///
/// The rows of one counter come together, by the hour.
#[utoipa::path(get, path = "/v1/export", params(Period, OneLimit, Paging), responses((status = 200, body = ExportPage), Problem))]
async fn export(
    State(store): State<Store>,
    Query(period): Query<Period>,
    Query(OneLimit { limit }): Query<OneLimit>,
    Query(paging): Query<Paging>,
) -> Answer<ExportPage> {
    let store = store.for_reading();
    let page = store.run(move |policy, link| {
        let (from, to) = (
            time_in("from", period.from.as_deref())?,
            time_in("to", period.to.as_deref())?,
        );
        let exported = Export {
            from,
            to,
            tenant: period.tenant.as_deref(),
            limit: limit.as_deref(),
        }
        .page(policy, link, &paging.wanted()?)?;
        let Page { items, next } = exported.rows.into();
        Ok(ExportPage {
            items,
            warnings: exported.warnings.into_iter().collect(),
            next,
        })
    });
    page.await.map(Json)
}

/// List notices, from the oldest on
///
/// `after` takes any notice's id.
#[utoipa::path(get, path = "/v1/notices", params(Paging), responses((status = 200, body = Page<Notice>), Problem))]
async fn list_notices(
    State(store): State<Store>,
    Query(paging): Query<Paging>,
) -> Answer<Page<Notice>> {
    let store = store.for_reading();
    let page = store.run(move |policy, link| {
        let after = paging
            .after
            .as_deref()
            .map_or(Ok(NoticeId::default()), str::parse)
            .blame("after")?;
        let size = paging.size()?;
        notices::gather(policy, link)?;
        let mut items = notices::read(policy, link, after, size + 1)?;
        let has_more = items.len() > size;
        items.truncate(size);
        let next = items
            .last()
            .filter(|_| has_more)
            .map(|last| last.id.clone());
        Ok(Page { items, next })
    });
    page.await.map(Json)
}
