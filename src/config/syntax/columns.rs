//! Decides from a table's header what each column holds.
//!
//! A *plain* table has the columns `id` and `address`, and is taken to be written for us: it is read strictly, and
//! every other heading makes a label. Any other table is an *export* from some inventory tool.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use super::headings::{self, hints_at, letters};
use crate::config::{
    inventory::HOST_KEYS,
    section::{SECRETS_BELONG_IN_FILES, names_a_secret},
    text::trim,
};

/// `hosts_columns`: the heading that holds each key.
pub type NamedColumns = BTreeMap<&'static str, String>;
/// A problem, and the position of its column.
pub type ColumnError = (usize, String);

const REQUIRED: [&str; 2] = ["id", "address"];
/// In `hosts_columns`, it says that no column holds the key.
const NO_COLUMN: &str = "none";
const PLAIN_SYNONYMS: [(&str, &str); 7] = [
    ("host_id", "id"),
    ("bmc_address", "address"),
    ("host_type", "type"),
    ("serial_number", "serial"),
    ("service_tag", "serial"),
    ("user", "username"),
    ("user_name", "username"),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Column {
    Setting(&'static str),
    /// In a plain table, a heading such as `Serial No.` gives a label as well, which leases may select on.
    SettingAndLabel(&'static str, String),
    Label(String),
    /// Several labels in a cell, as `rack=r4|type=worker`.
    Labels,
    /// Never read.
    Secret,
    Unnamed,
}

impl Column {
    /// What a heading says by itself.
    pub fn headed(heading: &str) -> Self {
        let name = key_name(heading);
        match HOST_KEYS.iter().find(|key| **key == name) {
            Some(&"labels") => Self::Labels,
            Some(key) => Self::Setting(key),
            None if names_a_secret(&name) => Self::Secret,
            None if name.is_empty() => Self::Unnamed,
            None => Self::Label(label_name(heading)),
        }
    }

    pub fn key(&self) -> Option<&'static str> {
        match self {
            Self::Setting(key) | Self::SettingAndLabel(key, _) => Some(key),
            _ => None,
        }
    }
}

/// The keys that a column can hold. A port becomes part of the address.
pub fn keys() -> impl Iterator<Item = &'static str> {
    HOST_KEYS.iter().copied().filter(|key| *key != "labels").chain(["port"])
}

pub fn is_plain_header(cells: &[&str]) -> bool {
    REQUIRED.iter().all(|key| cells.iter().any(|cell| key_name(cell) == *key))
}

/// How much a row looks like the header: 0 for not at all.
pub fn header_score(cells: &[&str], named: &NamedColumns) -> usize {
    let has = |key: &str| match named.get(key) {
        Some(heading) => cells.iter().any(|cell| letters(cell) == letters(heading)),
        None => cells.iter().any(|cell| hints_at(cell, key)),
    };
    match REQUIRED.into_iter().filter(|key| has(key)).count() {
        2 if is_plain_header(cells) => BEST_HEADER_SCORE,
        // A host's row may well say `server` and `ipmi`.
        _ if cells.iter().any(|cell| cell.split('/').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok())) => 0,
        found => found,
    }
}

pub const BEST_HEADER_SCORE: usize = REQUIRED.len() + 1;

pub struct Header {
    pub headings: Vec<String>,
    pub columns: Vec<Column>,
    pub is_export: bool,
}

impl Header {
    pub fn read(cells: &[&str], named: &NamedColumns) -> Result<Self, ColumnError> {
        let mut header = Self {
            headings: cells.iter().map(ToString::to_string).collect(),
            columns: cells.iter().map(|cell| Column::headed(cell)).collect(),
            is_export: !is_plain_header(cells) || REQUIRED.iter().any(|key| named.contains_key(key)),
        };
        for (key, heading) in named {
            let index = header.find_named(key, heading)?;
            header.assign(key, index);
        }
        let mut doubts = Vec::new();
        for key in keys().filter(|key| !named.contains_key(key)) {
            // A plain table's ids and addresses are those of its own columns, whatever else it has.
            if header.is_export || !(key == "port" || header.position(key).is_some()) {
                match header.find_usual(key) {
                    Ok(index) => header.assign(key, index),
                    Err(candidates) => doubts.push((key, candidates)),
                }
            }
        }
        if let Some((_, candidates)) = doubts.first() {
            return Err((candidates.first().copied().unwrap_or(0), header.question(&doubts)));
        }
        header.check(named).map(|()| header)
    }

    pub fn position(&self, key: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.key() == Some(key))
    }

    /// Columns that a reader of the file would expect to be used, and that are not.
    pub fn warnings(&self, named: &NamedColumns) -> Vec<String> {
        let warning = |(heading, column): (&String, &Column)| match column {
            Column::Secret if names_a_secret(heading) => {
                Some(format!("the column \"{heading}\" is not read: {SECRETS_BELONG_IN_FILES}"))
            }
            Column::Label(_) if !self.is_export && explicit_label(heading).is_none() => {
                let is_the_bmcs = |key: &&str| !named.contains_key(key) && headings::rank(heading, key) == Some(0);
                let key = ["address", "port"].into_iter().find(is_the_bmcs)?;
                Some(format!("the column \"{heading}\" is only a label; to use it, name it in hosts_columns.{key}"))
            }
            _ => None,
        };
        self.headings.iter().zip(&self.columns).filter_map(warning).collect()
    }

    fn positions(&self, matches: impl Fn(usize, &str) -> bool) -> Vec<usize> {
        (0..self.headings.len()).filter(|index| matches(*index, &self.headings[*index])).collect()
    }

    fn find_named(&self, key: &str, wanted: &str) -> Result<Option<usize>, ColumnError> {
        if wanted == NO_COLUMN && !REQUIRED.contains(&key) {
            return Ok(None);
        }
        let mut found = self.positions(|_, heading| heading == wanted);
        if found.is_empty() {
            found = self.positions(|_, heading| letters(heading) == letters(wanted));
        }
        match found[..] {
            [index] if self.columns[index] == Column::Secret && !key.ends_with("password_file") => {
                Err((index, format!("hosts_columns.{key} names a column of secrets, which is never read")))
            }
            [index] => Ok(Some(index)),
            [] => Err((0, format!("no column is headed \"{wanted}\"; correct hosts_columns.{key}"))),
            [_, second, ..] => Err((second, format!("\"{wanted}\" heads two columns; rename one"))),
        }
    }

    /// Fails with the columns that could be meant.
    fn find_usual(&self, key: &'static str) -> Result<Option<usize>, Vec<usize>> {
        let is_free = |index: usize| match &self.columns[index] {
            Column::Label(_) => explicit_label(&self.headings[index]).is_none(),
            column => *column == Column::Setting(key),
        };
        let rank = |index: usize| {
            let is_the_key = self.columns[index] == Column::Setting(key);
            headings::rank(&self.headings[index], key).or(is_the_key.then_some(usize::MAX)).filter(|_| is_free(index))
        };
        let best = (0..self.columns.len()).filter_map(rank).min();
        let mut found = self.positions(|index, _| best.is_some() && rank(index) == best);
        // The first is given as the example, and in an export `ID` and `Address` are the least likely.
        found.sort_by_key(|index| letters(&self.headings[*index]) == key);
        let hinted = self.positions(|index, heading| is_free(index) && hints_at(heading, key));
        let has_other_ports = || self.headings.iter().any(|heading| headings::names_other_equipment(heading));
        match found[..] {
            [_] if key == "port" && best != Some(0) && has_other_ports() => Err(found),
            [index] => Ok(Some(index)),
            // A serial that is left as a label would switch the identity check off unnoticed.
            [] if REQUIRED.contains(&key) || !hinted.is_empty() => Err(hinted),
            [] => Ok(None),
            _ => Err(found),
        }
    }

    /// Any other column with that key for its heading becomes a label.
    fn assign(&mut self, key: &'static str, chosen: Option<usize>) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            *column = match &*column {
                Column::Label(name) if Some(index) == chosen && !self.is_export => {
                    Column::SettingAndLabel(key, name.clone())
                }
                _ if Some(index) == chosen => Column::Setting(key),
                Column::Setting(same) if *same == key => Column::Label(label_name(&self.headings[index])),
                _ => continue,
            };
        }
    }

    /// It repeats only headings that we know, since the row may turn out to be a host with its password.
    fn question(&self, doubts: &[(&str, Vec<usize>)]) -> String {
        let is_optional = doubts.iter().any(|(key, _)| !REQUIRED.contains(key));
        let or_none = if is_optional { ", or give \"none\" for no column" } else { "" };
        let (mut questions, mut example) = (Vec::new(), Vec::new());
        for (key, candidates) in doubts {
            let quoted: Vec<_> = candidates.iter().map(|index| format!("\"{}\"", self.headings[*index])).collect();
            let what = if *key == "address" { "BMC's address" } else { key };
            questions.push(match quoted.is_empty() {
                true => format!("no column is known to hold the {what}"),
                false => format!("the {what} could be in {}", quoted.join(" or ")),
            });
            example.push(format!("{key} = {}", quoted.first().map_or("\"HEADING\"", String::as_str)));
        }
        format!(
            "{}; say which in the configuration, such as hosts_columns = {{ {} }}{or_none}",
            questions.join(", and "),
            example.join(", ")
        )
    }

    fn check(&mut self, named: &NamedColumns) -> Result<(), ColumnError> {
        if let Some(key) = named.iter().find(|(key, heading)| *heading != NO_COLUMN && self.position(key).is_none()) {
            return Err((0, format!("hosts_columns.{} names a column that another key names too", key.0)));
        }
        let mut seen = HashMap::new();
        for (index, heading) in self.headings.iter().enumerate() {
            let column = &self.columns[index];
            let problem = match column {
                Column::Secret if !self.is_export => {
                    format!("remove the column \"{heading}\": {SECRETS_BELONG_IN_FILES}")
                }
                Column::Secret | Column::Unnamed => continue,
                // Labels are shown on the dashboard and sent to playbooks.
                Column::Label(_) if self.is_export && may_hold_credentials(heading) => {
                    self.columns[index] = Column::Secret;
                    continue;
                }
                // Taking a misspelt `serial` for a label would switch the identity check off unnoticed.
                Column::Label(_) if let Some(key) = self.misspelt_key(heading, named) => format!(
                    "\"{heading}\" is close to {key}; correct it, or if it is a label set hosts_columns.{key} = \"{NO_COLUMN}\""
                ),
                _ => match seen.insert(column.clone(), index) {
                    Some(first) => format!("\"{heading}\" repeats column {}; remove or rename one", first + 1),
                    None => continue,
                },
            };
            return Err((index, problem));
        }
        Ok(())
    }

    fn misspelt_key(&self, heading: &str, named: &NamedColumns) -> Option<&'static str> {
        let name = key_name(heading);
        let is_close = |key: &&str| strsim::osa_distance(key, &name) <= if key.len() > 6 { 2 } else { 1 };
        let is_settled = |key: &str| named.contains_key(key) || (self.is_export && self.position(key).is_some());
        let mut keys = keys().filter(|key| !matches!(*key, "id" | "previous_ids" | "port") && !is_settled(key));
        keys.find(is_close).filter(|_| explicit_label(heading).is_none())
    }
}

fn may_hold_credentials(heading: &str) -> bool {
    let name = letters(heading);
    name == "kg" || name.ends_with("key") || ["community", "credential"].iter().any(|word| name.contains(word))
}

/// `Serial Number` becomes `serial`, and `CA-File` becomes `ca_file`.
fn key_name(heading: &str) -> String {
    let words: Vec<_> = heading.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("_").to_lowercase();
    PLAIN_SYNONYMS.iter().find(|(other, _)| *other == name).map_or(name, |(_, key)| key.to_string())
}

/// The name in `label.NAME`.
fn explicit_label(heading: &str) -> Option<&str> {
    let (prefix, name) = heading.split_once(['.', ':'])?;
    matches!(&*key_name(prefix), "label" | "labels").then(|| trim(name))
}

fn label_name(heading: &str) -> String {
    match explicit_label(heading) {
        Some(name) => name.into(),
        None if heading.contains('/') => heading.into(),
        None => heading.to_lowercase(),
    }
}
