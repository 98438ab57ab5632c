//! `Status`: how well a resource is.

use serde::Deserialize;

use super::Text;
use crate::host::Health;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Status {
    health: Text,
    health_rollup: Text,
    #[serde(rename = "HealthRollUp")]
    misspelt_rollup: Text,
}

impl Status {
    /// Without what depends on the resource.
    pub fn own(&self) -> Option<Health> {
        health_named(self.health.get()?)
    }

    pub fn rollup(&self) -> Option<Health> {
        [&self.health_rollup, &self.misspelt_rollup].into_iter().filter_map(|text| health_named(text.get()?)).max()
    }

    pub fn worst(&self) -> Option<Health> {
        self.own().max(self.rollup())
    }
}

/// Any other word is unknown, not bad.
pub fn health_named(word: &str) -> Option<Health> {
    let words = [("OK", Health::Ok), ("Warning", Health::Warning), ("Critical", Health::Critical)];
    words.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, health)| health)
}
