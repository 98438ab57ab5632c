use super::*;
use crate::host::{Identity, PowerState};

/// The DIMMs of a host that is on, 32 GiB each.
fn dimms(ids: &[&str]) -> Inventory {
    let reading = Reading { power: PowerState::On, identity: Identity::default(), graceful: true, health: None };
    let memory_gib = (!ids.is_empty()).then_some(32 * ids.len() as u32);
    let (hardware, parts) = (Hardware { memory_gib, ..Hardware::default() }, parts(PartKind::Dimm, ids));
    Inventory {
        reading,
        hardware,
        parts,
        incomplete: Vec::new(),
        gaps: Vec::new(),
        faults: Vec::new(),
        has_critical_part: false,
    }
}

fn parts(kind: PartKind, ids: &[&str]) -> Vec<Part> {
    ids.iter().map(|&id| Part { kind, id: id.into() }).collect()
}

fn with(mut inventory: Inventory, kind: PartKind, ids: &[&str]) -> Inventory {
    inventory.parts.extend(parts(kind, ids));
    inventory
}

fn failing(mut inventory: Inventory, link: &str, is_list: bool) -> Inventory {
    inventory.gaps.push(Gap {
        kind: PartKind::Dimm,
        link: link.into(),
        is_list,
        is_fallback: false,
        hides: Vec::new(),
    });
    inventory
}

fn after(readings: &[Inventory]) -> Comparison {
    let first = readings[0].compare(None, &[], &[]);
    readings[1..].iter().fold(first, |known, next| next.compare(Some(&known.hardware), &known.parts, &known.gaps))
}

fn lost(readings: &[Inventory]) -> Vec<String> {
    after(readings).lost.iter().map(Part::to_string).collect()
}

#[test]
fn a_part_that_is_no_longer_listed_is_lost() {
    let outcome = after(&[dimms(&["A", "B"]), dimms(&["A"])]);
    assert_eq!((outcome.hardware.memory_gib, outcome.parts), (Some(32), parts(PartKind::Dimm, &["A"])));
    assert_eq!(lost(&[dimms(&["A", "B", "DIMM3"]), dimms(&["A", "C", "D"])]), ["DIMM B", "DIMM3"]);
    assert_eq!(lost(&[with(dimms(&["A"]), PartKind::Gpu, &["1"]), dimms(&["A"])]), ["GPU 1"]);
}

#[test]
fn a_blank_or_doubtful_reading_changes_nothing() {
    let full = with(dimms(&["A", "B"]), PartKind::Gpu, &["1"]);
    let mut off = dimms(&["A", "B"]);
    off.reading.power = PowerState::Off;
    let starting = Inventory { incomplete: PartKind::ALL.into(), ..dimms(&["A"]) };
    for reading in [dimms(&[]), off, starting] {
        assert_eq!(after(&[full.clone(), reading]), after(std::slice::from_ref(&full)));
    }
}

#[test]
fn what_cannot_be_read_is_kept_until_it_can() {
    let full = dimms(&["A", "B", "C"]);
    for broken in [failing(dimms(&["A", "B"]), "/Memory/3", false), failing(dimms(&["A"]), "/Memory", true)] {
        let outcome = after(&[full.clone(), broken.clone(), broken.clone()]);
        assert_eq!(outcome, after(&[full.clone(), broken.clone()]));
        assert_eq!((&outcome.parts, &outcome.hardware, outcome.lost.len()), (&full.parts, &full.hardware, 0));
        assert_eq!(lost(&[full.clone(), broken, dimms(&["A", "B"])]), ["DIMM C"]);
    }
}

#[test]
fn a_dead_link_hides_no_other_loss() {
    let full = dimms(&["A", "B", "C"]);
    let dead = |ids, is_list| failing(dimms(ids), "/Memory/C", is_list);
    assert_eq!(lost(&[dead(&["A", "B"], true), dead(&["A"], true)]), ["DIMM B"]);
    assert_eq!(lost(&[full.clone(), dead(&["A", "B"], true), dead(&["A"], true)]), ["DIMM B"]);
    assert_eq!(lost(&[full, dead(&["A"], false)]), ["DIMM B"]);
}

#[test]
fn slots_may_be_renamed_but_a_swapped_disk_is_lost() {
    assert_eq!(lost(&[dimms(&["1", "2"]), dimms(&["A", "B"])]), [""; 0]);
    let disk = |serial: &str| {
        let mut inventory = with(dimms(&["A"]), PartKind::Disk, &[serial]);
        inventory.hardware.disks = Some(vec![Disk { bytes: None, serial: Some(serial.into()) }]);
        inventory
    };
    assert_eq!(after(&[disk("S1"), disk("S2")]).lost, parts(PartKind::Disk, &["S1"]));
}
