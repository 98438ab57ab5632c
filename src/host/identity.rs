//! Which machine a BMC belongs to.

use serde::{Deserialize, Serialize};

use crate::{config::Address, text::sanitize};

/// What firmware shows where the factory entered nothing.
const PLACEHOLDERS: [&str; 14] = [
    "0123456789",
    "123456789",
    "1234567890",
    "default string",
    "n/a",
    "na",
    "none",
    "not applicable",
    "not available",
    "not specified",
    "null",
    "system serial number",
    "to be filled by o.e.m.",
    "unknown",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// Dell's service tag; a product code elsewhere, so it identifies nothing unless a person names it.
    #[serde(skip)]
    pub sku: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
}

impl Identity {
    /// From a system's `SerialNumber`, `SKU` and `UUID`, leaving out blanks and placeholders.
    pub fn shown(serial: Option<&str>, sku: Option<&str>, uuid: Option<&str>) -> Self {
        Self {
            serial: meaningful(serial),
            sku: meaningful(sku),
            uuid: meaningful(uuid).filter(|uuid| uuid_bytes(uuid).is_some()).map(|uuid| uuid.to_ascii_lowercase()),
        }
    }

    /// The part worth keeping in a host record, if there is one.
    pub fn to_record(&self) -> Option<Self> {
        (self.serial.is_some() || self.uuid.is_some()).then(|| Self { sku: None, ..self.clone() })
    }

    /// Whether it has each of the values that the host list gives.
    pub fn matches_configured(&self, serial: Option<&str>, uuid: Option<&str>) -> bool {
        let has_serial = |wanted: &str| {
            [&self.serial, &self.sku].into_iter().flatten().any(|shown| shown.eq_ignore_ascii_case(wanted.trim()))
        };
        let has_uuid = |wanted: &str| self.uuid.as_deref().is_some_and(|shown| same_uuid(shown, wanted));
        serial.is_none_or(has_serial) && uuid.is_none_or(has_uuid)
    }

    /// Whether something agrees with what the BMC showed earlier, and nothing differs.
    pub fn matches_recorded(&self, earlier: &Self) -> bool {
        let serial = self.serial.as_ref().zip(earlier.serial.as_ref()).map(|(a, b)| a.eq_ignore_ascii_case(b));
        let uuid = self.uuid.as_ref().zip(earlier.uuid.as_ref()).map(|(a, b)| same_uuid(a, b));
        serial.or(uuid).is_some() && serial != Some(false) && uuid != Some(false)
    }
}

/// Whether two addresses lead to one machine, going by what each showed.
///
/// A shared UUID is not enough, since boards ship with the same one. Nor is a shared serial on two systems of one BMC,
/// since the nodes of a chassis may all show the chassis's.
pub fn is_same_machine((a, at_a): (&Identity, &Address), (b, at_b): (&Identity, &Address)) -> bool {
    let two_systems = at_a.system.is_some() && at_b.system.is_some() && at_a.system != at_b.system;
    let two_products = a.sku.is_some() && b.sku.is_some() && a.sku != b.sku;
    a.serial.is_some() && b.serial.is_some() && a.matches_recorded(b) && !two_systems && !two_products
}

/// Safe to show, and `None` for a blank or a placeholder.
pub fn meaningful(text: Option<&str>) -> Option<String> {
    let text = sanitize(text?);
    let lower = text.to_ascii_lowercase();
    let filler = ['0', 'f', 'x'].iter().any(|fill| lower.chars().all(|c| c == *fill || !c.is_alphanumeric()));
    (!filler && !PLACEHOLDERS.contains(&lower.as_str())).then_some(text)
}

fn uuid_bytes(text: &str) -> Option<uuid::Uuid> {
    uuid::Uuid::try_parse(text.trim()).ok()
}

/// A BIOS update can swap the byte order of the first three groups.
fn same_uuid(a: &str, b: &str) -> bool {
    uuid_bytes(a).zip(uuid_bytes(b)).is_some_and(|(a, b)| a == b || a.to_bytes_le() == *b.as_bytes())
}
