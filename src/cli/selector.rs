//! The value of `-l`.

use kube::core::Selector;

use crate::{
    config::selector,
    store::schema::{is_label_key, is_label_value},
};

pub fn parse(text: &str) -> Result<Selector, String> {
    selector::parse(text, |key| is_label_key(key).then(|| key.to_owned()), is_label_value)
}
