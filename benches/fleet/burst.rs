//! A rollout on the embedded store. No API server paces it, so it is the hardest case for the daemon's memory.

use std::{path::Path, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    lab::{Lab, POLL_TIME, rack},
    report::Figures,
    usage,
};

pub async fn measure(binary: &Path, hosts: usize) -> Figures {
    let lab = Lab::start(rack(hosts, 1).await, 1, &json!({})).await;
    lab.apply_leases(binary).await;
    let (began, daemon) = (Instant::now(), lab.daemon(binary));
    daemon.all_ready(hosts).await;
    let (seconds, cpu) = (began.elapsed().as_secs_f64(), usage::cpu_seconds(daemon.pid()));
    // Until every host has been polled once.
    sleep(POLL_TIME + Duration::from_secs(5)).await;
    let figures = vec![
        ("All Ready, s", format!("{seconds:.0}")),
        ("Daemon CPU, s", format!("{cpu:.0}")),
        ("Event streams", lab.count(|bmc| bmc.counts().open_streams).to_string()),
        ("Memory afterwards, MiB", format!("{:.0}", usage::resident_mebibytes(daemon.pid()))),
        ("Peak memory, MiB", format!("{:.0}", usage::peak_mebibytes(daemon.pid()))),
    ];
    daemon.stop().await;
    figures
}
