//! Making outside text, errors and durations fit to show.

use std::{error::Error, io, iter, time::Duration};

const MAX_BYTES: usize = 1024;

/// An error and all beneath it. The `source` of an `io::Error` skips the error that it wraps.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    })
}

/// An error and its causes on one line, each once: some errors repeat their cause, and others leave it out.
pub fn cause_chain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in causes(error).skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    sanitize(&text)
}

/// Makes outside text safe for a status, a log or a terminal: one line of at most 1 KiB, without control characters.
pub fn sanitize(text: &str) -> String {
    let reorders_text = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_control() || c.is_whitespace() || reorders_text(c));
    let mut line = String::new();
    for word in words.filter(|word| !word.is_empty()) {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(&word[..word.floor_char_boundary(MAX_BYTES + 4)]);
        if line.len() > MAX_BYTES {
            line.truncate(line.floor_char_boundary(MAX_BYTES - '…'.len_utf8()));
            line.push('…');
            break;
        }
    }
    line
}

/// Days stay days: the library would write 90 of them as two months and a remainder.
pub fn spoken(length: Duration) -> String {
    match length.as_secs() {
        seconds @ 1.. if seconds % 86_400 == 0 => format!("{}d", seconds / 86_400),
        _ => humantime::format_duration(length).to_string(),
    }
}
