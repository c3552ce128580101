//! Booking payments and refunds.

use anyhow::Result;
use maud::html;
use tollgate_operations::credit::{Credit, Direction};
use tollgate_operations::rights::Action;
use tollgate_operations::view::TenantView;

use super::{Answer, Place, Sheet, Task};
use crate::pages::look::{Entered, Field, decimal, see_other};
use crate::pages::tenant::credit;

/// Adds credit.
pub struct Payment;

/// Takes credit back.
pub struct Refund;

impl Task for Payment {
    fn action(_: &Place) -> Action {
        Action::Book
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        let sheet = sheet(
            place,
            view,
            "Add credit",
            "This records a payment. It charges no card.",
            "Add credit",
        )?;
        Ok(sheet.with([Field::end("until", "Expires")]))
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        book(place, entered, false).await
    }
}

impl Task for Refund {
    fn action(_: &Place) -> Action {
        Action::Book
    }

    fn sheet(place: &Place, view: &mut TenantView) -> Result<Sheet> {
        let explanation = "This takes credit back, and can leave a debt. It sends no money.";
        sheet(place, view, "Record a refund", explanation, "Refund")
    }

    async fn perform(place: &Place, entered: Entered) -> Answer {
        book(place, entered, true).await
    }
}

fn sheet(
    place: &Place,
    view: &mut TenantView,
    title: &'static str,
    explanation: &str,
    submit: &'static str,
) -> Result<Sheet> {
    let limit = credit::chosen(place, view)?;
    let balance = Credit::of(view.policy, view.link, &view.name, Some(&limit.name))?.balance()?;
    let explanation = html! {
        (explanation) " The balance " (limit.name) " stands at " strong { (decimal(limit.unit, &balance.balance)) } "."
    };
    let hint = (limit.unit.currency()).map_or("A whole number.".into(), |code| {
        format!("In {code}, as in 20 or 20.50.")
    });
    let fields = [
        Field::hidden("limit", &limit.name),
        Field::text("amount", "Amount").hint(hint).required(),
        Field::text("id", "Reference")
            .hint("An invoice's number or the like, which the tenant sees. One that is booked again counts once.")
            .value(format!("console-{:012x}", fastrand::u64(..1 << 48)))
            .required(),
    ];
    let back = place.link("credit", &[("limit", &limit.name)]);
    Ok(Sheet::new(title, explanation, submit)
        .with(fields)
        .back_to(back))
}

async fn book(place: &Place, entered: Entered, is_refund: bool) -> Answer {
    let change = place.change(move |place, editor| {
        let direction = match is_refund {
            true => Direction::Refund,
            false => Direction::Payment(entered.end("until", editor.now)?),
        };
        let (limit, id, amount) = (
            entered.given("limit"),
            entered.required("id")?,
            entered.required("amount")?,
        );
        let receipt = editor.book(&place.tenant, limit, direction, id, amount)?;
        let done = if receipt.repeated {
            "repeated"
        } else {
            "booked"
        };
        Ok(see_other(&place.link(
            "credit",
            &[("limit", &receipt.balance.limit), ("done", done)],
        )))
    });
    change.await
}
