//! Many hosts: as a table with totals, as JSON and as CSV.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{on_or_off, tone};
use crate::{
    cli::{
        listing,
        output::{Table, Tone},
    },
    host::{Health, HostState},
    plan::HostSummary,
};

const CSV_COLUMNS: [&str; 10] =
    ["id", "type", "labels", "state", "why", "lease", "note", "poweredOn", "health", "faults"];
const CSV_HARDWARE_COLUMNS: [&str; 14] = [
    "manufacturer",
    "model",
    "serial",
    "sockets",
    "cores",
    "threads",
    "cpuModel",
    "memoryGiB",
    "disks",
    "macs",
    "gpus",
    "gpuModel",
    "bios",
    "bmcFirmware",
];

pub fn list(hosts: &[HostSummary]) -> Table {
    let mut table = Table::new(&["HOST", "TYPE", "STATE", "LEASE", "POWER", "HEALTH", "WHY"]);
    for host in hosts {
        let status = host.status.as_deref();
        let (powered_on, health) = (status.and_then(|it| it.powered_on), status.and_then(|it| it.health));
        let (lease, shown_health) = (host.lease.as_ref().map(ToString::to_string), health.map(|it| it.to_string()));
        let health_tone = match health {
            Some(Health::Critical) => Tone::Bad,
            Some(Health::Warning) => Tone::Busy,
            Some(Health::Ok) | None => Tone::Plain,
        };
        // The lease's name says why it is leased, and a cordon behind a lease would otherwise go unseen.
        let why = match (host.state, &host.cordon) {
            (HostState::Maintenance | HostState::Cordoned, Some(cordon)) => cordon.note.clone(),
            (HostState::Leased, Some(cordon)) => format!("Cordoned: {}", cordon.note),
            (HostState::Leased, None) => String::new(),
            _ => host.why.clone(),
        };
        table.row([
            (host.entry.id.as_str(), Tone::Plain),
            (host.entry.host_type.as_deref().unwrap_or_default(), Tone::Plain),
            (host.state.into(), tone(host.state)),
            (lease.as_deref().unwrap_or_default(), Tone::Plain),
            (powered_on.map(on_or_off).unwrap_or_default(), Tone::Plain),
            (shown_health.as_deref().unwrap_or_default(), health_tone),
            (why.as_str(), Tone::Plain),
        ]);
    }
    table
}

pub fn totals(hosts: &[HostSummary]) -> Table {
    let states = || HostState::iter().rev();
    let mut by_type = BTreeMap::<&str, Vec<HostState>>::new();
    for host in hosts {
        by_type.entry(host.entry.host_type.as_deref().unwrap_or_default()).or_default().push(host.state);
    }
    let all = (by_type.len() > 1).then(|| ("(all)", hosts.iter().map(|host| host.state).collect()));
    let headings: Vec<_> = states().map(|state| state.to_string().to_uppercase()).collect();
    let mut table =
        Table::new(&Vec::from_iter(["TYPE", "TOTAL"].into_iter().chain(headings.iter().map(String::as_str))));
    for (name, found) in by_type.into_iter().chain(all) {
        let counts = states().map(|state| found.iter().filter(|other| **other == state).count().to_string());
        table.row([name.to_owned(), found.len().to_string()].into_iter().chain(counts).map(|cell| (cell, Tone::Plain)));
    }
    table
}

pub fn json(host: &HostSummary) -> Value {
    let (status, cordon) = (host.status.as_deref(), host.cordon.as_deref());
    json!({
        "id": host.entry.id,
        "type": host.entry.host_type,
        "labels": host.entry.labels,
        "state": host.state,
        "why": Some(&host.why).filter(|why| !why.is_empty()),
        "lease": host.lease.as_ref().map(ToString::to_string),
        "wiping": host.wipe.is_some(),
        "note": cordon.map(|cordon| &cordon.note),
        "cordonedBy": cordon.and_then(|cordon| cordon.by.as_ref()),
        "cordonedAt": cordon.and_then(|cordon| cordon.at),
        "poweredOn": status.and_then(|status| status.powered_on),
        "health": status.and_then(|status| status.health),
        "faults": status.map(|status| status.problems()).unwrap_or_default(),
        "hardware": status.and_then(|status| status.hardware.as_ref()),
        "changedAt": status.and_then(|status| status.changed_at),
    })
}

pub fn print_csv(hosts: &[HostSummary]) -> anyhow::Result<()> {
    let row = |host: Value| {
        let hardware = CSV_HARDWARE_COLUMNS.map(|key| (key, cell(&host["hardware"][key])));
        Value::from_iter(CSV_COLUMNS.map(|key| (key, cell(&host[key]))).into_iter().chain(hardware))
    };
    listing::print_csv(&[&CSV_COLUMNS[..], &CSV_HARDWARE_COLUMNS[..]].concat(), hosts.iter().map(json).map(row))
}

/// Several values share a cell as they do in a host list: `rack=r4|row=a`.
fn cell(value: &Value) -> String {
    let parts: Vec<_> = match value {
        // A disk shows as its size.
        Value::Array(items) => items.iter().map(|item| listing::text(item.get("bytes").unwrap_or(item))).collect(),
        Value::Object(labels) => labels.iter().map(|(key, value)| format!("{key}={}", listing::text(value))).collect(),
        other => return listing::text(other),
    };
    parts.join("|")
}
