//! A fleet from new leases to `Ready`, then at rest, through a drift and through a restart.

use std::{cell::RefCell, path::Path, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Contender,
    api::{Watch, host_name},
    chart::Bar,
    floor,
    lab::{Daemon, JOB_TIME, POLL_TIME, POWER_TIME, until},
    report::{Figures, Table, spread, summary, take_turns},
    rest::drift,
    site::Site,
    usage,
};

const WORK: f64 = JOB_TIME.as_secs_f64() + POWER_TIME.as_secs_f64();
/// A larger fleet is run only once.
const LARGEST_REPEATED: usize = 1000;
const HUNG_FLEET: usize = 1000;

pub struct Rollout {
    pub daemon: Daemon,
    watch: Watch,
    began: Instant,
    /// Of the API server and etcd, before the daemon started.
    pub server_cpu_before: f64,
}

impl Rollout {
    /// The clock starts with the daemon, when all the leases exist.
    pub async fn start(site: &Site, binary: &Path, leases: usize, template: &str) -> Self {
        site.api.create_all(leases, template).await;
        let watch = site.api.watch().await;
        Self { server_cpu_before: site.server_cpu_seconds(), began: Instant::now(), daemon: site.daemon(binary), watch }
    }

    /// The seconds until each of these leases was `Ready`.
    pub async fn ready(&self, indices: impl Iterator<Item = usize>) -> Vec<f64> {
        let mut times = Vec::new();
        for name in indices.map(host_name) {
            let ready = || self.watch.seen().leases.get(&name)?.first_ready;
            until("every lease to be Ready", async || ready().is_some()).await;
            times.extend(ready().map(|time| (time - self.began).as_secs_f64()));
        }
        times
    }

    /// Creates one more lease, then flips its power every few seconds, and times each first status.
    async fn interrupt(&self, site: &Site, name: &str, waits: &RefCell<Vec<f64>>) {
        until("the rollout to begin", async || self.watch.seen().writes > 0).await;
        for generation in 1.. {
            let began = Instant::now();
            if generation == 1 {
                site.api.create(name, "noop").await;
            } else {
                site.api.set_power(name, generation % 2 == 1).await;
            }
            let answered = async || self.watch.seen().leases.get(name).is_some_and(|seen| seen.observed == generation);
            until("the urgent lease's status", answered).await;
            waits.borrow_mut().push(began.elapsed().as_secs_f64());
            sleep(Duration::from_secs(10)).await;
        }
    }
}

pub async fn measure_sizes(contenders: &[Contender], sizes: &[usize], runs: usize, bars: &mut Vec<Bar>) -> Table {
    let mut table = Table::default();
    for &hosts in sizes {
        let runs = if hosts <= LARGEST_REPEATED { runs } else { 1 };
        let results = take_turns(contenders, runs, async |binary| measure(binary, hosts).await).await;
        for (contender, results) in contenders.iter().zip(results) {
            let (figures, times): (Vec<_>, Vec<_>) = results.into_iter().unzip();
            table.add(format!("{}, {hosts} hosts", contender.name), summary(&figures));
            if contender.is_ours {
                let bar = |(side, label): (usize, &'static str)| {
                    let [seconds, ..] = spread(times.iter().map(|time| time[side]).collect());
                    Bar { panel: format!("{hosts} leases to Ready"), label, seconds }
                };
                bars.extend([(0, "hostleased"), (1, "the floor + 7 s of work")].map(bar));
            }
        }
    }
    table
}

/// Also returns the seconds until all were Ready, and the floor with the work.
async fn measure(binary: &Path, hosts: usize) -> (Figures, [f64; 2]) {
    // The host after the last is for the urgent lease.
    let site = Site::start(hosts + 1, 1, json!({})).await;
    let rollout = Rollout::start(&site, binary, hosts, "linux").await;
    let (mut figures, seconds) = converge(&site, &rollout, hosts).await;
    rollout.daemon.drained().await;
    let server_cpu = site.server_cpu_seconds() - rollout.server_cpu_before;
    figures.push(("API server and etcd CPU with all Events and history, s", format!("{server_cpu:.1}")));
    figures.extend(rest(&site, &rollout).await);
    figures.push(drift(&site, hosts).await);
    rollout.daemon.drained().await;
    figures.push(("Peak memory, MiB", format!("{:.0}", usage::peak_mebibytes(rollout.daemon.pid()))));

    let Rollout { daemon, watch, .. } = rollout;
    daemon.stop().await;
    figures.extend(restart(&site, binary, &watch).await);
    // A large fleet's floor takes minutes more.
    eprintln!("{}, before the floor: {figures:?}", binary.display());
    let versions = std::mem::take(&mut watch.seen().sample);
    let (floor, floor_cpu) = floor::measure(&site, hosts, &versions).await;
    figures.splice(
        1..1,
        [
            ("The floor / its API server and etcd CPU, s", format!("{floor:.1} / {floor_cpu:.0}")),
            ("All Ready ÷ (the floor + 7 s of work)", format!("{:.2}", seconds / (floor + WORK))),
        ],
    );
    (figures, [seconds, floor + WORK])
}

async fn converge(site: &Site, rollout: &Rollout, hosts: usize) -> (Figures, f64) {
    let (urgent, waits) = (host_name(hosts), RefCell::default());
    let times = tokio::select! {
        times = rollout.ready(0..hosts) => times,
        () = rollout.interrupt(site, &urgent, &waits) => unreachable!("it goes on for ever"),
    };
    let (cpu, server_cpu) =
        (usage::cpu_seconds(rollout.daemon.pid()), site.server_cpu_seconds() - rollout.server_cpu_before);
    let ([median, p99, all], [.., longest_wait]) = (spread(times), spread(waits.take()));
    let writes = rollout.watch.seen().leases.iter().filter(|(name, _)| **name != urgent).map(|(_, it)| it.writes).sum();
    assert!(site.aap.jobs().len() == hosts && site.bmcs[..hosts].iter().all(|bmc| bmc.reset_kinds() == ["On"]));
    let each = |count: usize| count as f64 / hosts as f64;
    let figures = vec![
        ("All Ready, s", format!("{all:.1}")),
        ("Delay per lease beyond its work, median / p99, s", format!("{:.1} / {:.1}", median - WORK, p99 - WORK)),
        ("First status of an urgent change, slowest, s", format!("{longest_wait:.2}")),
        ("Daemon CPU per lease, ms", format!("{:.1}", cpu * 1000.0 / hosts as f64)),
        ("API server and etcd CPU, s", format!("{server_cpu:.0}")),
        ("Writes per lease", format!("{:.1}", each(writes))),
        ("AAP reads per lease", format!("{:.2}", each(site.aap.counts().reads as usize))),
        ("BMC requests per lease", format!("{:.1}", each(site.count(|bmc| bmc.counts().requests)))),
    ];
    (figures, all)
}

async fn rest(site: &Site, rollout: &Rollout) -> Figures {
    let sample = || (usage::cpu_seconds(rollout.daemon.pid()), rollout.watch.seen().writes, site.aap.counts().reads);
    let before = sample();
    sleep(POLL_TIME).await;
    let after = sample();
    vec![
        ("At rest: share of one core, %", format!("{:.1}", (after.0 - before.0) / POLL_TIME.as_secs_f64() * 100.0)),
        ("At rest: writes / AAP reads", format!("{} / {}", after.1 - before.1, after.2 - before.2)),
    ]
}

async fn restart(site: &Site, binary: &Path, watch: &Watch) -> Figures {
    let deeds = || [watch.seen().writes, site.aap.jobs().len(), site.count(|bmc| bmc.resets().len())];
    let logins = || site.count(|bmc| bmc.counts().logins);
    let (before, all_logins, began) = (deeds(), logins() + site.bmcs.len(), Instant::now());
    let (daemon, mut busiest) = (site.daemon(binary), 0);
    until("every BMC to be read again", async || {
        let earlier = logins();
        sleep(Duration::from_secs(1)).await;
        busiest = busiest.max(logins() - earlier);
        logins() >= all_logins
    })
    .await;
    let took = began.elapsed().as_secs_f64();
    daemon.drained().await;
    daemon.stop().await;
    let [writes, jobs, resets] = std::array::from_fn(|kind| deeds()[kind] - before[kind]);
    vec![
        ("Restart: writes / jobs / resets", format!("{writes} / {jobs} / {resets}")),
        ("Restart: all BMCs read, s / most in one second", format!("{took:.0} / {busiest}")),
    ]
}

/// The same four fifths of a fleet, with the other fifth sound and with it hung.
pub async fn measure_hung(binary: &Path) -> Table {
    let mut table = Table::default();
    for (heading, hung) in [("No BMC hung", false), ("A fifth hung", true)] {
        let site = Site::start(HUNG_FLEET, 1, json!({})).await;
        site.bmcs.iter().step_by(5).for_each(|bmc| bmc.set_hung(hung));
        let rollout = Rollout::start(&site, binary, HUNG_FLEET, "linux").await;
        let [median, p99, _] = spread(rollout.ready((0..HUNG_FLEET).filter(|index| index % 5 != 0)).await);
        table.add(
            heading.into(),
            vec![("The other 800 leases Ready, median / p99, s", format!("{median:.1} / {p99:.1}"))],
        );
    }
    table
}
