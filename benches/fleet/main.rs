//! The benchmark of docs/performance.md. Run it with scripts/benchmark, on Linux.
//!
//! This process is the simulated BMCs and AAP, and the stopwatch. The daemon, the API server and Ironic are others.

mod aap;
mod api;
mod burst;
mod chart;
mod churn;
mod floor;
mod history;
mod inventory;
mod ironic;
mod lab;
mod report;
mod rest;
mod rollout;
mod shards;
mod site;
mod usage;

#[allow(dead_code)]
#[path = "../../tests/e2e/support"]
mod support {
    pub mod cluster;
    pub mod process;
    pub mod tools;
}

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Rollout,
    /// A rollout of --rest-hosts on the embedded store, for its peak memory
    Burst,
    /// A Ready fleet in each of --modes
    Rest,
    /// Launches in flight, and rows served for running jobs
    Aap,
    /// Three shards that allocate
    Shards,
    Hung,
    Churn,
    Inventory,
    Usage,
    /// Only the CPU of a rollout, beside that of --other
    Compare,
    Ironic,
}

#[derive(Parser)]
struct Args {
    /// What to measure
    #[arg(value_enum, default_values = ["rollout", "burst", "rest", "aap", "shards", "hung", "churn", "inventory", "usage", "ironic"])]
    parts: Vec<Part>,
    /// The fleet sizes of the rollout
    #[arg(long, value_delimiter = ',', default_value = "100,1000,10000")]
    hosts: Vec<usize>,
    /// How often `compare`, and a rollout of up to 1,000 hosts, are run for their median and range
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// The fleet size of `rest` and `burst`
    #[arg(long, default_value = "10000")]
    rest_hosts: usize,
    /// The settings that `rest` tries
    #[arg(long, value_enum, value_delimiter = ',', default_value = "streams,no-streams,slow-polls")]
    modes: Vec<rest::Mode>,
    /// In `rest`, the BMCs cannot resume a TLS session
    #[arg(long)]
    no_tickets: bool,
    /// The hosts of each shard
    #[arg(long, default_value = "3000")]
    shard_hosts: usize,
    /// The length of `churn`. Each hour takes two minutes
    #[arg(long, default_value = "1")]
    churn_hours: u32,
    /// The fleet sizes of the race with Ironic. As released, it runs only the first
    #[arg(long, value_delimiter = ',', default_value = "100,300")]
    ironic_hosts: Vec<usize>,
    /// The fleet size of `inventory`
    #[arg(long, default_value = "10000")]
    free_hosts: usize,
    /// Its `inventory.interval`, and the interval of the slow polls in `rest`. Each is watched for that long
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// The leases in the history that `usage` reads
    #[arg(long, default_value = "100000")]
    past_leases: usize,
    /// The fleet size of `compare`
    #[arg(long, default_value = "1000")]
    compare_hosts: usize,
    /// A daemon to measure beside ours in `rollout`, `burst`, `rest`, `aap`, `churn` and `compare`, such as an earlier release
    #[arg(long, required_if_eq("parts", "compare"))]
    other: Option<PathBuf>,
    /// The daemon
    #[arg(long, default_value = env!("CARGO_BIN_EXE_hostleased"))]
    binary: PathBuf,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

pub struct Contender {
    name: &'static str,
    binary: PathBuf,
    is_ours: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    rustls::crypto::aws_lc_rs::default_provider().install_default().unwrap();
    println!("{}\n", usage::machine());

    let other = args.other.map(|binary| Contender { name: "The other", binary, is_ours: false });
    let ours = Contender { name: "Ours", binary: args.binary.clone(), is_ours: true };
    let (contenders, runs) = (Vec::from_iter(other.into_iter().chain([ours])), usize::from(args.runs));
    let mut bars = Vec::new();
    for part in &args.parts {
        let mut table = report::Table::default();
        match part {
            Part::Rollout => table = rollout::measure_sizes(&contenders, &args.hosts, runs, &mut bars).await,
            Part::Burst => {
                for Contender { name, binary, .. } in &contenders {
                    let hosts = args.rest_hosts;
                    table.add(format!("{name}, {hosts} hosts"), burst::measure(binary, hosts).await);
                }
            }
            Part::Rest => {
                table = rest::measure(&contenders, args.rest_hosts, &args.modes, args.interval, !args.no_tickets).await;
            }
            Part::Aap => {
                for Contender { name, binary, .. } in &contenders {
                    table.add(format!("{name}, {} jobs", aap::JOBS), aap::measure(binary).await);
                }
            }
            Part::Shards => table = shards::measure(&args.binary, args.shard_hosts).await,
            Part::Hung => table = rollout::measure_hung(&args.binary).await,
            Part::Churn => {
                for contender in &contenders {
                    churn::measure(contender, args.churn_hours, &mut table).await;
                }
            }
            Part::Inventory => table = inventory::measure(&args.binary, args.free_hosts, args.interval).await,
            Part::Usage => table = history::measure_usage(&args.binary, args.past_leases).await,
            Part::Compare => table = history::compare_rollouts(&contenders, args.compare_hosts, runs).await,
            Part::Ironic => table = ironic::race(&args.binary, &args.ironic_hosts, &mut bars).await,
        }
        println!("{table}");
    }
    if bars.is_empty() {
        return;
    }
    let file = support::tools::repository("target/performance.svg");
    std::fs::write(&file, chart::draw(&bars)).unwrap();
    eprintln!("The chart is in {}", file.display());
}
