//! The version of the BMC's own firmware.

use super::walk::{Walk, last_segment};
use crate::redfish::schema::Resource;

const MAX_MANAGERS: usize = 4;

pub async fn read(walk: &mut Walk<'_>, root: &Resource, system: &Resource) {
    walk.found.hardware.bmc_firmware = match of_manager(walk, root, system).await {
        Some(version) => Some(version),
        None => in_update_service(walk, root).await,
    };
}

async fn of_manager(walk: &mut Walk<'_>, root: &Resource, system: &Resource) -> Option<String> {
    if let Some(own) = walk.paths(None, system.at("Links/ManagedBy")).await.first() {
        return walk.get(own).await?.text("FirmwareVersion");
    }
    let managers = walk.paths(None, root.at("Managers")).await;
    for path in managers.iter().take(MAX_MANAGERS) {
        if let Some(manager) = walk.get(path).await
            && (managers.len() == 1 || manager.is("ManagerType", "BMC"))
        {
            return manager.text("FirmwareVersion");
        }
    }
    None
}

/// The list can have a hundred members, so only the one that is called the BMC's is read.
async fn in_update_service(walk: &mut Walk<'_>, root: &Resource) -> Option<String> {
    let service = walk.get_linked(root.at("UpdateService")).await?;
    let paths = walk.paths(None, service.at("FirmwareInventory")).await;
    let own = paths.iter().find(|path| last_segment(path).eq_ignore_ascii_case("BMC"))?;
    walk.get(own).await?.text("Version")
}
