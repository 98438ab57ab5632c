//! `EthernetInterfaces`: the network ports.

use super::walk::{Walk, last_segment};
use crate::{host::PartKind, redfish::schema::Resource};

pub async fn read(walk: &mut Walk<'_>, system: &Resource) {
    let list = system.first_of(&["EthernetInterfaces", "Oem/Hp/Links/EthernetInterfaces"]);
    let mut macs = Vec::new();
    for path in walk.paths(Some(PartKind::Nic), list).await {
        let Some(member) = walk.part(PartKind::Nic, path).await else { continue };
        let port = &member.resource;
        let leads_to_bmc = walk.path_in(port.at("Links/HostInterface")).is_some()
            || last_segment(&member.path).eq_ignore_ascii_case("ToManager");
        if leads_to_bmc || port.is("EthernetInterfaceType", "Virtual") {
            continue;
        }
        let address = |key: &str| mac(port.at(key).as_str()?);
        let (current, permanent) = (address("MACAddress").or(address("MacAddress")), address("PermanentMACAddress"));
        // A tenant can change the current address, but not the permanent one.
        let Some(id) = permanent.or(current.clone()) else {
            // The port is still there, and may be one whose address was known.
            walk.note_gap(Some(PartKind::Nic), &member.path, false);
            continue;
        };
        if !walk.found.has_part(PartKind::Nic, &id) && walk.found.add_part(PartKind::Nic, &id).is_some() {
            walk.found.judge(&format!("NIC {id}"), port.status().worst());
            let shown = current.unwrap_or(id);
            if !macs.contains(&shown) {
                macs.push(shown);
            }
        }
    }
    walk.found.hardware.macs = walk.found.knows(PartKind::Nic, !list.is_null()).then_some(macs);
}

/// In lower case, with colons. `None` for anything but a real Ethernet address.
fn mac(text: &str) -> Option<String> {
    let bytes: [u8; 6] = hex::decode(text.trim().replace([':', '-', '.'], "")).ok()?.try_into().ok()?;
    (bytes != [0; 6] && bytes != [0xff; 6]).then(|| bytes.map(|byte| format!("{byte:02x}")).join(":"))
}
