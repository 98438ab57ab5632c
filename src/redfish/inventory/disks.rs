//! Disks: from `Storage` and HPE's `SmartStorage`, or else from `SimpleStorage`.

use serde_json::Value;

use super::walk::{Member, Walk, last_segment};
use crate::{
    host::{Disk, Health, Part, PartKind},
    redfish::schema::Resource,
};

const KIND: PartKind = PartKind::Disk;
/// An exbibyte.
const MAX_BYTES: u64 = 1 << 60;
/// What is listed beside disks: the BMC's virtual media, optical drives, and what the disks are plugged into.
const NOT_DISKS: [&str; 5] = ["virtual", "cdrom", "cd-rom", "dvd", "backplane"];

pub async fn read(walk: &mut Walk<'_>, system: &Resource) {
    let smart = system.first_of(&["Oem/Hpe/Links/SmartStorage", "Oem/Hp/Links/SmartStorage"]);
    let (storage, simple) = (system.at("Storage"), system.at("SimpleStorage"));
    read_storage(walk, storage).await;
    read_smart_storage(walk, smart).await;
    if walk.found.count(KIND) == 0 {
        read_simple_storage(walk, simple).await;
    }
    if walk.found.knows(KIND, [storage, smart, simple].iter().any(|link| !link.is_null())) {
        walk.found.hardware.disks.get_or_insert_default();
    }
}

async fn read_storage(walk: &mut Walk<'_>, list: &Value) {
    let mut seen = Vec::new();
    for path in walk.paths(Some(KIND), list).await {
        let Some(controller) = walk.holder(KIND, path).await else { continue };
        let drives = controller.resource.at("Drives");
        if !(drives.is_null() || drives.is_array() || drives.is_object()) {
            walk.note_gap(Some(KIND), &controller.path, true);
        }
        let faults = walk.found.fault_count();
        read_drives(walk, drives, &mut seen).await;
        // A controller's health can repeat that of its drives, and an NVMe drive is its own controller.
        if walk.found.fault_count() > faults {
            continue;
        }
        let chips = controller.resource.items("StorageControllers").filter_map(|chip| chip.status().own());
        walk.found.judge(&format!("Storage controller {}", controller.place()), chips.max());
    }
}

async fn read_smart_storage(walk: &mut Walk<'_>, link: &Value) {
    let Some(smart) = walk.get_list(KIND, link).await else { return };
    let mut seen = Vec::new();
    for list in ["Links/ArrayControllers", "Links/HostBusAdapters"] {
        for path in walk.paths(Some(KIND), smart.at(list)).await {
            let Some(controller) = walk.holder(KIND, path).await else { continue };
            read_drives(walk, controller.resource.first_of(&["Links/PhysicalDrives", "Links/Drives"]), &mut seen).await;
        }
    }
}

async fn read_drives(walk: &mut Walk<'_>, list: &Value, seen: &mut Vec<String>) {
    for path in walk.paths(Some(KIND), list).await {
        if seen.contains(&path) {
            continue;
        }
        seen.push(path.clone());
        let Some(member) = walk.part(KIND, path).await else { continue };
        let drive = &member.resource;
        if bytes_of(drive).is_none() && drive.text("SerialNumber").is_none() && drive.status().worst().is_none() {
            walk.note_gap(Some(KIND), &member.path, false);
        } else {
            add(walk, drive, &member.place());
        }
    }
}

async fn read_simple_storage(walk: &mut Walk<'_>, list: &Value) {
    for path in walk.paths(Some(KIND), list).await {
        let Some(Member { path, resource }) = walk.holder(KIND, path).await else { continue };
        for device in resource.items("Devices").filter(|device| !device.is_absent()) {
            add(walk, &device, &device.text("Name").unwrap_or_else(|| last_segment(&path).into()));
        }
    }
}

fn add(walk: &mut Walk<'_>, drive: &Resource, place: &str) {
    let serial = drive.text("SerialNumber");
    let is_repeat = serial.as_ref().is_some_and(|serial| walk.found.has_part(KIND, serial));
    // A real drive may be named after the backplane that it sits in.
    let is_other = drive.is_called(&NOT_DISKS) && (serial.is_none() || drive.is_called(&["virtual"]));
    if is_repeat || is_other {
        return;
    }
    let Some(Part { id, .. }) = walk.found.add_part(KIND, serial.as_deref().unwrap_or(place)) else { return };
    let health = drive.status().worst();
    if drive.at("FailurePredicted") == true {
        let health = health.unwrap_or(Health::Warning).max(Health::Warning);
        walk.found.add_fault(health, format!("Drive {id} predicts a failure"));
    } else {
        walk.found.judge(&format!("Drive {id}"), health);
    }
    walk.found.hardware.disks.get_or_insert_default().push(Disk { bytes: bytes_of(drive), serial });
}

fn bytes_of(drive: &Resource) -> Option<u64> {
    let number = |key: &str| drive.number(key, MAX_BYTES).filter(|number| *number > 0);
    let in_blocks = || number("CapacityLogicalBlocks")?.checked_mul(number("BlockSizeBytes")?);
    let in_mib = || number("CapacityMiB")?.checked_mul(1 << 20);
    number("CapacityBytes").or_else(in_blocks).or_else(in_mib).filter(|bytes| *bytes <= MAX_BYTES)
}
