//! Why a system is unhealthy, where none of the parts that were read says so.

use super::walk::Walk;
use crate::{
    host::Health,
    redfish::schema::{Resource, health_named, shortened},
};

/// More than any machine has of one kind.
const MAX_ITEMS: usize = 128;
/// A link of the chassis, a list in that resource, and what its items are.
const CHASSIS_LISTS: [(&str, &[(&str, &str)]); 2] = [
    ("Power", &[("PowerSupplies", "Power supply"), ("Voltages", "Sensor")]),
    ("Thermal", &[("Fans", "Fan"), ("Temperatures", "Sensor")]),
];

pub async fn read(walk: &mut Walk<'_>, system: &Resource, health: Option<Health>) {
    add_conditions(walk, system);
    let Some(health) = health.filter(|health| *health > Health::Ok) else { return };
    if !walk.found.explains(health) {
        read_chassis(walk, system).await;
    }
    if !walk.found.explains(health) {
        add_subsystems(walk, system);
    }
}

fn add_conditions(walk: &mut Walk<'_>, resource: &Resource) {
    for condition in resource.items("Status/Conditions").take(MAX_ITEMS) {
        let severity = condition.text("Severity").and_then(|word| health_named(&word));
        if let Some(health) = severity.filter(|health| *health > Health::Ok)
            && let Some(message) = condition.text("Message").or(condition.text("MessageId"))
        {
            walk.found.add_fault(health, message.trim_end_matches('.').into());
        }
    }
}

async fn read_chassis(walk: &mut Walk<'_>, system: &Resource) {
    let Some(chassis) = walk.get_linked(&system.at("Links/Chassis")[0]).await else { return };
    add_conditions(walk, &chassis);
    for (link, lists) in CHASSIS_LISTS {
        let Some(resource) = walk.get_linked(chassis.at(link)).await else { continue };
        for (list, noun) in lists {
            for (index, item) in resource.items(list).take(MAX_ITEMS).enumerate().filter(|(_, item)| !item.is_absent())
            {
                // Some firmware gives every power supply one name, and tells them apart by serial number.
                let name = item.text("SerialNumber").or(item.text("Name")).or(item.text("FanName"));
                let name = name.unwrap_or_else(|| (index + 1).to_string());
                let name = name.strip_prefix(noun).map_or(name.as_str(), str::trim_start);
                walk.found.judge(format!("{noun} {name}").trim_end(), item.status().worst());
            }
        }
    }
}

fn add_subsystems(walk: &mut Walk<'_>, system: &Resource) {
    let keys = |path: &str| system.at(path).as_object().into_iter().flat_map(|map| map.keys()).take(MAX_ITEMS);
    let mut subsystems = vec![
        ("Processors", system.status_at("ProcessorSummary/Status").worst()),
        ("Memory", system.status_at("MemorySummary/Status").worst()),
    ];
    for key in keys("Oem/Hpe/AggregateHealthStatus") {
        subsystems.push((key, system.status_at(&format!("Oem/Hpe/AggregateHealthStatus/{key}/Status")).worst()));
    }
    for key in keys("Oem/Dell/DellSystem") {
        let Some(name) = key.strip_suffix("RollupStatus").filter(|name| *name != "SystemHealth") else { continue };
        let health = system.text(&format!("Oem/Dell/DellSystem/{key}")).and_then(|word| match word.as_str() {
            "Error" => Some(Health::Critical),
            "Degraded" => Some(Health::Warning),
            other => health_named(other),
        });
        subsystems.push((name, health));
    }
    for (name, health) in subsystems {
        walk.found.judge(&format!("Subsystem {}", shortened(name)), health);
    }
}
