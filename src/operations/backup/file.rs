//! A backup's file: JSON Lines, with a header first and a checksum last. `docs/storage.md` has the format.

use std::fs::File;
use std::io::{BufRead, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tollgate_core::limit::{Millis, SECOND};

use crate::change_log::Entry;
use crate::notices::Stored;
use crate::text_file;
use crate::time::{self, utc};

const VERSION: u32 = 1;
/// The longest line is the list of blocks.
const MAX_LINE_BYTES: u64 = 32 << 20;

/// One line. Names leave out `tg1:POLICY:`, so that no line can reach beyond the policy.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Item {
    TollgateBackup {
        version: u32,
        policy: String,
        time: String,
        /// The millisecond that its witnesses have, if it has left any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        witnessed: Option<Millis>,
    },
    Text {
        name: String,
        value: String,
    },
    /// In hex, with the millisecond at which it expires.
    Bytes {
        name: String,
        value: String,
        expires: Option<Millis>,
    },
    /// A history, or a balance without what was paid in.
    Hash {
        name: String,
        fields: Vec<(String, String)>,
    },
    /// Some of a balance's payments. Restoring adds them up, so they always agree with it.
    Payments {
        name: String,
        entries: Vec<(String, String)>,
    },
    Tenants(Vec<String>),
    Notices(Vec<Stored>),
    /// Some entries of the log of changes.
    Changes(Vec<Entry>),
    /// Some entries of one of the journal's lists, in hex, with the millisecond at which the list expires.
    Journal {
        name: String,
        entries: Vec<String>,
        expires: Millis,
    },
    /// Of all lines before it, without their line breaks.
    End {
        sha256: String,
    },
}

/// What the first line says.
pub struct Header {
    /// When the backup began, on Redis's clock.
    pub time: Millis,
    pub has_witnesses: bool,
}

/// The file takes its name only once it is whole, so a failure spares an older one.
pub struct Writer {
    path: PathBuf,
    file: NamedTempFile,
    out: Sink,
    checksum: Sha256,
    pub items: u64,
}

enum Sink {
    Plain(BufWriter<File>),
    Compressed(GzEncoder<BufWriter<File>>),
}

impl Writer {
    /// Begins a backup with its first line.
    pub fn create(path: &Path, policy: &str, header: &Header) -> Result<Self> {
        ensure!(
            path != Path::new("-") && path.metadata().map_or(true, |existing| existing.is_file()),
            "a backup goes to a file, and {} is none",
            path.display()
        );
        let folder = path.parent().unwrap_or(Path::new("."));
        let file = NamedTempFile::new_in(folder)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let plain = BufWriter::new(file.reopen()?);
        let out = if path.extension().is_some_and(|extension| extension == "gz") {
            Sink::Compressed(GzEncoder::new(plain, Compression::fast()))
        } else {
            Sink::Plain(plain)
        };
        let mut writer = Self {
            path: path.into(),
            file,
            out,
            checksum: Sha256::new(),
            items: 0,
        };
        writer.write(&Item::TollgateBackup {
            version: VERSION,
            policy: policy.into(),
            time: utc(header.time),
            witnessed: header.has_witnesses.then_some(header.time),
        })?;
        writer.items = 0;
        Ok(writer)
    }

    /// Adds a line.
    pub fn write(&mut self, item: &Item) -> Result<()> {
        let mut line = serde_json::to_vec(item)?;
        self.checksum.update(&line);
        self.items += 1;
        line.push(b'\n');
        let written = match &mut self.out {
            Sink::Plain(out) => out.write_all(&line),
            Sink::Compressed(out) => out.write_all(&line),
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Adds the checksum, and gives the file its name.
    pub fn finish(mut self) -> Result<()> {
        self.write(&Item::End {
            sha256: hex::encode(self.checksum.clone().finalize()),
        })?;
        let flushed = match self.out {
            Sink::Plain(mut out) => out.flush(),
            Sink::Compressed(out) => out.finish().and_then(|mut out| out.flush()),
        };
        let saved = flushed
            .and_then(|()| self.file.as_file().sync_all())
            .and_then(|()| Ok(self.file.persist(&self.path)?));
        saved
            .map(drop)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Visits the items of a backup of `policy`, and returns its header and its checksum. It fails unless the file is whole.
pub fn read(
    path: &Path,
    policy: &str,
    mut visit: impl FnMut(&Header, Item) -> Result<()>,
) -> Result<(Header, String)> {
    let (mut source, mut checksum, mut line) =
        (text_file::open_compressed(path)?, Sha256::new(), Vec::new());
    let (file, mut end, mut header) = (path.display(), None, None);
    for number in 1_u64.. {
        let damaged = || format!("{file} is cut short or damaged at line {number}");
        line.clear();
        if source
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .with_context(damaged)?
            == 0
        {
            break;
        }
        let text = line.trim_ascii();
        if text.is_empty() {
            continue;
        }
        match (serde_json::from_slice(text), &header) {
            (
                Ok(Item::TollgateBackup {
                    version,
                    policy: its_policy,
                    time,
                    witnessed,
                }),
                None,
            ) => {
                ensure!(version <= VERSION, "{file} was made by a later release");
                ensure!(
                    its_policy == policy,
                    "{file} is a backup of the policy `{its_policy}`, and this one is `{policy}`"
                );
                // The time in words is rounded up.
                let began = time::time(&time)
                    .with_context(damaged)?
                    .saturating_sub(SECOND);
                header = Some(Header {
                    time: witnessed.unwrap_or(began),
                    has_witnesses: witnessed.is_some(),
                });
            }
            (_, None) => bail!("{file} is no backup of Tollgate's, or is cut short"),
            _ if end.is_some() => bail!("{file} goes on after its end, at line {number}"),
            (Ok(Item::End { sha256 }), _) => {
                ensure!(
                    sha256 == hex::encode(checksum.clone().finalize()),
                    "{file} is damaged: its checksum does not match"
                );
                end = Some(sha256);
            }
            (Ok(item), Some(header)) => visit(header, item)?,
            (Err(_), _) => bail!(damaged()),
        }
        checksum.update(text);
    }
    header
        .zip(end)
        .with_context(|| format!("{file} is cut short: its last line is missing"))
}
