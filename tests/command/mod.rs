//! The `tollgate` command, as users run it.

mod access;
mod billing;
mod cases;
mod credit;
mod directory;
mod export;
mod indexes;
mod journal;
mod kubernetes;
mod llm;
mod managed;
mod manual;
mod operations;
mod overview;
mod policies;
mod prices;
mod races;
mod render;
mod replay;
mod restore;
mod revocation;
mod schema;
mod secrets;
mod serve;
mod server;
mod sheets;
mod tenant_pages;
mod terms;
mod waiting;
mod waits;
mod webhooks;
mod wording;

/// The same text as other editors save it.
fn as_saved_elsewhere(text: &str) -> [Vec<u8>; 3] {
    let windows = format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    [
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.trim_end().into(),
    ]
}
