//! Finding where server-sent events end. A full parser would hold an event in memory for each of thousands of streams.

#[derive(Default)]
pub struct Scanner {
    line_length: usize,
    /// Whether the line so far is anything but a `data` field.
    is_other_field: bool,
    has_data: bool,
    after_return: bool,
    /// Bytes since the last blank line, comments aside.
    pub event_size: usize,
    is_comment: bool,
}

impl Scanner {
    pub fn completes_event(&mut self, bytes: impl IntoIterator<Item = u8>) -> bool {
        bytes.into_iter().fold(false, |completed, byte| self.step(byte) | completed)
    }

    fn step(&mut self, byte: u8) -> bool {
        const DATA: &[u8] = b"data:";
        if std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n' {
            return false;
        }
        if byte != b'\r' && byte != b'\n' {
            self.is_comment |= self.line_length == 0 && byte == b':';
            self.is_other_field |= DATA.get(self.line_length).is_some_and(|&expected| expected != byte);
            self.line_length = self.line_length.saturating_add(1);
            self.event_size += usize::from(!self.is_comment);
            return false;
        }
        let length = std::mem::take(&mut self.line_length);
        self.has_data |= length >= b"data".len() && !self.is_other_field;
        (self.is_other_field, self.is_comment) = (false, false);
        if length == 0 {
            self.event_size = 0;
        }
        length == 0 && std::mem::take(&mut self.has_data)
    }
}
