//! Reading hardware, from the simulator's own parts and from trees in the shapes of real firmware.

mod shapes;
mod trouble;

use std::collections::HashMap;

use super::*;
use crate::host::{Health, Inventory, PartKind};

/// Documents that are served in place of the simulator's.
#[derive(Clone)]
struct Tree(HashMap<String, Value>);

fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

impl Tree {
    fn new(patch: Value) -> Self {
        Self(HashMap::new()).with(SYSTEM, system(patch))
    }

    /// Merges into the document, if there is one already.
    fn with(mut self, path: &str, document: Value) -> Self {
        json_patch::merge(self.0.entry(path.into()).or_default(), &document);
        self
    }

    /// A collection, whose members are numbered from 0. A null member is a dead link.
    fn list(mut self, path: &str, members: Value) -> Self {
        let members = members.as_array().unwrap().iter().enumerate();
        let members: Vec<_> = members.map(|(number, member)| (format!("{path}/{number}"), member.clone())).collect();
        let links: Vec<_> = members.iter().map(|(path, _)| link(path)).collect();
        self.0.extend(members.into_iter().filter(|(_, member)| !member.is_null()));
        self.with(path, json!({"Members": links}))
    }

    /// A collection at `/{name}`, to which the system links by that name.
    fn parts(self, name: &str, members: Value) -> Self {
        let path = format!("/{name}");
        self.with(SYSTEM, json!({name: link(&path)})).list(&path, members)
    }

    fn chassis(self, document: Value) -> Self {
        self.with(SYSTEM, json!({"Links": {"Chassis": [link("/Chassis")]}})).with("/Chassis", document)
    }

    async fn read(self) -> Inventory {
        let rig = Rig::new().await.at(SYSTEM);
        rig.bmc.intercept(move |request| Some(Reply::new(200, self.0.get(request.resource())?.to_string())));
        rig.inventory().await
    }
}

impl Rig {
    async fn fitted(hardware: sim::Hardware) -> Self {
        let rig = Self::with(Options { power: Power::On, ..Options::default() }).await;
        rig.bmc.set_hardware(hardware);
        rig
    }

    async fn inventory(&self) -> Inventory {
        self.client.inventory(&self.host).await.unwrap()
    }
}

fn ids(inventory: &Inventory, kind: PartKind) -> Vec<&str> {
    inventory.parts.iter().filter(|part| part.kind == kind).map(|part| &*part.id).collect()
}

#[tokio::test]
async fn a_whole_server_is_read_over_one_session() {
    let rig = Rig::fitted(sim::Hardware::default().with_gpus(8).with_disks(1, 500)).await;
    let inventory = rig.inventory().await;
    let mut hardware = serde_json::to_value(&inventory.hardware).unwrap();
    assert_eq!(hardware["macs"].take().as_array().unwrap().len(), 2);
    let wanted = json!({
        "manufacturer": "Example Computers", "model": "EC-220", "serial": "SIM-0001",
        "sockets": 2, "cores": 64, "threads": 128, "cpuModel": "Example 32-Core Processor", "memoryGiB": 512,
        "disks": [{"bytes": 500, "serial": "SIM-0001-D0"}], "macs": null, "gpus": 8, "gpuModel": "Example G100",
        "bios": "2.4.1", "bmcFirmware": "1.8.0",
    });
    assert_eq!(hardware, wanted);
    assert_eq!((inventory.reading.health, inventory.faults.len()), (Some(Health::Ok), 0));
    until("the connection to close", || rig.bmc.counts().open_connections == 0).await;
    let counts = rig.bmc.counts();
    assert_eq!((counts.logins, counts.most_in_flight, counts.connections), (1, 1, 2));
}

#[tokio::test]
async fn a_failing_part_and_a_lost_one_are_named_and_a_blank_reading_loses_none() {
    let rig = Rig::fitted(sim::Hardware::default().blank_while_off()).await;
    let first = rig.inventory().await;
    let compared = |now: &Inventory| now.compare(Some(&first.hardware), &first.parts, &first.gaps);
    rig.bmc.set_power(Power::Off);
    assert_eq!(compared(&rig.inventory().await), compared(&first));

    rig.bmc.set_power(Power::On);
    rig.bmc.remove(sim::Part::Dimm(3));
    rig.bmc.fail(sim::Part::Disk(1));
    let now = rig.inventory().await;
    assert_eq!(compared(&now).lost.iter().map(ToString::to_string).collect::<Vec<_>>(), ["DIMM A3"]);
    assert_eq!(now.reading.health, Some(Health::Critical));
    assert_eq!(now.faults, ["Drive SIM-0001-D1 predicts a failure"]);
}

#[tokio::test]
async fn health_is_the_worst_that_the_system_shows() {
    let rig = Rig::new().await;
    for (patch, health) in [
        (json!({"Status": {"Health": "OK", "HealthRollup": "Critical"}}), Some(Health::Critical)),
        (json!({"Status": {"Health": "", "HealthRollUp": "warning"}}), Some(Health::Warning)),
        (
            json!({"Status": {"Health": "OK"}, "MemorySummary": {"Status": {"Health": "Warning"}}}),
            Some(Health::Warning),
        ),
        (json!({"Status": {"Health": "Unknown", "HealthRollup": 3}}), None),
        (json!({"Status": "Critical"}), None),
    ] {
        rig.serve(SYSTEM, &system(patch));
        assert_eq!(rig.read().await.unwrap().health, health);
    }
}
