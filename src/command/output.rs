//! Reports, for people or as JSON.

use std::io::{BufWriter, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

/// A long table takes its columns' widths from this many rows.
const MEASURED_ROWS: usize = 1000;

/// Standard output, in the form that the user chose.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// The error of a command whose report has already said all that went wrong.
#[derive(Debug)]
pub struct Reported(pub String);

impl Output {
    /// Prints `report` as JSON, or else the lines that `describe` makes of it.
    pub fn report<R: Serialize>(
        self,
        report: &R,
        describe: impl FnOnce(&R) -> Vec<String>,
    ) -> Result<()> {
        if self.json {
            return Ok(writeln!(
                std::io::stdout(),
                "{}",
                serde_json::to_string_pretty(report)?
            )?);
        }
        print_lines(describe(report).into_iter().map(Ok))
    }

    /// Prints rows as they come: as a JSON list, or as a table of their `cells`.
    pub fn rows<R: Serialize, const N: usize>(
        self,
        headings: [&str; N],
        rows: impl Iterator<Item = Result<R>>,
        cells: impl Fn(&R) -> [String; N],
    ) -> Result<()> {
        self.rows_as(headings, rows, |row| row, cells)
    }

    /// The same, for rows that JSON shows in another form.
    pub fn rows_as<R, J: Serialize, const N: usize>(
        self,
        headings: [&str; N],
        rows: impl Iterator<Item = Result<R>>,
        as_json: impl Fn(R) -> J,
        cells: impl Fn(&R) -> [String; N],
    ) -> Result<()> {
        if self.json {
            return print_json_list(rows.map(|row| row.map(&as_json)));
        }
        let mut rows = rows.map(|row| Ok(cells(&row?)));
        let first = rows
            .by_ref()
            .take(MEASURED_ROWS)
            .collect::<Result<Vec<_>>>()?;
        let widths = widths(headings, &first);
        let all = [headings.map(String::from)]
            .into_iter()
            .chain(first)
            .map(Ok)
            .chain(rows);
        print_lines(all.map(|row| Ok(aligned(&row?, widths))))
    }

    /// Says what went wrong. `details` is the same as JSON.
    pub fn error(self, error: &anyhow::Error, details: Value) {
        if self.json && !error.is::<Reported>() {
            let _ = self.report(&details, |_| Vec::new());
        }
        complain(&format!("{error:#}"));
    }
}

impl std::fmt::Display for Reported {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Reported {}

pub fn print_lines(lines: impl Iterator<Item = Result<String>>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for line in lines {
        writeln!(out, "{}", printable(&line?))?;
    }
    Ok(out.flush()?)
}

/// One row on each line.
pub fn print_json_list<R: Serialize>(rows: impl Iterator<Item = Result<R>>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    write!(out, "[")?;
    for (position, row) in rows.enumerate() {
        write!(
            out,
            "{}\n  {}",
            if position == 0 { "" } else { "," },
            serde_json::to_string(&row?)?
        )?;
    }
    writeln!(out, "\n]")?;
    Ok(out.flush()?)
}

/// Each row as a JSON document of its own, on one line.
pub fn print_json_lines<R: Serialize>(rows: impl Iterator<Item = Result<R>>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for row in rows {
        writeln!(out, "{}", serde_json::to_string(&row?)?)?;
    }
    Ok(out.flush()?)
}

pub fn print_csv<R: IntoIterator<Item = String>>(
    headings: impl IntoIterator<Item = impl AsRef<[u8]>>,
    rows: impl Iterator<Item = Result<R>>,
) -> Result<()> {
    // `main` must be able to tell a reader that has left.
    let as_io_error = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    };
    let mut out = csv::Writer::from_writer(std::io::stdout().lock());
    out.write_record(headings).map_err(as_io_error)?;
    for row in rows {
        out.write_record(row?).map_err(as_io_error)?;
    }
    Ok(out.flush()?)
}

/// An object with a long list of rows, and one other field.
pub fn print_json_object<R: Serialize>(
    name: &str,
    rows: impl Iterator<Item = Result<R>>,
    other_name: &str,
    other: &Value,
) -> Result<()> {
    write!(std::io::stdout(), "{{\"{name}\": ")?;
    print_json_list(rows)?;
    Ok(writeln!(
        std::io::stdout(),
        ", \"{other_name}\": {other}}}"
    )?)
}

pub fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "error: {}", printable(message));
}

/// Says how a long command is getting on.
pub fn note(message: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(message));
}

pub fn warn(message: &str) {
    let _ = writeln!(std::io::stderr(), "warning: {}", printable(message));
}

/// Users' text must not steer the terminal.
fn printable(line: &str) -> String {
    line.replace(char::is_control, "?")
}

/// Lines with their columns aligned.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths = widths(headings, &rows);
    [headings.map(String::from)]
        .iter()
        .chain(&rows)
        .map(|row| aligned(row, widths))
        .collect()
}

fn widths<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> [usize; N] {
    std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .fold(headings[column].len(), usize::max)
    })
}

fn aligned<const N: usize>(row: &[String; N], widths: [usize; N]) -> String {
    let line: String = row
        .iter()
        .zip(widths)
        .map(|(cell, width)| format!("{cell:width$}  "))
        .collect();
    line.trim_end().into()
}

/// As in `1 key` and `2 keys`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Prints on standard error what the operations and the server report as they work.
pub fn show_diagnostics() {
    let _ = log::set_logger(&Diagnostics);
    log::set_max_level(log::LevelFilter::Info);
    tollgate_operations::progress::watch(|task, steps| {
        let bar = progress_bar(task, steps);
        Box::new(move |done| bar.inc(done))
    });
}

struct Diagnostics;

impl log::Log for Diagnostics {
    fn enabled(&self, about: &log::Metadata) -> bool {
        let origin = about.target().split("::").next();
        matches!(origin, Some("tollgate_operations" | "tollgate_server"))
    }

    fn log(&self, entry: &log::Record) {
        if self.enabled(entry.metadata()) {
            let say = match entry.level() {
                log::Level::Error => complain,
                log::Level::Warn => warn,
                _ => note,
            };
            say(&entry.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// Drawn on standard error, and only if that is a terminal.
fn progress_bar(task: &'static str, length: Option<u64>) -> ProgressBar {
    let template = if length.is_some() {
        "{msg:10} {wide_bar} {percent:>3}% {eta}"
    } else {
        "{msg:10} {spinner} {human_pos}"
    };
    let style = ProgressStyle::with_template(template).expect("the templates are fixed");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style)
        .with_message(task)
        .with_finish(ProgressFinish::AndClear)
}
