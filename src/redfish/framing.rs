//! Finding the content of an HTTP body in the bytes of its socket, without a buffer.

use http::{StatusCode, header, response::Parts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    UntilClosed,
    /// This many bytes are left.
    Length(u64),
    /// In the line before a chunk, with its size so far.
    Size(u64),
    /// In that line, past the size.
    AfterSize(u64),
    /// This many bytes of the chunk are left.
    Chunk(u64),
    AfterChunk,
}

impl Framing {
    const ENDED: Self = Self::Length(0);

    pub fn of(head: &Parts) -> Self {
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        match (header(header::TRANSFER_ENCODING), header(header::CONTENT_LENGTH)) {
            _ if head.status == StatusCode::NO_CONTENT => Self::ENDED,
            (Some(coding), _) if coding.to_ascii_lowercase().ends_with("chunked") => Self::Size(0),
            (None, Some(length)) => length.parse().map_or(Self::ENDED, Self::Length),
            _ => Self::UntilClosed,
        }
    }

    /// A body that is malformed has ended too.
    pub fn has_ended(self) -> bool {
        self == Self::ENDED
    }

    /// Takes the next byte, and returns whether it is content.
    pub fn is_content(&mut self, byte: u8) -> bool {
        let is_content = matches!(*self, Self::UntilClosed | Self::Length(1..) | Self::Chunk(_));
        *self = match (*self, byte) {
            (Self::UntilClosed, _) => Self::UntilClosed,
            (Self::Length(left), _) => Self::Length(left.saturating_sub(1)),
            (Self::Size(0) | Self::AfterSize(0), b'\n') => Self::ENDED,
            (Self::Size(size) | Self::AfterSize(size), b'\n') => Self::Chunk(size),
            (Self::Size(size), _) => match char::from(byte).to_digit(16) {
                Some(digit) => size.checked_mul(16).map_or(Self::ENDED, |size| Self::Size(size + u64::from(digit))),
                None => Self::AfterSize(size),
            },
            (Self::AfterSize(size), _) => Self::AfterSize(size),
            (Self::Chunk(..=1), _) | (Self::AfterChunk, b'\r') => Self::AfterChunk,
            (Self::Chunk(left), _) => Self::Chunk(left - 1),
            (Self::AfterChunk, b'\n') => Self::Size(0),
            (Self::AfterChunk, _) => Self::ENDED,
        };
        is_content
    }
}
