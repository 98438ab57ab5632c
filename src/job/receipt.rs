//! What a playbook says that it did. It leaves this in its job's artifacts, with `set_stats`.

use serde_json::Value;

use crate::{host::Identity, text::sanitize};

/// The key of the receipt among a job's artifacts.
pub const ARTIFACT: &str = "hostleased";

/// Room for any DNS name.
const MAX_FIELD_BYTES: usize = 253;
const MAX_DISKS: usize = 256;

/// All of its text is sanitized and bounded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Receipt {
    pub token: String,
    pub host: String,
    pub serial: Option<String>,
    pub address: Option<String>,
    pub hostname: Option<String>,
    pub user: Option<String>,
    pub host_key: Option<String>,
    pub disks: Vec<Disk>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Disk {
    pub serial: Option<String>,
    pub bytes: Option<u64>,
    /// How it was erased.
    pub method: Option<String>,
}

/// What a job was launched for.
pub struct Expected<'a> {
    pub token: Option<&'a str>,
    pub host: &'a str,
    /// From the host list.
    pub serial: Option<&'a str>,
    /// Best as the BMC shows it. A host record lacks the service tag, which a Dell calls its serial.
    pub identity: Option<&'a Identity>,
    pub required: bool,
}

impl Receipt {
    /// `None` unless it names a token and a host. Any other field that makes no sense is left out.
    pub fn parse(value: &Value) -> Option<Self> {
        let disk = |disk: &Value| Disk {
            serial: text(&disk["serial"]),
            bytes: text(&disk["bytes"]).and_then(|bytes| bytes.parse().ok()),
            method: text(&disk["method"]),
        };
        Some(Self {
            token: text(&value["token"])?,
            host: text(&value["host"])?,
            // A serial that is no text must not pass for none.
            serial: text(&value["serial"])
                .or_else(|| value["serial"].as_array().map(|_| bounded(&value["serial"].to_string()))),
            address: text(&value["address"]),
            hostname: text(&value["hostname"]),
            user: text(&value["user"]),
            host_key: text(&value["hostKey"]),
            disks: value["disks"].as_array().into_iter().flatten().take(MAX_DISKS).map(disk).collect(),
        })
    }

    /// How to reach the host, for its tenant.
    pub fn access(&self) -> Option<String> {
        self.address.as_ref().or(self.hostname.as_ref())?;
        let fields = [
            ("Address", &self.address),
            ("Hostname", &self.hostname),
            ("User", &self.user),
            ("Host key", &self.host_key),
        ];
        let parts = fields.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value.as_ref()?)));
        Some(sanitize(&Vec::from_iter(parts).join("; ")))
    }

    /// The disks of a wipe and how each was erased, for the log and an Event.
    pub fn erased(&self) -> Option<String> {
        let describe = |disk: &Disk| {
            let size = disk.bytes.map(|bytes| format!(" ({bytes} bytes)")).unwrap_or_default();
            let method = disk.method.as_ref().map(|method| format!(" by {method}")).unwrap_or_default();
            format!("{}{size}{method}", disk.serial.as_deref().unwrap_or("one without a serial"))
        };
        let (count, disks) = (self.disks.len(), Vec::from_iter(self.disks.iter().map(describe)).join(", "));
        (count > 0).then(|| sanitize(&format!("Erased {count} disk{}: {disks}.", if count == 1 { "" } else { "s" })))
    }

    /// The messages name no host or serial, since the tenant reads them and the machine may be another's.
    fn mismatch(&self, expected: &Expected) -> Option<&'static str> {
        if expected.token != Some(&self.token) {
            Some("Its receipt is for another launch.")
        } else if bounded(expected.host) != self.host {
            Some("Its receipt is for another host.")
        } else if self.shows_another_serial(expected) {
            Some("Its receipt is from a machine with another serial number.")
        } else {
            None
        }
    }

    fn shows_another_serial(&self, expected: &Expected) -> bool {
        let claimed = Identity::shown(self.serial.as_deref(), None, None);
        let (serial, sku) =
            expected.identity.map_or((None, None), |shown| (shown.serial.as_deref(), shown.sku.as_deref()));
        // A SKU alone proves no difference: outside Dell it is a product code.
        claimed.serial.is_some()
            && expected.serial.or(serial).is_some()
            && ![expected.serial, serial, sku]
                .into_iter()
                .flatten()
                .any(|known| claimed.matches_configured(Some(known), None))
    }

    /// A later step of a workflow adds to what an earlier one said, and overrides it.
    fn followed_by(self, later: Self) -> Self {
        Self {
            serial: later.serial.or(self.serial),
            address: later.address.or(self.address),
            hostname: later.hostname.or(self.hostname),
            user: later.user.or(self.user),
            host_key: later.host_key.or(self.host_key),
            disks: self.disks.into_iter().chain(later.disks).take(MAX_DISKS).collect(),
            ..self
        }
    }
}

/// The receipts of a successful job merged into one, or why the job has failed after all.
pub fn judge(receipts: &[Receipt], expected: &Expected) -> Result<Option<Receipt>, String> {
    if let Some(mismatch) = receipts.iter().find_map(|receipt| receipt.mismatch(expected)) {
        return Err(mismatch.into());
    }
    if receipts.is_empty() && expected.required {
        return Err("It left no receipt that we can read, and aap.require_receipt asks for one.".into());
    }
    Ok(receipts.iter().cloned().reduce(Receipt::followed_by))
}

/// Ansible turns text that looks like a number into one, and the reverse.
fn text(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => bounded(text),
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    (!text.is_empty()).then_some(text)
}

fn bounded(text: &str) -> String {
    let mut line = sanitize(text);
    line.truncate(line.floor_char_boundary(MAX_FIELD_BYTES));
    line
}
