//! One row of an import. No error repeats a cell, which may be a secret.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use heck::ToSnakeCase;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollgate_core::classify::digest;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::{Policy, fields, parse_json, suggest};

use super::number::{in_plain_digits, is_rounded};
use crate::changes::{Amount, Changes};
use crate::input::{digest_of_secret, sha256};
use crate::terms::Terms;
use crate::time;

const FIELDS: [&str; 6] = ["tenant", "id", "sha256", "secret", "revoked", "expires"];
/// A column that says whether a key is valid must not be ignored: its keys would all be let in.
const WORDS_FOR_REVOKED: [&str; 10] = [
    "disabled",
    "enabled",
    "active",
    "deleted",
    "blocked",
    "suspended",
    "status",
    "state",
    "valid",
    "archived",
];
/// Words that leave a column's name about the key itself.
const FILLERS: [&str; 20] = [
    "key",
    "api",
    "apikey",
    "secret",
    "token",
    "credential",
    "account",
    "tenant",
    "is",
    "has",
    "was",
    "flag",
    "at",
    "on",
    "date",
    "time",
    "until",
    "to",
    "utc",
    "current",
];
const ROUNDED: &str =
    "a spreadsheet has rounded this number; format its column as text, and enter it again";
const ABOUT_ALLOW: &str = "it seems to restrict keys, so it is not ignored; write allow:model, allow:path, \
    allow:method or allow:address. In JSON, allow is an object of lists";
const MAX_IGNORED: usize = 100;
/// What exports write where they have no value. Anyone could guess these as keys.
const PLACEHOLDERS: [&str; 7] = [
    "null",
    "none",
    "nan",
    "undefined",
    "redacted",
    "n/a",
    "#n/a",
];

/// What a file says of one secret.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub line: u64,
    pub sha256: String,
    pub tenant: String,
    pub id: String,
    pub revoked: Option<bool>,
    pub expires: Option<Millis>,
    pub changes: Changes,
    pub terms: Terms,
}

/// What a column of a sheet, or a field of a JSON line, holds.
pub enum Column {
    Field(&'static str),
    Cap(String),
    OwnCap(String),
    Grant(String),
    /// The values that this part of a request may have, with spaces, commas or semicolons between.
    Allow(String),
    Attribute(String),
    Ignored,
    /// Spreadsheets leave these behind.
    Unnamed,
}

/// Reads the names of columns, and remembers those that it ignores.
pub struct Columns<'a> {
    pub policy: &'a Policy,
    pub ignored: BTreeSet<String>,
}

impl Columns<'_> {
    /// What the column of this name holds. One that seems to be a misspelling is an error.
    pub fn named(&mut self, name: &str) -> Result<Column> {
        let lower = name.trim().to_ascii_lowercase();
        if let Some(field) = FIELDS.into_iter().find(|field| *field == lower) {
            return Ok(Column::Field(field));
        }
        let is_near = |word: &str, known: &str| {
            strsim::osa_distance(word.trim(), known) <= 1 + known.len() / 7
        };
        let is_own_cap = |word: &str| is_near(&word.replace(['_', '-', ' '], ""), "owncap");
        match (
            lower.split_once(':').map(|(kind, _)| kind.trim()),
            name.split_once(':'),
        ) {
            (Some("cap"), Some((_, limit))) => return Ok(Column::Cap(self.limit_named(limit))),
            (Some(kind), Some((_, limit))) if is_own_cap(kind) => {
                return Ok(Column::OwnCap(self.limit_named(limit)));
            }
            (Some("grant"), Some((_, limit))) => return Ok(Column::Grant(self.limit_named(limit))),
            (Some("allow"), _) => return allow_column(&lower),
            (Some("attr"), Some((_, name))) => {
                return Ok(Column::Attribute(self.attribute_named(name)?));
            }
            (Some(kind), _)
                if is_near(kind, "attr")
                    || is_near(kind, "attribute")
                    || is_near(kind, "attributes") =>
            {
                bail!("did you mean attr:NAME?")
            }
            (Some(kind), _) if is_near(kind, "allow") => bail!(ABOUT_ALLOW),
            (Some(kind), _) if is_near(kind, "cap") || is_near(kind, "grant") => {
                bail!("did you mean cap:LIMIT or grant:LIMIT?")
            }
            _ => {}
        }
        // `billing_state` and `last_active_at` tell of something other than the key.
        let is_about = |topics: &[&str]| {
            let mut words = words_of(name)
                .into_iter()
                .filter(|word| !FILLERS.contains(&word.as_str()))
                .peekable();
            words.peek().is_some()
                && words.all(|word| topics.iter().any(|topic| word.contains(topic)))
        };
        if is_near(&lower, "revoked")
            || ["revok", "revoc"].iter().any(|word| lower.contains(word))
            || is_about(&WORDS_FOR_REVOKED)
        {
            bail!(
                "did you mean `revoked`? It seems to say which keys are valid, so it is not ignored; rename or remove it"
            );
        }
        ensure!(
            !is_near(&lower, "expires") && !is_about(&["expir"]),
            "did you mean `expires`?"
        );
        ensure!(
            !is_own_cap(&lower),
            "write own-cap:LIMIT; in JSON, ownCaps is an object"
        );
        let first_word = lower.split(['_', ' ', '.', '-']).next().unwrap_or_default();
        ensure!(
            !is_near(&lower, "caps")
                && !is_near(&lower, "grants")
                && !["cap", "caps", "grant", "grants"].contains(&first_word),
            "write cap:LIMIT or grant:LIMIT; in JSON, caps and grants are objects"
        );
        ensure!(!is_about_allow(name), ABOUT_ALLOW);
        ensure!(
            self.attribute_named(name).is_err(),
            "the policy reads this from a record, so write attr:{}; in JSON, attributes is an object",
            name.trim()
        );
        if lower.is_empty() {
            return Ok(Column::Unnamed);
        }
        if self.ignored.len() < MAX_IGNORED {
            self.ignored.insert(name.trim().chars().take(64).collect());
        }
        Ok(Column::Ignored)
    }

    /// The name of an attribute that the policy reads from records, in the policy's own case.
    fn attribute_named(&self, name: &str) -> Result<String> {
        let (name, sources) = (name.trim(), self.policy.attributes.from_records.as_ref());
        let Some(cause) = self.policy.why_unread(name) else {
            return Ok(name.into());
        };
        let mut known = sources.iter().flat_map(|sources| sources.names());
        let alike = known.find(|known| known.eq_ignore_ascii_case(name));
        alike.map(String::from).context(cause)
    }

    /// The policy's own spelling, where a sheet has changed only the case.
    fn limit_named(&self, name: &str) -> String {
        let name = name.trim();
        let alike: Vec<_> = self
            .policy
            .limits
            .iter()
            .filter(|limit| limit.name.eq_ignore_ascii_case(name))
            .collect();
        if let [only] = alike.as_slice() {
            only.name.clone()
        } else {
            name.into()
        }
    }
}

/// The column `allow:PART`.
fn allow_column(name: &str) -> Result<Column> {
    let (part, known) = (
        name.split_once(':').unwrap_or_default().1.trim(),
        fields::allow::NAMES,
    );
    ensure!(
        known.contains(&part),
        "allow: names no part of a request; {}",
        suggest(part, known)
    );
    Ok(Column::Allow(part.into()))
}

/// Whether a column seems to restrict its keys. If it were ignored, they would be good for anything.
fn is_about_allow(name: &str) -> bool {
    let words = words_of(name);
    let is_verb =
        |word: &String| ["allow", "allows", "allowed", "allowlist"].contains(&word.as_str());
    let is_part = |word: &String| {
        let starts = [
            "model", "path", "route", "method", "address", "ip", "cidr", "list",
        ];
        starts.iter().any(|start| word.starts_with(start))
    };
    words.iter().any(is_verb) && words.iter().all(|word| is_verb(word) || is_part(word))
}

/// The words of `api_key`, `API Key` or `apiKey`, in lower case.
fn words_of(name: &str) -> Vec<String> {
    name.to_snake_case().split('_').map(String::from).collect()
}

/// The hint for a header that lacks a column. `names` are the header's, which may be secrets.
pub fn lacking_column(names: &[&str]) -> Option<String> {
    let has = |field: &str| names.iter().any(|name| name.eq_ignore_ascii_case(field));
    let lacking = [
        ("tenant", has("tenant")),
        ("id", has("id")),
        ("sha256", has("sha256") || has("secret")),
    ];
    let (field, _) = lacking.into_iter().find(|(_, is_there)| !is_there)?;
    let near = names.iter().position(|name| {
        name.len() < 16
            && strsim::osa_distance(&name.to_ascii_lowercase(), field) <= 2
            && !has_field(name)
    });
    Some(match near {
        Some(position) => format!("column {}: {}", position + 1, suggest(field, &FIELDS)),
        None => format!("it has no column {field}"),
    })
}

fn has_field(name: &str) -> bool {
    FIELDS.iter().any(|field| field.eq_ignore_ascii_case(name))
}

impl Row {
    /// Reads a row from its cells, each with its column.
    pub fn new<'a>(line: u64, cells: impl Iterator<Item = (&'a Column, &'a str)>) -> Result<Self> {
        let (mut key, mut tenant, mut id, mut revoked, mut expires) =
            (None, None, None, None, None);
        let (mut changes, mut terms) = (Changes::default(), Terms::default());
        for (column, cell) in cells.filter(|(_, cell)| !cell.is_empty()) {
            match column {
                Column::Field("tenant") => tenant = Some(cell),
                Column::Field("id") => id = Some(cell),
                Column::Field("revoked") => revoked = Some(read_flag(cell)?),
                Column::Field("expires") => expires = Some(read_time(cell).context("expires")?),
                Column::Field(name) => {
                    let given = if *name == "secret" {
                        ensure!(
                            !is_placeholder(cell),
                            "secret holds a placeholder or a rounded number, not the secret"
                        );
                        digest_of_secret(cell)?
                    } else {
                        sha256(cell)?
                    };
                    ensure!(
                        *key.get_or_insert(given) == given,
                        "sha256 is not the secret's"
                    );
                }
                Column::Cap(limit) => changes.caps.push((
                    limit.clone(),
                    read_amount(cell).with_context(|| format!("the cap of {limit}"))?,
                )),
                Column::OwnCap(limit) => changes.own_caps.push((
                    limit.clone(),
                    read_amount(cell).with_context(|| format!("the own cap of {limit}"))?,
                )),
                Column::Grant(limit) => changes.grants.push((
                    limit.clone(),
                    read_amount(cell).with_context(|| format!("the grant of {limit}"))?,
                )),
                Column::Allow(part) => {
                    let is_separator =
                        |letter: char| letter.is_whitespace() || ",;".contains(letter);
                    let values: Vec<_> = cell
                        .split(is_separator)
                        .filter(|it| !it.is_empty())
                        .collect();
                    ensure!(!values.is_empty(), "allow.{part}: has only separators");
                    values
                        .iter()
                        .try_for_each(|value| terms.add_allowed(part, value))?;
                }
                Column::Attribute(name) => {
                    ensure!(!is_rounded(cell), "attributes.{name}: {ROUNDED}");
                    terms.add_attribute(name, cell)?
                }
                Column::Ignored => {}
                Column::Unnamed => bail!("a value stands in a column that has no name"),
            }
        }
        let (key, id) = (
            key.context("sha256 or secret is missing")?,
            id.context("id is missing")?,
        );
        ensure!(
            digest(id.as_bytes()) != key,
            "id appears in logs, so it cannot be the secret"
        );
        let tenant = tenant.context("tenant is missing")?;
        for (name, text) in [("tenant", tenant), ("id", id)] {
            ensure!(
                !text.contains(char::is_control),
                "{name}: has a control character"
            );
            ensure!(!is_rounded(text), "{name}: {ROUNDED}");
        }
        Ok(Self {
            line,
            sha256: hex::encode(key),
            tenant: tenant.into(),
            id: id.into(),
            revoked,
            expires,
            changes,
            terms,
        })
    }

    /// Whether it sets what all secrets of its key share.
    pub fn changes_its_key(&self) -> bool {
        !self.changes.is_empty() || !self.terms.is_empty()
    }

    /// Reads a row from a line of JSON.
    pub fn from_json(text: &str, line: u64, columns: &mut Columns) -> Result<Self> {
        let Value::Object(fields) = parse_json(text.as_bytes())? else {
            bail!("expected an object")
        };
        let lowered: BTreeSet<_> = fields
            .keys()
            .map(|name| name.to_ascii_lowercase())
            .collect();
        ensure!(
            lowered.len() == fields.len(),
            "a field is given twice, in different case"
        );
        let (mut cells, mut terms) = (Vec::new(), Terms::default());
        for (name, value) in fields {
            match (name.to_ascii_lowercase().as_str(), value) {
                (_, Value::Null) => {}
                ("caps", Value::Object(caps)) => cells.extend(
                    caps.into_iter()
                        .map(|(limit, value)| (Column::Cap(columns.limit_named(&limit)), value)),
                ),
                ("owncaps" | "own_caps", Value::Object(caps)) => cells
                    .extend(caps.into_iter().map(|(limit, value)| {
                        (Column::OwnCap(columns.limit_named(&limit)), value)
                    })),
                ("grants", Value::Object(grants)) => cells.extend(
                    grants
                        .into_iter()
                        .map(|(limit, value)| (Column::Grant(columns.limit_named(&limit)), value)),
                ),
                ("allow", value) => {
                    terms.allow = serde_json::from_value(value)
                        .ok()
                        .context("allow must be an object of lists of text")?
                }
                ("attributes", value) => {
                    terms.attributes = serde_json::from_value(value)
                        .ok()
                        .context("attributes must be an object of names and texts")?
                }
                ("caps" | "grants", _) => bail!("{name} must be an object of limits and numbers"),
                (_, value) => {
                    cells.push((columns.named(&name).context("a field is unknown")?, value))
                }
            }
        }
        let as_text = |(column, value): (Column, Value)| match (&column, value) {
            (Column::Ignored, _) | (_, Value::Null) => Ok((column, String::new())),
            (_, Value::String(text)) => Ok((column, text.trim().to_string())),
            (Column::Field(name @ ("tenant" | "id" | "secret")), Value::Number(number))
                if number.is_f64() =>
            {
                bail!("{name} is a number that cannot be read exactly; put it in quotes")
            }
            (_, value @ (Value::Number(_) | Value::Bool(_))) => Ok((column, value.to_string())),
            _ => {
                bail!("only caps, grants, allow and attributes may be objects, and no field a list")
            }
        };
        let cells = cells.into_iter().map(as_text).collect::<Result<Vec<_>>>()?;
        let mut row = Self::new(
            line,
            cells.iter().map(|(column, text)| (column, text.as_str())),
        )?;
        row.terms.allow.extend(terms.allow);
        row.terms.attributes.extend(terms.attributes);
        Ok(row)
    }
}

fn is_placeholder(secret: &str) -> bool {
    is_rounded(secret)
        || secret.contains("****")
        || PLACEHOLDERS
            .iter()
            .any(|word| secret.eq_ignore_ascii_case(word))
}

fn read_amount(cell: &str) -> Result<Amount> {
    in_plain_digits(cell)?.parse()
}

fn read_flag(cell: &str) -> Result<bool> {
    match in_plain_digits(cell)
        .unwrap_or_default()
        .to_ascii_lowercase()
        .as_str()
    {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => bail!("revoked must be true or false"),
    }
}

/// A time as flags take it, or in the ten digits of Unix time, as `keys list --json` gives it.
fn read_time(cell: &str) -> Result<Millis> {
    ensure!(!is_rounded(cell), ROUNDED);
    let digits = in_plain_digits(cell).unwrap_or_default();
    match digits.parse::<u64>() {
        Ok(seconds) if digits.len() == 10 => Ok(seconds * SECOND),
        _ => Ok(time::time(cell)?.next_multiple_of(SECOND)),
    }
}
