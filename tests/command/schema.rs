//! The table of a policy's fields, against the schema, the parser and the reference.

use std::collections::BTreeSet;

use tollgate_core::policy::Policy;
use tollgate_core::policy::fields::{self, Field, Presence, Section, Shape};

use crate::command::manual::links;
use crate::support::*;

/// The reference's first page, which names each field of a policy's top and of a limit.
const ENTRY: &str = "policy.md";

/// The page that describes a section. One that is not listed is described with its parent.
const PAGES: [(&str, &str); 11] = [
    ("policy", ENTRY),
    ("limit", ENTRY),
    ("cost", "costs.md"),
    ("counts", "costs.md"),
    ("rule", "rules.md"),
    ("partial", "rules.md"),
    ("source", "identity.md"),
    ("directory", "directory.md"),
    ("store", "store.md"),
    ("response", "responses.md"),
    ("llm", "language-models.md"),
];

/// One step of the way from a policy's top to a field.
#[derive(Clone, Copy)]
enum Step {
    Field(&'static Section, &'static Field),
    FirstOfList,
    AnyName,
}

/// The way to each field.
fn ways() -> Vec<Vec<Step>> {
    fn visit(shape: Shape, way: &[Step], ways: &mut Vec<Vec<Step>>) {
        let further = |step| [way, &[step]].concat();
        match shape {
            Shape::Either(shapes) => shapes.iter().for_each(|shape| visit(*shape, way, ways)),
            Shape::List(_, entry) => visit(*entry, &further(Step::FirstOfList), ways),
            Shape::Map(value) => visit(*value, &further(Step::AnyName), ways),
            Shape::UpTo(_, shape) => visit(*shape, way, ways),
            Shape::Object(sections) => {
                for section in sections {
                    for field in section.fields {
                        let way = further(Step::Field(section, field));
                        visit(field.shape, &way, ways);
                        ways.push(way);
                    }
                }
            }
            _ => {}
        }
    }
    let mut ways = Vec::new();
    visit(fields::POLICY, &[], &mut ways);
    ways
}

fn field_at(way: &[Step]) -> &'static Field {
    match way.last() {
        Some(Step::Field(_, field)) => field,
        _ => unreachable!(),
    }
}

/// Has what other fields need before the parser reads them.
fn base_policy() -> Value {
    json!({
        "store": {"redis": {}},
        "identity": {"1": [{"header": "x-a"}]},
        "directory": {"static": {"keys": [{"sha256": sha256("a"), "id": "a", "tenant": "a"}]}},
        "limits": [{
            "name": "a", "per": ["1"], "limit": 1, "window": "month", "counts": {"status": [200]},
            "cost": {"by": [{"cost": 1}]},
        }],
        "response": {"cors": {"origins": ["*"]}},
    })
}

/// A policy with this value at the end of the way, and the field's path as errors write it.
fn policy_with(way: &[Step], value: Value) -> (Value, String) {
    let mut policy = base_policy();
    let (mut place, mut path) = (&mut policy, String::new());
    for step in way {
        place = match step {
            Step::Field(section, field) => {
                let is_kind = |field: &Field| field.presence == Presence::OneOf;
                let rivals = section.fields.iter();
                for rival in
                    rivals.filter(|it| is_kind(field) && is_kind(it) && it.name != field.name)
                {
                    place.as_object_mut().map(|it| it.remove(rival.name));
                }
                path += &format!(".{}", field.name);
                &mut place[field.name]
            }
            Step::FirstOfList => {
                if place.is_null() {
                    *place = json!([null]);
                }
                path += "[0]";
                &mut place[0]
            }
            // As a name, this is also a number, a header and an attribute of the policy above.
            Step::AnyName => {
                path += ".1";
                &mut place["1"]
            }
        };
    }
    *place = value;
    // Without this the parser stops before it comes to that field.
    if path == ".directory.redis.only" {
        policy["identity"]["tenant"] = json!([{"metadata": ["a", "b"]}]);
    }
    (policy, path[1..].into())
}

#[test]
fn the_parser_reads_each_field_with_the_table_s_range_and_choices() {
    let mut wrong = Vec::new();
    for way in ways().iter().filter(|way| field_at(way).name != "$schema") {
        let choices = |words: &[&str]| format!("(valid: {})", words.join(", "));
        let (value, cause) = match field_at(way).shape {
            Shape::Number(least, most) => (json!(most + 1), format!("from {least} to {most},")),
            Shape::Choice(words) => (json!("?"), choices(words)),
            Shape::List(_, Shape::Choice(words)) => (json!(["?"]), choices(words)),
            // No field takes this.
            _ => (json!([[[]]]), String::new()),
        };
        let (policy, path) = policy_with(way, value);
        let mistakes = Policy::from_value(&policy).map_or_else(|found| found.0, |_| Vec::new());
        let mistakes: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
        let is_expected = |mistake: &String| {
            mistake.starts_with(&path)
                && mistake.contains(&cause)
                && !mistake.contains("unknown field")
        };
        if !mistakes.iter().any(is_expected) {
            wrong.push(format!("{path}: expected `{cause}`, got {mistakes:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_schema_refuses_wrong_values_and_unknown_fields() {
    let schema = Tollgate::with_policy(&json!({})).json("schema");
    let schema = jsonschema::validator_for(&schema).unwrap();
    let valid = base_policy();
    schema.validate(&valid).unwrap();
    for way in ways() {
        let (policy, path) = policy_with(&way, json!([[[]]]));
        assert!(!schema.is_valid(&policy), "{path}");
    }
    for wrong in [
        json!({"limits": [{"name": "a", "per": [], "limit": 1}]}),
        json!({"limits": [{"name": "a", "per": [], "window": "1m"}]}),
        json!({"limits": valid["limits"], "store": {"local": {}, "redis": {}}}),
        json!({"limits": valid["limits"], "store": {"redis": {"timeuot": "1s"}}}),
        json!({"limits": valid["limits"], "response": {"messages": {"limited": "No."}}}),
    ] {
        assert!(!schema.is_valid(&wrong), "{wrong}");
    }
}

/// The text that describes a field: its section's page, and the pages to which the entry page's
/// rows for that field lead.
fn description(page: &str, field: &Field) -> String {
    let text = read(&format!("docs/{page}"));
    let rows = text.lines().filter(|line| {
        page == ENTRY && line.starts_with('|') && words_in_code(line).contains(field.name)
    });
    let linked = rows.flat_map(links).map(|link| link.split('#').next());
    let linked: String = linked
        .map(|page| read(&format!("docs/{}", page.unwrap())))
        .collect();
    text + &linked
}

/// The words that stand between backticks.
fn words_in_code(text: &str) -> BTreeSet<&str> {
    let is_in_word = |letter: char| letter.is_alphanumeric() || "_-$".contains(letter);
    let code = text.split('`').skip(1).step_by(2);
    code.flat_map(|code| code.split(move |letter| !is_in_word(letter)))
        .filter(|word| !word.is_empty())
        .collect()
}

/// The first cell of each row, in the tables that list fields.
fn listed_fields(text: &str) -> Vec<&str> {
    let lists_fields = |table: &&str| {
        ["| Field |", "| Source |", "| In "]
            .iter()
            .any(|start| table.starts_with(start))
    };
    let tables = text.split("\n\n").filter(lists_fields);
    tables
        .flat_map(|table| table.lines().skip(2))
        .map(|row| row.split('|').nth(1).unwrap())
        .collect()
}

#[test]
fn the_reference_has_each_field_of_the_table_and_no_others() {
    let page_of = |way: &[Step]| {
        way.iter().rev().find_map(|step| {
            let Step::Field(section, _) = step else {
                return None;
            };
            Some(PAGES.iter().find(|(name, _)| *name == section.name)?.1)
        })
    };
    let (ways, mut wrong) = (ways(), BTreeSet::new());
    for way in &ways {
        let (page, field) = (page_of(way).unwrap(), field_at(way));
        let choices = match field.shape {
            Shape::Choice(words) | Shape::List(_, &Shape::Choice(words)) => words,
            _ => &[],
        };
        let text = description(page, field);
        let described = words_in_code(&text);
        for word in [&field.name].into_iter().chain(choices) {
            if !described.contains(word) {
                wrong.insert(format!("{page} lacks `{word}`"));
            }
        }
    }
    for (_, page) in PAGES {
        let text = read(&format!("docs/{page}"));
        for word in listed_fields(&text).into_iter().flat_map(words_in_code) {
            let is_placeholder = word == word.to_uppercase();
            let is_field = ways.iter().any(|way| {
                field_at(way).name == word && [Some(page), Some(ENTRY)].contains(&page_of(way))
            });
            if !is_placeholder && !is_field {
                wrong.insert(format!("{page} lists `{word}`, which is no field"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_module_holds_none_of_the_descriptions() {
    let module = std::fs::read(module()).unwrap();
    let module = String::from_utf8_lossy(&module);
    assert!(module.contains("billing_day_from"));
    let fields = fields::policy::SECTION.fields.iter();
    for field in fields.chain(fields::limit::SECTION.fields).step_by(4) {
        assert!(field.description.is_empty() || !module.contains(field.description));
    }
}
