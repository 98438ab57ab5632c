//! Reading a host's hardware. Each file reads one kind of part, by the links that the BMC offers.

mod causes;
mod disks;
mod findings;
mod firmware;
mod gpus;
mod memory;
mod nics;
mod processors;
mod walk;

use self::walk::Walk;
use super::{
    exchange::{Endpoint, ROOT},
    faults,
    schema::Resource,
    system,
};
use crate::{
    config::Host,
    fault::Fault,
    host::{Health, Inventory, PartKind, PowerState},
};

/// Fails only if the BMC itself does. Any other trouble costs the parts behind it.
pub async fn read(endpoint: &Endpoint, host: &Host) -> Result<Inventory, Fault> {
    let outcome = read_all(endpoint, host).await;
    endpoint.bmc.take_idle_connection();
    outcome
}

async fn read_all(endpoint: &Endpoint, host: &Host) -> Result<Inventory, Fault> {
    let before = system::read(endpoint, host).await?;
    let path = endpoint.bmc.known_system(host).ok_or_else(faults::unreadable)?.path;
    let mut walk = Walk::new(endpoint, path.clone());
    let Some(system) = walk.get(&path).await else {
        return Err(walk.failure.unwrap_or_else(|| faults::unreadable().with_detail(path)));
    };
    let root = walk.get(ROOT).await.unwrap_or_default();

    let hardware = &mut walk.found.hardware;
    (hardware.manufacturer, hardware.model) = (system.text("Manufacturer"), system.text("Model"));
    (hardware.serial, hardware.bios) = (system.text("SerialNumber"), system.text("BiosVersion"));
    firmware::read(&mut walk, &root, &system).await;
    processors::read(&mut walk, &system).await;
    memory::read(&mut walk, &system).await;
    nics::read(&mut walk, &system).await;
    disks::read(&mut walk, &system).await;
    gpus::read_others(&mut walk, &root, &system).await;
    // `Health` leaves the parts out. A rollup has them in, as the firmware weighs them.
    walk.found.has_critical_part = walk.found.explains(Health::Critical) && system.status().rollup().is_none();
    causes::read(&mut walk, &system, before.health).await;
    if let Some(fault) = walk.failure {
        return Err(fault);
    }

    // A walk can take minutes.
    let after = system::read(endpoint, host).await?;
    if after.identity != before.identity {
        return Err(faults::transient("The BMC showed another machine while its hardware was being read."));
    }
    if after.power != before.power || after.power == PowerState::Unsettled || is_still_discovering(&system) {
        walk.found.incomplete.extend(PartKind::ALL);
    }
    Ok(walk.found.into_inventory(after))
}

fn is_still_discovering(system: &Resource) -> bool {
    let stage = system.text("Oem/Hpe/DeviceDiscoveryComplete/DeviceDiscovery");
    stage.is_some_and(|stage| stage != "vMainDeviceDiscoveryComplete")
}

/// A total that is known and fits. Firmware shows 0 for what it has yet to learn.
fn total(number: u64) -> Option<u32> {
    u32::try_from(number).ok().filter(|number| *number > 0)
}
