//! `apply`: creates or updates leases from a file.

mod effect;
pub(super) mod slips;
mod update;

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use jiff::Timestamp;
use serde_json::Value;

pub use self::effect::Effect;
use self::update::{Options, Update};
use super::{
    ConfigArg, UsageError, conflict, fleet,
    manifest::{self, Document},
    outcomes::Outcomes,
    output::{self, Format},
    verdicts,
    wait::{Goal, WaitArgs},
    when,
};
use crate::{
    config::{ExpiryPolicy, Policy},
    lease::{Edit, GROUP_LABEL, Lease, LeaseKey, PAUSED_ANNOTATION},
    plan::{self, HostBinding},
    store::{self, LeaseStore, Snapshot},
};

/// Create or update leases from a YAML or JSON file
///
/// Nothing is written unless every lease in the file is valid. It says which hosts are imaged again or powered, and keeps
/// a deadline, lock or pause that the file does not mention. It ends no lease sooner without --shorten. With --wait,
/// it exits with 0 once the leases are all Ready.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased apply -f lease.yaml --dry-run
  hostleased apply -f lease.yaml --wait
  hostleased apply -f running-servers.yaml --adopt
  ./make-leases | hostleased apply -f -")]
pub struct Args {
    /// The leases, or - for the standard input
    #[arg(short, long, value_name = "FILE", alias = "filename")]
    file: PathBuf,
    /// Take each new lease's host as already provisioned, instead of imaging it
    #[arg(long)]
    adopt: bool,
    /// Let the file bring a deadline nearer, or into the past
    #[arg(long)]
    shorten: bool,
    /// Say whether each lease would be created, imaged again, powered or left alone, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

/// A lease on either side of its write.
struct Applied {
    before: Option<Lease>,
    after: Lease,
    /// The file's deadline, if it was left out.
    passed_over: Option<Timestamp>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let (documents, policy) = (manifest::load(&args.file, &*store, None)?, &config.policy.expiry);
    let options = || Options { adopt: args.adopt, shorten: args.shorten, policy, now: when::now(&*store) };
    for Document { key, manifest, .. } in &documents {
        Update::of(manifest, store.get(key).await?.as_ref(), options())
            .map_err(|problem| UsageError(format!("{}: {key}: {problem}", args.file.display())))?;
    }

    let index = fleet::index(&config, &*store, Snapshot::default());
    let (mut outcomes, mut leases, mut moved) = (Outcomes::new(args.output, args.dry_run), Vec::new(), Vec::new());
    for Document { key, manifest, .. } in &documents {
        let options = options();
        let applied = match conflict::retry(async || args.write(&*store, key, manifest, options).await).await {
            Ok(applied) => applied,
            Err(error) => {
                outcomes.fail(key, format!("error: cannot apply {key}: {error:#}"));
                return outcomes.finish();
            }
        };
        applied.report(&mut outcomes, args.dry_run, options);
        let Applied { before, after, .. } = &applied;
        let remark = remark(after, &index.binding(after), &config.policy);
        for remark in applied.deadline_remark(policy, options.now).into_iter().chain(remark) {
            output::note(format_args!("{key}: {remark}"));
        }
        slips::in_keys(after).iter().for_each(|slip| output::note(format_args!("warning: {key}: {slip}")));
        if !args.dry_run && before.as_ref().and_then(Lease::asked_deadline) != after.asked_deadline() {
            moved.push(after.clone());
        }
        leases.push(applied.after);
    }
    for slip in slips::in_groups(&leases, &neighbours(&*store, &leases).await) {
        output::note(format_args!("warning: {slip}"));
    }
    outcomes.confirm(&verdicts::await_all(&*store, moved).await);
    outcomes.update(&args.wait.follow(Goal::Ready, &*store, leases, args.output).await?);
    outcomes.finish()
}

/// The leases that may share a group with those that wait for a host. Only warnings need them.
async fn neighbours(store: &dyn LeaseStore, leases: &[Lease]) -> Vec<Lease> {
    let members = leases.iter().filter(|lease| lease.is_unplaced() && lease.meta.labels.contains_key(GROUP_LABEL));
    let namespaces = Vec::from_iter(BTreeSet::from_iter(members.map(|lease| &*lease.key.namespace)));
    if namespaces.is_empty() { Vec::new() } else { store.list_leases(&namespaces).await.unwrap_or_default().leases }
}

impl Args {
    async fn write(
        &self,
        store: &dyn LeaseStore,
        key: &LeaseKey,
        manifest: &Value,
        options: Options<'_>,
    ) -> anyhow::Result<Applied> {
        let before = store.get(key).await?;
        let update = Update::of(manifest, before.as_ref(), options).map_err(anyhow::Error::msg)?;
        let (lease, edit, passed_over) = match update {
            Update::SetPaused(paused) => (before.clone().unwrap_or_default(), Some(Edit::SetPaused(paused)), None),
            Update::Apply { manifest, removes_deadline, passed_over } => {
                let lease = match self.dry_run {
                    true => preview(store, &manifest, before.as_ref()).await?,
                    false => store.apply(&manifest).await?,
                };
                let has_deadline = lease.asked_deadline().is_some();
                (lease, (removes_deadline && has_deadline).then_some(Edit::RemoveDeadline), passed_over)
            }
        };
        let after = match edit {
            None => lease,
            Some(edit) if self.dry_run => lease.edited(&edit),
            Some(edit) => conflict::edit(store, &lease, |_| Ok(Some(edit.clone()))).await?,
        };
        Ok(Applied { before, after, passed_over })
    }
}

/// The lease as `apply` would leave it. Only the store knows who owns a field that the manifest leaves out, and so
/// whether it stays. Asking takes the right to write, so it is asked only then.
async fn preview(store: &dyn LeaseStore, manifest: &Value, stored: Option<&Lease>) -> anyhow::Result<Lease> {
    let wanted = manifest::as_lease(manifest).map_err(anyhow::Error::msg)?;
    let Some(stored) = stored else { return Ok(wanted) };
    let mut merged = stored.to_document()["spec"].take();
    json_patch::merge(&mut merged, &manifest["spec"]);
    if merged != manifest["spec"] {
        return Ok(store.preview(manifest).await?);
    }
    let mut after = Lease { spec: wanted.spec, spec_json: wanted.spec_json, ..stored.clone() };
    after.meta.generation += i64::from(manifest["spec"] != stored.to_document()["spec"]);
    after.meta.labels.extend(wanted.meta.labels);
    after.meta.annotations.extend(wanted.meta.annotations);
    Ok(after)
}

impl Applied {
    fn result(&self) -> &'static str {
        let Some(Lease { meta: was, .. }) = &self.before else { return "created" };
        let now = &self.after.meta;
        let same = (was.generation, &was.labels, &was.annotations, &was.finalizers)
            == (now.generation, &now.labels, &now.annotations, &now.finalizers);
        if same { "unchanged" } else { "configured" }
    }

    fn report(&self, outcomes: &mut Outcomes, dry_run: bool, Options { policy, now, .. }: Options) {
        let Self { before, after, .. } = self;
        let effects = before.iter().flat_map(|before| Effect::of(before, after, policy, now));
        let (key, result, effects) = (&after.key, self.result(), effects.collect::<Vec<_>>());
        let (fate, is_news) = (Effect::describe(&effects, after), result == "configured" || !effects.is_empty());
        let line = match (dry_run, result) {
            (false, _) => format!("{key} {result}"),
            (true, "created") => format!("{key} would be created"),
            (true, "configured") if effects.is_empty() => format!("{key} would be configured, and its host left alone"),
            (true, _) => format!("{key} would {fate}"),
        };
        outcomes.add(after, result, line).effects = Some(effects);
        // Programs read the line above, so this has one of its own. A lease that no daemon has taken up has no fate yet.
        if !dry_run && is_news && after.status.phase.is_some() && !after.is_deleted() {
            outcomes.say(format_args!("{key}: it will {fate}"));
        }
    }

    fn deadline_remark(&self, policy: &ExpiryPolicy, now: Timestamp) -> Option<String> {
        if let Some(asked) = self.passed_over {
            let kept = match when::in_force(&self.after, policy, now) {
                Some(kept) => format!("it keeps its later deadline, {kept}"),
                None => "it stays without a deadline".into(),
            };
            return Some(format!("{kept}; to end it at {asked}, as the file says, add --shorten"));
        }
        let before = self.before.as_ref().and_then(|before| when::deadline(before, policy, now));
        match (before, when::deadline(&self.after, policy, now)) {
            (Some(before), Some(after)) if after < before => {
                Some(format!("the file brings its deadline forward, from {before} to {after}"))
            }
            (Some(before), None) => Some(format!("the file removes its deadline, {before}")),
            (_, Some(after)) if after <= now => Some(format!("its deadline, {after}, has passed")),
            _ => None,
        }
    }
}

/// Why the daemon will not do what the file says.
fn remark(lease: &Lease, binding: &HostBinding, policy: &Policy) -> Option<String> {
    if lease.is_deleted() {
        Some(format!("it is being deleted, so only {PAUSED_ANNOTATION} was applied"))
    } else if !plan::ownership(lease, binding, policy).is_in_our_class(lease, policy) {
        Some(format!("this daemon acts on it only once spec.hostClass is {}", policy.host_class))
    } else {
        lease.is_paused().then(|| "it is paused until `hostleased resume`".into())
    }
}
