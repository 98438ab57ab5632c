//! Standbys, clean stops, and an API server that goes away.

use hostleased::sim::{
    aap::{Moment, Verdict},
    bmc::Power,
};
use serde_json::json;
use tokio::sync::watch;

use crate::support::{
    cluster::eventually,
    leases::jobs,
    process::Signal,
    rig::{Rig, Store},
};

#[tokio::test]
async fn a_standby_takes_over_a_running_job() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    rig.configure(json!({"kubernetes": {"lease_duration": "5s"}}));
    rig.hold_jobs();
    let mut leader = rig.daemon();
    rig.create("a", 0, json!({})).await;
    let job = rig.aap.launched(0).await;
    rig.until_job("a", job.id).await;
    let standby = rig.daemon_in("standby");
    standby.becomes("Standby").await;

    leader.process.kill();
    standby.becomes("Leader").await;
    rig.aap.finish(job.id);
    assert_eq!(jobs(&rig.ready("a").await).len(), 1);
    assert_eq!((rig.launched().len(), rig.bmcs[0].reset_kinds()), (1, vec!["On".into()]));
}

#[tokio::test]
async fn sigterm_logs_out_and_hands_over_at_once() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    rig.configure(json!({"kubernetes": {"lease_duration": "1h"}}));
    let mut first = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.ready("a").await;
    assert_eq!(rig.bmcs[0].counts().open_sessions, 1);
    first.stop().await;
    assert_eq!(rig.bmcs[0].counts().open_sessions, 0);

    let _second = rig.daemon_in("second");
    rig.patch("a", rig.power(false)).await;
    rig.ready("a").await;
    assert_eq!((rig.launched().len(), rig.bmcs[0].power()), (1, Power::Off));
}

#[tokio::test]
async fn sigterm_in_the_middle_of_a_launch_loses_no_job() {
    let rig = Rig::start(Store::Embedded, 1).await;
    let (release, released) = watch::channel(false);
    rig.aap.on_launch(move |moment| {
        let mut released = released.clone();
        async move {
            released.wait_for(|released| *released || moment == Moment::Before).await.unwrap();
            Verdict::Proceed
        }
    });
    let mut daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    let job = rig.aap.launched(0).await;
    daemon.process.signal(Signal::TERM);
    release.send_replace(true);
    assert_eq!(daemon.exit_code().await, Some(0));

    let _daemon = rig.daemon();
    assert_eq!(jobs(&rig.ready("a").await)[0]["jobID"], job.id.to_string());
    assert_eq!(rig.launched().len(), 1);
}

#[tokio::test]
async fn the_daemon_waits_for_the_api_server_and_rides_out_its_absence() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    rig.configure(json!({"kubernetes": {"lease_duration": "5s"}}));
    let proxy = rig.proxy().await;
    proxy.set_down(true);
    let daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    daemon.logged("cannot reach the API server").await;
    proxy.set_down(false);
    rig.ready("a").await;

    proxy.set_down(true);
    rig.patch("a", rig.power(false)).await;
    daemon.becomes("Connecting").await;
    assert_eq!(rig.bmcs[0].power(), Power::On);
    proxy.set_down(false);
    rig.ready("a").await;
    assert_eq!((rig.launched().len(), rig.bmcs[0].power()), (1, Power::Off));
}

#[tokio::test]
async fn a_leader_that_cannot_watch_is_not_ready_until_it_can() {
    let mut rig = Rig::start(Store::HostLease, 0).await;
    // So that it leads throughout.
    rig.configure(json!({"kubernetes": {"lease_duration": "1h"}}));
    let proxy = rig.proxy().await;
    let daemon = rig.daemon();
    // An empty reply with 200 is a watch that ends at once.
    for refusal in [("/hostleases", 403), ("watch=true", 200)] {
        daemon.becomes("Leader").await;
        proxy.refuse(Some(refusal));
        proxy.set_down(true);
        daemon.becomes("Connecting").await;
        proxy.set_down(false);
        let refused = proxy.refused();
        eventually("more tries", async || (proxy.refused() >= refused + 2).then_some(())).await;
        assert_eq!(daemon.page("/readyz").await.unwrap(), "Connecting\n");
        assert!(daemon.page("/metrics").await.unwrap().contains("hostleased_store_connected 0"));
        proxy.refuse(None);
    }
    daemon.becomes("Leader").await;
}

#[tokio::test]
async fn shards_lead_side_by_side_each_over_its_own_hosts() {
    let mut rig = Rig::start(Store::HostLease, 2).await;
    let mut daemons = Vec::new();
    for (host, name) in ["a", "b"].into_iter().enumerate() {
        rig.create(name, host, json!({})).await;
        rig.configure(
            json!({"shard": name, "hosts": [{"id": format!("node-{host}"), "address": rig.bmcs[host].url()}]}),
        );
        daemons.push(rig.daemon_in(name));
        rig.ready(name).await;
    }
    rig.bmcs[0].set_power(Power::Off);
    eventually("the first shard to correct a drift", async || (rig.bmcs[0].boots() == 2).then_some(())).await;
    assert_eq!(rig.launched().len(), 2);
    assert!(daemons.iter().all(|daemon| !daemon.log().contains("UnknownHost")));
}

#[tokio::test]
async fn a_second_daemon_on_one_state_folder_is_refused() {
    let rig = Rig::start(Store::Embedded, 0).await;
    let first = rig.daemon();
    first.becomes("Leader").await;
    let mut second = rig.daemon();
    assert!(second.exit_code().await.is_some_and(|code| code != 0));
    assert!(second.log().contains("another hostleased is already running"));
}
