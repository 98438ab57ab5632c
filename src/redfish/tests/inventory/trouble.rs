use futures::future::join_all;

use super::*;

const DIMM: &str = "/redfish/v1/Systems/1/Memory/A1";

fn small() -> sim::Hardware {
    sim::Hardware::default().with_dimms(4, 32)
}

#[tokio::test]
async fn a_bad_member_costs_only_itself() {
    let rig = Rig::fitted(small()).await;
    let first = rig.inventory().await;
    let replies: [fn() -> Reply; 9] = [
        || Reply::error(404, "Base.1.12.ResourceMissingAtURI"),
        || Reply::error(403, "Oem.1.0.NoLicence"),
        || Reply::error(401, "Base.1.12.NoValidSession"),
        || Reply::error(503, "Oem.1.0.NotNow"),
        || Reply::error(200, "Base.1.12.InternalError"),
        || Reply::new(200, "<html>"),
        || Reply::new(200, json!({"Name": "x".repeat(1 << 19)}).to_string()),
        || Reply::new(307, "").header("Location", DIMM),
        Reply::hang_up,
    ];
    for reply in replies {
        rig.answer(DIMM, reply);
        let now = rig.inventory().await;
        assert_eq!((ids(&now, PartKind::Dimm), &now.hardware), (vec!["A0", "A2", "A3"], &first.hardware));
        assert_eq!(now.compare(Some(&first.hardware), &first.parts, &first.gaps).parts, first.parts);
    }
    assert_eq!((rig.bmc.counts().logins, rig.bmc.counts().rejected_logins), (1, 0));
}

#[tokio::test]
async fn nonsense_is_unknown() {
    let huge = json!({"SerialNumber": "S1", "CapacityLogicalBlocks": 1_u64 << 59, "BlockSizeBytes": 4096});
    let tree =
        Tree::new(json!({"Model": format!("\u{1b}[2J{}", "é".repeat(999)), "EthernetInterfaces": link("/None")}))
            .parts("Processors", json!([{"ProcessorType": "CPU", "TotalCores": u64::MAX, "TotalThreads": -1}]))
            .parts("Memory", json!([{"CapacityMiB": "lots", "Status": []}, {"CapacityMiB": 1e300}]))
            .parts("Storage", json!([{"Drives": [link("/Huge"), 7]}, null]))
            .with("/Huge", huge);
    let Inventory { hardware: found, faults, .. } = tree.read().await;
    assert_eq!((found.sockets, found.cores, found.threads, found.memory_gib), (Some(1), None, None, None));
    assert_eq!((found.macs, found.disks.unwrap()[0].bytes, faults.len()), (None, None, 0));
    assert!(found.model.is_some_and(|model| model.len() <= 128 && !model.contains('\u{1b}')));
}

#[tokio::test]
async fn a_list_that_loops_leaves_the_bmc_or_is_too_long_is_not_whole() {
    let elsewhere = sim::Bmc::start(Options::default()).await.unwrap();
    let tree = Tree::new(json!({"Storage": link(&format!("{}/Storage", elsewhere.url()))}))
        .parts("Memory", json!([{"CapacityMiB": 1024}]))
        .with("/Memory", json!({"Members@odata.nextLink": "/Memory"}))
        .parts("EthernetInterfaces", vec![Value::Null; 300].into());
    let found = tree.read().await;
    let gaps: Vec<_> = found.gaps.iter().map(|gap| (gap.kind, gap.is_list)).collect();
    assert_eq!((gaps, found.incomplete), (vec![(PartKind::Dimm, true), (PartKind::Disk, true)], vec![PartKind::Nic]));
    assert_eq!((found.hardware.memory_gib, elsewhere.counts().connections), (Some(1), 0));
}

#[tokio::test]
async fn a_session_that_ends_on_the_way_is_renewed() {
    let rig = Rig::fitted(small()).await;
    let first = rig.inventory().await;
    let ended = Mutex::new(None);
    rig.bmc.intercept(move |request| {
        let (token, mut ended) = (request.header("X-Auth-Token")?, ended.lock().unwrap());
        if request.resource() == DIMM {
            ended.get_or_insert_with(|| token.to_owned());
        }
        (ended.as_deref() == Some(token) && request.method == "GET").then(|| Reply::new(401, ""))
    });
    assert_eq!(rig.inventory().await, first);
    assert_eq!((rig.bmc.counts().logins, rig.bmc.counts().open_sessions), (2, 1));
}

#[tokio::test]
async fn a_bmc_that_fails_on_the_way_gives_no_reading() {
    let rig = Rig::fitted(small()).await;
    let refused = Arc::new(AtomicUsize::new(0));
    let counted = refused.clone();
    rig.bmc.intercept(move |request| {
        let has_failed = request.resource() == DIMM || counted.load(Ordering::Relaxed) > 0;
        counted.fetch_add(has_failed.into(), Ordering::Relaxed);
        has_failed.then(|| Reply::new(503, ""))
    });
    assert_fault(&rig.client.inventory(&rig.host).await.unwrap_err(), Reason::BmcUnreachable, "busy");
    assert_eq!(refused.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn other_calls_wait_only_for_the_request_in_flight_and_a_changed_power_voids_the_walk() {
    let rig = Rig::fitted(sim::Hardware::default()).await;
    let walks = join_all((0..3).map(|_| rig.client.inventory(&rig.host)));
    let others = async {
        until("the walks", || rig.bmc.counts().requests > 20).await;
        let calls = async { tokio::join!(rig.client.reset(&rig.host, ResetKind::ForceOff, permitted()), rig.read()) };
        rig.requests(calls).await
    };
    let (inventories, requests) = tokio::join!(walks, others);
    let read = requests.iter().position(|request| *request == format!("GET {SYSTEM}")).unwrap();
    assert!(read <= 2 && requests[..read].contains(&format!("POST {RESET}")), "{requests:?}");
    assert!(inventories.into_iter().all(|inventory| inventory.unwrap().incomplete == PartKind::ALL));
    assert_eq!(rig.bmc.counts().most_in_flight, 1);
}

#[tokio::test]
async fn a_dead_list_of_devices_excuses_only_gpus_that_came_from_it() {
    let lost = async |before: Tree, now: Tree| {
        let known = before.read().await.compare(None, &[], &[]);
        now.read().await.compare(Some(&known.hardware), &known.parts, &known.gaps).lost.len()
    };
    let dead = Tree::new(json!({})).chassis(json!({"PCIeDevices": link("/Cards")}));
    assert_eq!(lost(dead.clone().parts("Processors", json!([{"ProcessorType": "GPU"}])), dead.clone()).await, 1);
    let alive = (dead.clone().list("/Cards", json!([{"PCIeFunctions": link("/Functions")}])))
        .list("/Functions", json!([{"DeviceClass": "DisplayController"}]));
    assert_eq!(lost(alive.clone(), dead).await, 0);
    assert_eq!(lost(alive.clone(), alive.list("/Cards", json!([]))).await, 1);
}

#[tokio::test]
async fn after_a_slow_request_the_walk_stands_back_for_a_reset() {
    let rig = Arc::new(Rig::fitted(small()).await);
    let (weak, held) = (Arc::downgrade(&rig), Arc::new(AtomicUsize::new(usize::MAX)));
    let to_hold = held.clone();
    rig.bmc.intercept(move |request| {
        let rig = weak.upgrade().filter(|_| request.resource() == DIMM)?;
        to_hold.store(rig.bmc.counts().requests + 1, Ordering::Relaxed);
        rig.bmc.set_hung(true);
        None
    });
    let lease = async {
        until("a request to hang", || rig.bmc.counts().requests == held.load(Ordering::Relaxed)).await;
        let (reading, ()) = tokio::join!(rig.read(), async {
            skip(PATIENCE / 2).await;
            rig.bmc.set_hung(false);
        });
        reading.unwrap();
        rig.client.reset(&rig.host, ResetKind::ForceOff, permitted()).await
    };
    tokio::select! {
        _ = rig.inventory() => unreachable!("it stands back"),
        delivery = lease => assert_eq!(delivery, Delivery::Accepted(())),
    }
    assert_eq!(rig.bmc.counts().requests, held.load(Ordering::Relaxed) + 2);
}
