use super::*;

fn cpu() -> Value {
    json!({"ProcessorType": "CPU", "TotalCores": 8, "TotalThreads": 16})
}

#[tokio::test]
async fn only_cpus_count_as_processors() {
    let named = json!({"ProcessorType": "CPU", "TotalCores": "8", "Model": "Fast processor",
        "ProcessorId": {"EffectiveFamily": "0xb3", "VendorId": " Fast  9000  "}});
    let gpu = json!({"ProcessorType": "GPU", "TotalCores": 5000, "Links": {"PCIeDevice": link("/Card")}});
    let empty = json!({"ProcessorType": "CPU", "Status": {"State": "Absent"}});
    let tree = Tree::new(json!({"ProcessorSummary": {"Count": 4, "Model": "G1"}}))
        .parts("Processors", json!([gpu, {"ProcessorType": "FPGA"}, named, cpu(), empty]))
        .with("/Card", json!({"Name": "G1"}));
    let found = tree.read().await.hardware;
    assert_eq!((found.sockets, found.cores, found.gpus), (Some(2), Some(16), Some(1)));
    assert_eq!((found.cpu_model.as_deref(), found.gpu_model.as_deref()), (Some("Fast 9000"), Some("G1")));
}

#[tokio::test]
async fn dimms_are_read_across_pages_without_the_empty_slots() {
    let slot = json!({"DeviceLocator": "Slot", "CapacityMiB": 16384.0, "Status": {"State": "Disabled"}});
    let tree = Tree::new(json!({}))
        .parts("Memory", json!([slot, slot, {"Status": {"State": "Absent", "Health": "Critical"}}, {"CapacityMiB": 0}]))
        .with("/Memory", json!({"Members@odata.nextLink": "/Memory?$skip=4"}))
        .with("/Memory?$skip=4", json!({"Members": [link("/Memory/B7/")]}))
        .with("/Memory/B7", json!({"SizeMB": 8192}));
    let found = tree.read().await;
    assert_eq!(ids(&found, PartKind::Dimm), ["B7", "Slot", "Slot (2)"]);
    assert_eq!((found.hardware.memory_gib, found.faults.len(), found.gaps.len()), (Some(40), 0, 0));
}

#[tokio::test]
async fn each_disk_counts_once_whichever_lists_it_is_in() {
    let simple = Tree::new(json!({})).parts(
        "SimpleStorage",
        json!([{"Devices": [
            {"Name": "Bay 1", "CapacityBytes": 1024},
            {"Name": "USB", "Model": "Virtual Disk", "CapacityBytes": 2048},
            {"Name": "Backplane 1"},
            {"Name": "Bay 2", "Status": {"State": "Absent"}},
        ]}]),
    );
    assert_eq!(ids(&simple.clone().read().await, PartKind::Disk), ["Bay 1"]);

    let failed =
        json!({"Status": {"Health": "Critical"}, "PhysicalLocation": {"PartLocation": {"ServiceLabel": "Bay 9"}}});
    let in_blocks = |serial| json!({"SerialNumber": serial, "CapacityLogicalBlocks": 4, "BlockSizeBytes": 512});
    let tree = simple
        .parts("Storage", json!([{"Drives": [link("/S1"), link("/Failed"), link("/S1")]}]))
        .with("/S1", json!({"SerialNumber": "S1  ", "CapacityBytes": 1024}))
        .with("/Failed", failed)
        .with(SYSTEM, json!({"Oem": {"Hpe": {"Links": {"SmartStorage": link("/Smart")}}}}))
        .with("/Smart", json!({"Links": {"ArrayControllers": link("/Arrays")}}))
        .list("/Arrays", json!([{"Links": {"PhysicalDrives": link("/Physical")}}]))
        .list("/Physical", json!([in_blocks("S1"), in_blocks("S2")]));
    let found = tree.read().await;
    assert_eq!(ids(&found, PartKind::Disk), ["Bay 9", "S1", "S2"]);
    assert_eq!(found.faults, ["Drive Bay 9 is in a critical state"]);
    let sizes: Vec<_> = found.hardware.disks.unwrap().iter().map(|disk| disk.bytes).collect();
    assert_eq!(sizes, [None, Some(1024), Some(2048)]);
}

#[tokio::test]
async fn macs_have_one_spelling_and_a_nic_keeps_its_permanent_one() {
    let ports = json!([
        {"MACAddress": "02-00-00-00-00-AA", "Status": {"State": "Disabled"}},
        {"MACAddress": "02:00:00:00:00:aa"},
        {"MACAddress": "02:00:00:00:00:99", "PermanentMACAddress": "02:00:00:00:00:01"},
        {"MACAddress": "Not Available"},
        {"MACAddress": "00:00:00:00:00:00"},
        {"MACAddress": "02:00:00:00:00:02", "Links": {"HostInterface": link("/Manager")}},
    ]);
    let found = Tree::new(json!({})).parts("EthernetInterfaces", ports).read().await;
    assert_eq!(ids(&found, PartKind::Nic), ["02:00:00:00:00:01", "02:00:00:00:00:aa"]);
    assert_eq!(found.hardware.macs.unwrap(), ["02:00:00:00:00:99", "02:00:00:00:00:aa"]);
}

#[tokio::test]
async fn a_baseboard_adds_only_its_gpus_and_another_host_adds_nothing() {
    let tree = Tree::new(json!({}))
        .parts("Processors", json!([cpu()]))
        .with(SYSTEMS, json!({"Members": [link("/Other"), link(SYSTEM)]}))
        .with("/Other", json!({"Processors": link("/Chips")}))
        .list("/Chips", json!([cpu(), {"ProcessorType": "GPU"}, {"ProcessorType": "GPU"}]));
    let found = tree.clone().read().await.hardware;
    assert_eq!((found.cores, found.gpus), (Some(8), Some(2)));
    assert_eq!(tree.with("/Other", system(json!({}))).read().await.hardware.gpus, Some(0));
}

#[tokio::test]
async fn gpus_are_told_from_the_other_devices_of_a_chassis() {
    let card = |name: &str| json!({"Name": name, "PCIeFunctions": link(&format!("/{name}"))});
    let tree = Tree::new(json!({}))
        .chassis(json!({"PCIeDevices": link("/Cards")}))
        .list("/Cards", json!([card("Net"), card("Console"), card("G1")]))
        .list("/Net", json!([{"DeviceClass": "NetworkController"}]))
        .list("/Console", json!([{"DeviceClass": "DisplayController", "VendorId": "0x1A03"}]))
        .list("/G1", json!([{"DeviceClass": "DisplayController", "VendorId": "0x0000"}]));
    let found = tree.clone().read().await.hardware;
    assert_eq!((found.gpus, found.gpu_model.as_deref()), (Some(1), Some("G1")));

    let device = |name, place| json!({"DeviceType": "GPU", "Name": name, "Location": place});
    let devices = json!([device("G2", "Slot 4"), device("Tray", "GPU Baseboard"), device("GPU Switch", "Slot 5")]);
    let tree =
        tree.chassis(json!({"Oem": {"Hpe": {"Links": {"Devices": link("/Devices")}}}})).list("/Devices", devices);
    assert_eq!(ids(&tree.read().await, PartKind::Gpu), ["Slot 4"]);
}

#[tokio::test]
async fn the_firmware_is_found_without_a_link_to_the_manager() {
    let tree = Tree::new(json!({}))
        .with(ROOT, json!({"Systems": link(SYSTEMS), "UpdateService": link("/Update")}))
        .with("/Update", json!({"FirmwareInventory": link("/Images")}))
        .with("/Images", json!({"Members": [link("/Images/BIOS"), link("/Images/BMC")]}))
        .with("/Images/BMC", json!({"Version": "7.1"}));
    assert_eq!(tree.read().await.hardware.bmc_firmware.as_deref(), Some("7.1"));
}

#[tokio::test]
async fn bad_health_is_traced_to_a_condition_a_fan_or_a_subsystem() {
    let critical = json!({"Health": "Critical"});
    let lid = json!({"Dell": {"DellSystem": {"IntrusionRollupStatus": "Error", "FanRollupStatus": "OK"}}});
    let tree = Tree::new(json!({"Status": critical, "Oem": lid}));
    assert_eq!(tree.clone().read().await.faults, ["Subsystem Intrusion is in a critical state"]);

    let fans = json!({"Fans": [{"Name": "Fan 1"}, {"Name": "Fan 2", "Status": critical}]});
    let tree = tree.chassis(json!({"Thermal": link("/Thermal")})).with("/Thermal", fans);
    assert_eq!(tree.clone().read().await.faults, ["Fan 2 is in a critical state"]);

    let conditions =
        json!([{"Severity": "Critical", "Message": "A leak\nwas found."}, {"Severity": "OK", "Message": "Up"}]);
    let tree = tree.with(SYSTEM, json!({"Status": {"Conditions": conditions}}));
    assert_eq!(tree.read().await.faults, ["A leak was found"]);
}

#[tokio::test]
async fn a_critical_part_counts_where_no_rollup_would_show_it() {
    for (system, part, counts) in [
        (json!({"Health": "OK"}), "Critical", true),
        (json!({"Health": "OK"}), "Warning", false),
        (json!({"Health": "OK", "HealthRollup": "Warning"}), "Critical", false),
    ] {
        let dimms = json!([{"CapacityMiB": 1024, "Status": {"Health": part}}]);
        assert_eq!(Tree::new(json!({"Status": system})).parts("Memory", dimms).read().await.has_critical_part, counts);
    }
}

#[tokio::test]
async fn the_count_that_means_unknown_is_not_believed() {
    let tree = Tree::new(json!({})).parts("Processors", json!([{"ProcessorType": "CPU", "TotalCores": 65535}]));
    assert_eq!(tree.read().await.hardware.cores, None);
}
