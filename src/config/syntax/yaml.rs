//! YAML and JSON, from the parser's events: a deserializer would have turned `0123` into a number already.

use std::{collections::HashMap, fmt::Display, path::Path};

use config::{Map, Value, ValueKind};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::syntax_hint;
use crate::config::{ConfigError, error::position};

/// A host's label is four deep.
const MAX_DEPTH: usize = 16;
/// Thirty values for each host of the longest list. It stops aliases from multiplying without end.
const MAX_VALUES: usize = 3_000_000;
/// Long text counts as several values.
const BYTES_PER_VALUE: usize = 128;

pub fn parse(file: &Path, text: &str) -> Result<Value, ConfigError> {
    let mut reader = Reader { file, text, events: Parser::new_from_str(text), anchors: HashMap::new(), values: 0 };
    let mut root = ValueKind::Nil;
    while let Some((event, at)) = reader.next()? {
        match reader.value(event, at, 0)? {
            ValueKind::Nil => {}
            document if root == ValueKind::Nil => root = document,
            _ => return Err(reader.error(at, "a second document begins here; join it with the first")),
        }
    }
    Ok(Value::new(None, root))
}

struct Reader<'a> {
    file: &'a Path,
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Each with the number of values in it.
    anchors: HashMap<usize, (ValueKind, usize)>,
    values: usize,
}

impl<'a> Reader<'a> {
    /// The start of the next value, or `None` at the end of a list, a table or the file.
    fn next(&mut self) -> Result<Option<(Event<'a>, Marker)>, ConfigError> {
        while let Some(read) = self.events.next() {
            let (event, span) = read.map_err(|error| {
                let hint = syntax_hint(self.text, error.marker().line());
                self.error(*error.marker(), format_args!("bad syntax: {}; {hint}", error.info()))
            })?;
            match event {
                Event::Scalar { .. }
                | Event::SequenceStart { .. }
                | Event::MappingStart { .. }
                | Event::Alias { .. } => {
                    return Ok(Some((event, span.start)));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => {}
            }
        }
        Ok(None)
    }

    fn value(&mut self, event: Event<'a>, at: Marker, depth: usize) -> Result<ValueKind, ConfigError> {
        if depth > MAX_DEPTH {
            return Err(self.error(at, format_args!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        let values_before = self.values;
        self.count(1, at)?;
        let (value, anchor) = match event {
            Event::Scalar { tag: Some(tag), .. } if !tag.is_yaml_core_schema() => {
                return Err(self.error(at, "a tag such as !vault is not understood; write the value itself"));
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                self.count(value.len() / BYTES_PER_VALUE, at)?;
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                (if is_null { ValueKind::Nil } else { ValueKind::String(value.into_owned()) }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => (self.list(depth)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.table(depth)?, anchor_id),
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).cloned();
                let (value, size) =
                    anchored.ok_or_else(|| self.error(at, "an alias cannot be inside its own anchor"))?;
                self.count(size, at)?;
                (value, 0)
            }
            _ => (ValueKind::Nil, 0),
        };
        if anchor != 0 {
            let size = self.values - values_before;
            self.count(size, at)?;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        Ok(value)
    }

    fn list(&mut self, depth: usize) -> Result<ValueKind, ConfigError> {
        let mut items = Vec::new();
        while let Some((event, at)) = self.next()? {
            items.push(placed(at, self.value(event, at, depth + 1)?));
        }
        Ok(ValueKind::Array(items))
    }

    fn table(&mut self, depth: usize) -> Result<ValueKind, ConfigError> {
        let mut table = Map::new();
        while let Some((key, key_at)) = self.next()? {
            let (Event::Scalar { value: key, .. }, Some((event, at))) = (key, self.next()?) else {
                return Err(self.error(key_at, "a key must be plain text"));
            };
            self.count(key.len() / BYTES_PER_VALUE, key_at)?;
            let value = placed(key_at, self.value(event, at, depth + 1)?);
            if let Some(first) = table.insert(key.to_string(), value) {
                let first = first.origin().unwrap_or_default();
                return Err(self.error(key_at, format_args!("{key} is already set at {first}; remove one")));
            }
        }
        // The merge key, `<<: *defaults`, supplies what the table does not set itself.
        if let Some(merged) = table.remove("<<") {
            let not_tables = ConfigError::in_file(self.file, merged.origin(), "<< takes a table or a list of tables");
            let sources = if let ValueKind::Array(sources) = merged.kind { sources } else { vec![merged] };
            for source in sources {
                for (key, value) in source.into_table().map_err(|_| not_tables.clone())? {
                    table.entry(key).or_insert(value);
                }
            }
        }
        Ok(ValueKind::Table(table))
    }

    fn count(&mut self, values: usize, at: Marker) -> Result<(), ConfigError> {
        self.values += values;
        match self.values {
            ..=MAX_VALUES => Ok(()),
            _ => Err(self.error(at, format_args!("the file holds more than the limit of {MAX_VALUES} values"))),
        }
    }

    fn error(&self, at: Marker, problem: impl Display) -> ConfigError {
        ConfigError::at(self.file, at.line(), at.col() + 1, problem)
    }
}

fn placed(at: Marker, value: ValueKind) -> Value {
    Value::new(Some(&position(at.line(), at.col() + 1)), value)
}
