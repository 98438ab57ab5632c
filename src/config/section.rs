//! A table of settings, whose errors say where each one was written.

use std::{fmt::Display, path::Path};

use config::{Map, Value, ValueKind};

use super::{ConfigError, text::trim};

pub const ENVIRONMENT_PREFIX: &str = "HOSTLEASED";
pub const SECRETS_BELONG_IN_FILES: &str =
    "secrets are read only from files, so put it in one and name that in password_file or token_file";

pub struct Section<'a> {
    file: &'a Path,
    /// What goes before a key in a message, such as `aap.`.
    prefix: String,
    position: Option<String>,
    values: Map<String, Value>,
}

impl<'a> Section<'a> {
    pub fn new(file: &'a Path, prefix: String, value: Value) -> Result<Self, ConfigError> {
        let mut section = Self { file, prefix, position: value.origin().map(Into::into), values: Map::new() };
        match value.kind {
            ValueKind::Table(values) => section.values = values,
            ValueKind::Nil => {}
            _ => {
                let name = section.prefix.strip_suffix('.').unwrap_or("the file");
                return Err(section.error_at(section.position.as_deref(), name, "must be a table of keys and values"));
            }
        }
        Ok(section)
    }

    /// Refuses any key but these.
    pub fn allowing(self, known: &[&str]) -> Result<Self, ConfigError> {
        let Some(key) = self.keys().filter(|key| !known.contains(key)).min() else { return Ok(self) };
        let likeness = |other: &&&str| (strsim::jaro_winkler(&key.to_lowercase(), other) * 100.0) as u8;
        let remedy = match known.iter().max_by_key(likeness).filter(|nearest| likeness(nearest) >= 85) {
            _ if names_a_secret(key) && !key.to_lowercase().contains("fil") => SECRETS_BELONG_IN_FILES.into(),
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("check which table it is under; the keys here are {}", known.join(", ")),
        };
        Err(self.error(key, format_args!("unknown key; {remedy}")))
    }

    /// Lets empty values stand for absent ones, as they do in generated lists.
    pub fn without_blanks(mut self) -> Self {
        self.values.retain(|_, value| match &value.kind {
            ValueKind::String(text) => !trim(text).is_empty(),
            other => *other != ValueKind::Nil,
        });
        self
    }

    pub fn rename(&mut self, prefix: String) {
        self.prefix = prefix;
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn into_values(self) -> Map<String, Value> {
        self.values
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.values.remove(key)
    }

    pub fn take_table(&mut self, key: &str) -> Result<Option<Self>, ConfigError> {
        self.take(key).map(|value| Self::new(self.file, format!("{}{key}.", self.prefix), value)).transpose()
    }

    /// `parse` gets trimmed text that is not empty, and says what is wrong with it.
    pub fn get<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, ConfigError> {
        let parsed = self.values.get(key).map(|value| single_text(value).and_then(parse));
        parsed.transpose().map_err(|problem| self.error(key, problem))
    }

    pub fn require<T>(
        &self,
        key: &str,
        example: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, ConfigError> {
        self.get(key, parse)?.ok_or_else(|| self.error(key, format_args!("is missing; add it, such as \"{example}\"")))
    }

    /// A list, or text with separators, which is all that a variable or a spreadsheet's cell can hold.
    pub fn list<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, ConfigError> {
        match self.values.get(key).map(|value| &value.kind) {
            Some(ValueKind::Array(items)) => {
                let parsed: Result<_, _> = items.iter().map(|item| single_text(item).and_then(&parse)).collect();
                parsed.map_err(|problem| self.error(key, problem))
            }
            _ => {
                let parse_item = |item: &str| match trim(item) {
                    "" => Err("has an empty item; remove the separator beside it".into()),
                    item => parse(item),
                };
                Ok(self.get(key, |text| text.split([',', ';', '|']).map(parse_item).collect())?.unwrap_or_default())
            }
        }
    }

    pub fn error(&self, key: &str, problem: impl Display) -> ConfigError {
        let position = self.values.get(key).and_then(origin).or(self.position.as_deref());
        self.error_at(position, &format!("{}{key}", self.prefix), problem)
    }

    fn error_at(&self, position: Option<&str>, name: &str, problem: impl Display) -> ConfigError {
        match position {
            // The origin that the `config` crate gives to a variable.
            Some("the environment") => {
                let variable = name.replace('.', "__").to_uppercase();
                ConfigError::new(format_args!("{ENVIRONMENT_PREFIX}__{variable}"), format_args!("{name}: {problem}"))
            }
            _ => ConfigError::in_file(self.file, position, format_args!("{name}: {problem}")),
        }
    }
}

/// Layering keeps the origin of values, but not of the tables around them.
fn origin(value: &Value) -> Option<&str> {
    match &value.kind {
        ValueKind::Table(table) if value.origin().is_none() => table.values().filter_map(origin).min(),
        _ => value.origin(),
    }
}

fn single_text(value: &Value) -> Result<&str, String> {
    match &value.kind {
        ValueKind::String(text) if !trim(text).is_empty() => Ok(trim(text)),
        ValueKind::Table(_) => Err("must be one value, not a table; in TOML, put a key with dots in quotes".into()),
        ValueKind::Array(_) => Err("must be one value, not a list".into()),
        _ => Err("is empty; give it a value or remove it".into()),
    }
}

/// Whether a key or a heading is one under which people write the secret itself.
pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    ["passw", "passphrase", "kennwort", "secret"].iter().any(|part| name.contains(part))
        || name.split(|c: char| !c.is_alphanumeric()).any(|word| matches!(word, "pass" | "pw" | "pwd" | "token"))
}
