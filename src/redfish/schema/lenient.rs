//! Parsing in which one bad field never costs the others, and no document takes much more memory than its text.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

/// More than any list that we need all of.
const MAX_ITEMS: usize = 256;
/// The longest text that is made into a `Value`, which can take thirty times its size.
const MAX_TREE_BYTES: usize = 64 << 10;

/// `None` unless the body is a JSON object. Stray encodings and raw control characters are forgiven.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let text = String::from_utf8_lossy(body);
    let text = Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| text.starts_with('{'))?;
    from_text(text).or_else(|| from_text(&text.replace(|c| c < ' ', " ")))
}

/// A struct refuses a key that comes twice, whereas a `Value` keeps the last.
fn from_text<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text).ok().or_else(|| {
        let tree: Value = serde_json::from_str(Some(text).filter(|text| text.len() <= MAX_TREE_BYTES)?).ok()?;
        serde_json::from_str(&tree.to_string()).ok()
    })
}

/// For `deserialize_with`: the default, if the value has another shape.
pub fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(from_text(<&RawValue>::deserialize(deserializer)?.get()).unwrap_or_default())
}

/// A string, or a number as it was written.
#[derive(Clone, Default)]
pub struct Text(Option<String>);

impl Text {
    /// Trimmed, and `None` if nothing is left.
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref().map(str::trim).filter(|text| !text.is_empty())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        let is_number = raw.starts_with(|c: char| c.is_ascii_digit());
        Ok(Self(if is_number { Some(raw.into()) } else { serde_json::from_str(raw).ok() }))
    }
}

/// The first well-formed items of a list. A lone object counts as a list of one.
#[derive(Default)]
pub struct Few<T>(pub Vec<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Few<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?;
        Ok(Self(if raw.get().starts_with('{') {
            from_text(raw.get()).into_iter().collect()
        } else {
            raw.deserialize_seq(Items(PhantomData)).unwrap_or_default()
        }))
    }
}

struct Items<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<&RawValue>()? {
            if items.len() < MAX_ITEMS {
                items.extend(from_text(item.get()));
            }
        }
        Ok(items)
    }
}
