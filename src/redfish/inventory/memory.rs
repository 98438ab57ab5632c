//! `Memory`: the DIMMs.

use super::{total, walk::Walk};
use crate::{host::PartKind, redfish::schema::Resource};

/// Far more than any module has, or any host.
const MAX_MODULE_MIB: u64 = 1 << 24;
const MAX_TOTAL_GIB: u64 = 1 << 20;

pub async fn read(walk: &mut Walk<'_>, system: &Resource) {
    let list = system.first_of(&["Memory", "Oem/Hp/Links/Memory"]);
    let (mut mib, mut are_all_sized) = (0, true);
    for path in walk.paths(Some(PartKind::Dimm), list).await {
        let Some(member) = walk.part(PartKind::Dimm, path).await else { continue };
        let module = &member.resource;
        let size = module.number("CapacityMiB", MAX_MODULE_MIB).or(module.number("SizeMB", MAX_MODULE_MIB));
        let health = module.status().worst();
        let is_on_a_chip = module.text("MemoryDeviceType").is_some_and(|kind| kind.starts_with("HBM"));
        if size == Some(0) || is_on_a_chip {
            walk.found.judge(&format!("Memory {}", member.place()), health);
            continue;
        }
        let Some(dimm) = walk.found.add_part(PartKind::Dimm, &member.place()) else { continue };
        walk.found.judge(&dimm.to_string(), health);
        are_all_sized &= size.is_some();
        // Persistent memory is storage, unless it is set up to be volatile.
        let is_persistent = module.is("MemoryType", "IntelOptane") || module.is("MemoryType", "NVDIMM_P");
        mib += if is_persistent { module.number("VolatileSizeMiB", MAX_MODULE_MIB) } else { size }.unwrap_or(0);
    }
    let sum = total((mib + 512) / 1024);
    let summary = system.number("MemorySummary/TotalSystemMemoryGiB", MAX_TOTAL_GIB).and_then(total);
    let is_whole = are_all_sized && walk.found.is_whole(PartKind::Dimm);
    walk.found.hardware.memory_gib = if is_whole { sum.or(summary) } else { summary.or(sum) };
}
