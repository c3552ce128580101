//! Reads pages as a person does, and fills in their forms.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// What a browser can do with a page.
pub trait Reader {
    /// The words of a page.
    fn read(&self, path: &str) -> String;

    /// Sends the form on this page with what it holds, but for these fields.
    fn fill_in(&self, path: &str, typed: &[(&str, &str)]) -> Response;

    /// The words of the page that a form leads to.
    fn submit(&self, path: &str, typed: &[(&str, &str)]) -> String;

    /// Every kind of page and file that links lead to from here, by its address. Each must be there.
    fn crawl(&self, start: &str) -> BTreeMap<String, String>;
}

impl Reader for Browser {
    #[track_caller]
    fn read(&self, path: &str) -> String {
        words(&self.page(path))
    }

    #[track_caller]
    fn fill_in(&self, path: &str, typed: &[(&str, &str)]) -> Response {
        let (action, mut fields) = last_form(&self.page(path));
        for (name, value) in typed {
            let field = fields.get_mut(*name);
            *field.unwrap_or_else(|| panic!("{path} has no field {name}")) = value.to_string();
        }
        let fields = Vec::from_iter(fields.iter().map(|(name, value)| (&**name, &**value)));
        self.send(form(&format!("/{action}"), &fields))
    }

    #[track_caller]
    fn submit(&self, path: &str, typed: &[(&str, &str)]) -> String {
        let response = self.fill_in(path, typed);
        assert_eq!(response.status, 303, "{path}: {}", words(&response.text()));
        self.read(&format!("/{}", response.header("location").unwrap()))
    }

    #[track_caller]
    fn crawl(&self, start: &str) -> BTreeMap<String, String> {
        const ELSEWHERE: [&str; 8] = [
            "./",
            "#",
            "tenants",
            "blocks",
            "policy",
            "changes",
            "style.css",
            "icon.svg",
        ];
        let (mut pages, mut seen, mut left) =
            (BTreeMap::new(), BTreeSet::new(), vec![start.to_string()]);
        while let Some(path) = left.pop() {
            let page = self.page(&path);
            for address in tags(&page, "a").filter_map(|tag| attribute(tag, "href")) {
                assert!(
                    !address.starts_with('/') && !address.contains("://"),
                    "{address} is not relative"
                );
                // There is no end of earlier months.
                let kind = address.split("month=").next().unwrap().to_string();
                if !ELSEWHERE.iter().any(|it| address.starts_with(it)) && seen.insert(kind) {
                    left.push(format!("/{address}"));
                }
            }
            pages.insert(path, page);
        }
        pages
    }
}

/// What a page says, with one space between any two of its parts.
pub fn words(page: &str) -> String {
    let main = page.split_once("<main").map_or(page, |(_, rest)| rest);
    let texts = main
        .split('<')
        .filter_map(|part| Some(part.split_once('>')?.1));
    let text = unescaped(&Vec::from_iter(texts).join(" "));
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// The action of a page's last form, and what each of its fields holds. A box that is not ticked is empty.
pub fn last_form(page: &str) -> (String, BTreeMap<String, String>) {
    let form = &page[page.rfind("<form").unwrap()..];
    let mut fields = BTreeMap::new();
    for part in form.split("<input").skip(1) {
        let tag = part.split('>').next().unwrap();
        fields.insert(
            attribute(tag, "name").unwrap(),
            attribute(tag, "value").unwrap_or_default(),
        );
    }
    for part in form.split("<textarea").skip(1) {
        let (tag, rest) = part.split_once('>').unwrap();
        fields.insert(
            attribute(tag, "name").unwrap(),
            unescaped(rest.split('<').next().unwrap()),
        );
    }
    for part in form.split("<select").skip(1) {
        let options = Vec::from_iter(tags(part.split("</select").next().unwrap(), "option"));
        let chosen = options
            .iter()
            .find(|tag| tag.ends_with(" selected"))
            .unwrap_or(&options[0]);
        fields.insert(
            attribute(part, "name").unwrap(),
            attribute(chosen, "value").unwrap(),
        );
    }
    (attribute(form, "action").unwrap(), fields)
}

/// What stands within each opening tag of this name.
pub fn tags<'a>(page: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let all = page.split('<').filter_map(|part| part.split('>').next());
    all.filter_map(move |tag| tag.strip_prefix(name).filter(|rest| rest.starts_with(' ')))
}

pub fn attribute(tag: &str, name: &str) -> Option<String> {
    let (_, rest) = tag.split_once(&format!(" {name}=\""))?;
    Some(unescaped(rest.split('"').next()?))
}

fn unescaped(text: &str) -> String {
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&amp;", "&"),
    ];
    (entities.iter()).fold(text.into(), |text, (entity, plain)| {
        text.replace(entity, plain)
    })
}

/// Fails unless the text has each of these.
#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}
