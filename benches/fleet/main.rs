//! The benchmark of docs/performance.md. Run it with scripts/benchmark, on Linux.
//!
//! This process is the simulated BMCs and AAP, and the stopwatch. The daemon, the API server and Ironic are others.

mod api;
mod chart;
mod churn;
mod floor;
mod history;
mod inventory;
mod ironic;
mod report;
mod rollout;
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
    Hung,
    Churn,
    Inventory,
    Usage,
    /// The rollout with the binary of --other, and then with ours
    Compare,
    Ironic,
}

#[derive(Parser)]
struct Args {
    /// What to measure
    #[arg(value_enum, default_values = ["rollout", "hung", "churn", "inventory", "usage", "ironic"])]
    parts: Vec<Part>,
    /// The fleet sizes of the rollout
    #[arg(long, value_delimiter = ',', default_value = "100,1000,10000")]
    hosts: Vec<usize>,
    /// The fleet sizes of the race with Ironic. As released, it runs only the first
    #[arg(long, value_delimiter = ',', default_value = "100,300")]
    ironic_hosts: Vec<usize>,
    /// The fleet size of `inventory`
    #[arg(long, default_value = "10000")]
    free_hosts: usize,
    /// Its `inventory.interval`, which is also how long it is watched at rest
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// The leases in the history that `usage` reads
    #[arg(long, default_value = "100000")]
    past_leases: usize,
    /// The fleet size of `compare`
    #[arg(long, default_value = "1000")]
    compare_hosts: usize,
    /// The daemon that `compare` measures beside ours, such as an earlier release
    #[arg(long, required_if_eq("parts", "compare"))]
    other: Option<PathBuf>,
    /// The daemon
    #[arg(long, default_value = env!("CARGO_BIN_EXE_hostleased"))]
    binary: PathBuf,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    rustls::crypto::aws_lc_rs::default_provider().install_default().unwrap();
    println!("{}\n", usage::machine());

    let mut bars = Vec::new();
    for part in &args.parts {
        let table = match part {
            Part::Rollout => rollout::measure_sizes(&args.binary, &args.hosts, &mut bars).await,
            Part::Hung => rollout::measure_hung(&args.binary).await,
            Part::Churn => churn::measure(&args.binary).await,
            Part::Inventory => inventory::measure(&args.binary, args.free_hosts, args.interval).await,
            Part::Usage => history::measure_usage(&args.binary, args.past_leases).await,
            Part::Compare => {
                history::compare_rollouts(&args.binary, args.other.as_ref().expect("--other"), args.compare_hosts).await
            }
            Part::Ironic => ironic::race(&args.binary, &args.ironic_hosts, &mut bars).await,
        };
        println!("{table}");
    }
    let file = support::tools::repository("target/performance.svg");
    std::fs::write(&file, chart::draw(&bars)).unwrap();
    eprintln!("The chart is in {}", file.display());
}
