//! `[expiry]` and `[[quota]]`: how long a lease lasts, and how many hosts a namespace may hold.

use std::{path::Path, time::Duration};

use config::{Value, ValueKind};

use super::{ConfigError, ExpiryPolicy, Quota, section::Section, values};

pub const EXPIRY_KEYS: &[&str] = &["default", "max", "warn", "delete_after"];
pub const QUOTA_KEYS: &[&str] = &["namespace", "type", "hosts"];

pub fn expiry(section: &Section) -> Result<ExpiryPolicy, ConfigError> {
    let get = |key: &str| section.get(key, term);
    let (default, max) = (get("default")?, get("max")?);
    if default.zip(max).is_some_and(|(default, max)| default > max) {
        let problem = "must not be longer than expiry.max; write such as default = \"14d\" with max = \"90d\"";
        return Err(section.error("default", problem));
    }
    let warn = get("warn")?.unwrap_or(ExpiryPolicy::default().warn);
    Ok(ExpiryPolicy { default, max, warn, delete_after: get("delete_after")? })
}

/// Its writer thinks in days and months, so the examples for a timeout would mislead.
fn term(text: &str) -> Result<Duration, String> {
    values::duration(text).map_err(|_| {
        "must be a duration above zero and up to \"365d\", in lower case, such as \"12h\", \"14d\" or \"2w\"".into()
    })
}

/// `variables` has an entry under any name for each quota of the environment, which replaces the file's of its kind.
pub fn quotas(file: &Path, written: Option<Value>, variables: Option<Section>) -> Result<Vec<Quota>, ConfigError> {
    let entries = match written.map(|list| (list.origin().map(String::from), list.kind)) {
        Some((_, ValueKind::Array(entries))) => entries,
        Some((_, ValueKind::Nil)) | None => Vec::new(),
        Some((position, _)) => {
            let problem = "quota: must be a list; begin each quota with [[quota]] in TOML, or with a dash in YAML";
            return Err(ConfigError::in_file(file, position.as_deref(), problem));
        }
    };
    let (mut quotas, mut overrides) = (Vec::new(), Vec::new());
    for entry in entries {
        add(&mut quotas, Section::new(file, "quota.".into(), entry)?)?;
    }
    if let Some(mut variables) = variables {
        while let Some(name) = variables.keys().min().map(String::from) {
            variables.take_table(&name)?.map(|entry| add(&mut overrides, entry)).transpose()?;
        }
    }
    quotas.retain(|quota| !overrides.iter().any(|other| limits_the_same(quota, other)));
    Ok([quotas, overrides].concat())
}

fn add(quotas: &mut Vec<Quota>, entry: Section) -> Result<(), ConfigError> {
    let entry = entry.allowing(QUOTA_KEYS)?;
    let namespace = |text: &str| match text {
        "*" => Ok(None),
        name => values::dns_label(name).map(Some).map_err(|problem| format!("{problem}, such as \"ml\", or be \"*\"")),
    };
    let quota = Quota {
        namespace: entry.require("namespace", "*", namespace)?,
        host_type: entry.get("type", values::text)?.filter(|name| name != "*"),
        hosts: entry.require("hosts", "8", values::count_or_zero)? as usize,
    };
    if quotas.iter().any(|earlier| limits_the_same(earlier, &quota)) {
        let problem = "an earlier quota has the same namespace and type; remove one, or add such as type = \"gpu\"";
        return Err(entry.error("namespace", problem));
    }
    quotas.push(quota);
    Ok(())
}

fn limits_the_same(a: &Quota, b: &Quota) -> bool {
    (&a.namespace, &a.host_type) == (&b.namespace, &b.host_type)
}
