//! What a full reading says about the parts that were there before.

use super::{Gap, Hardware, Inventory, Part, PartKind};
use crate::host::PowerState;

/// A reading laid over what was known. All but `lost` is what to remember.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub hardware: Hardware,
    /// Those that were read, and those that may still be there unread.
    pub parts: Vec<Part>,
    pub gaps: Vec<Gap>,
    /// They were there before, and the BMC shows that they are not now.
    pub lost: Vec<Part>,
}

impl Inventory {
    /// What cannot be read keeps its last good value, and is not lost.
    pub fn compare(&self, hardware: Option<&Hardware>, parts: &[Part], gaps: &[Gap]) -> Comparison {
        let unknown = Hardware::default();
        let earlier = hardware.unwrap_or(&unknown);
        let mut outcome =
            Comparison { hardware: self.totals_over(earlier), parts: Vec::new(), gaps: Vec::new(), lost: Vec::new() };
        for kind in PartKind::ALL {
            let (before, now) = (of_kind(parts, kind), of_kind(&self.parts, kind));
            let known_gaps = gaps.iter().filter(|gap| gap.kind == kind);
            if !before.is_empty() && !self.can_judge(kind, parts) {
                outcome.parts.extend(before.into_iter().cloned());
                outcome.gaps.extend(known_gaps.cloned());
                outcome.hardware.take_total(kind, earlier);
                continue;
            }
            let absent: Vec<_> = before.iter().copied().filter(|part| !now.contains(part)).collect();
            let gaps = self.gaps_hiding(kind, &absent, known_gaps.collect());
            let is_hidden = |part: &&Part| gaps.iter().any(|gap| gap.hides.contains(&part.id));
            let (hidden, mut lost): (Vec<&Part>, Vec<&Part>) = absent.iter().copied().partition(is_hidden);
            if lost.len() == before.len() && now.len() >= before.len() && self.may_be_renamed(kind, earlier) {
                lost.clear();
            }
            if lost.is_empty() && (!hidden.is_empty() || !outcome.hardware.has_total(kind)) {
                outcome.hardware.take_total(kind, earlier);
            }
            // What is new beside hidden parts may be those same parts, as another source names them.
            let kept = if hidden.is_empty() { now } else { before };
            outcome.parts.extend(kept.into_iter().filter(|part| !lost.contains(part)).cloned());
            outcome.lost.extend(lost.into_iter().cloned());
            outcome.gaps.extend(gaps);
        }
        outcome.parts.shrink_to_fit();
        outcome
    }

    /// A BMC learns of many parts only as the host starts, and no host runs without memory.
    fn can_judge(&self, kind: PartKind, earlier: &[Part]) -> bool {
        let has = |parts: &[Part], kind| parts.iter().any(|part| part.kind == kind);
        let has_started =
            self.reading.power == PowerState::On && (has(&self.parts, PartKind::Dimm) || !has(earlier, PartKind::Dimm));
        !self.incomplete.contains(&kind) && (has_started || has(&self.parts, kind))
    }

    /// A link that fails accounts for the parts that vanished when it first did, and for no later ones.
    fn gaps_hiding(&self, kind: PartKind, absent: &[&Part], known: Vec<&Gap>) -> Vec<Gap> {
        let mut unexplained: Vec<&str> = absent.iter().map(|part| &*part.id).collect();
        let (mut settled, mut new) = (Vec::new(), Vec::new());
        let unneeded = Gap::unneeded_fallback(kind);
        for gap in self.gaps.iter().filter(|gap| gap.kind == kind) {
            let hides: Vec<Box<str>> = match known.iter().find(|known| known.link == gap.link) {
                Some(known) => {
                    known.hides.iter().filter(|id| absent.iter().any(|part| part.id == **id)).cloned().collect()
                }
                None if *gap == unneeded || (gap.is_fallback && known.contains(&&unneeded)) => Vec::new(),
                None => match unexplained.iter().find(|id| gap.link.rsplit('/').next() == Some(**id)) {
                    Some(&id) if !gap.is_list => vec![id.into()],
                    _ => {
                        new.push(gap.clone());
                        continue;
                    }
                },
            };
            unexplained.retain(|id| hides.iter().all(|hidden| **hidden != **id));
            settled.push(Gap { hides, ..gap.clone() });
        }
        if new.iter().any(|gap| gap.is_list) || unexplained.len() <= new.len() {
            new.iter_mut().for_each(|gap| gap.hides = unexplained.iter().map(|&id| id.into()).collect());
        }
        settled.extend(new);
        settled.sort();
        settled
    }

    /// New firmware may name every slot afresh. A MAC or a serial number belongs to the part itself.
    fn may_be_renamed(&self, kind: PartKind, earlier: &Hardware) -> bool {
        let has_serials = |hardware: &Hardware| hardware.disks.iter().flatten().any(|disk| disk.serial.is_some());
        match kind {
            PartKind::Dimm | PartKind::Gpu => true,
            PartKind::Disk => !has_serials(earlier) || !has_serials(&self.hardware),
            PartKind::Nic => false,
        }
    }

    /// Leaves the totals of the four kinds of part as they were read.
    fn totals_over(&self, earlier: &Hardware) -> Hardware {
        let text = |now: &Option<String>, before: &Option<String>| now.as_ref().or(before.as_ref()).cloned();
        // Processors share their list with GPUs, so one that could not be read is a gap of that kind.
        let may_lack_cpus = self.hardware.sockets < earlier.sockets
            && (self.incomplete.contains(&PartKind::Gpu)
                || self.gaps.iter().any(|gap| gap.kind == PartKind::Gpu && !gap.is_fallback));
        let count = |now: Option<u32>, before| if may_lack_cpus { before } else { now.or(before) };
        let now = &self.hardware;
        Hardware {
            manufacturer: text(&now.manufacturer, &earlier.manufacturer),
            model: text(&now.model, &earlier.model),
            serial: text(&now.serial, &earlier.serial),
            sockets: count(now.sockets, earlier.sockets),
            cores: count(now.cores, earlier.cores),
            threads: count(now.threads, earlier.threads),
            cpu_model: text(&now.cpu_model, &earlier.cpu_model),
            gpu_model: text(&now.gpu_model, &earlier.gpu_model).filter(|_| now.gpus != Some(0)),
            bios: text(&now.bios, &earlier.bios),
            bmc_firmware: text(&now.bmc_firmware, &earlier.bmc_firmware),
            ..now.clone()
        }
    }
}

impl Hardware {
    fn has_total(&self, kind: PartKind) -> bool {
        match kind {
            PartKind::Dimm => self.memory_gib.is_some(),
            PartKind::Disk => self.disks.is_some(),
            PartKind::Gpu => self.gpus.is_some(),
            PartKind::Nic => self.macs.is_some(),
        }
    }

    fn take_total(&mut self, kind: PartKind, from: &Self) {
        match kind {
            PartKind::Dimm => self.memory_gib = from.memory_gib,
            PartKind::Disk => self.disks.clone_from(&from.disks),
            PartKind::Gpu => (self.gpus, self.gpu_model) = (from.gpus, from.gpu_model.clone()),
            PartKind::Nic => self.macs.clone_from(&from.macs),
        }
    }
}

fn of_kind(parts: &[Part], kind: PartKind) -> Vec<&Part> {
    parts.iter().filter(|part| part.kind == kind).collect()
}
