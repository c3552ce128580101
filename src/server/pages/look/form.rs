//! Forms. One that was refused keeps what was typed, and has the reason beside the field at fault.

use maud::{Markup, html};

use super::entered::{Entered, FORMER};
use super::parts::{Tone, note};
use super::words::sentence;
use crate::access::Visitor;

/// One input, with its label.
pub struct Field {
    name: String,
    label: String,
    kind: Kind,
    value: String,
    hint: Option<String>,
    is_required: bool,
    is_remembered: bool,
    /// What operations call it, if that is not its name.
    aliases: Vec<String>,
}

enum Kind {
    Text,
    Day,
    Password,
    Lines,
    Check,
    Hidden,
    /// Values, each with its text.
    Select(Vec<(String, String)>),
}

/// A form's button, and the way out beside it.
pub struct Submit<'a> {
    text: &'a str,
    class: &'static str,
    cancel: Option<&'a str>,
}

impl Field {
    fn new(name: &str, label: &str, kind: Kind) -> Self {
        Self {
            name: name.into(),
            label: label.into(),
            kind,
            value: String::new(),
            hint: None,
            is_required: false,
            is_remembered: false,
            aliases: Vec::new(),
        }
    }

    /// One line of text.
    pub fn text(name: &str, label: &str) -> Self {
        Self::new(name, label, Kind::Text)
    }

    /// A day, from the browser's calendar.
    pub fn day(name: &str, label: &str) -> Self {
        Self::new(name, label, Kind::Day)
    }

    /// Text that is never shown, nor sent back.
    pub fn password(name: &str, label: &str) -> Self {
        Self::new(name, label, Kind::Password)
    }

    /// Several lines of text.
    pub fn lines(name: &str, label: &str) -> Self {
        Self::new(name, label, Kind::Lines)
    }

    /// A box to tick. Any value ticks it.
    pub fn check(name: &str, label: &str) -> Self {
        Self::new(name, label, Kind::Check)
    }

    /// A value that is sent along unseen.
    pub fn hidden(name: &str, value: &str) -> Self {
        Self::new(name, "", Kind::Hidden).value(value)
    }

    /// A choice among values, each with its text.
    pub fn select(
        name: &str,
        label: &str,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let owned = (options.into_iter()).map(|(value, text)| (value.into(), text.into()));
        Self::new(name, label, Kind::Select(owned.collect()))
    }

    /// When something ends, for [`Entered::end`].
    pub fn end(name: &str, label: &str) -> Self {
        Self::text(name, label).hint(
            "A duration such as 2h or 30d, or a day such as 2027-01-31, which begins in UTC. Leave it empty for no end.",
        )
    }

    /// What it holds until the form has been sent.
    pub fn value(self, value: impl Into<String>) -> Self {
        let value = value.into();
        Self { value, ..self }
    }

    /// Help in small print.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        let hint = Some(hint.into());
        Self { hint, ..self }
    }

    /// The browser will not send the form while it is empty.
    pub fn required(self) -> Self {
        let is_required = true;
        Self {
            is_required,
            ..self
        }
    }

    /// What it holds now. [`Entered::changed`] tells whether the user has changed that, so that a form
    /// that has long been open does not undo what others have done to its other fields.
    pub fn holding(mut self, value: impl Into<String>) -> Self {
        self.is_remembered = true;
        self.value(value)
    }

    /// Takes the blame for this field of an operation too, and for its parts.
    pub fn blamed_for(mut self, field: &str) -> Self {
        self.aliases.push(field.into());
        self
    }

    fn is_blamed_for(&self, blamed: &str) -> bool {
        let covers = |name: &String| {
            (blamed.strip_prefix(name.as_str()))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        !matches!(self.kind, Kind::Hidden)
            && (covers(&self.name) || self.aliases.iter().any(covers))
    }

    /// `form` keeps its ids apart from those of the page's other forms.
    fn render(&self, form: &str, entered: &Entered, fault: Option<&str>) -> Markup {
        let Self { name, label, .. } = self;
        let value = match entered.is_sent() {
            true => entered.exactly(name).unwrap_or_default(),
            false => &self.value,
        };
        let id = format!("{form}-{}", hex::encode(name));
        let (invalid, is_required) = (fault.map(|_| "true"), self.is_required);
        let help = (fault.is_some() || self.hint.is_some()).then(|| format!("{id}-help"));
        let control = match &self.kind {
            Kind::Hidden => return html! { input type="hidden" name=(name) value=(self.value); },
            Kind::Text => html! {
                input id=(id) name=(name) value=(value) required[is_required] autofocus[fault.is_some()]
                    autocomplete="off" autocapitalize="none" spellcheck="false"
                    aria-invalid=[invalid] aria-describedby=[&help];
            },
            Kind::Day => html! {
                input id=(id) name=(name) type="date" value=(value) aria-invalid=[invalid] aria-describedby=[&help];
            },
            Kind::Password => html! {
                input id=(id) name=(name) type="password" required autofocus autocomplete="current-password"
                    aria-invalid=[invalid] aria-describedby=[&help];
            },
            Kind::Lines => html! {
                textarea id=(id) name=(name) rows="2" autofocus[fault.is_some()] autocapitalize="none"
                    spellcheck="false" aria-invalid=[invalid] aria-describedby=[&help] { (value) }
            },
            Kind::Check => html! {
                input id=(id) name=(name) type="checkbox" checked[!value.is_empty()] required[is_required]
                    aria-invalid=[invalid] aria-describedby=[&help];
            },
            Kind::Select(options) => html! {
                select id=(id) name=(name) aria-invalid=[invalid] aria-describedby=[&help] {
                    @for (option, text) in options {
                        option value=(option) selected[option == value] { (text) }
                    }
                }
            },
        };
        html! {
            .field {
                @if matches!(self.kind, Kind::Check) {
                    label for=(id) { (control) (label) }
                } @else {
                    label for=(id) { (label) } (control)
                }
                @if self.is_remembered {
                    @let former = [FORMER, name].concat();
                    input type="hidden" name=(former) value=(entered.exactly(&former).unwrap_or(&self.value));
                }
                @if let Some(help) = help {
                    div id=(help) {
                        @if let Some(fault) = fault { p.fault { (sentence(fault)) } }
                        @if let Some(hint) = &self.hint { p.aside { (hint) } }
                    }
                }
            }
        }
    }
}

impl<'a> Submit<'a> {
    /// The usual button.
    pub fn primary(text: &'a str) -> Self {
        let (class, cancel) = ("primary", None);
        Self {
            text,
            class,
            cancel,
        }
    }

    /// For what cannot be undone.
    pub fn danger(text: &'a str) -> Self {
        let (class, cancel) = ("danger", None);
        Self {
            text,
            class,
            cancel,
        }
    }

    /// Adds a link to this address, for leaving without a change.
    pub fn or_cancel(self, address: &'a str) -> Self {
        let cancel = Some(address);
        Self { cancel, ..self }
    }
}

/// A form that changes something.
pub fn form(
    visitor: &Visitor,
    action: &str,
    entered: &Entered,
    fields: impl IntoIterator<Item = Field>,
    submit: Submit,
) -> Markup {
    let fields = Vec::from_iter(fields);
    let refusal = entered.refusal.as_ref();
    let blamed = refusal.and_then(|refusal| refusal.field.as_deref());
    let at_fault = blamed.and_then(|blamed| fields.iter().position(|it| it.is_blamed_for(blamed)));
    html! {
        form.form method="post" action=(action) {
            @match (refusal, at_fault) {
                (Some(_), Some(position)) => {
                    (note(Tone::Bad, html! { "Nothing was changed. Check " strong { (fields[position].label) } "." }))
                }
                (Some(refusal), None) => (note(Tone::Bad, sentence(&refusal.message))),
                (None, _) => {}
            }
            (visitor.form_fields())
            @for (position, field) in fields.iter().enumerate() {
                @let fault = refusal.filter(|_| at_fault == Some(position));
                (field.render("form", entered, fault.map(|fault| fault.message.as_str())))
            }
            .actions {
                button.button.(submit.class) { (submit.text) }
                @if let Some(cancel) = submit.cancel { a.button href=(cancel) { "Cancel" } }
            }
        }
    }
}

/// The form of someone who has no session yet. `hidden` is sent along.
pub(super) fn sign_in_form(error: Option<&str>, hidden: Markup) -> Markup {
    let token = Field::password("token", "Token")
        .hint("The admin's, support's or viewer's token that this server was started with.");
    html! {
        form.form method="post" action="sign-in" {
            (hidden)
            (token.render("form", &Entered::default(), error))
            .actions { button.button.primary { "Sign in" } }
        }
    }
}

/// A form that is only a button, for what is easy to undo.
pub fn post_button(visitor: &Visitor, action: &str, text: &str, values: &[(&str, &str)]) -> Markup {
    html! {
        form method="post" action=(action) {
            (visitor.form_fields())
            @for (name, value) in values { input type="hidden" name=(name) value=(value); }
            button.button { (text) }
        }
    }
}

/// A form on one line that chooses what a page shows. Its fields become the page's query.
pub fn filter(page: &str, fields: impl IntoIterator<Item = Field>, text: &str) -> Markup {
    html! {
        form.filter action=(page) {
            @for field in fields { (field.render(page, &Entered::default(), None)) }
            button.button { (text) }
        }
    }
}
