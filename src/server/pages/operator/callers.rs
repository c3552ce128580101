//! A caller's name, with links to its pages.

use maud::{Markup, html};
use tollgate_core::keyspace;

use crate::pages::look::{address, aside, link, name};

/// Each part may be empty. `per` has the other attributes, as in `model=large`.
pub fn caller(tenant: &str, key: &str, per: &str) -> Markup {
    let of_key = || address("key", &[("tenant", tenant), ("key", key)]);
    html! {
        @if has_page(tenant) { (link(tenant, &address("tenant", &[("tenant", tenant)]))) } @else { (name(tenant)) }
        @if !key.is_empty() {
            @if tenant.is_empty() { "Key " } @else { " / " }
            @if has_page(tenant) && has_page(key) { (link(key, &of_key())) } @else { (name(key)) }
        }
        @match (tenant, key, per) {
            ("", "", "") => "Everyone",
            ("", "", _) => (name(per)),
            (.., "") => {}
            _ => (aside(name(per))),
        }
    }
}

/// A digest that no record explains has no page, nor has a caller who stands in for a missing attribute.
fn has_page(name: &str) -> bool {
    let is_stand_in = ["~key=", "~address=", "~anyone"]
        .iter()
        .any(|start| name.starts_with(start));
    !name.is_empty() && !is_stand_in && keyspace::parse_short_digest(name).is_none()
}
