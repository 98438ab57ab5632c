//! `Processors`, which lists CPUs, GPUs and other chips together.

use super::{gpus, total, walk::Walk};
use crate::{host::PartKind, redfish::schema::Resource};

/// Below 65,535, which SMBIOS gives for a count that it does not know.
const MAX_COUNT: u64 = 1 << 15;

pub async fn read(walk: &mut Walk<'_>, system: &Resource) {
    let (mut sockets, mut cores, mut threads, mut models) = (0, 0, 0, Vec::new());
    // Any member that cannot be read may be a GPU.
    for path in walk.paths(Some(PartKind::Gpu), system.at("Processors")).await {
        let Some(member) = walk.part(PartKind::Gpu, path).await else { continue };
        let chip = &member.resource;
        let its_cores = chip.number("TotalCores", MAX_COUNT);
        if chip.is("ProcessorType", "GPU") {
            gpus::add_processor(walk, &member).await;
            continue;
        }
        if chip.is("ProcessorType", "CPU") || (chip.text("ProcessorType").is_none() && its_cores.is_some()) {
            sockets += 1;
            cores += its_cores.unwrap_or(0);
            threads += chip.number("TotalThreads", MAX_COUNT).unwrap_or(0);
            models.extend(model_of(chip));
        }
        walk.found.judge(&format!("Processor {}", member.place()), chip.status().worst());
    }

    // The summary can count GPUs too, and take its model from one.
    let may_trust_summary = sockets == 0 && walk.found.count(PartKind::Gpu) == 0;
    let is_whole = walk.found.is_whole(PartKind::Gpu);
    let summary = |key: &str| system.number(&format!("ProcessorSummary/{key}"), MAX_COUNT).and_then(total);
    let best = |sum: u64, key: &str| if is_whole { total(sum).or(summary(key)) } else { total(sum).max(summary(key)) };
    let hardware = &mut walk.found.hardware;
    hardware.sockets = if may_trust_summary { summary("Count") } else { total(sockets) };
    hardware.cores = best(cores, "CoreCount");
    hardware.threads = best(threads, "LogicalProcessorCount");
    hardware.cpu_model =
        models.into_iter().min().or(system.text("ProcessorSummary/Model").filter(|_| may_trust_summary));
}

/// The full name has words and a number, and may be in any of these fields.
fn model_of(cpu: &Resource) -> Option<String> {
    let fields = ["Model", "ProcessorId/EffectiveFamily", "ProcessorId/VendorId", "Version"];
    let is_full = |name: &String| name.contains(' ') && name.contains(|c: char| c.is_ascii_digit());
    fields.into_iter().filter_map(|field| cpu.text(field)).find(is_full).or(cpu.text("Model"))
}
