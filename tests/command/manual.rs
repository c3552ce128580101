//! The manual's links.

use std::path::Path;

use crate::support::*;

/// Each page of the manual, as a path from the top of the repository.
pub fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let others = [
        "README.md",
        "CHANGELOG.md",
        "SECURITY.md",
        "examples/clients/README.md",
    ];
    docs.filter(|path| path.ends_with(".md"))
        .chain(others.map(String::from))
        .collect()
}

/// Where the links and images in this Markdown lead, apart from other sites.
pub fn links(text: &str) -> impl Iterator<Item = &str> {
    let targets = text.split("](").skip(1);
    targets
        .filter_map(|rest| Some(rest.split_once(')')?.0))
        .filter(|target| !target.contains("://"))
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = std::fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut words = heading.trim_start_matches('#').trim().to_lowercase();
        words.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
        words.replace(' ', "-")
    };
    let text = prose(page);
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn each_link_leads_to_a_file_and_a_heading_and_each_page_has_a_link_to_it() {
    let (mut wrong, mut reached) = (Vec::new(), vec![root().join("README.md")]);
    for name in pages() {
        let page = root().join(&name);
        for link in links(&prose(&page)) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            if !target.exists() || !anchor.is_empty() && !anchors(&target).contains(&anchor.into())
            {
                wrong.push(format!("{name}: {link} leads nowhere"));
            } else if target != page {
                reached.push(target);
            }
        }
    }
    let reached: Vec<_> = reached.iter().flat_map(std::fs::canonicalize).collect();
    for name in pages().iter().filter(|name| name.starts_with("docs/")) {
        if !reached.contains(&root().join(name).canonicalize().unwrap()) {
            wrong.push(format!("no page links to {name}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
