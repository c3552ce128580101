//! What all pages are made of. `maud` escapes all text, and nothing here writes a style or a script inline.

mod assets;
mod chart;
mod entered;
mod form;
mod frame;
mod parts;
mod table;
mod words;

pub use assets::asset_routes;
pub use chart::{Chart, Label, MAX_SERIES, Series, bar_chart};
pub use entered::Entered;
pub use form::{Field, Submit, filter, form, post_button};
pub use frame::{Page, bare, error_page, see_other, sign_in_page};
pub use parts::*;
pub use table::{Column, pager, table};
pub use words::*;
