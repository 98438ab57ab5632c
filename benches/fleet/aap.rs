//! The load on AAP: launches that it has to handle at once, and rows that it serves while jobs only run.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hostleased::sim::aap::{Moment, Verdict};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    lab::{Lab, rack, until},
    report::{Figures, spread},
};

pub const JOBS: usize = 100;
const LAUNCH_TIME: Duration = Duration::from_millis(500);
/// Two rounds of 30 default polls, in each of which a purged job must be noticed.
const RUNNING_TIME: Duration = Duration::from_secs(120);
const FINISHED_JOBS: usize = 10;

pub async fn measure(binary: &Path) -> Figures {
    let lab = Lab::start(rack(JOBS, 1).await, 1, &json!({})).await;
    lab.aap.configure(|options| options.job_duration = Some(Duration::from_hours(1)));
    let (in_flight, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let noted = most.clone();
    lab.aap.on_launch(move |moment| {
        let (in_flight, most) = (in_flight.clone(), noted.clone());
        async move {
            if moment == Moment::Before {
                most.fetch_max(in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
                sleep(LAUNCH_TIME).await;
                in_flight.fetch_sub(1, Relaxed);
            }
            Verdict::Proceed
        }
    });
    lab.apply_leases(binary).await;
    let daemon = lab.daemon(binary);
    let launching = until("every launch", async || lab.aap.jobs().len() == JOBS).await;
    daemon.drained().await;

    let before = (lab.aap.job_rows(), lab.aap.counts().reads);
    sleep(RUNNING_TIME).await;
    let (rows, reads) = (lab.aap.job_rows() - before.0, lab.aap.counts().reads - before.1);

    let mut waits = Vec::new();
    for (index, job) in lab.aap.jobs().iter().take(FINISHED_JOBS).enumerate() {
        // Each job ends at another point between two polls.
        sleep(Duration::from_millis(200) * index as u32).await;
        lab.aap.finish(job.id);
        waits.push(until("the reset", async || lab.count(|bmc| bmc.resets().len()) > index).await);
    }
    daemon.stop().await;
    let ([median, _, slowest], minutes) = (spread(waits), RUNNING_TIME.as_secs_f64() / 60.0);
    vec![
        ("Most launches in flight", most.load(Relaxed).to_string()),
        ("All launched, s", format!("{launching:.1}")),
        (
            "Rows / requests a minute while the jobs run",
            format!("{:.0} / {:.0}", rows as f64 / minutes, reads as f64 / minutes),
        ),
        ("From a job's end to the reset, median / slowest, s", format!("{median:.1} / {slowest:.1}")),
    ]
}
