//! TOML.

use std::path::Path;

use config::{Value, ValueKind};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use toml_parser::{Source, lexer::TokenKind};

use super::syntax_hint;
use crate::config::{ConfigError, error::position};

const MAX_PARSER_MIB: usize = 1200;

pub fn parse(file: &Path, text: &str) -> Result<Value, ConfigError> {
    if is_too_large(text) {
        let problem = format_args!(
            "reading it would take more than the limit of {MAX_PARSER_MIB} MiB of memory; a host list takes far less as CSV"
        );
        return Err(ConfigError::in_file(file, None, problem));
    }
    let document = Document { text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() };
    match DeTable::parse(text) {
        Ok(root) => Ok(Value::new(None, document.table(root.into_inner()))),
        // The error's own `Display` would show the line, and any secret on it.
        Err(error) => {
            let (line, column) = document.line_and_column(error.span().map_or(0, |span| span.start));
            let problem = format_args!("not valid TOML: {}; {}", error.message(), syntax_hint(text, line));
            Err(ConfigError::at(file, line, column, problem))
        }
    }
}

/// The parser has no limit of its own, and holds every token and every table at once.
fn is_too_large(text: &str) -> bool {
    let (per_token, per_value, per_table) = (72, 200, 1100);
    let mut previous = TokenKind::Eof;
    let cost = |kind| match (std::mem::replace(&mut previous, kind), kind) {
        (TokenKind::LeftSquareBracket, TokenKind::LeftSquareBracket) | (_, TokenKind::Equals | TokenKind::Comma) => {
            per_token + per_value
        }
        (_, TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket | TokenKind::Dot) => per_token + per_table,
        _ => per_token,
    };
    let mut costs = Source::new(text).lex().map(|token| token.kind()).map(cost);
    costs.try_fold(MAX_PARSER_MIB << 20, usize::checked_sub).is_none()
}

struct Document<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Document<'_> {
    fn line_and_column(&self, offset: usize) -> (usize, usize) {
        let lines_before = self.line_ends.partition_point(|end| *end < offset);
        let line_start = self.line_ends[..lines_before].last().map_or(0, |end| end + 1);
        (lines_before + 1, offset - line_start + 1)
    }

    fn table(&self, table: DeTable<'_>) -> ValueKind {
        let entries =
            table.into_iter().map(|(key, value)| (key.get_ref().to_string(), self.value(key.span().start, value)));
        ValueKind::Table(entries.collect())
    }

    fn value(&self, offset: usize, value: Spanned<DeValue<'_>>) -> Value {
        let span = value.span();
        let kind = match value.into_inner() {
            DeValue::Table(table) => self.table(table),
            DeValue::Array(items) => {
                ValueKind::Array(items.into_iter().map(|item| self.value(item.span().start, item)).collect())
            }
            DeValue::String(text) => ValueKind::String(text.into_owned()),
            _ => ValueKind::String(self.text[span].to_owned()),
        };
        let (line, column) = self.line_and_column(offset);
        Value::new(Some(&position(line, column)), kind)
    }
}
