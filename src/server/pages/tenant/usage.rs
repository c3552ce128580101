//! What a tenant has used by the hour or by the day, in all or by key, model or team.

use std::iter;
use std::rc::Rc;

use anyhow::{Result, ensure};
use maud::{Markup, html};
use tollgate_core::limit::{HOUR, Millis, Window, Zone};
use tollgate_core::policy::{Attribute, Limit};
use tollgate_operations::export::ExportRow;
use tollgate_operations::fault::{conflict, missing};
use tollgate_operations::spreadsheet::as_cell;
use tollgate_operations::view::{Bound, Group, Histories, TenantView, Wanted};

use super::place::{Answer, Place};
use super::{download, gauges};
use crate::pages::look::*;

const FOR_A_PAGE: Bound = Bound {
    histories: 1000,
    hours: 60_000,
};
const FOR_A_FILE: Bound = Bound {
    histories: 20_000,
    hours: 250_000,
};
/// How many keys, models or teams are listed by name.
const MAX_GROUPS: usize = 25;
const DEFAULT_PERIOD: &str = "14d";
const PERIODS: [Period; 5] = [
    Period::new("24h", "24 hours, by hour", 24, Step::Hour),
    Period::new("7d", "7 days, by hour", 7 * 24, Step::Hour),
    Period::new("14d", "14 days, by day", 14, Step::Day),
    Period::new("30d", "30 days, by day", 30, Step::Day),
    Period::new("90d", "90 days, by day", 90, Step::Day),
];

/// Some hours or days, up to the one that is running.
struct Period {
    name: &'static str,
    text: &'static str,
    bars: usize,
    step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Hour,
    Day,
}

/// A limit that keeps a history, and the attribute by which its use is told apart.
#[derive(Clone)]
struct Subject<'a> {
    limit: &'a Rc<Limit>,
    by: Option<(Attribute, &'a str)>,
}

/// What the address asks for.
struct Choice<'a> {
    subject: Subject<'a>,
    period: &'static Period,
    /// When each bar begins.
    starts: Vec<Millis>,
    key: Option<String>,
}

pub async fn show(place: Place) -> Answer {
    place.show(page).await
}

pub async fn download(place: Place) -> Answer {
    let file = place.download(|place, view| {
        let histories = Choice::of(place, view)?.read(view, FOR_A_FILE)?;
        // A file that lacked some rows would be taken for the whole.
        ensure!(
            !histories.is_partial,
            conflict("that is too much for one file; choose a shorter period, or one key")
        );
        let rows = view.export_rows(&histories)?;
        download::table(
            "usage.csv",
            ExportRow::COLUMNS,
            rows.iter().map(|row| row.cells(as_cell)),
        )
    });
    file.await
}

fn page(place: &Place, view: &mut TenantView) -> Result<Page> {
    let subjects = Subject::all(place, view);
    if subjects.is_empty() {
        let (title, per) = match place.key() {
            Some(_) => ("No history is kept for single keys", "key"),
            None => ("No history of use is kept", "tenant or key"),
        };
        let remedy = html! { "Give a limit per " (per) " " code { "history: 62d" } ", and its use is counted by the hour." };
        return Ok(place.unused_tab(view, "Usage", title, remedy));
    }
    let choice = Choice::of(place, view)?;
    let histories = choice.read(view, FOR_A_PAGE)?;
    let groups = view.groups(&histories, choice.subject.by.map(|(by, _)| by), MAX_GROUPS)?;
    let (shown, period) = (choice.subject.name(), choice.period.name);
    let fields = [
        Field::select(
            "show",
            "Limit",
            subjects.iter().map(|it| (it.name(), it.text())),
        )
        .value(&shown),
        Field::select(
            "period",
            "Period",
            PERIODS.iter().map(|it| (it.name, it.text)),
        )
        .value(period),
    ];
    let key = choice.key.as_deref().map(|key| Field::hidden("key", key));
    let file = place.link(
        "usage.csv",
        &[
            ("key", place.text("key")),
            ("show", &shown),
            ("period", period),
        ],
    );
    let body = html! {
        @if let Some(key) = &choice.key {
            (note(Tone::Plain, html! { "Only the key " strong { (name(key)) } ". " (link("Show all keys", &place.link("usage", &[]))) }))
        }
        (filter("usage", place.fields(key.into_iter().chain(fields)), "Show"))
        @if histories.is_partial {
            (note(Tone::Warn, "This is only a part, since there is more than one page reads. \
                A shorter period, a limit with fewer counters, or one key's page may show all."))
        }
        @if histories.is_behind { (note(Tone::Plain, "Some of the last minutes' use may not be here yet.")) }
        @if groups.is_empty() {
            (card("", html! {}, empty("Nothing was used in this period", "A call is here within seconds of its end.")))
        } @else {
            (choice.over_time(&groups, button("Download CSV", &file), view.now))
            (choice.by_value(place, view, &groups))
        }
    };
    Ok(place.tab(view, "Usage", body))
}

impl Period {
    const fn new(name: &'static str, text: &'static str, bars: usize, step: Step) -> Self {
        Self {
            name,
            text,
            bars,
            step,
        }
    }

    /// Days are those of the limit's time zone, as on the bill.
    fn starts(&self, window: Window, now: Millis) -> Vec<Millis> {
        let start = |time: Millis| match self.step {
            Step::Hour => window.hour_start(time),
            Step::Day => zone_of(window).day_around(time).start,
        };
        let earlier =
            iter::successors(Some(start(now)), |later| Some(start(later.checked_sub(1)?)));
        let mut starts = Vec::from_iter(earlier.take(self.bars));
        starts.reverse();
        starts
    }
}

impl<'a> Subject<'a> {
    /// Those in money come first, since a bill is what most readers come for.
    fn all(place: &Place, view: &TenantView<'a>) -> Vec<Self> {
        let (policy, has_key) = (view.policy, place.key().is_some());
        let limits = (view.limits())
            .filter(|limit| limit.history.is_some() && (!has_key || limit.is_per(Attribute::KEY)));
        let of_limit = |limit: &'a Rc<Limit>| {
            let is_given =
                |it: Attribute| it == Attribute::TENANT || (has_key && it == Attribute::KEY);
            let others = limit.per.iter().filter(|it| !is_given(**it));
            let mut ways =
                Vec::from_iter(others.map(|it| Some((*it, policy.attributes.name(*it)))));
            ways.resize(ways.len().max(1), None);
            ways.into_iter().map(move |by| Self { limit, by })
        };
        let mut subjects = Vec::from_iter(limits.flat_map(of_limit));
        subjects.sort_by_key(|subject| subject.limit.unit.currency().is_none());
        subjects
    }

    /// As an address has it. No limit's name has a colon.
    fn name(&self) -> String {
        (self.by).map_or(self.limit.name.clone(), |(_, by)| {
            format!("{}:{by}", self.limit.name)
        })
    }

    fn text(&self) -> String {
        self.name().replacen(':', ", by ", 1)
    }
}

impl<'a> Choice<'a> {
    fn of(place: &Place, view: &mut TenantView<'a>) -> Result<Self> {
        let mut subjects = Subject::all(place, view).into_iter();
        let subject = subjects.find(|it| place.get("show").is_none_or(|name| name == it.name()));
        let subject = subject.ok_or_else(|| missing("there is no such history"))?;
        let name = place.get("period").unwrap_or(DEFAULT_PERIOD);
        let period = PERIODS.iter().find(|period| period.name == name);
        let period = period.ok_or_else(|| missing("there is no such period"))?;
        Ok(Self {
            starts: period.starts(subject.limit.window, view.now),
            // A key that has been deleted still has its history, so it is not looked up.
            key: place.key().map(String::from),
            subject,
            period,
        })
    }

    fn read(&self, view: &mut TenantView, bound: Bound) -> Result<Histories> {
        view.histories(&Wanted {
            limit: self.subject.limit,
            key: self.key.as_deref(),
            from: self.starts[0],
            bound,
        })
    }

    fn over_time(&self, groups: &[Group], download: Markup, now: Millis) -> Markup {
        let (limit, totals) = (self.subject.limit, self.bars_of(groups).values);
        let (step, running) = match self.period.step {
            Step::Hour => ("hour", "This hour"),
            Step::Day => ("day", "Today"),
        };
        let shown = |used: u64| rounded(limit.unit, used as i64);
        let bars = self.starts.iter().copied().zip(totals.iter().copied());
        let (busiest, most) = bars
            .clone()
            .max_by_key(|(_, used)| *used)
            .unwrap_or_default();
        let headlines = figures([
            Figure::new("In all", shown(totals.iter().sum()))
                .note(self.period.text.split(',').next().unwrap_or_default()),
            Figure::new(running, shown(totals.last().copied().unwrap_or(0))).note("So far"),
            Figure::new(&format!("Busiest {step}"), shown(most)).note(self.when(busiest)),
        ]);

        let named = if groups.len() > MAX_SERIES {
            MAX_SERIES - 1
        } else {
            groups.len()
        };
        let (named, rest) = groups.split_at(named);
        let parts = named
            .chunks(1)
            .chain(Some(rest).filter(|rest| !rest.is_empty()));
        let title = format!("{} by the {step}", gauges::noun(limit));
        let chart = bar_chart(&Chart {
            title: title.clone(),
            unit: limit.unit,
            labels: self.starts.iter().map(|start| self.label(*start)).collect(),
            series: parts.map(|groups| self.bars_of(groups)).collect(),
        });

        let rows = (bars.rev().filter(|(_, used)| *used > 0)).map(|(start, used)| {
            [
                self.when(start),
                html! { (amount(limit.unit, used as i64)) },
            ]
        });
        let oldest = now.saturating_sub(limit.history.unwrap_or(0));
        let body = html! {
            (chart)
            (aside(html! {
                @if let Some(currency) = limit.unit.currency() { "In " (currency) ". " }
                @if self.period.step == Step::Day { "Days begin at midnight in " (zone_of(limit.window).name()) ". " }
                @if self.starts[0] + HOUR < oldest { "The history is kept only since " (time(oldest)) "." }
            }))
            details { summary { "Show as a table" } (table(&title, [Column::text("From"), Column::number("Used")], rows)) }
        };
        html! { (headlines) (card(&title, download, body)) }
    }

    fn by_value(&self, place: &Place, view: &TenantView, groups: &[Group]) -> Markup {
        let Some((by, by_name)) = self.subject.by else {
            return html! {};
        };
        let total: f64 = groups.iter().map(|group| group.total as f64).sum();
        let rows = groups.iter().map(|group| {
            let value = match &group.value {
                Some(id) if by == Attribute::KEY && view.policy.attributes.checks_keys() => link(
                    id,
                    &place.link(
                        "usage",
                        &[
                            ("key", id),
                            ("period", self.period.name),
                            ("show", &self.for_one_key(view)),
                        ],
                    ),
                ),
                Some(value) => name(value),
                None => html! { span.aside { "All others" } },
            };
            let used = rounded(self.subject.limit.unit, group.total as i64);
            [
                value,
                html! { (percent(group.total as f64 / total)) },
                html! { (used) },
            ]
        });
        let title = format!("By {by_name}");
        let columns = [
            Column::text("Name"),
            Column::number("Share"),
            Column::number("Used"),
        ];
        card(&title, html! {}, table(&title, columns, rows))
    }

    /// The name of the same limit's subject on the page of one key's use.
    fn for_one_key(&self, view: &TenantView) -> String {
        let limit = self.subject.limit;
        let other = (limit.per.iter()).find(|it| ![Attribute::TENANT, Attribute::KEY].contains(it));
        let by = other.map(|it| (*it, view.policy.attributes.name(*it)));
        Subject { limit, by }.name()
    }

    /// These groups as one series.
    fn bars_of(&self, groups: &[Group]) -> Series {
        let mut values = vec![0_u64; self.starts.len()];
        for (hour, used) in groups.iter().flat_map(|group| &group.hours) {
            let bar = self
                .starts
                .partition_point(|start| start <= hour)
                .saturating_sub(1);
            values[bar] = values[bar].saturating_add(*used);
        }
        let name = match groups {
            [
                Group {
                    value: Some(value), ..
                },
            ] => value.clone(),
            _ => "All others".into(),
        };
        Series { name, values }
    }

    fn label(&self, start: Millis) -> Label {
        match self.period.step {
            Step::Hour => Label::Hour(start),
            Step::Day => Label::Text(day_in(zone_of(self.subject.limit.window), start, "%-d %b")),
        }
    }

    fn when(&self, start: Millis) -> Markup {
        match self.period.step {
            Step::Hour => time(start),
            Step::Day => {
                html! { (day_in(zone_of(self.subject.limit.window), start, "%a %-d %b %Y")) }
            }
        }
    }
}

fn zone_of(window: Window) -> Zone {
    match window {
        Window::Calendar(calendar) => calendar.zone,
        Window::Every(_) | Window::Month => Zone::UTC,
    }
}
