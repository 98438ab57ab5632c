//! A stored JSON object, which gives its format's version in the field `v`.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("has format {0}, which a later release wrote")]
    Newer(u32),
    #[error("is damaged")]
    Damaged,
}

pub fn encode(body: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<T> {
        v: u32,
        #[serde(flatten)]
        body: T,
    }
    serde_json::to_string(&Versioned { v: FORMAT, body }).expect("plain data with string keys")
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Format {
        v: u32,
    }
    match serde_json::from_str::<Format>(text).map(|format| format.v) {
        Ok(FORMAT) => serde_json::from_str(text).map_err(|_| Unreadable::Damaged),
        Ok(format) if format > FORMAT => Err(Unreadable::Newer(format)),
        _ => Err(Unreadable::Damaged),
    }
}
