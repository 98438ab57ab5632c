//! The parts of a simulated server, and the documents that show them.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

/// What a server is built with. By default: 2 processors of 32 cores, 16 DIMMs of 32 GiB, 2 disks, 2 NICs and no GPU.
#[derive(Clone, Debug)]
pub struct Hardware {
    model: Option<String>,
    sockets: usize,
    cores_each: u32,
    dimms: usize,
    dimm_gib: u32,
    disks: usize,
    disk_bytes: u64,
    nics: usize,
    gpus: usize,
    is_blank_while_off: bool,
}

impl Default for Hardware {
    fn default() -> Self {
        Self {
            model: None,
            sockets: 2,
            cores_each: 32,
            dimms: 16,
            dimm_gib: 32,
            disks: 2,
            disk_bytes: 1_920_000_000_000,
            nics: 2,
            gpus: 0,
            is_blank_while_off: false,
        }
    }
}

impl Hardware {
    pub fn with_model(self, model: &str) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub fn with_processors(self, sockets: usize, cores_each: u32) -> Self {
        Self { sockets, cores_each, ..self }
    }

    pub fn with_dimms(self, dimms: usize, gib_each: u32) -> Self {
        Self { dimms, dimm_gib: gib_each, ..self }
    }

    pub fn with_disks(self, disks: usize, bytes_each: u64) -> Self {
        Self { disks, disk_bytes: bytes_each, ..self }
    }

    pub fn with_nics(self, nics: usize) -> Self {
        Self { nics, ..self }
    }

    pub fn with_gpus(self, gpus: usize) -> Self {
        Self { gpus, ..self }
    }

    /// The BMC lists no parts while the server is off.
    pub fn blank_while_off(self) -> Self {
        Self { is_blank_while_off: true, ..self }
    }
}

/// Each kind is numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    Dimm(usize),
    Disk(usize),
    Gpu(usize),
    Nic(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Health {
    #[strum(serialize = "OK")]
    Ok,
    Warning,
    Critical,
}

/// A server's hardware, and what has happened to it.
#[derive(Default)]
pub struct Fittings {
    pub hardware: Option<Hardware>,
    pub health: Option<Health>,
    pub removed: Vec<Part>,
    pub failing: Vec<Part>,
}

/// The fittings as the BMC shows them now.
pub struct View<'a> {
    pub fittings: &'a Fittings,
    pub system: &'a str,
    pub serial: &'a str,
    pub is_off: bool,
}

impl View<'_> {
    /// A merge patch for the system's document, unless it stays as the firmware has it.
    pub fn system_patch(&self) -> Option<Value> {
        let Fittings { hardware, health, failing, .. } = self.fittings;
        let health = if failing.is_empty() { *health } else { Some(Health::Critical) };
        if hardware.is_none() && health.is_none() {
            return None;
        }
        let mut patch = json!({"Status": {"HealthRollup": health.unwrap_or(Health::Ok).to_string()}});
        if let Some(hardware) = hardware {
            for name in ["Processors", "Memory", "Storage", "EthernetInterfaces"] {
                patch[name] = self.link(name);
            }
            let gib = self.fitted(hardware.dimms, Part::Dimm).count() as u64 * u64::from(hardware.dimm_gib);
            patch["MemorySummary"] = json!({"TotalSystemMemoryGiB": gib});
            patch["ProcessorSummary"] = json!({"Count": if self.is_blank() { 0 } else { hardware.sockets }});
            if let Some(model) = &hardware.model {
                patch["Model"] = json!(model);
            }
        }
        Some(patch)
    }

    /// The document of a part, or of a list of parts.
    pub fn document(&self, path: &str) -> Option<Value> {
        let hardware = self.fittings.hardware.as_ref()?;
        let place = path.strip_prefix(self.system)?.strip_prefix('/')?;
        let links = |prefix: &str, count: usize, kind: fn(usize) -> Part| -> Vec<Value> {
            self.fitted(count, kind).map(|number| self.link(&format!("{prefix}{number}"))).collect()
        };
        let mut document = match place {
            "Processors" => {
                let sockets = (0..hardware.sockets).filter(|_| !self.is_blank());
                let cpus = sockets.map(|socket| self.link(&format!("Processors/CPU{socket}")));
                json!({"Members": cpus.chain(links("Processors/GPU", hardware.gpus, Part::Gpu)).collect::<Vec<_>>()})
            }
            "Memory" => json!({"Members": links("Memory/A", hardware.dimms, Part::Dimm)}),
            "Storage" => json!({"Members": [self.link("Storage/1")]}),
            "Storage/1" => json!({"Drives": links("Storage/1/Drives/", hardware.disks, Part::Disk)}),
            "EthernetInterfaces" => json!({"Members": links("EthernetInterfaces/", hardware.nics, Part::Nic)}),
            _ => self.member(hardware, place)?,
        };
        document["@odata.id"] = json!(path);
        document["Id"] = json!(place.rsplit('/').next());
        Some(document)
    }

    fn member(&self, hardware: &Hardware, place: &str) -> Option<Value> {
        let prefix = place.trim_end_matches(|c: char| c.is_ascii_digit());
        let number: usize = place[prefix.len()..].parse().ok()?;
        let status = |count: usize, kind: fn(usize) -> Part| {
            let health = if self.fittings.failing.contains(&kind(number)) { Health::Critical } else { Health::Ok };
            let is_fitted = self.fitted(count, kind).any(|fitted| fitted == number);
            is_fitted.then(|| json!({"State": "Enabled", "Health": health.to_string()}))
        };
        Some(match prefix {
            "Processors/CPU" if number < hardware.sockets => json!({
                "ProcessorType": "CPU",
                "Model": format!("Example {}-Core Processor", hardware.cores_each),
                "TotalCores": hardware.cores_each,
                "TotalThreads": 2 * u64::from(hardware.cores_each),
            }),
            "Processors/GPU" => {
                json!({"ProcessorType": "GPU", "Model": "Example G100", "Status": status(hardware.gpus, Part::Gpu)?})
            }
            "Memory/A" => json!({
                "CapacityMiB": 1024 * u64::from(hardware.dimm_gib),
                "Status": status(hardware.dimms, Part::Dimm)?,
            }),
            "Storage/1/Drives/" => json!({
                "CapacityBytes": hardware.disk_bytes,
                "SerialNumber": format!("{}-D{number}", self.serial),
                "FailurePredicted": self.fittings.failing.contains(&Part::Disk(number)),
                "Status": status(hardware.disks, Part::Disk)?,
            }),
            "EthernetInterfaces/" => {
                json!({"MACAddress": self.mac(number), "Status": status(hardware.nics, Part::Nic)?})
            }
            _ => return None,
        })
    }

    fn is_blank(&self) -> bool {
        self.is_off && self.fittings.hardware.as_ref().is_some_and(|hardware| hardware.is_blank_while_off)
    }

    fn fitted(&self, count: usize, kind: fn(usize) -> Part) -> impl Iterator<Item = usize> {
        (0..count).filter(move |&number| !self.is_blank() && !self.fittings.removed.contains(&kind(number)))
    }

    fn link(&self, place: &str) -> Value {
        json!({"@odata.id": format!("{}/{place}", self.system)})
    }

    fn mac(&self, number: usize) -> String {
        let hash = digest(&SHA256, self.serial.as_bytes());
        let middle: String =
            hash.as_ref()[..4].iter().flat_map(|byte| [hex::encode_upper([*byte]), ":".into()]).collect();
        format!("02:{middle}{:02X}", number % 256)
    }
}
