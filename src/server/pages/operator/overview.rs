//! The first page: who needs attention, and whether all is well.

use anyhow::Result;
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use maud::{Markup, html};
use tollgate_core::limit::SECOND;
use tollgate_core::policy::Policy;
use tollgate_operations::notices::{self, Notice};
use tollgate_operations::redis_link::Link;
use tollgate_operations::scan::{Findings, LATELY, Leaders, Refusals, Standing};
use tollgate_operations::tenant_list;

use super::callers::caller;
use super::{Surroundings, health};
use crate::access::Visitor;
use crate::pages::look::*;
use crate::pages::tenant::refusals::why;
use crate::scanner::Scans;
use crate::store::Store;

const LATEST_NOTICES: usize = 8;
const MINUTES_OF_REFUSALS: u64 = LATELY / (60 * SECOND);

/// What is read while the page loads. None of it grows with the number of callers.
struct Present {
    tenants: Option<u64>,
    has_journal: bool,
    has_balance: bool,
    notices: Markup,
    health: health::Health,
}

pub async fn show(
    visitor: Visitor,
    State(store): State<Store>,
    Extension(surroundings): Extension<Surroundings>,
) -> Response {
    let (store, webhook) = (store.for_reading(), surroundings.webhook);
    let webhook = webhook.map(|trouble| trouble.borrow().clone());
    let present = store.run(|policy, link| Present::read(policy, link, webhook));
    let (present, scans) = tokio::join!(present, surroundings.scanner.look());
    let page = Page::new("Overview").section("./");
    let page = match present {
        Ok(present) => page.lead(age(&scans)).body(present.body(&scans)),
        Err(problem) => (page.status(problem.status())).body(health::unreachable(&problem)),
    };
    page.render(&visitor)
}

impl Present {
    fn read(policy: &Policy, link: &mut Link, webhook: Option<Option<String>>) -> Result<Self> {
        Ok(Self {
            tenants: tenant_list::count(policy, link)?,
            has_journal: policy.journal.is_some(),
            has_balance: policy.has_balance(),
            notices: latest_notices(policy, &notices::latest(policy, link, LATEST_NOTICES)?),
            health: health::read(policy, link, webhook)?,
        })
    }

    fn body(self, scans: &Scans) -> Markup {
        html! {
            @if self.health.needs_attention { (self.health.card) }
            @if let Some(failure) = &scans.failure {
                (note(Tone::Bad, html! { "The last scan failed. " (sentence(failure)) }))
            }
            @if let Some(findings) = &scans.findings {
                (self.totals(findings))
                (self.being_refused(findings))
                (self.near_a_limit(findings))
            }
            @match scans.findings.as_ref().filter(|_| self.has_balance) {
                Some(findings) => (columns([short_of_credit(&findings.short_of_credit), self.notices])),
                None => (self.notices),
            }
            @if !self.health.needs_attention { (self.health.card) }
        }
    }

    fn totals(&self, findings: &Findings) -> Markup {
        let total = |label, total: u64, tone| {
            Figure::new(label, count(total)).tone(if total > 0 { tone } else { Tone::Plain })
        };
        let credit = total(
            "Short of credit",
            findings.short_of_credit.total,
            Tone::Warn,
        );
        let all = [
            self.tenants
                .map(|tenants| total("Tenants", tenants, Tone::Plain)),
            Some(total("Limits reached", findings.spent.total, Tone::Bad)),
            Some(total("Nearly reached", findings.near.total, Tone::Warn)),
            Some(credit).filter(|_| self.has_balance),
        ];
        figures(all.into_iter().flatten())
    }

    fn being_refused(&self, findings: &Findings) -> Markup {
        let body = match (
            self.has_journal,
            findings.refusals.total,
            findings.spent.total,
        ) {
            (true, 0, _) => {
                let remedy =
                    html! { "Refusals of the last " (MINUTES_OF_REFUSALS) " minutes appear here." };
                empty("No one is being refused", remedy)
            }
            (true, ..) => refusals(&findings.refusals),
            (false, _, 0) => empty(
                "No one is at a limit",
                sentence(
                    "one who is near a limit can still be refused, if a call may cost more than is left. With `journal: 7d` in the policy, all refusals appear here",
                ),
            ),
            (false, ..) => html! {
                (aside(sentence("these callers have nothing left. With `journal: 7d` in the policy, you see their refusals and all others")))
                (standings("Callers at a limit", findings.spent.iter()))
                (and_more(&findings.spent, Some("tollgate top --over 100%")))
            },
        };
        let title = if self.has_journal {
            "Being refused"
        } else {
            "At a limit"
        };
        card(title, html! {}, body)
    }

    /// Without a journal, those who are at a limit have been shown already.
    fn near_a_limit(&self, findings: &Findings) -> Markup {
        let spent = findings.spent.iter().filter(|_| self.has_journal);
        let callers = Vec::from_iter(spent.chain(findings.near.iter()));
        let total = findings.near.total
            + if self.has_journal {
                findings.spent.total
            } else {
                0
            };
        let body = html! {
            @if callers.is_empty() {
                (empty("No one is near a limit", "Callers appear here once they have used 80% of one."))
            } @else {
                (standings("Callers near a limit", callers.iter().copied()))
                (more(total - callers.len() as u64, Some("tollgate top --over 80%")))
            }
            @if !findings.left_out.is_empty() {
                (aside(html! {
                    "Left out, since only requests say what each caller's limit is: "
                    (Vec::from_iter(findings.left_out.iter().map(String::as_str)).join(", ")) "."
                }))
            }
        };
        let title = if self.has_journal {
            "At or near a limit"
        } else {
            "Near a limit"
        };
        card(title, html! {}, body)
    }
}

/// How old the scan is.
fn age(scans: &Scans) -> Markup {
    html! {
        @if let Some(findings) = &scans.findings { "Scanned on " (exact_time(findings.time)) ". " }
        @if scans.is_running {
            @if scans.findings.is_some() { "A new scan is under way. " } @else { "The first scan is under way. " }
            (link("Load the page again", "./")) " to see its result."
        }
    }
}

fn refusals(refusals: &Leaders<Refusals>) -> Markup {
    let recent = format!("In {MINUTES_OF_REFUSALS} minutes");
    let headings = [
        Column::text("Caller"),
        Column::wide("Why"),
        Column::number(&recent),
        Column::number("Latest"),
    ];
    let row = |refusals: &Refusals| {
        let (tenant, key) = (&refusals.tenant, refusals.latest.key.as_deref());
        [
            match (tenant.as_str(), key) {
                ("", None) => html! { "No tenant" },
                _ => caller(tenant, key.unwrap_or_default(), ""),
            },
            why(&refusals.latest),
            html! { (count(refusals.count)) @if refusals.may_be_more { " or more" } },
            exact_time(refusals.latest.millis),
        ]
    };
    html! { (table("Refusals", headings, refusals.iter().map(row))) (and_more(refusals, None)) }
}

fn standings<'a>(caption: &str, standings: impl Iterator<Item = &'a Standing>) -> Markup {
    let headings = [
        Column::text("Caller"),
        Column::text("Limit"),
        Column::number("Used"),
        Column::wide("Share"),
    ];
    let row = |standing: &Standing| {
        let Standing {
            caller: who,
            limit,
            unit,
            whole,
            left,
            ..
        } = standing;
        [
            caller(&who.tenant, &who.key, &who.per),
            html! { (limit) @if standing.is_shadow { " " (badge(Tone::Plain, "Shadow")) } },
            html! { (rounded(*unit, *whole as i64 - left)) " of " (rounded(*unit, *whole as i64)) },
            html! { .share { (meter(limit, standing.share())) span { (percent(standing.share())) } } },
        ]
    };
    table(caption, headings, standings.map(row))
}

fn short_of_credit(balances: &Leaders<Standing>) -> Markup {
    let row = |standing: &Standing| {
        [
            html! {
                (caller(&standing.caller.tenant, "", ""))
                @if standing.left <= 0 { " " (badge(Tone::Bad, "Out of credit")) }
                (aside(&standing.limit))
            },
            html! { (rounded(standing.unit, standing.left)) },
        ]
    };
    let body = html! {
        @if balances.total == 0 {
            (empty("No one is short of credit", "Tenants appear here once only a fifth is left of their last payment and their allowance."))
        } @else {
            (table("Balances", [Column::text("Tenant"), Column::number("Left")], balances.iter().map(row)))
            (and_more(balances, None))
        }
    };
    card("Short of credit", html! {}, body)
}

fn latest_notices(policy: &Policy, notices: &[Notice]) -> Markup {
    let row = |notice: &Notice| {
        let [tenant, key, per] =
            [&notice.tenant, &notice.key, &notice.per].map(|it| it.as_deref().unwrap_or_default());
        let verb = if notice.balance.is_some() {
            "fell to"
        } else {
            "reached"
        };
        [
            html! { (caller(tenant, key, per)) (aside(html! { (notice.limit) " " (verb) " " (notice.threshold) })) },
            time_of(&notice.time),
        ]
    };
    let body = match notices {
        [_, ..] => table(
            "Notices",
            [Column::text("Caller"), Column::number("When")],
            notices.iter().map(row),
        ),
        [] if policy.limits.iter().any(|limit| !limit.notify.is_empty()) => empty(
            "No notices yet",
            sentence("one appears when a caller reaches a figure of a limit's `notify`"),
        ),
        [] => empty(
            "No limit makes notices",
            sentence(
                "give one `notify: [80%, 100%]`, and each caller who gets that far makes a notice",
            ),
        ),
    };
    card("Latest notices", html! {}, body)
}

fn and_more<T>(list: &Leaders<T>, command: Option<&str>) -> Markup {
    more(list.total - list.iter().len() as u64, command)
}

/// Says how many are not shown, and which command lists them.
fn more(hidden: u64, command: Option<&str>) -> Markup {
    html! {
        @if hidden > 0 {
            (aside(html! {
                "And " (count(hidden)) " more."
                @if let Some(command) = command { " " code { (command) } " lists them all." }
            }))
        }
    }
}
