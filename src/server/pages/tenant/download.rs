//! Files to download.

use anyhow::Result;
use axum::http::header;
use axum::response::{IntoResponse, Response};

/// A table as a CSV file. Users' names must have been through `as_cell`.
pub fn table(
    file_name: &str,
    header: impl IntoIterator<Item = impl AsRef<[u8]>>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> Result<Response> {
    let mut out = csv::Writer::from_writer(Vec::new());
    out.write_record(header)?;
    for row in rows {
        out.write_record(row)?;
    }
    Ok(csv_file(file_name, out.into_inner()?))
}

/// `file_name` must hold nothing that a user has named.
pub fn csv_file(file_name: &str, content: Vec<u8>) -> Response {
    let disposition = format!("attachment; filename=\"{file_name}\"");
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, &disposition),
    ];
    (headers, content).into_response()
}
