//! What `check` found, as JSON or as text.

use std::{collections::BTreeMap, fmt, path::Path};

use serde::Serialize;

use crate::{
    cli::output::{Table, Tone, counted},
    config::{Host, Trust},
    fault::{Fault, Reason},
    host::Identity,
    text::sanitize,
};

#[derive(Serialize)]
pub struct CheckReport<'a> {
    pub offline: bool,
    pub hosts: Vec<HostReport<'a>>,
    pub services: Vec<ServiceReport>,
    pub warnings: Vec<String>,
    /// With `--pin`, the hosts whose pins were saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Vec<String>>,
    #[serde(skip)]
    pub pins_file: Option<&'a Path>,
}

/// Offline, the identity and fingerprint are the configured ones. Otherwise they are what the BMC showed.
#[derive(Serialize)]
pub struct HostReport<'a> {
    #[serde(skip)]
    pub host: &'a Host,
    #[serde(skip)]
    pub identity: Identity,
    id: &'a str,
    #[serde(rename = "previousIds")]
    previous_ids: &'a [String],
    address: String,
    #[serde(rename = "type")]
    host_type: Option<&'a str>,
    labels: &'a BTreeMap<String, String>,
    pub serial: Option<String>,
    pub uuid: Option<String>,
    pub fingerprint: Option<String>,
    /// The path of the system that was read.
    pub system: Option<String>,
    pub power: Option<String>,
    #[serde(rename = "usesPreviousPassword")]
    pub uses_previous_password: bool,
    pub problem: Option<Reason>,
    /// What is wrong and what to do, worded alike for hosts with the same problem.
    pub message: Option<String>,
    pub detail: Option<String>,
}

/// The store, AAP, or a template.
#[derive(Serialize)]
pub struct ServiceReport {
    pub name: String,
    pub ok: bool,
    pub problem: Option<Reason>,
    pub message: String,
}

impl<'a> HostReport<'a> {
    pub fn configured(host: &'a Host) -> Self {
        Self {
            host,
            identity: Identity::default(),
            id: &host.id,
            previous_ids: &host.previous_ids,
            address: host.address.to_string(),
            host_type: host.host_type.as_deref(),
            labels: &host.labels,
            serial: host.serial.clone(),
            uuid: host.uuid.clone(),
            fingerprint: match &host.access.trust {
                Trust::Pinned(digest) => Some(format!("sha256:{}", hex::encode(digest))),
                _ => None,
            },
            system: None,
            power: None,
            uses_previous_password: false,
            problem: None,
            message: None,
            detail: None,
        }
    }

    /// Whether the BMC showed a serial or a fingerprint that the host list does not have.
    fn has_news(&self) -> bool {
        let configured = Self::configured(self.host);
        let is_new = |shown: &Option<String>, configured| shown.is_some() && shown != configured;
        is_new(&self.serial, &configured.serial) || is_new(&self.fingerprint, &configured.fingerprint)
    }
}

impl CheckReport<'_> {
    pub fn problems(&self) -> usize {
        self.hosts.iter().filter(|host| host.problem.is_some()).count()
            + self.services.iter().filter(|service| !service.ok).count()
    }

    fn host_table(&self) -> Table {
        let headings = if self.offline { ["TYPE", "LABELS"] } else { ["POWER", "RESULT"] };
        let mut table = Table::new(&[["HOST", "ADDRESS", "SERIAL"].as_slice(), &headings].concat());
        for host in &self.hosts {
            let plain = |text: Option<&str>| (text.unwrap_or_default().to_owned(), Tone::Plain);
            let last = if self.offline {
                let labels: Vec<_> = host.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                [plain(host.host_type), (labels.join(" "), Tone::Plain)]
            } else {
                let result = host.problem.map_or(("ok".into(), Tone::Good), |reason| (reason.to_string(), Tone::Bad));
                [plain(host.power.as_deref()), result]
            };
            table.row([Some(host.id), Some(&host.address), host.serial.as_deref()].map(plain).into_iter().chain(last));
        }
        table
    }

    /// As CSV, because a table on a narrow terminal would break a fingerprint over two lines.
    fn values_to_paste(&self) -> Option<String> {
        let mut news = self.hosts.iter().filter(|host| self.pinned.is_none() && host.has_news()).peekable();
        news.peek()?;
        let mut csv = csv::Writer::from_writer(b"id,serial,fingerprint\n".to_vec());
        for host in news {
            let cells = [Some(host.id), host.serial.as_deref(), host.fingerprint.as_deref()];
            csv.write_record(cells.map(|cell| sanitize(cell.unwrap_or_default()))).ok()?;
        }
        String::from_utf8(csv.into_inner().ok()?).ok()
    }

    /// Each remedy once, with the hosts that need it.
    fn write_host_problems(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for host in &self.hosts {
            if let Some(problem) = host.problem.zip(host.message.as_deref()) {
                alike.entry(problem).or_default().push(host);
            }
        }
        for ((reason, message), hosts) in alike {
            writeln!(f, "{reason}: {}", sanitize(message))?;
            for host in hosts {
                let detail = host.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
                writeln!(f, "  {}", sanitize(&format!("{}{detail}", host.id)))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// What matters most comes last, where a terminal leaves it in view.
impl fmt::Display for CheckReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.hosts.is_empty() {
            writeln!(f, "{}\n", self.host_table())?;
        }
        if let Some(values) = self.values_to_paste() {
            let how =
                if self.pins_file.is_some() { "run `hostleased check --pin`" } else { "paste them into the host list" };
            writeln!(f, "The BMCs show these. If they are the right machines, {how}:\n{values}")?;
        }
        self.write_host_problems(f)?;
        for ServiceReport { name, ok, message, .. } in &self.services {
            writeln!(f, "{}: {}: {}", if *ok { "ok" } else { "problem" }, sanitize(name), sanitize(message))?;
        }
        for warning in &self.warnings {
            writeln!(f, "warning: {}", sanitize(warning))?;
        }
        match self.pinned.as_ref().zip(self.pins_file) {
            Some((pinned, _)) if pinned.is_empty() => writeln!(f, "No pin was saved or changed.")?,
            Some((pinned, file)) => writeln!(
                f,
                "Pinned {} in {}. Reload the daemon to use that.",
                counted(pinned.len(), "host"),
                file.display()
            )?,
            None => {}
        }
        let hosts = counted(self.hosts.len(), "host");
        match self.problems() {
            _ if self.offline => write!(f, "The configuration is valid, with {hosts}. Nothing was contacted."),
            0 => write!(f, "Checked {hosts} and found no problem."),
            problems => write!(f, "Checked {hosts} and found {}.", counted(problems, "problem")),
        }
    }
}

pub fn fine(name: &str, message: String) -> ServiceReport {
    ServiceReport { name: name.into(), ok: true, problem: None, message }
}

pub fn failed(name: &str, fault: &Fault) -> ServiceReport {
    ServiceReport { name: name.into(), ok: false, problem: Some(fault.reason), message: fault.to_string() }
}
