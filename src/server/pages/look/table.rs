//! Tables, which a phone shows as a block for each row, and the links to their other pages.

use maud::{Markup, html};

/// A column's heading, and how its cells are set.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    heading: &'a str,
    class: Option<&'static str>,
}

impl<'a> Column<'a> {
    /// Set to the left.
    pub fn text(heading: &'a str) -> Self {
        let class = None;
        Self { heading, class }
    }

    /// Text that needs a phone's whole width.
    pub fn wide(heading: &'a str) -> Self {
        let class = Some("wide");
        Self { heading, class }
    }

    /// Set to the right.
    pub fn number(heading: &'a str) -> Self {
        let class = Some("number");
        Self { heading, class }
    }

    /// Buttons, with a heading only for those who cannot see them.
    pub fn actions() -> Self {
        let (heading, class) = ("Actions", Some("buttons"));
        Self { heading, class }
    }

    fn has_buttons(&self) -> bool {
        self.class == Some("buttons")
    }
}

/// Each row has a cell for each column. Only a screen reader gets the caption.
pub fn table<'a>(
    caption: &str,
    columns: impl AsRef<[Column<'a>]>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = Markup>>,
) -> Markup {
    let columns = columns.as_ref();
    let figures = columns
        .iter()
        .filter(|it| it.class == Some("number"))
        .count();
    let fits_a_phone = columns.len() <= 2 || (columns.len(), figures) == (3, 2);
    html! {
        table.stacks[!fits_a_phone] aria-label=(caption) {
            thead { tr {
                @for column in columns {
                    th scope="col" class=[column.class] {
                        span.unseen[column.has_buttons()] { (column.heading) }
                    }
                }
            } }
            tbody {
                @for row in rows { tr {
                    @for (column, cell) in columns.iter().zip(row) {
                        td class=[column.class] data-label=(column.heading) {
                            @if column.has_buttons() && !cell.0.is_empty() { div { (cell) } } @else { (cell) }
                        }
                    }
                } }
            }
        }
    }
}

/// Links to the first page and the next, by their addresses. A list of one page has neither.
pub fn pager(first: Option<String>, next: Option<String>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.pager aria-label="Pages" {
                @if let Some(first) = first { a.button href=(first) { "First page" } }
                @if let Some(next) = next { a.button href=(next) rel="next" { "Next page" } }
            }
        }
    }
}
