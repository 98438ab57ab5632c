//! Changes `pins_file` in one step, and keeps every entry and comment that the change is not about.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::NamedTempFile;
use toml::de::DeTable;

use super::pins::{self, Pin, Pins};

const HEADING: &str = "# Saved by `hostleased check --pin`. To forget a host, remove its entry.\n";

/// Opening it shows whether the folder can be written. Nothing changes until `save`.
pub struct PinsWriter {
    file: PathBuf,
    replacement: NamedTempFile,
}

impl PinsWriter {
    pub fn open(file: &Path) -> anyhow::Result<Self> {
        // A symbolic link stays one.
        let file = fs::canonicalize(file).unwrap_or_else(|_| file.into());
        let replacement = NamedTempFile::new_in(folder(&file)).map_err(|error| {
            let is_missing = error.kind() == std::io::ErrorKind::NotFound;
            let cause = if is_missing { "there is no such folder".into() } else { error.kind().to_string() };
            let folder = folder(&file).display();
            anyhow::anyhow!("cannot write in {folder}: {cause}; set pins_file to a folder that this user may write")
        })?;
        Ok(Self { file, replacement })
    }

    /// Sets the values that `changes` has. It blocks.
    pub fn save(self, changes: &BTreeMap<String, Pin>) -> anyhow::Result<()> {
        let Self { file, replacement } = self;
        let failed = || format!("cannot save the pins in {}", file.display());
        // The file itself is replaced, so the lock is on its folder.
        let lock = File::open(folder(&file)).and_then(|folder| folder.lock().map(|()| folder)).with_context(failed)?;
        let text = pins::read_text(&file)?;
        Pins::parse(&file, &text)?;
        let text = edited(if text.trim().is_empty() { HEADING } else { &text }, changes)?;
        if Pins::parse(&file, &text).is_err() {
            anyhow::bail!("{}: begin each entry on a line of its own, as [\"r4-u21\"]", failed());
        }
        replace(&file, replacement, &text).and_then(|()| lock.sync_all()).with_context(failed)
    }
}

fn folder(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn replace(file: &Path, mut replacement: NamedTempFile, text: &str) -> io::Result<()> {
    replacement.write_all(text.as_bytes())?;
    // The daemon's user must still be able to read it. Only root may give a file away.
    let earlier = fs::metadata(file).ok();
    if let Some(earlier) = &earlier {
        let _ = fchown(&replacement, None, Some(earlier.gid()));
        let _ = fchown(&replacement, Some(earlier.uid()), None);
    }
    replacement.as_file().set_permissions(earlier.map_or(Permissions::from_mode(0o644), |it| it.permissions()))?;
    replacement.as_file().sync_all()?;
    replacement.persist(file)?;
    Ok(())
}

fn edited(text: &str, changes: &BTreeMap<String, Pin>) -> anyhow::Result<String> {
    let text = format!("{}\n", text.trim_end_matches('\n'));
    let document = DeTable::parse(&text)?.into_inner();
    let entries: HashMap<&str, _> =
        document.iter().map(|(id, entry)| (super::text::trim(id.get_ref()), (id.span(), entry.get_ref()))).collect();
    let (mut edits, mut added) = (Vec::new(), String::new());
    for (id, pin) in changes {
        let fingerprint = pin.fingerprint.map(|digest| format!("sha256:{}", hex::encode(digest)));
        let values = [("fingerprint", fingerprint.as_deref()), ("serial", pin.serial.as_deref())];
        let mut lines = String::new();
        for (key, value) in values.into_iter().filter_map(|(key, value)| Some((key, quoted(value?)))) {
            match entries.get(id.as_str()).and_then(|(_, entry)| entry.get(key)) {
                Some(old) => edits.push((old.span(), value)),
                None => lines += &format!("{key} = {value}\n"),
            }
        }
        match entries.get(id.as_str()) {
            Some((heading, _)) => {
                let next_line = heading.end + text[heading.end..].find('\n').unwrap_or_default() + 1;
                edits.push((next_line..next_line, lines));
            }
            None => added += &format!("\n[{}]\n{lines}", quoted(id)),
        }
    }
    edits.sort_by_key(|(span, _)| span.start);
    let (mut result, mut copied) = (String::new(), 0);
    for (span, new) in edits {
        result.extend([text.get(copied..span.start).unwrap_or_default(), &new]);
        copied = span.end;
    }
    Ok(result + &text[copied..] + &added)
}

/// A JSON string is a TOML string too, and may serve as a key.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
