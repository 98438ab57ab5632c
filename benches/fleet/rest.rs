//! A Ready fleet at rest: with event streams, without them, and with slow polls behind them.
//!
//! One rollout on the embedded store gives the state that every daemon then starts from. A store does no work at rest.

use std::time::Duration;

use hostleased::sim::bmc::{Certificate, Power};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Contender,
    lab::{Daemon, Lab, POLL_TIME, rack_with, until},
    report::{Figures, Table, spread},
    usage,
};

const DRIFTED_HOSTS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    Streams,
    NoStreams,
    /// With `power.drift_interval_with_events`, which only our binary is asked for
    SlowPolls,
}

pub async fn measure(contenders: &[Contender], hosts: usize, modes: &[Mode], slow: Duration, tickets: bool) -> Table {
    let certificate = Certificate::factory().unwrap();
    let certificate = if tickets { certificate.with_tickets().unwrap() } else { certificate };
    let lab = Lab::start(rack_with(certificate, hosts, 1).await, 1, &json!({})).await;
    // The older binary goes first, since the newer can read what it stores.
    lab.apply_leases(&contenders[0].binary).await;
    let daemon = lab.daemon_with(&contenders[0].binary, &json!({"bmc": {"events": false}}));
    daemon.all_ready(hosts).await;
    daemon.stop().await;

    let mut table = Table::default();
    for Contender { name, binary, is_ours } in contenders {
        for mode in modes.iter().filter(|mode| *is_ours || **mode != Mode::SlowPolls) {
            let (heading, settings, time): (_, Value, _) = match mode {
                Mode::Streams => ("streams", json!({}), POLL_TIME * 2),
                Mode::NoStreams => ("no streams", json!({"bmc": {"events": false}}), POLL_TIME * 2),
                Mode::SlowPolls => {
                    let interval = format!("{}s", slow.as_secs());
                    ("slow polls", json!({"power": {"drift_interval_with_events": interval}}), slow)
                }
            };
            let logins = || lab.count(|bmc| bmc.counts().logins);
            let (all_logins, daemon) = (logins() + hosts, lab.daemon_with(binary, &settings));
            until("every BMC to be read", async || {
                sleep(Duration::from_secs(1)).await;
                logins() >= all_logins
            })
            .await;
            // The first round of polls still has streams to open.
            sleep(POLL_TIME).await;
            let mut figures = at_rest(&lab, &daemon, time).await;
            figures.push(drift(&lab, hosts).await);
            daemon.all_ready(hosts).await;
            figures.push(("Peak memory, MiB", format!("{:.0}", usage::peak_mebibytes(daemon.pid()))));
            daemon.stop().await;
            table.add(format!("{name}, {hosts} hosts, {heading}"), figures);
        }
    }
    table
}

async fn at_rest(lab: &Lab, daemon: &Daemon, time: Duration) -> Figures {
    let sample = || {
        let [requests, resumed] = [lab.count(|bmc| bmc.counts().requests), lab.count(|bmc| bmc.counts().resumed)];
        [usage::cpu_seconds(daemon.pid()), requests as f64, resumed as f64]
    };
    let before = sample();
    sleep(time).await;
    let after = sample();
    let [cpu, polls, resumed] = std::array::from_fn(|kind| after[kind] - before[kind]);
    vec![
        ("Event streams", lab.count(|bmc| bmc.counts().open_streams).to_string()),
        ("Share of one core, %", format!("{:.1}", cpu / time.as_secs_f64() * 100.0)),
        (
            "Polls a second / share resumed, %",
            format!("{:.0} / {:.0}", polls / time.as_secs_f64(), resumed / polls * 100.0),
        ),
        ("CPU per poll, ms", format!("{:.2}", cpu * 1000.0 / polls)),
        ("Memory, MiB", format!("{:.0}", usage::resident_mebibytes(daemon.pid()))),
    ]
}

/// Switches hosts off behind the daemon's back, ten a second, and times the reset that answers each.
pub async fn drift(lab: &Lab, hosts: usize) -> (&'static str, String) {
    let mut drifted = Vec::new();
    for bmc in lab.bmcs[..hosts].iter().step_by(hosts.div_ceil(DRIFTED_HOSTS)) {
        drifted.push((bmc, bmc.resets().len(), Instant::now()));
        bmc.set_power(Power::Off);
        sleep(Duration::from_millis(100)).await;
    }
    until("the drift to be corrected", async || drifted.iter().all(|(bmc, ..)| bmc.power() == Power::On)).await;
    let waits = drifted.iter().map(|(bmc, earlier, at)| (bmc.resets()[*earlier].at - *at).as_secs_f64());
    let [median, _, most] = spread(waits.collect());
    ("From drift to reset, median / slowest, s", format!("{median:.1} / {most:.1}"))
}
