//! The small pieces that pages are made of.

use maud::{Markup, Render, html};

/// From this share on, a meter warns.
const NEARLY_SPENT: f64 = 0.8;

/// How a piece of news should strike the reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Warn,
    Bad,
}

/// One number that matters, with its name.
pub struct Figure {
    label: String,
    value: Markup,
    note: Option<Markup>,
    tone: Tone,
}

impl Tone {
    /// That of a limit of which this share, from 0 to 1, is used.
    pub fn of_share(share: f64) -> Self {
        match share {
            1.0.. => Self::Bad,
            NEARLY_SPENT.. => Self::Warn,
            _ => Self::Plain,
        }
    }

    fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }
}

impl Figure {
    /// One with no note, in the colour of text.
    pub fn new(label: &str, value: impl Render) -> Self {
        Self {
            label: label.into(),
            value: value.render(),
            note: None,
            tone: Tone::Plain,
        }
    }

    /// Adds a small line below it.
    pub fn note(self, note: impl Render) -> Self {
        let note = Some(note.render());
        Self { note, ..self }
    }

    /// Colours it.
    pub fn tone(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}

/// A row of figures.
pub fn figures(figures: impl IntoIterator<Item = Figure>) -> Markup {
    html! {
        dl.figures {
            @for figure in figures {
                .figure {
                    dt { (figure.label) }
                    dd.value.(figure.tone.class()) { (figure.value) }
                    @if let Some(note) = figure.note { dd.aside { (note) } }
                }
            }
        }
    }
}

/// A box with a heading, beside which `actions` stand. With no title it has neither.
pub fn card(title: &str, actions: Markup, body: Markup) -> Markup {
    html! {
        section.card {
            @if !title.is_empty() { header { h2 { (title) } .actions { (actions) } } }
            (body)
        }
    }
}

/// Cards side by side, where there is room.
pub fn columns(cards: impl IntoIterator<Item = Markup>) -> Markup {
    html! { .columns { @for card in cards { (card) } } }
}

/// A bar that is filled to `share`, from 0 to 1. The figures belong beside it, in words.
pub fn meter(label: &str, share: f64) -> Markup {
    // Rounded down, so that only what is spent shows 100. Any use at all shows a sliver.
    let percent = (100.0 * share).clamp(0.0, 100.0).floor();
    let width = if share > 0.0 { percent.max(1.0) } else { 0.0 };
    html! {
        svg.meter.(Tone::of_share(share).class()) role="meter" aria-label=(label)
            aria-valuemin="0" aria-valuemax="100" aria-valuenow=(percent) {
            rect width={ (width) "%" } height="100%" {}
        }
    }
}

/// A state in a word or two.
pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone.class()) { (text) } }
}

/// A message in a box.
pub fn note(tone: Tone, message: impl Render) -> Markup {
    html! { .note.(tone.class()) role=(if tone == Tone::Bad { "alert" } else { "status" }) { (message) } }
}

/// A line of small print.
pub fn aside(text: impl Render) -> Markup {
    html! { p.aside { (text) } }
}

/// What stands in the place of a list that has nothing, and says what would fill it.
pub fn empty(title: &str, remedy: impl Render) -> Markup {
    html! { .empty { strong { (title) } p { (remedy) } } }
}

/// Names with their values.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (label, value) in facts { dt { (label) } dd { (value) } } } }
}

/// A name that a user chose. It cannot turn the text around it from right to left.
pub fn name(text: &str) -> Markup {
    html! { bdi { (text) } }
}

/// A link, whose text may be a name that a user chose.
pub fn link(text: &str, href: &str) -> Markup {
    html! { a href=(href) { (name(text)) } }
}

/// A link that looks like a button.
pub fn button(text: &str, href: &str) -> Markup {
    html! { a.button href=(href) { (text) } }
}

/// The same, for what a page is mostly for.
pub fn primary_button(text: &str, href: &str) -> Markup {
    html! { a.button.primary href=(href) { (text) } }
}

/// Lines of code.
pub fn code_block(text: &str) -> Markup {
    html! { pre { code { (text) } } }
}

/// A secret with a button that copies it. A page has at most one.
pub fn secret(text: &str) -> Markup {
    html! {
        .secret {
            code #secret { (text) }
            button.button.primary type="button" data-copies="secret" aria-live="polite" hidden { "Copy" }
        }
    }
}
