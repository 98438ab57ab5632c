//! GPUs. Firmware shows them in one or more of four places, so the first place that has any is the one that counts.

use serde_json::Value;

use super::walk::{Member, Walk, last_segment};
use crate::{
    host::{Gap, PartKind},
    redfish::{discovery::same_path, schema::Resource},
};

const KIND: PartKind = PartKind::Gpu;
const MAX_SYSTEMS: usize = 8;
const MAX_CHASSIS: usize = 4;
/// The PCI vendors of the console's video chip, which every server has: Matrox, ASPEED, Huawei, XGI and Silicon Motion.
const CONSOLE_VENDORS: [u64; 5] = [0x102b, 0x1a03, 0x19e5, 0x18ca, 0x126f];
const CONSOLE_NAMES: [&str; 5] = ["matrox", "aspeed", "onboard vga", "embedded video", "integrated video"];
/// AMD and NVIDIA, whose GPUs without a display may call themselves accelerators.
const GPU_VENDORS: [u64; 2] = [0x1002, 0x10de];

/// A member of `Processors` whose type is `GPU`.
pub async fn add_processor(walk: &mut Walk<'_>, gpu: &Member) {
    let mut model = gpu.resource.text("Model");
    if model.is_none() && walk.found.hardware.gpu_model.is_none() {
        model = walk.get_linked(gpu.resource.at("Links/PCIeDevice")).await.as_ref().and_then(model_of);
    }
    add(walk, gpu, model);
}

/// Looks in the other three places, unless the host's own `Processors` had GPUs.
pub async fn read_others(walk: &mut Walk<'_>, root: &Resource, system: &Resource) {
    let is_only_host = walk.found.count(KIND) > 0 || read_baseboards(walk, root).await;
    if walk.found.count(KIND) > 0 {
        walk.found.gaps.push(Gap::unneeded_fallback(KIND));
    } else {
        walk.found.is_in_fallback = true;
        read_devices(walk, system, is_only_host).await;
        walk.found.is_in_fallback = false;
    }
    let is_known = walk.found.knows(KIND, !system.at("Processors").is_null() && walk.found.hardware.sockets.is_some());
    walk.found.hardware.gpus = is_known.then_some(walk.found.count(KIND) as u32);
}

/// A GPU baseboard is a system of its own. Returns whether the BMC has no other host, to which one might belong.
async fn read_baseboards(walk: &mut Walk<'_>, root: &Resource) -> bool {
    if root.at("Systems").is_null() {
        walk.note_gap(Some(KIND), "", true);
    }
    let mut others = walk.paths(Some(KIND), root.at("Systems")).await;
    if others.len() < 2 {
        return true;
    }
    others.retain(|path| !same_path(path, &walk.system));
    if others.len() > MAX_SYSTEMS {
        return false;
    }
    let mut lists = Vec::new();
    for path in others {
        let Some(Member { path, resource }) = walk.holder(KIND, path).await else { continue };
        let is_baseboard = resource.at("Actions/#ComputerSystem.Reset").is_null()
            || last_segment(&path).to_lowercase().contains("baseboard");
        if !is_baseboard {
            return false;
        }
        lists.push(resource.at("Processors").clone());
    }
    for list in lists {
        for path in walk.paths(Some(KIND), &list).await {
            if let Some(chip) = walk.part(KIND, path).await.filter(|chip| chip.resource.is("ProcessorType", "GPU")) {
                add_processor(walk, &chip).await;
            }
        }
    }
    true
}

/// No chassis is read but the system's own: reading others has restarted BMCs.
async fn read_devices(walk: &mut Walk<'_>, system: &Resource, is_only_host: bool) {
    let mut devices = walk.paths(Some(KIND), system.at("PCIeDevices")).await;
    let has_own_list = !devices.is_empty();
    for path in walk.paths(Some(KIND), system.at("Links/Chassis")).await.into_iter().take(MAX_CHASSIS) {
        let Some(Member { resource: chassis, .. }) = walk.holder(KIND, path).await else { continue };
        if !is_only_host && chassis.at("Links/ComputerSystems").as_array().is_none_or(|systems| systems.len() > 1) {
            continue;
        }
        read_hpe_devices(walk, chassis.at("Oem/Hpe/Links/Devices")).await;
        if walk.found.count(KIND) > 0 {
            return;
        }
        if !has_own_list {
            let listed = walk.paths(Some(KIND), chassis.first_of(&["PCIeDevices", "Links/PCIeDevices"])).await;
            let new: Vec<_> = listed.into_iter().filter(|path| !devices.contains(path)).collect();
            devices.extend(new);
        }
    }
    for path in devices {
        if let Some(device) = walk.part(KIND, path).await
            && is_gpu(walk, &device).await
        {
            add(walk, &device, model_of(&device.resource));
        }
    }
}

async fn read_hpe_devices(walk: &mut Walk<'_>, list: &Value) {
    for path in walk.paths(Some(KIND), list).await {
        let Some(member) = walk.part(KIND, path).await else { continue };
        let device = &member.resource;
        // The board that carries the GPUs has their type too, and so has the switch between them.
        let is_board = device.text("Location").is_some_and(|place| place.to_lowercase().contains("board"));
        if device.is("DeviceType", "GPU") && !is_board && !device.is_called(&["switch", "baseboard"]) {
            add(walk, &member, model_of(device));
        }
    }
}

/// A device's first function says what it is.
async fn is_gpu(walk: &mut Walk<'_>, device: &Member) -> bool {
    let linked = Some(device.resource.at("Links/PCIeFunctions")).filter(|links| links.get(0).is_some());
    let functions = walk.paths(Some(KIND), linked.unwrap_or(device.resource.at("PCIeFunctions"))).await;
    let Some(first) = functions.into_iter().min() else { return false };
    let Some(Member { resource: function, .. }) = walk.part(KIND, first).await else { return false };
    let is_from = |vendors: &[u64]| function.number("VendorId", 0xffff).is_some_and(|id| vendors.contains(&id));
    if function.is("DeviceClass", "DisplayController") {
        !is_from(&CONSOLE_VENDORS) && !function.is_called(&CONSOLE_NAMES)
    } else {
        function.is("DeviceClass", "ProcessingAccelerators") && is_from(&GPU_VENDORS)
    }
}

fn add(walk: &mut Walk<'_>, gpu: &Member, model: Option<String>) {
    if gpu.resource.is_called(&CONSOLE_NAMES) {
        return;
    }
    // Two modules of one board can have the same labels.
    let name = last_segment(&gpu.path);
    let name = if name.starts_with("GPU") { name.into() } else { gpu.place() };
    let Some(part) = walk.found.add_part(KIND, &name) else { return };
    walk.found.judge(&part.to_string(), gpu.resource.status().worst());
    // With mixed models, the choice must not depend on the order of the list.
    let known = &mut walk.found.hardware.gpu_model;
    *known = known.take().into_iter().chain(model).min();
}

fn model_of(device: &Resource) -> Option<String> {
    device.text("Model").or(device.text("Name"))
}
