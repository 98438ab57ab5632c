//! Hours in which leases are made, switched and deleted without a pause, with every timer thirty times as fast.

use std::{cell::Cell, time::Duration};

use futures::future::join_all;
use hostleased::sim::bmc::Power;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Contender,
    api::{Watch, host_name},
    lab::until,
    report::Table,
    site::Site,
    usage,
};

const HOSTS: usize = 100;
const SPEED: u32 = 30;
const EVENTS: &str = r#"hostleased_queue_depth{queue="events"}"#;
const DROPPED: &str = "hostleased_events_dropped_total";
const QUARTER: Duration = Duration::from_secs(15 * 60 / SPEED as u64);

pub async fn measure(Contender { name, binary, .. }: &Contender, hours: u32, table: &mut Table) {
    let timers = json!({
        "aap": {"poll_interval": "67ms"},
        "power": {"drift_interval": "1s"},
        "retry": {"initial": "33ms", "max": "2s", "stalled": "30s"},
    });
    let site = Site::start(HOSTS, SPEED, timers).await;
    let (watch, daemon) = (site.api.watch().await, site.daemon(binary));
    let lives = Cell::new(0);
    let churning = join_all((0..HOSTS).map(async |host| {
        loop {
            live(&site, &watch, host).await;
            lives.set(lives.get() + 1);
        }
    }));
    let sampling = async {
        for quarter in 1..=4 * hours {
            let (end, mut files, mut sessions) = (Instant::now() + QUARTER, 0, 0);
            while Instant::now() < end {
                files = files.max(usage::open_files(daemon.pid()));
                sessions = sessions.max(site.count(|bmc| bmc.counts().open_sessions));
                sleep(Duration::from_millis(250)).await;
            }
            let figures = vec![
                ("Leases made and deleted so far", lives.get().to_string()),
                ("Memory, MiB", format!("{:.1}", usage::resident_mebibytes(daemon.pid()))),
                (
                    "Events waiting / dropped so far",
                    format!("{} / {}", daemon.metric(EVENTS).await, daemon.metric(DROPPED).await),
                ),
                ("Most open files / BMC sessions", format!("{files} / {sessions}")),
            ];
            table.add(format!("{name}, {} min", quarter * 15), figures);
        }
    };
    tokio::select! {
        _ = churning => {}
        () = sampling => {}
    }
}

async fn live(site: &Site, watch: &Watch, host: usize) {
    let name = host_name(host);
    let ready_for = async |generation: i64| {
        let ready = async || watch.seen().leases.get(&name).is_some_and(|it| it.is_ready && it.observed == generation);
        until("a lease to be Ready", ready).await;
    };
    site.api.create(&name, "linux").await;
    ready_for(1).await;
    site.bmcs[host].set_power(Power::Off);
    until("the drift to be corrected", async || site.bmcs[host].power() == Power::On).await;
    site.api.set_power(&name, false).await;
    ready_for(2).await;
    site.api.call(Method::DELETE, &format!("{}/{name}", site.api.leases()), &Value::Null).await;
    until("a lease to go", async || !watch.seen().leases.contains_key(&name)).await;
}
