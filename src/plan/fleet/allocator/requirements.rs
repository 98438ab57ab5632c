//! What a lease asks of a host: a type, labels and hardware.

use std::collections::BTreeMap;

use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

use crate::{config::Host, host::Hardware, lease::Spec, text::sanitize};

/// Some BMCs count memory in powers of ten, and show 244 GiB for 256.
const MEMORY_SLACK_PERCENT: u64 = 5;

/// The labels that OSAC's selectors use as if every free host had them.
pub const IMPLIED_LABELS: [&str; 4] = ["managedBy", "provisionState", "hostType", "type"];

/// A key of `hostSelector` that is matched with the hardware, and not with a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString)]
enum HardwareKey {
    #[strum(serialize = "hostleased.io/cores")]
    Cores,
    #[strum(serialize = "hostleased.io/memory-gib")]
    Memory,
    #[strum(serialize = "hostleased.io/gpus")]
    Gpus,
    #[strum(serialize = "hostleased.io/manufacturer")]
    Manufacturer,
    #[strum(serialize = "hostleased.io/model")]
    Model,
    #[strum(serialize = "hostleased.io/gpu-model")]
    GpuModel,
}

pub fn hardware_keys() -> impl Iterator<Item = String> {
    HardwareKey::iter().map(|key| key.to_string())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    Exactly(u32),
    AtLeast(u32),
    /// In lower case.
    NamePart(String),
}

impl Wanted {
    fn parse(key: HardwareKey, text: &str) -> Result<Self, String> {
        let text = text.trim();
        if matches!(key, HardwareKey::Manufacturer | HardwareKey::Model | HardwareKey::GpuModel) {
            let part = (!text.is_empty()).then(|| Self::NamePart(text.to_lowercase()));
            return part.ok_or_else(|| format!("The hostSelector key {key} is empty, and must be a part of the name"));
        }
        let count = match text.strip_prefix(">=") {
            Some(least) => least.trim().parse().map(Self::AtLeast),
            None => text.parse().map(Self::Exactly),
        };
        count.map_err(|_| {
            let text = sanitize(text);
            format!("The hostSelector key {key} is \"{text}\", and must be a whole number such as \"8\" or \">=8\"")
        })
    }

    fn allows_count(&self, count: Option<u32>, slack_percent: u64) -> bool {
        let Some(count) = count else { return false };
        let is_near = |wanted: u32| u64::from(count.abs_diff(wanted)) * 100 <= u64::from(wanted) * slack_percent;
        match *self {
            Self::Exactly(wanted) => is_near(wanted),
            Self::AtLeast(wanted) => count >= wanted || is_near(wanted),
            Self::NamePart(_) => false,
        }
    }

    fn allows_name(&self, name: Option<&str>) -> bool {
        matches!((self, name), (Self::NamePart(part), Some(name)) if name.to_lowercase().contains(part))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirements {
    /// `None` is any type.
    pub host_type: Option<String>,
    pub labels: Vec<(String, String)>,
    hardware: Vec<(HardwareKey, Wanted)>,
}

/// Says what is wrong with a `hostSelector`, in the words that its lease would show.
pub fn check_selector(selector: &BTreeMap<String, String>) -> Result<(), String> {
    Requirements::new(None, selector).map(drop)
}

impl Requirements {
    pub fn of(spec: &Spec) -> Result<Self, String> {
        Self::new(spec.host_type.as_deref(), &spec.host_selector)
    }

    fn new(host_type: Option<&str>, selector: &BTreeMap<String, String>) -> Result<Self, String> {
        let host_type = host_type.filter(|name| !matches!(*name, "" | "*")).map(str::to_owned);
        let mut requirements = Self { host_type, ..Self::default() };
        for (name, value) in selector {
            match name.parse() {
                Ok(key) => requirements.hardware.push((key, Wanted::parse(key, value)?)),
                Err(_) => requirements.labels.push((name.clone(), value.clone())),
            }
        }
        Ok(requirements)
    }

    pub fn asks_for_hardware(&self) -> bool {
        !self.hardware.is_empty()
    }

    /// Hardware that is not known meets no request for it.
    pub fn are_met_by(&self, host: &Host, hardware: Option<&Hardware>) -> bool {
        let has = |hardware: &Hardware, (key, wanted): &(HardwareKey, Wanted)| match key {
            HardwareKey::Cores => wanted.allows_count(hardware.cores, 0),
            HardwareKey::Memory => wanted.allows_count(hardware.memory_gib, MEMORY_SLACK_PERCENT),
            HardwareKey::Gpus => wanted.allows_count(hardware.gpus, 0),
            HardwareKey::Manufacturer => wanted.allows_name(hardware.manufacturer.as_deref()),
            HardwareKey::Model => wanted.allows_name(hardware.model.as_deref()),
            HardwareKey::GpuModel => wanted.allows_name(hardware.gpu_model.as_deref()),
        };
        self.host_type.as_ref().is_none_or(|name| name == type_of(host))
            && self.labels.iter().all(|(name, value)| label(host, name) == Some(value.as_str()))
            && self.hardware.iter().all(|term| hardware.is_some_and(|hardware| has(hardware, term)))
    }

    /// The selector, for a message. Empty if there is none.
    pub fn selector(&self) -> String {
        let hardware = self.hardware.iter().map(|(key, wanted)| match wanted {
            Wanted::Exactly(count) => format!("{key}={count}"),
            Wanted::AtLeast(count) => format!("{key}>={count}"),
            Wanted::NamePart(part) => format!("{key}={part}"),
        });
        let labels = self.labels.iter().map(|(name, value)| format!("{name}={value}"));
        sanitize(&labels.chain(hardware).collect::<Vec<_>>().join(","))
    }
}

/// Empty for a host that has no type.
pub fn type_of(host: &Host) -> &str {
    host.host_type.as_deref().unwrap_or_default()
}

pub fn label<'a>(host: &'a Host, name: &str) -> Option<&'a str> {
    host.labels.get(name).map(String::as_str).or_else(|| match name {
        "managedBy" => Some("baremetal"),
        "provisionState" => Some("available"),
        "hostType" | "type" => Some(type_of(host)),
        _ => None,
    })
}
