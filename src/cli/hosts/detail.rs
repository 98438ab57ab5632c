//! One host in full.

use std::fmt::Display;

use jiff::Timestamp;

use super::{on_or_off, tone};
use crate::{
    cli::output,
    config::Config,
    host::{Disk, Hardware, HostStatus},
    plan::HostSummary,
    text::sanitize,
};

/// Named lines, of which those with nothing to say are left out.
#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    /// A line for each value, with the name on the first.
    fn add<T: Display>(&mut self, mut name: &str, values: impl IntoIterator<Item = T>) {
        for value in values.into_iter().map(|value| sanitize(&value.to_string())).filter(|value| !value.is_empty()) {
            self.0.push(output::hanging(&format!("{:<12}", std::mem::take(&mut name)), &value));
        }
    }
}

pub fn text(host: &HostSummary, config: &Config, now: Timestamp) -> String {
    let entry = &host.entry;
    let mut lines = Lines(vec![format!("{}  {}\n", sanitize(&entry.id), tone(host.state).paint(host.state))]);
    lines.add("Why", [&host.why]);
    lines.add("Lease", &host.lease);
    lines.add("Wipe", host.wipe.as_ref().map(|key| format!("under way; see `hostleased explain {key}`")));
    if let Some(cordon) = &host.cordon {
        let by = cordon.by.as_ref().map(|user| format!("by {user}"));
        let at = cordon.at.map(|at| when(at, now));
        lines.add("Cordon", [cordon.note.clone(), joined([by, at], ", ")]);
    }
    lines.add("Type", &entry.host_type);
    lines.add("Labels", entry.labels.iter().map(|(key, value)| format!("{key}={value}")));
    lines.add("Earlier ids", [entry.previous_ids.join(", ")]);
    lines.add("BMC", [&entry.address]);
    host.status.iter().for_each(|status| add_reading(&mut lines, status, now));
    if host.status.as_ref().is_none_or(|status| status.hardware.is_none()) {
        let why = match config.policy.inventory {
            Some(_) => "The daemon has not read it yet.",
            None => "It is read only if the configuration has an [inventory] table.",
        };
        lines.add("Hardware", [why]);
    }
    lines.0.join("\n")
}

fn add_reading(lines: &mut Lines, status: &HostStatus, now: Timestamp) {
    lines.add("Power", status.powered_on.map(on_or_off));
    lines.add("Health", status.health);
    lines.add("Faults", status.problems());
    status.hardware.iter().for_each(|hardware| add_hardware(lines, hardware));
    lines.add("Changed", status.changed_at.map(|at| when(at, now)));
}

fn add_hardware(lines: &mut Lines, hardware: &Hardware) {
    let counted = |count: Option<u32>, noun: &str| count.map(|count| output::counted(count as usize, noun));
    let Hardware { sockets, cores, threads, .. } = *hardware;
    let counts = joined([counted(sockets, "socket"), counted(cores, "core"), counted(threads, "thread")], ", ");
    lines.add("Model", [joined([hardware.manufacturer.clone(), hardware.model.clone()], " ")]);
    lines.add("Serial", &hardware.serial);
    lines.add("Processors", hardware.cpu_model.iter().chain([&counts]));
    lines.add("Memory", hardware.memory_gib.map(|size| format!("{size} GiB")));
    lines.add("GPUs", [joined([hardware.gpus.map(|count| count.to_string()), hardware.gpu_model.clone()], " x ")]);
    lines.add("Disks", hardware.disks.iter().flatten().map(disk));
    lines.add("NICs", hardware.macs.iter().flatten());
    lines.add("BIOS", &hardware.bios);
    lines.add("Firmware", &hardware.bmc_firmware);
}

/// In the decimal units that are printed on the drive.
fn disk(disk: &Disk) -> String {
    let size = disk.bytes.map_or_else(|| "unknown size".into(), |bytes| indicatif::DecimalBytes(bytes).to_string());
    joined([Some(size), disk.serial.as_ref().map(|serial| format!("serial {serial}"))], ", ")
}

fn when(at: Timestamp, now: Timestamp) -> String {
    format!("{at:.0} ({} ago)", output::span(at, now))
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join(separator)
}
