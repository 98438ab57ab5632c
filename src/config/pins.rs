//! `pins_file`: the fingerprints and serials that `check --pin` has saved, kept apart from the host list.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use super::{BmcAccess, ConfigError, Host, HostList, Trust, section::Section, syntax, text, values, warnings};

pub const PIN_KEYS: &[&str] = &["fingerprint", "serial"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pin {
    pub fingerprint: Option<[u8; 32]>,
    pub serial: Option<String>,
}

/// By host id.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pins(pub(super) BTreeMap<String, Pin>);

/// The hosts whose own entry in the host list has a value that no pin replaces.
#[derive(Debug, Default)]
pub struct Unpinnable {
    /// They have a `fingerprint`, a `ca_file` or `insecure = true`.
    pub trust: HashSet<String>,
    pub serial: HashSet<String>,
}

impl Pins {
    pub fn read(file: &Path) -> Result<Self, ConfigError> {
        Self::parse(file, &read_text(file)?)
    }

    pub(super) fn parse(file: &Path, text: &str) -> Result<Self, ConfigError> {
        let entries = Section::new(file, String::new(), syntax::toml::parse(file, text)?)?.into_values();
        let mut pins = BTreeMap::new();
        let mut spellings = HashMap::new();
        // In order, so that a file with several mistakes always gets the same error.
        for (written, entry) in BTreeMap::from_iter(entries) {
            let id = text::trim(&written).to_owned();
            let entry = Section::new(file, format!("{id}."), entry)?.allowing(PIN_KEYS)?.without_blanks();
            if spellings.insert(id.clone(), written).is_some() {
                return Err(ConfigError::in_file(file, None, format_args!("\"{id}\" has two entries; remove one")));
            }
            let fingerprint = entry.get("fingerprint", values::fingerprint)?;
            pins.insert(id, Pin { fingerprint, serial: entry.get("serial", values::text)? });
        }
        Ok(Self(pins))
    }

    /// The entry under exactly this id.
    pub fn get(&self, id: &str) -> Option<&Pin> {
        self.0.get(id)
    }

    /// A renamed host keeps its pin.
    pub fn of(&self, host: &Host) -> Option<&Pin> {
        host.ids().find_map(|id| self.get(id))
    }

    /// Gives each host its pins, and returns a warning for those that the host list contradicts.
    pub(super) fn apply(&self, hosts: &mut HostList, unpinnable: &Unpinnable) -> Option<String> {
        let mut contradicted = Vec::new();
        for host in hosts.values_mut() {
            let Some(Pin { fingerprint, serial }) = self.of(host) else { continue };
            let host = Arc::make_mut(host);
            let mut agrees = true;
            match fingerprint.map(Trust::Pinned) {
                Some(trust) if unpinnable.trust.contains(&host.id) => agrees = trust == host.access.trust,
                Some(trust) => host.access = Arc::new(BmcAccess { trust, ..BmcAccess::clone(&host.access) }),
                None => {}
            }
            if let Some(serial) = serial {
                agrees &= host.serial.get_or_insert_with(|| serial.clone()).eq_ignore_ascii_case(serial);
            }
            contradicted.extend((!agrees).then(|| host.id.clone()));
        }
        warnings::about(
            contradicted.iter().map(String::as_str),
            "the host list and pins_file disagree, and the host list is used; correct it, or remove the entry from \
             pins_file",
        )
    }
}

/// A missing file holds no pins. One that cannot be looked for may.
pub(super) fn read_text(file: &Path) -> Result<String, ConfigError> {
    match file.try_exists() {
        Ok(false) => Ok(String::new()),
        _ => text::read_document(file),
    }
}
