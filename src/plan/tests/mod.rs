//! A case for every row, request and difference in docs/lifecycle.md, and tests of what spans leases.

mod aliases;
mod allocation;
mod authority;
mod deletion;
mod distrust;
pub mod fixtures;
mod fleet;
mod instance;
mod limiter;
mod limits;
mod model;
mod power;
mod preflight;
mod provisioning;
mod receipts;
mod requests;
mod rig;

#[test]
fn every_documented_row_has_a_case() {
    let cases = [
        include_str!("allocation.rs"),
        include_str!("authority.rs"),
        include_str!("deletion.rs"),
        include_str!("limits.rs"),
        include_str!("power.rs"),
        include_str!("preflight.rs"),
        include_str!("provisioning.rs"),
    ]
    .concat();
    let rows = include_str!("../../../docs/lifecycle.md").lines().filter_map(|line| line.strip_prefix("| L"));
    let numbers: Vec<u32> = rows.filter_map(|row| row.split(' ').next()?.parse().ok()).collect();
    assert_eq!(numbers, Vec::from_iter(1..=31));
    for number in numbers {
        assert!(cases.contains(&format!("fn l{number:02}_")), "L{number} has no case");
    }
}
