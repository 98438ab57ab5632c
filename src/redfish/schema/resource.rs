//! Any resource of an inventory. Vendors differ so much in these that a value is looked up by its path.

use serde::Deserialize;
use serde_json::Value;

use super::{Status, parse};
use crate::{host::meaningful, text::sanitize};

/// A tree can take thirty times the size of its text.
const MAX_BYTES: usize = 256 << 10;
const MAX_TEXT_BYTES: usize = 128;

#[derive(Clone, Default)]
pub struct Resource(Value);

impl Resource {
    /// `None` for an error or an empty object, which some firmware sends with 200.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let tree: Value = parse(Some(body).filter(|body| body.len() <= MAX_BYTES)?)?;
        let has_content = tree.as_object()?.keys().any(|key| key != "error" && !key.starts_with('@'));
        has_content.then_some(Self(tree))
    }

    /// `path` has a `/` between keys. What is absent is null.
    pub fn at(&self, path: &str) -> &Value {
        path.split('/').fold(&self.0, |value, key| &value[key])
    }

    /// The first of these that is not null.
    pub fn first_of(&self, paths: &[&str]) -> &Value {
        paths.iter().map(|path| self.at(path)).find(|value| !value.is_null()).unwrap_or(&Value::Null)
    }

    /// The objects in a list.
    pub fn items(&self, path: &str) -> impl Iterator<Item = Self> {
        self.at(path).as_array().into_iter().flatten().filter(|item| item.is_object()).cloned().map(Self)
    }

    /// Safe to show and short. `None` for a blank or a placeholder.
    pub fn text(&self, path: &str) -> Option<String> {
        meaningful(self.at(path).as_str()).map(|text| shortened(&text))
    }

    pub fn is(&self, path: &str, word: &str) -> bool {
        self.at(path).as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    /// Whether its name or model has one of these lower-case words.
    pub fn is_called(&self, words: &[&str]) -> bool {
        let names = ["Name", "Model", "Manufacturer"].into_iter().filter_map(|key| self.text(key));
        names.map(|name| name.to_lowercase()).any(|name| words.iter().any(|word| name.contains(word)))
    }

    /// A whole number up to `max`, which may be written as a fraction, a string or hexadecimal.
    pub fn number(&self, path: &str, max: u64) -> Option<u64> {
        let value = self.at(path);
        let number = match value.as_str().map(str::trim) {
            Some(text) => match text.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).ok(),
                None => text.parse().ok(),
            },
            None => value.as_u64().or(value.as_f64().filter(|real| *real >= 0.0).map(|real| real.round() as u64)),
        };
        number.filter(|number| *number <= max)
    }

    pub fn status(&self) -> Status {
        self.status_at("Status")
    }

    pub fn status_at(&self, path: &str) -> Status {
        // `Status` reads raw text, which a tree does not keep.
        let text = self.at(path).to_string();
        Status::deserialize(&mut serde_json::Deserializer::from_str(&text)).unwrap_or_default()
    }

    /// Whether it is an empty slot.
    pub fn is_absent(&self) -> bool {
        self.is("Status/State", "Absent")
    }
}

pub fn shortened(text: &str) -> String {
    let text = sanitize(text);
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].trim_end().into()
}
