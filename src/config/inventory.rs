//! Builds the host list from `[[hosts]]` and `hosts_file`, and keeps two ids from naming one machine.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use config::{Value, ValueKind};

use super::{
    Address, BmcAccess, ConfigError, Host, HostList,
    access::{self, Files},
    section::{SECRETS_BELONG_IN_FILES, Section, names_a_secret},
    syntax, text, values,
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
    "ca_file",
    "insecure",
    "auth",
    "request_timeout",
    "events",
];
const MAX_HOSTS: usize = 100_000;

pub struct Inventory<'a> {
    files: &'a mut Files,
    defaults: Arc<BmcAccess>,
    hosts: HostList,
    /// The present id of each renamed host, by its previous ones.
    renamed: HashMap<String, String>,
    /// The id of each system, by BMC and path. The empty path is a system left to discovery.
    systems: HashMap<String, BTreeMap<String, String>>,
}

impl<'a> Inventory<'a> {
    pub fn new(files: &'a mut Files, defaults: Arc<BmcAccess>) -> Self {
        Self { files, defaults, hosts: HostList::new(), renamed: HashMap::new(), systems: HashMap::new() }
    }

    pub fn into_hosts(self) -> HostList {
        self.hosts
    }

    pub fn add_file(&mut self, file: &Path) -> Result<(), ConfigError> {
        match syntax::extension(file).as_str() {
            "csv" | "tsv" | "txt" => {
                syntax::sheet::read_rows(file, &text::read_document(file)?, |row| self.add(file, row))
            }
            "toml" | "yaml" | "yml" | "json" => {
                let mut list = syntax::read_tree(file)?;
                if !matches!(list.kind, ValueKind::Array(_)) {
                    let mut root = Section::new(file, String::new(), list)?.allowing(&["hosts"])?;
                    // An empty file is more often half written than meant.
                    list = root
                        .take("hosts")
                        .ok_or_else(|| root.error("hosts", "is missing; for none, write an empty list"))?;
                }
                self.add_list(file, list)
            }
            _ => {
                let problem = "hosts_file must end in .csv, .tsv, .txt, .toml, .yaml or .json; save a workbook as CSV";
                Err(ConfigError::in_file(file, None, problem))
            }
        }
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
        if let Some(first) = self.hosts.get(&host.id) {
            let problem = format_args!("\"{}\" is already the id of {}; remove or rename one", host.id, first.address);
            return Err(entry.error("id", problem));
        }
        self.claim_ids(&host).map_err(|(key, problem)| entry.error(key, problem))?;
        self.claim_system(&host.id, &host.address).map_err(|problem| entry.error("address", problem))?;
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
