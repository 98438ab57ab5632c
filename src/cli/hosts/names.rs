//! Finds the hosts that a person names, by id or by label.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::bail;
use kube::core::Selector;

use crate::{
    config::{Config, Host, selector},
    text::sanitize,
};

const MAX_UNKNOWN_SHOWN: usize = 10;

/// Each host once, in the order of their ids. A previous id serves too. It fails unless every one is found.
pub fn find_all(config: &Config, names: &[String]) -> anyhow::Result<Vec<Arc<Host>>> {
    let known = config.hosts_by_any_id();
    let (mut found, mut unknown) = (BTreeMap::new(), Vec::new());
    for name in names {
        match known.get(name.trim()) {
            Some(host) => drop(found.insert(&host.id, config.hosts[&host.id].clone())),
            None => unknown.push(name),
        }
    }
    let mut problems: Vec<_> = unknown.iter().take(MAX_UNKNOWN_SHOWN).map(|name| not_listed(config, name)).collect();
    match unknown.len() - problems.len() {
        _ if problems.is_empty() => return Ok(found.into_values().collect()),
        0 => {}
        others => problems.push(format!("{others} more are not in it either")),
    }
    bail!("{}", problems.join("\n"))
}

fn not_listed(config: &Config, name: &str) -> String {
    let rest = match &config.policy.shard {
        // The nearest id is likely to be another machine, not a slip of the hand.
        Some(shard) => format!(" of the shard {shard}; if another shard lists it, use that one's settings"),
        None => suggestion(name, config.hosts.keys()).unwrap_or_else(|| ", which `hostleased hosts` shows".into()),
    };
    format!("\"{}\" is not in the host list{rest}", sanitize(name))
}

/// It fails if there are none. A misspelt label is refused too, since `rakc!=r9` would match every host.
pub fn matching(config: &Config, selector: &Selector) -> anyhow::Result<Vec<Arc<Host>>> {
    if let Some(key) = selector::unknown_label(selector, &config.hosts) {
        if key.starts_with("hostleased.io/") {
            bail!(
                "-l takes the labels of the host list, not a lease's hardware keys; `hosts -o csv` lists the hardware"
            );
        }
        let hint = suggestion(&key, config.hosts.values().flat_map(|host| host.labels.keys()));
        bail!("no host has the label \"{}\"{}", sanitize(&key), hint.unwrap_or_default());
    }
    let hosts: Vec<_> = config.hosts.values().filter(|host| host.matches(selector)).cloned().collect();
    if hosts.is_empty() {
        bail!("no host matches {}; the case of a value matters", sanitize(&selector.to_string()));
    }
    Ok(hosts)
}

/// `; did you mean …?`, if anything is near enough.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let typed = sanitize(typed).to_lowercase();
    let distances = BTreeSet::from_iter(known)
        .into_iter()
        .map(|known| (strsim::osa_distance(&typed, &known.to_lowercase()), known));
    let (distance, nearest) = distances.min()?;
    (distance <= typed.chars().count().div_ceil(3)).then(|| format!("; did you mean \"{}\"?", sanitize(nearest)))
}
