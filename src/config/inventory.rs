//! Builds the host list from `[[hosts]]` and `hosts_file`, and keeps two ids from naming one machine.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use config::{Value, ValueKind};

use super::{
    Address, BmcAccess, ConfigError, Host, HostList,
    access::{self, Files},
    filter::Filter,
    pins::Unpinnable,
    section::{SECRETS_BELONG_IN_FILES, Section, names_a_secret},
    syntax::{self, columns::NamedColumns, sheet::Sheet},
    text, values,
};

pub const HOST_KEYS: &[&str] = &[
    "id",
    "previous_ids",
    "address",
    "type",
    "serial",
    "uuid",
    "fingerprint",
    "labels",
    "username",
    "password_file",
    "previous_password_file",
    "ca_file",
    "insecure",
    "auth",
    "request_timeout",
    "events",
];
const MAX_HOSTS: usize = 100_000;

/// A table's heading is copied for every row, so the size of the file does not bound the memory that labels take.
const MAX_LABELS: usize = 5_000_000;
/// A long label counts as several.
const BYTES_PER_LABEL: usize = 64;

/// `hosts_file`, `hosts_columns` and `hosts_where`.
pub struct HostsFile {
    pub path: PathBuf,
    pub columns: NamedColumns,
    pub filter: Option<Filter>,
}

pub struct Inventory<'a> {
    files: &'a mut Files,
    defaults: Arc<BmcAccess>,
    pub(super) hosts: HostList,
    unpinnable: Unpinnable,
    labels: usize,
    /// The present id of each renamed host, by its previous ones.
    renamed: HashMap<String, String>,
    /// The id of each system, by BMC and path. The empty path is a system left to discovery.
    systems: HashMap<String, BTreeMap<String, String>>,
}

impl<'a> Inventory<'a> {
    pub fn new(files: &'a mut Files, defaults: Arc<BmcAccess>) -> Self {
        Self {
            files,
            defaults,
            hosts: HostList::new(),
            unpinnable: Unpinnable::default(),
            labels: 0,
            renamed: HashMap::new(),
            systems: HashMap::new(),
        }
    }

    pub fn into_hosts(self) -> (HostList, Unpinnable) {
        (self.hosts, self.unpinnable)
    }

    /// Returns warnings about the file.
    pub fn add_file(&mut self, HostsFile { path, columns, mut filter }: HostsFile) -> Result<Vec<String>, ConfigError> {
        let refused = |problem: &str| ConfigError::in_file(&path, None, problem);
        let mut warnings = Vec::new();
        match syntax::extension(&path).as_str() {
            "csv" | "tsv" | "txt" => {
                let text = text::read_document(&path)?;
                let mut sheet = Sheet::open(&path, &text, &columns)?;
                while let Some(host) = sheet.next_host(filter.as_mut())? {
                    self.add(&path, host)?;
                }
                warnings = [sheet.header.warnings(&columns), sheet.warnings].concat();
            }
            "toml" | "yaml" | "yml" | "json" if !columns.is_empty() => {
                return Err(refused("hosts_columns is for a .csv, .tsv or .txt file; remove it"));
            }
            "toml" | "yaml" | "yml" | "json" => self.add_tree(&path, filter.as_mut()).map_err(|error| {
                text::read_document(&path).ok().and_then(|text| syntax::foreign_format(&text)).map_or(error, refused)
            })?,
            _ => {
                return Err(refused(
                    "hosts_file must end in .csv, .tsv, .txt, .toml, .yaml or .json; save a workbook as CSV",
                ));
            }
        }
        filter.map(Filter::finish).transpose().map_err(|problem| refused(&problem))?;
        Ok(warnings)
    }

    fn add_tree(&mut self, file: &Path, filter: Option<&mut Filter>) -> Result<(), ConfigError> {
        let mut list = syntax::read_tree(file)?;
        if !matches!(list.kind, ValueKind::Array(_)) {
            let mut root = Section::new(file, String::new(), list)?.allowing(&["hosts"])?;
            // An empty file is more often half written than meant.
            list =
                root.take("hosts").ok_or_else(|| root.error("hosts", "is missing; for none, write an empty list"))?;
        }
        if let (Some(filter), ValueKind::Array(entries)) = (filter, &mut list.kind) {
            entries.retain(|entry| filter.keeps(fields(entry).into_iter()));
        }
        self.add_list(file, list)
    }

    pub fn add_list(&mut self, file: &Path, list: Value) -> Result<(), ConfigError> {
        match list.kind {
            ValueKind::Array(entries) => entries.into_iter().try_for_each(|entry| self.add(file, entry)),
            ValueKind::Nil => Ok(()),
            _ => {
                let problem = "hosts: must be a list; begin each host with [[hosts]] in TOML, or with a dash in YAML";
                Err(ConfigError::in_file(file, list.origin(), problem))
            }
        }
    }

    fn add(&mut self, file: &Path, entry: Value) -> Result<(), ConfigError> {
        let mut entry = Section::new(file, "hosts.".into(), entry)?.allowing(HOST_KEYS)?.without_blanks();
        if self.hosts.len() == MAX_HOSTS {
            let problem = format_args!("one daemon has a limit of {MAX_HOSTS} hosts; divide them among shards");
            return Err(entry.error("id", problem));
        }
        let id = entry.require("id", "r4-u21", values::text)?;
        // Anything else may be a stray note rather than an id, and notes hold passwords.
        if !id.contains([' ', ':', '=']) {
            entry.rename(format!("hosts[{id}]."));
        }
        let host = Host {
            previous_ids: entry.list("previous_ids", values::text)?,
            address: entry.require("address", "192.0.2.21", str::parse)?,
            host_type: entry.get("type", values::text)?,
            serial: entry.get("serial", values::text)?,
            uuid: entry.get("uuid", values::uuid)?,
            labels: entry.take_table("labels")?.map(labels).transpose()?.unwrap_or_default(),
            access: access::bmc(&entry, self.files, &self.defaults)?,
            id,
        };
        self.labels +=
            host.labels.iter().map(|(name, value)| 1 + (name.len() + value.len()) / BYTES_PER_LABEL).sum::<usize>();
        if self.labels > MAX_LABELS {
            return Err(entry.error(
                "labels",
                format_args!("the hosts have more than the limit of {MAX_LABELS} labels; remove some"),
            ));
        }
        if let Some(first) = self.hosts.get(&host.id) {
            let problem = format_args!("\"{}\" is already the id of {}; remove or rename one", host.id, first.address);
            return Err(entry.error("id", problem));
        }
        self.claim_ids(&host).map_err(|(key, problem)| entry.error(key, problem))?;
        self.claim_system(&host.id, &host.address).map_err(|problem| entry.error("address", problem))?;
        self.unpinnable.trust.extend(access::sets_trust(&entry).then(|| host.id.clone()));
        self.unpinnable.serial.extend(host.serial.is_some().then(|| host.id.clone()));
        self.hosts.insert(host.id.clone(), Arc::new(host));
        Ok(())
    }

    /// An id that could mean two hosts would move a lease from one machine to the other.
    fn claim_ids(&mut self, host: &Host) -> Result<(), (&'static str, String)> {
        let taken = |id: &str, owner: &str| format!("\"{id}\" already names the host \"{owner}\"; use each id once");
        if let Some(owner) = self.renamed.get(&host.id) {
            return Err(("id", taken(&host.id, owner)));
        }
        for id in &host.previous_ids {
            let is_present = *id == host.id || self.hosts.contains_key(id);
            if let Some(owner) = is_present.then(|| id.clone()).or(self.renamed.insert(id.clone(), host.id.clone())) {
                return Err(("previous_ids", taken(id, &owner)));
            }
        }
        Ok(())
    }

    /// Two ids for one machine would let two tenants fight over its power.
    fn claim_system(&mut self, id: &str, address: &Address) -> Result<(), String> {
        let bmc = address.origin.split_once("://").map_or("", |(_, authority)| authority.trim_end_matches('.'));
        let path = address.system.as_deref().unwrap_or_default().trim_end_matches('/').to_ascii_lowercase();
        let systems = self.systems.entry(bmc.into()).or_default();
        let rival = if path.is_empty() { systems.values().next() } else { systems.get(&path).or(systems.get("")) };
        if let Some(rival) = rival {
            return Err(format!(
                "\"{id}\" has the same address as \"{rival}\"; remove one or, if that BMC serves several systems, give \
                 each its path, such as /redfish/v1/Systems/Node1"
            ));
        }
        systems.insert(path, id.into());
        Ok(())
    }
}

/// The text of an entry's keys and labels.
fn fields(entry: &Value) -> Vec<(&str, &str)> {
    let ValueKind::Table(table) = &entry.kind else { return Vec::new() };
    let nested = table.iter().map(|(name, value)| match &value.kind {
        ValueKind::String(written) => vec![(name.as_str(), text::trim(written))],
        _ => fields(value),
    });
    nested.flatten().collect()
}

fn labels(table: Section) -> Result<BTreeMap<String, String>, ConfigError> {
    let table = table.without_blanks();
    // A note in a spreadsheet may run over several lines.
    let one_line = |text: &str| values::text(&text.replace(['\n', '\t'], " "));
    let label = |key: &str| match values::text(text::trim(key)) {
        Ok(_) if names_a_secret(key) => Err(table.error(key, SECRETS_BELONG_IN_FILES)),
        Ok(name) => Ok((name, table.get(key, one_line)?.unwrap_or_default())),
        Err(problem) => Err(table.error(key, problem)),
    };
    table.keys().map(label).collect()
}
