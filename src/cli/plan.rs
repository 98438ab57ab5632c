//! `plan`: the real driver with the real read-only checks, and writes that stay in memory.

use std::{process::ExitCode, sync::Arc};

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    ConfigArg, fleet,
    output::{self, Format, Table, Tone},
};
use crate::{
    aap::{self, Aap},
    bmc::{self, Bmcs},
    config::Policy,
    fault::{Fault, Reason},
    host::Reading,
    lease::{Edit, Guard, Lease},
    plan::{self, Action, Admission, AfterCommit, Backoff, Claim, Driver, HostBinding, Observation, Probes, Write},
    retry, store,
};

const MAX_CONCURRENT_PREVIEWS: usize = 256;
/// Several times what the longest way to an action takes.
const MAX_STEPS: usize = 64;

/// Name the first launch, cancel or reset that `run` would make for each lease
///
/// It reads the store, the BMCs and AAP, and changes nothing.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased plan
  hostleased plan | grep -v nothing")]
pub struct Args {
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

/// What every preview reads.
struct World<'a> {
    policy: &'a Policy,
    bmcs: Arc<dyn Bmcs>,
    aap: Option<aap::Client>,
    guard: Guard,
}

struct Preview {
    lease: Lease,
    binding: HostBinding,
    driver: Driver,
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
    let bmcs = bmc::connect(&config);
    bmcs.reconfigure(&config.hosts, config.policy.retry).await;
    let world = World { policy: &config.policy, bmcs, aap, guard: snapshot.guard.clone() };

    let fleet = fleet::index(&config, &*store, snapshot);
    let leases = fleet.leases().map(|lease| (lease, fleet.binding(lease)));
    let (ours, others): (Vec<_>, Vec<_>) =
        leases.partition(|(lease, binding)| plan::ownership(lease, binding, world.policy).is_ours());

    let progress = output::progress("Checking", ours.len());
    let previews = stream::iter(ours).map(|(lease, binding)| Preview::new(lease, binding).run(&world));
    let mut previews: Vec<_> =
        previews.buffer_unordered(MAX_CONCURRENT_PREVIEWS).inspect(|_| progress.inc(1)).collect().await;
    drop(progress);
    previews.sort_by(|a, b| a.lease.key.cmp(&b.lease.key));

    if args.output == Format::Json {
        let leases = Vec::from_iter(previews.iter().map(Preview::to_json));
        output::print_json(&json!({"leases": leases, "notOurs": others.len()}))?;
        return Ok(ExitCode::SUCCESS);
    }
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
    fn new(lease: &Lease, binding: HostBinding) -> Self {
        let (driver, now) = (Driver::default(), Timestamp::now());
        // One more rejected login could lock the account.
        let headline = lease.status.headline();
        let reading = headline
            .reason
            .filter(|reason| *reason == Reason::BmcAuthFailed)
            .map(|reason| Err(Fault::new(reason, headline.message)));
        Self { lease: lease.clone(), binding, driver, now, reading, action: None }
    }

    async fn run(mut self, world: &World<'_>) -> Self {
        let mut served = Probes::default();
        let backoff = Backoff { now: self.now, retry: &world.policy.retry, delay: retry::delay };
        for _ in 0..MAX_STEPS {
            let step = self.driver.step(&self.lease, &self.binding, world.policy, self.now, 0);
            if let Some(commit) = step.commit {
                commit.writes.iter().for_each(|write| self.pretend(write.clone()));
                if let AfterCommit::Stored { action: Some(action), .. } =
                    self.driver.committed(commit, Ok(()), &backoff)
                {
                    self.action = Some(action);
                    break;
                }
            } else if step.probes == served {
                break;
            }
            if step.probes != served {
                served = step.probes;
                for observation in self.observe(&served, world).await {
                    self.driver.observe(observation, &backoff);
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
                    (self.binding.allocating, self.binding.blanked) = (false, false);
                }
                self.lease = self.lease.edited(&edit);
            }
            Write::PutRecord(record) | Write::TakeRecord { record, .. } => {
                self.binding.claim = Claim::Ours(record.into())
            }
            Write::DeleteRecord(_) => self.binding.stale_claim = None,
            Write::DeleteLease => self.lease.meta.deleted = Some(self.now),
            Write::Nics(_) | Write::PutHostStatus(_) => {}
        }
    }

    async fn observe(&mut self, probes: &Probes, world: &World<'_>) -> Vec<Observation> {
        let held = world.guard.holds(world.policy.guard_scope, &self.lease.key.namespace);
        let admission = |need: plan::AdmissionRequest| {
            (need, if need.disrupts && held { Admission::Held } else { Admission::Granted })
        };
        let mut observations = vec![Observation::Admission(probes.admission.map(admission))];
        if let Some((key, host)) = probes.read_bmc.zip(self.binding.entry.as_ref()) {
            if self.reading.is_none() {
                self.reading = Some(world.bmcs.inspect(host).await.reading);
            }
            observations.extend(self.reading.clone().map(|reading| Observation::Read(key, reading)));
        }
        let Some(aap) = &world.aap else { return observations };
        if let Some((key, name)) = &probes.check_template {
            observations.push(Observation::Template(*key, aap.template(name).await));
        }
        if let Some((key, uid)) = &probes.jobs_left_by {
            observations.push(Observation::JobsLeft(*key, aap.active_jobs_of(uid).await));
        }
        if let Some(id) = probes.poll {
            match aap.poll(&[id]).await {
                Ok(jobs) => {
                    observations.extend(jobs.into_iter().map(|report| Observation::Job { report, last_listed: None }))
                }
                Err(fault) => observations.push(Observation::JobsUnavailable(fault)),
            }
        }
        for search in &probes.searches {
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

    fn to_json(&self) -> Value {
        let action = self.action.as_ref().map(|action| match action {
            Action::Launch { kind, .. } => json!({"type": "launch", "job": kind}),
            Action::Cancel { job, .. } => json!({"type": "cancel", "id": job}),
            Action::Reset { kind, .. } => json!({"type": "reset", "reset": kind}),
        });
        let ([.., (why, _)], key, host) = (self.row(), &self.lease.key, &self.binding.host_id);
        json!({
            "namespace": key.namespace,
            "name": key.name,
            "host": (!host.is_empty()).then_some(host),
            "action": action,
            "reason": self.lease.status.headline().reason,
            "why": why,
            "degraded": self.problem().is_some(),
        })
    }

    fn row(&self) -> [(String, Tone); 4] {
        let headline = self.lease.status.headline();
        let (action, why) = match &self.action {
            Some(Action::Launch { kind, template_id, .. }) => {
                let why = match () {
                    () if self.lease.is_host_wipe() => "A wipe of the host was asked for, with",
                    () if self.lease.is_deleted() => "The lease is deleted, and the host has",
                    () => "The spec calls for",
                };
                (format!("launch the {kind} job"), format!("{why} the template {template_id}."))
            }
            Some(Action::Cancel { job, cause }) => (format!("cancel job {job}"), cause.to_string()),
            Some(Action::Reset { kind, .. }) => (format!("reset {kind}"), headline.message.to_owned()),
            None => ("nothing".to_owned(), headline.message.to_owned()),
        };
        let why = self.problem().map_or((why, Tone::Plain), |problem| (problem, Tone::Bad));
        let tone = if self.action.is_some() { Tone::Busy } else { Tone::Plain };
        [(self.lease.key.to_string(), Tone::Plain), (self.binding.host_id.clone(), Tone::Plain), (action, tone), why]
    }
}
