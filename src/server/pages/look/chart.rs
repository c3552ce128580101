//! Stacked bars in SVG. Widths are percentages, so a chart fits any screen and its text keeps its size.

use maud::{Markup, html};
use tollgate_core::limit::Millis;
use tollgate_core::policy::Unit;

use super::parts::name;
use super::words::{in_utc, rounded};

/// As many as `style.css` has colours for. The last colour is grey, and suits "all others".
pub const MAX_SERIES: usize = 6;
const TOP: f64 = 8.0;
const BASELINE: f64 = 200.0;
const HEIGHT: f64 = 224.0;
const MAX_GRID_LINES: u64 = 4;
const MAX_LABELS: usize = 7;
const MAX_LABELS_ON_A_PHONE: usize = 3;

/// Amounts over time.
pub struct Chart {
    /// What it shows, for those who cannot see it.
    pub title: String,
    pub unit: Unit,
    /// One for each bar.
    pub labels: Vec<Label>,
    pub series: Vec<Series>,
}

/// What a bar stands for.
pub enum Label {
    /// The hour that begins at this time. It is shown in the reader's zone.
    Hour(Millis),
    Text(String),
}

/// One colour of a chart.
pub struct Series {
    pub name: String,
    /// One for each bar, as a counter holds it.
    pub values: Vec<u64>,
}

/// The chart, with a legend if it has several series.
pub fn bar_chart(chart: &Chart) -> Markup {
    let bars = chart.labels.len();
    let highest = (0..bars).map(|bar| chart.total(bar)).max().unwrap_or(0);
    let step = grid_step(highest);
    let lines = highest.div_ceil(step).max(1);
    let y = |value: u64| BASELINE - (BASELINE - TOP) * value as f64 / (lines * step) as f64;
    let x = |bars_from_left: f64| format!("{:.3}%", 100.0 * bars_from_left / bars as f64);
    let label_every = bars.div_ceil(MAX_LABELS).max(1);
    let labelled = (chart.labels.iter().enumerate())
        .skip(label_every / 2)
        .step_by(label_every);
    let kept_on_a_phone = labelled.len().div_ceil(MAX_LABELS_ON_A_PHONE).max(1);
    html! {
        figure.chart {
            svg height=(HEIGHT) aria-hidden="true" {
                @for value in (0..=lines).map(|line| line * step) {
                    text x="100%" dx="-8" y=(y(value).round() + 4.0) text-anchor="end" { (brief(chart.unit, value)) }
                }
            }
            svg height=(HEIGHT) role="img" aria-label=(chart.title) {
                @for level in (0..=lines).map(|line| y(line * step).round() + 0.5) {
                    line x2="100%" y1=(level) y2=(level) {}
                }
                @for bar in (0..bars).filter(|bar| chart.total(*bar) > 0) {
                    g.column {
                        title { (chart.tooltip(bar)) }
                        rect x=(x(bar as f64)) width=(x(1.0)) y=(TOP) height=(BASELINE - TOP) {}
                        @for (series, below, above) in chart.stack(bar) {
                            @let height = (y(below) - y(above)).max(1.0);
                            rect.(chart.class_of(series)) x=(x(bar as f64 + 0.14)) width=(x(0.72))
                                y=(format!("{:.1}", y(below) - height)) height=(format!("{height:.1}")) {}
                        }
                    }
                }
                @for (position, (bar, label)) in labelled.enumerate() {
                    text.minor[!position.is_multiple_of(kept_on_a_phone)] x=(x(bar as f64 + 0.5)) y=(HEIGHT - 5.0) text-anchor="middle"
                        data-local=[label.time().map(|_| "hour")] data-time=[label.time()] { (label.text()) }
                }
            }
            @if chart.series.len() > 1 {
                ul.legend {
                    @for (position, series) in chart.series.iter().enumerate() {
                        li.(chart.class_of(position)) { (name(&series.name)) }
                    }
                }
            }
        }
    }
}

impl Chart {
    fn total(&self, bar: usize) -> u64 {
        self.stack(bar).last().map_or(0, |(.., above)| above)
    }

    /// Each series that has a part in the bar, with the levels between which that lies.
    fn stack(&self, bar: usize) -> impl Iterator<Item = (usize, u64, u64)> {
        let values = self.series.iter().map(move |series| series.values[bar]);
        let parts = values.enumerate().filter(|(_, value)| *value > 0);
        parts.scan(0_u64, |level, (series, value)| {
            let below = std::mem::replace(level, level.saturating_add(value));
            Some((series, below, *level))
        })
    }

    /// A series that is alone has the brand's colour.
    fn class_of(&self, series: usize) -> String {
        let number = series + usize::from(self.series.len() > 1);
        format!("series-{}", number.min(MAX_SERIES))
    }

    fn tooltip(&self, bar: usize) -> String {
        let line =
            |label: &str, value: u64| format!("{label}: {}", rounded(self.unit, value as i64));
        let mut lines = vec![line(&self.labels[bar].text(), self.total(bar))];
        let parts = self.stack(bar).filter(|_| self.series.len() > 1);
        lines.extend(
            parts.map(|(series, below, above)| line(&self.series[series].name, above - below)),
        );
        lines.join("\n")
    }
}

impl Label {
    fn text(&self) -> String {
        match self {
            Self::Hour(time) => in_utc(*time, "%a %H:%M UTC"),
            Self::Text(text) => text.clone(),
        }
    }

    fn time(&self) -> Option<String> {
        match self {
            Self::Hour(time) => Some(in_utc(*time, "%FT%TZ")),
            Self::Text(_) => None,
        }
    }
}

/// The least round number of which a few reach `highest`.
fn grid_step(highest: u64) -> u64 {
    let round = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
    let mut enough = round.filter(|step| highest.div_ceil(*step) <= MAX_GRID_LINES);
    enough.next().unwrap_or(highest)
}

/// A round number in few characters, as in `1.5M`.
fn brief(unit: Unit, value: u64) -> String {
    let digits = unit.digits(value);
    let number: f64 = digits.parse().unwrap_or_default();
    let mut scales = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")].into_iter();
    (scales.find(|(scale, _)| number >= *scale)).map_or(digits, |(scale, letter)| {
        format!("{}{letter}", number / scale)
    })
}
