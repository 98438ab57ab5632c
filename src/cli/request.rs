//! `request`: asks the daemon to do something to one lease or many.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use futures::StreamExt;
use kube::core::{Selector, SelectorExt};
use strum::IntoEnumIterator;

use super::{
    ConfigArg, conflict, fleet, names,
    outcomes::Outcomes,
    output::{self, Format},
    selector,
};
use crate::{
    config::Policy,
    fault::Reason,
    lease::{Edit, Lease, REQUEST_ANNOTATION, Request},
    plan::{self, FleetIndex, Ownership},
    store::{self, LeaseStore},
};

const MAX_CONCURRENT_WRITES: usize = 16;

/// Ask the daemon to retry, restart, reprovision, adopt, approve or abandon leases
///
/// It sets the annotation hostleased.io/request. The daemon removes that and acts. A request that does not apply gets
/// a warning, and is ignored. A selector or a reason picks only among the leases of the configured host class.
#[derive(clap::Args)]
#[command(after_help = "\
Requests:
  retry        End a wait or a stall now, with a fresh count of attempts
  restart      Power the host off and on again
  reprovision  Run the provision job again, which images the host
  adopt        Accept a host that needs a decision as already provisioned
  approve      Let a held lease past the guard
  abandon      Release a deleted lease without a wipe; its host stays dirty

Examples:
  hostleased request retry web-1 tenant-a/db-1
  hostleased request restart -l hostleased.io/group=web --dry-run
  hostleased request adopt --reason NeedsDecision")]
#[command(group = clap::ArgGroup::new("leases").required(true).multiple(true))]
pub struct Args {
    /// What to ask for
    #[arg(value_parser = one_of::<Request>)]
    value: Request,
    /// NAME, or NAMESPACE/NAME
    #[arg(value_name = "NAME", group = "leases", conflicts_with_all = ["selector", "reason"])]
    names: Vec<String>,
    /// Every lease with these labels
    #[arg(short = 'l', long, group = "leases", value_parser = selector::parse)]
    selector: Option<Selector>,
    /// Every lease with this reason, as `status` shows it
    #[arg(long, group = "leases", value_parser = one_of::<Reason>)]
    reason: Option<Reason>,
    /// List the leases, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

fn one_of<T: IntoEnumIterator + ToString>(text: &str) -> Result<T, String> {
    T::iter().find(|value| value.to_string().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
        format!("expected one of {}", T::iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", "))
    })
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    // Named leases need the list only for the warnings, so a user who may not list them goes without.
    let snapshot = store.list().await;
    let mut leases = match &args.names[..] {
        [] if let Ok(snapshot) = &snapshot => snapshot.leases.clone(),
        [] => store.list_leases(&[]).await?.leases,
        names => names::find_all(&*store, names).await?,
    };
    let is_listed = snapshot.is_ok();
    let index = fleet::index(&config, &*store, snapshot.unwrap_or_default());
    let picks = |lease: &Lease| args.picks(lease, &index, &config.policy);
    leases.retain(picks);
    leases.sort_by(|a, b| a.key.cmp(&b.key));
    leases.dedup_by(|a, b| a.key == b.key);
    if leases.is_empty() {
        bail!("no lease of the host class {} matches", config.policy.host_class);
    }

    let objection = |lease: &Lease| {
        let binding = is_listed.then(|| index.binding(lease))?;
        match plan::ownership(lease, &binding, &config.policy) {
            ownership if ownership.is_ours() => plan::objection(lease, &binding, &config.policy, args.value),
            // Only the shard that has the lease can judge the request.
            Ownership::AllocatingElsewhere => None,
            Ownership::OtherShard if lease.spec.host_class == config.policy.host_class => None,
            _ => Some("no daemon with this configuration manages the lease"),
        }
    };
    leases.retain(|lease| {
        let Some(why) = objection(lease) else { return true };
        output::note(format_args!("warning: {}: {} does not apply: {why}", lease.key, args.value));
        // It is still written, so that `explain` tells of it, but never over one that would have applied.
        displaced_by(args.value, lease).is_none()
    });

    let mut writes = futures::stream::iter(&leases)
        .map(async |lease| (lease, args.set(&*store, lease, picks).await))
        .buffered(MAX_CONCURRENT_WRITES);
    let mut outcomes = Outcomes::new(args.output, args.dry_run);
    let (request, done) = (args.value, if args.dry_run { "would be requested" } else { "requested" });
    while let Some((lease, written)) = writes.next().await {
        let key = &lease.key;
        match written {
            Ok(()) => _ = outcomes.add(lease, "requested", format!("{key}: {request} {done}")),
            Err(error) => outcomes.fail(key, format!("{key}: cannot request {request}: {error}")),
        }
    }
    outcomes.finish()
}

/// The pending request that `new` would replace. Losing an `adopt` or an `abandon` would have the host imaged or wiped.
pub fn displaced_by(new: Request, lease: &Lease) -> Option<Request> {
    let pending = lease.request()?.parse().ok().filter(|pending| *pending != new)?;
    let has_lapsed = lease.is_deleted() && matches!(pending, Request::Adopt | Request::Restart | Request::Reprovision);
    (!has_lapsed).then_some(pending)
}

pub fn still_pending(request: Request) -> String {
    format!(
        "the request {request} is still pending; let a daemon take it up, or withdraw it by applying the lease with \
         {REQUEST_ANNOTATION}: \"\""
    )
}

impl Args {
    fn picks(&self, lease: &Lease, index: &FleetIndex, policy: &Policy) -> bool {
        // The other shards' leases of our class are picked too.
        (plan::ownership(lease, &index.binding(lease), policy).is_in_our_class(lease, policy) || !self.names.is_empty())
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&lease.meta.labels))
            && self.reason.is_none_or(|reason| lease.status.headline().reason == Some(reason))
    }

    async fn set(&self, store: &dyn LeaseStore, lease: &Lease, picks: impl Fn(&Lease) -> bool) -> anyhow::Result<()> {
        if self.dry_run {
            return Ok(());
        }
        let decide = |lease: &Lease| {
            ensure!(picks(lease), "it has changed, and is no longer the lease that was picked");
            if let Some(pending) = displaced_by(self.value, lease) {
                bail!("{}", still_pending(pending));
            }
            Ok(Some(Edit::SetRequest(self.value)))
        };
        conflict::edit(store, lease, decide).await.map(drop)
    }
}
