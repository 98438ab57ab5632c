//! What a walk has found so far.

use std::cmp::Reverse;

use crate::{
    host::{Gap, Hardware, Health, Inventory, Part, PartKind, PowerState, Reading},
    redfish::schema::shortened,
};

/// For each kind. With more, too little is known to judge it.
const MAX_GAPS: usize = 32;
/// For each kind, so that the stored reading stays small.
const MAX_PARTS: usize = 256;
const MAX_FAULTS: usize = 16;

#[derive(Default)]
pub struct Findings {
    pub hardware: Hardware,
    pub incomplete: Vec<PartKind>,
    pub has_critical_part: bool,
    /// What the gaps that are found from now on are marked with.
    pub is_in_fallback: bool,
    parts: Vec<Part>,
    pub gaps: Vec<Gap>,
    faults: Vec<(Reverse<Health>, String)>,
}

impl Findings {
    /// Its id is `name`, made unique. `None` if there is no room for it.
    pub fn add_part(&mut self, kind: PartKind, name: &str) -> Option<Part> {
        if self.count(kind) >= MAX_PARTS {
            self.incomplete.push(kind);
            return None;
        }
        let name = shortened(name);
        let numbered = (2..=MAX_PARTS).map(|number| format!("{name} ({number})"));
        let id = [name.clone()].into_iter().chain(numbered).find(|id| !self.has_part(kind, id))?;
        self.parts.push(Part { kind, id: id.into() });
        self.parts.last().cloned()
    }

    pub fn has_part(&self, kind: PartKind, id: &str) -> bool {
        self.parts.iter().any(|part| part.kind == kind && *part.id == *id)
    }

    pub fn count(&self, kind: PartKind) -> usize {
        self.parts.iter().filter(|part| part.kind == kind).count()
    }

    pub fn add_gap(&mut self, kind: PartKind, path: &str, is_list: bool) {
        let link = path.trim_end_matches('/').into();
        let gap = Gap { kind, link, is_list, is_fallback: self.is_in_fallback, hides: Vec::new() };
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    pub fn is_whole(&self, kind: PartKind) -> bool {
        !self.incomplete.contains(&kind) && self.gaps.iter().all(|gap| gap.kind != kind)
    }

    /// Whether the parts of a kind are known. A list that is empty counts only if nothing failed.
    pub fn knows(&self, kind: PartKind, is_offered: bool) -> bool {
        self.count(kind) > 0 || (is_offered && self.is_whole(kind))
    }

    /// Notes a fault unless the health is good or unknown.
    pub fn judge(&mut self, name: &str, health: Option<Health>) {
        match health {
            Some(Health::Critical) => self.add_fault(Health::Critical, format!("{name} is in a critical state")),
            Some(Health::Warning) => self.add_fault(Health::Warning, format!("{name} has a warning")),
            Some(Health::Ok) | None => {}
        }
    }

    pub fn add_fault(&mut self, health: Health, text: String) {
        self.faults.push((Reverse(health), text));
    }

    pub fn fault_count(&self) -> usize {
        self.faults.len()
    }

    /// Whether some fault is bad enough to account for this health.
    pub fn explains(&self, health: Health) -> bool {
        self.faults.iter().any(|(Reverse(found), _)| *found >= health)
    }

    /// Everything is sorted, since firmware lists members in any order and equal readings have to be equal.
    pub fn into_inventory(self, reading: Reading) -> Inventory {
        let Self { mut hardware, mut incomplete, mut parts, mut gaps, mut faults, has_critical_part, .. } = self;
        incomplete
            .extend(PartKind::ALL.iter().filter(|kind| gaps.iter().filter(|g| g.kind == **kind).count() > MAX_GAPS));
        incomplete.sort();
        incomplete.dedup();
        gaps.retain(|gap| !incomplete.contains(&gap.kind));
        gaps.sort();
        parts.sort();
        if reading.power != PowerState::On {
            hardware.disks.take_if(|disks| disks.is_empty());
            hardware.macs.take_if(|macs| macs.is_empty());
        }
        hardware.disks.iter_mut().for_each(|disks| disks.sort_by_key(|disk| (disk.bytes, disk.serial.clone())));
        hardware.macs.iter_mut().for_each(|macs| macs.sort());
        faults.sort();
        faults.dedup();
        let more = faults.len().saturating_sub(MAX_FAULTS);
        let mut faults: Vec<_> = faults.into_iter().take(MAX_FAULTS).map(|(_, text)| text).collect();
        faults.extend((more > 0).then(|| format!("{more} more parts are failing")));
        Inventory { reading, hardware, parts, incomplete, gaps, faults, has_critical_part }
    }
}
