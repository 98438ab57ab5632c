//! Reading a deadline.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected an RFC 3339 time with a zone and a day that exists, such as 2030-01-31T17:00:00Z")]
pub struct InvalidDeadline;

/// Stricter than the parser, which takes "2026-12-01T10Z" and six-digit years: a slip must not read as a time.
pub fn parse_deadline(text: &str) -> Result<Timestamp, InvalidDeadline> {
    let text = text.trim();
    let shaped = |(index, mark): (usize, u8)| text.as_bytes().get(index) == Some(&mark);
    let time: Timestamp = text.parse().map_err(|_| InvalidDeadline)?;
    // Programs write an unset time as the year 1 or 1970.
    let is_set = time.as_second() > 86_400;
    (is_set && [(4, b'-'), (7, b'-'), (13, b':'), (16, b':')].into_iter().all(shaped))
        .then_some(time)
        .ok_or(InvalidDeadline)
}
