//! Reads a file as text, however an editor or a spreadsheet encoded it.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::ConfigError;

const MAX_DOCUMENT_MIB: u64 = 64;

/// The whole of a regular file. A pipe or a device is refused, since reading one may never end.
pub fn read_bytes(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    let limit = max_mib << 20;
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {max_mib} MiB")));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_document(path: &Path) -> Result<String, ConfigError> {
    read_bytes(path, MAX_DOCUMENT_MIB)
        .and_then(|bytes| decode(&bytes))
        .map_err(|error| ConfigError::in_file(path, None, format_args!("cannot read it: {error}")))
}

/// The text of any file that a person gives us, with `\n` for every kind of line end.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    // A byte order mark overrules this. Windows tools write these three encodings without one.
    let unmarked = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ if !bytes.is_ascii() && bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii()) => WINDOWS_1252,
        _ => UTF_8,
    };
    let (text, encoding, malformed) = unmarked.decode(bytes);
    if let Some(offset) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        let (line, name) = (text[..offset].matches('\n').count() + 1, encoding.name());
        return Err(io::Error::other(format!(
            "line {line} is not {name} text; save it as UTF-8, or a workbook as CSV"
        )));
    }
    // DOS tools end a file with Ctrl-Z, and a second conversion to Windows line ends doubles the carriage return.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

/// Trims spaces, and the invisible characters that come along when text is copied from a web page.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'))
}
