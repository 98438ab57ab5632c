//! `plan`: the real `decide` with the real read-only checks, and writes that stay in memory.

use std::{process::ExitCode, sync::Arc};

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::{
    ConfigArg,
    output::{self, Table, Tone},
};
use crate::{
    aap::{self, Aap},
    config::Policy,
    fault::Fault,
    host::Reading,
    lease::{Edit, Lease},
    plan::{self, Action, Claim, Ledger, Observation, Observations, Situation, Tenure, Turn, Wants, Write},
    redfish::{self, Bmcs},
    retry, store,
};

const SIDE_BY_SIDE: usize = 256;
/// Several times what the longest way to an action takes.
const MOST_STEPS: usize = 64;

/// Name the first launch, cancel or reset that `run` would make for each lease
///
/// It reads the store, the BMCs and AAP, and changes nothing.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased plan
  hostleased plan | grep -v nothing")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
}

/// What every preview reads.
struct World<'a> {
    policy: &'a Policy,
    bmcs: redfish::Client,
    aap: Option<aap::Client>,
    guard_tripped: bool,
}

struct Preview {
    lease: Lease,
    tenure: Tenure,
    seen: Observations,
    /// The clock stands still, so that no reading grows old.
    now: Timestamp,
    reading: Option<Result<Reading, Fault>>,
    action: Option<Action>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    let store = store::open(&config).await?;
    let snapshot = store.list().await.context("cannot list the leases")?;
    let aap = config.aap.as_ref().map(aap::Client::new).transpose().map_err(|fault| anyhow::anyhow!("{fault}"))?;
    let bmcs = redfish::Client::new(config.policy.retry);
    bmcs.reconfigure(&config.hosts, config.policy.retry).await;
    let world = World { policy: &config.policy, bmcs, aap, guard_tripped: snapshot.guard.tripped };

    let mut ledger = Ledger::new(config.policy.clone(), config.hosts.clone(), store.kind(), store.namespaces());
    snapshot.leases.into_iter().for_each(|lease| ledger.put_lease(Arc::new(lease)));
    snapshot.records.into_iter().for_each(|record| ledger.put_record(record));
    let keys = ledger.take_changed();
    let leases = keys.iter().filter_map(|key| ledger.lease(key)).map(|lease| (lease, ledger.tenure(lease)));
    let (ours, others): (Vec<_>, Vec<_>) =
        leases.partition(|(lease, tenure)| plan::is_managed(lease, tenure, world.policy));

    let progress = output::progress("Checking", ours.len());
    let previews = stream::iter(ours).map(|(lease, tenure)| Preview::new(lease, tenure).run(&world));
    let mut previews: Vec<_> = previews.buffer_unordered(SIDE_BY_SIDE).inspect(|_| progress.inc(1)).collect().await;
    drop(progress);
    previews.sort_by(|a, b| a.lease.key.cmp(&b.lease.key));

    let mut table = Table::new(&["LEASE", "HOST", "FIRST ACTION", "WHY"]);
    previews.iter().for_each(|preview| table.row(preview.row()));
    if !previews.is_empty() {
        output::print(format_args!("{table}\n"))?;
    }
    output::print(summary(&previews, others.len()))?;
    Ok(ExitCode::SUCCESS)
}

fn summary(previews: &[Preview], others: usize) -> String {
    let count = |is: fn(&Action) -> bool| previews.iter().filter(|it| it.action.as_ref().is_some_and(is)).count();
    format!(
        "Leases: {}. Launches: {}. Cancels: {}. Resets: {}. Degraded: {}. Not ours: {others}.",
        previews.len(),
        count(|action| matches!(action, Action::Launch { .. })),
        count(|action| matches!(action, Action::Cancel { .. })),
        count(|action| matches!(action, Action::Reset { .. })),
        previews.iter().filter(|preview| preview.problem().is_some()).count(),
    )
}

impl Preview {
    fn new(lease: &Lease, tenure: Tenure) -> Self {
        let (seen, now) = (Observations::default(), Timestamp::now());
        Self { lease: lease.clone(), tenure, seen, now, reading: None, action: None }
    }

    async fn run(mut self, world: &World<'_>) -> Self {
        let mut served = Wants::default();
        for _ in 0..MOST_STEPS {
            let Self { lease, tenure, seen, now, .. } = &self;
            let decision = plan::decide(Situation { lease, tenure, seen, policy: world.policy, now: *now, nonce: 0 });
            if decision.writes.is_empty() && decision.wants == served {
                break;
            }
            decision.writes.into_iter().for_each(|write| self.pretend(write));
            self.action = decision.action;
            if self.action.is_some() {
                break;
            }
            if decision.wants != served {
                served = decision.wants;
                for observation in self.observe(&served, world).await {
                    self.seen.note(observation, self.now, &world.policy.retry, retry::delay);
                }
            }
        }
        self
    }

    fn pretend(&mut self, write: Write) {
        match write {
            Write::Status(status) => self.lease.status = status,
            Write::Edit(edit) => {
                if matches!(edit, Edit::Assign { .. }) {
                    (self.tenure.allocating, self.tenure.blanked) = (false, false);
                }
                self.lease = self.lease.edited(&edit);
            }
            Write::PutRecord(record) | Write::TakeRecord { record, .. } => self.tenure.claim = Claim::Ours(record),
            Write::DeleteRecord(_) => self.tenure.stray = None,
        }
    }

    async fn observe(&mut self, wants: &Wants, world: &World<'_>) -> Vec<Observation> {
        let turn =
            |need: plan::Need| (need, if need.disrupts && world.guard_tripped { Turn::Held } else { Turn::Granted });
        let mut observations = vec![Observation::Turn(wants.turn.map(turn))];
        if let Some((epoch, host)) = wants.read_bmc.zip(self.tenure.entry.as_ref()) {
            if self.reading.is_none() {
                self.reading = Some(world.bmcs.inspect(host).await.reading);
            }
            observations.extend(self.reading.clone().map(|reading| Observation::Read(epoch, reading)));
        }
        let Some(aap) = &world.aap else { return observations };
        if let Some((epoch, name)) = &wants.check_template {
            observations.push(Observation::Template(*epoch, aap.template(name).await));
        }
        if let Some(id) = wants.poll {
            match aap.poll(&[id]).await {
                Ok(jobs) => {
                    observations.extend(jobs.into_iter().map(|report| Observation::Job { report, last_listed: None }))
                }
                Err(fault) => observations.push(Observation::JobsUnavailable(fault)),
            }
        }
        for search in &wants.searches {
            observations.push(aap.search(search.template, search.floor).await.map_or_else(
                Observation::JobsUnavailable,
                |found| {
                    let jobs =
                        found.into_iter().filter(|found| found.token == search.token).map(|found| found.job).collect();
                    Observation::Searched { token: search.token.clone(), begun: self.now, jobs }
                },
            ));
        }
        observations
    }

    /// A `Ready` lease hides its BMC's first failure, but whoever is about to take it over should know.
    fn problem(&self) -> Option<String> {
        let headline = self.lease.status.headline();
        match &self.reading {
            _ if headline.degraded => Some(format!("{}: {}", headline.reason?, headline.message)),
            Some(Err(fault)) => Some(format!("{}: {}", fault.reason, fault.message)),
            _ => None,
        }
    }

    fn row(&self) -> [(String, Tone); 4] {
        let headline = self.lease.status.headline();
        let (action, why) = match &self.action {
            Some(Action::Launch { kind, template_id, .. }) => {
                let why = if self.lease.is_deleted() {
                    "The lease is deleted, and the host has"
                } else {
                    "The spec calls for"
                };
                (format!("launch the {kind} job"), format!("{why} the template {template_id}."))
            }
            Some(Action::Cancel { job, cause }) => (format!("cancel job {job}"), cause.to_string()),
            Some(Action::Reset { kind, .. }) => (format!("reset {kind}"), headline.message.to_owned()),
            None => ("nothing".to_owned(), headline.message.to_owned()),
        };
        let why = self.problem().map_or((why, Tone::Plain), |problem| (problem, Tone::Bad));
        let tone = if self.action.is_some() { Tone::Busy } else { Tone::Plain };
        [(self.lease.key.to_string(), Tone::Plain), (self.tenure.host_id.clone(), Tone::Plain), (action, tone), why]
    }
}
