//! `lease`: makes one lease or a group, with no file to write.

pub(super) mod keys;
mod order;
mod outlook;

use std::process::ExitCode;

use anyhow::bail;
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::order::Order;
use self::order::{ANY_TYPE, NO_TEMPLATE};
use super::{
    ConfigArg, UsageError,
    fleet::{self, View},
    is_daemon_running, manifest,
    outcomes::Outcomes,
    output::{self, Format, counted, span},
    verdicts,
    wait::{Goal, WaitArgs},
    when,
};
use crate::{
    config::{Config, HostList},
    lease::{GROUP_LABEL, Kind, Lease},
    report::Summary,
    store::{self, LeaseStore, StoreError},
    text::sanitize,
};

/// With this version, `apply` creates a lease that is absent and changes none that exists.
const NO_SUCH_VERSION: i64 = i64::MAX;

/// Lease a host, or a group of them, powered on
///
/// It only creates: a name that is taken is an error. With --wait, it exits with 0 once every lease is Ready, and ends
/// with how to reach each host.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased lease web --type fc830 --template debian12 --ssh-key ~/.ssh/id_ed25519.pub --for 14d --wait
  hostleased lease train --count 8 -l 'hostleased.io/gpus>=8' --template rhelai -n ml
  hostleased lease bench --host r4-u21 --dry-run > bench.yaml")]
pub struct Args {
    #[command(flatten)]
    order: Order,
    /// Print the manifests, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Printing,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Printing {
    /// With --dry-run, that is YAML
    #[default]
    #[value(alias = "yaml")]
    Text,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let format = if args.output == Printing::Json { Format::Json } else { Format::Text };
    let (mut manifests, mut wanted) = draw_up(&args.order, &*store, &config, Timestamp::now())?;
    outlook::check_hosts(&args.order, &config).map_err(UsageError)?;

    // Only the warnings need the list, so a user who may not make one goes without.
    let listed = fleet::visible(store.list(), store.list_leases(&[&wanted[0].key.namespace])).await.ok();
    // The store has answered, so a wrong clock shows by now.
    let now = when::now(&*store);
    if when::skew(store.server_time(), Timestamp::now()).is_some() {
        (manifests, wanted) = draw_up(&args.order, &*store, &config, now)?;
    }
    when::note_minutes(args.order.length);
    let obstacles = [
        listed.as_ref().and_then(|(snapshot, _)| outlook::taken(&wanted, &snapshot.leases)),
        outlook::without_allocator(&args.order, &config),
    ];
    for obstacle in obstacles.into_iter().flatten() {
        anyhow::ensure!(args.dry_run, obstacle);
        output::note(format_args!("warning: {obstacle}"));
    }
    let snapshot = listed.filter(|(_, view)| *view == View::Whole).map(|(snapshot, _)| snapshot);
    for warning in outlook::warnings(&args.order, &wanted, &config, &*store, snapshot) {
        output::note(format_args!("warning: {warning}"));
    }
    if args.dry_run {
        match format {
            Format::Text => output::print(manifest::to_yaml(&manifests)?)?,
            Format::Json => output::print_json(&manifest::to_list(&manifests))?,
        }
        return Ok(ExitCode::SUCCESS);
    }

    let leases = create_all(&*store, &manifests, &wanted).await?;
    let mut outcomes = Outcomes::new(format, false);
    leases.iter().for_each(|lease| _ = outcomes.add(lease, "created", format!("{} created", lease.key)));
    let answers = verdicts::await_all(&*store, leases.iter().cloned()).await;
    outcomes.confirm(&answers);
    if let Some(end) = answers.first().and_then(|answer| Summary::of(&answer.lease).expires_at) {
        output::note(format_args!("The deadline is {end}, in {}. `hostleased extend` moves it.", span(now, end)));
    }
    if is_daemon_running(&*store).await == Some(false) {
        output::note("No daemon is running, so nothing is done until one starts.");
    }
    // The result comes last and together, so the wait prints none of it.
    let arrivals = args.wait.follow(Goal::Ready, &*store, leases, Format::Json).await?;
    for arrival in arrivals.iter().filter(|arrival| arrival.problem.is_none()) {
        outcomes.say(way_in(&arrival.lease, &config.hosts));
    }
    outcomes.update(&arrivals);
    outcomes.finish()
}

/// The manifests, and the same as leases.
fn draw_up(
    order: &Order,
    store: &dyn LeaseStore,
    config: &Config,
    now: Timestamp,
) -> Result<(Vec<Value>, Vec<Lease>), UsageError> {
    let mut manifests = order.manifests(store.kind(), config, now).map_err(UsageError)?;
    let wanted = manifests.iter_mut().map(|manifest| check(store, manifest)).collect::<Result<_, _>>();
    Ok((manifests, wanted.map_err(UsageError)?))
}

fn check(store: &dyn LeaseStore, manifest: &mut Value) -> Result<Lease, String> {
    manifest::place(store, manifest)?;
    let lease = manifest::as_lease(manifest)?;
    lease.spec.invalid.clone().map_or(Ok(lease), Err)
}

/// All of them or none. A group takes no host before its last member exists, so taking the others back costs nothing.
async fn create_all(store: &dyn LeaseStore, manifests: &[Value], wanted: &[Lease]) -> anyhow::Result<Vec<Lease>> {
    let (progress, mut created) = (output::progress("Creating", manifests.len()), Vec::new());
    for (manifest, Lease { key, meta, .. }) in manifests.iter().zip(wanted) {
        let error = match create(store, manifest).await {
            Ok(lease) => {
                created.push(lease);
                progress.inc(1);
                continue;
            }
            Err(StoreError::Conflict) => "it exists already".to_owned(),
            Err(error @ StoreError::Unavailable(_)) => format!("{error}; it may have been created all the same"),
            Err(error) => error.to_string(),
        };
        let mut left = 0;
        for lease in &created {
            left += usize::from(!matches!(store.delete(&lease.key).await, Ok(()) | Err(StoreError::NotFound)));
        }
        match meta.labels.get(GROUP_LABEL).filter(|_| !created.is_empty()) {
            None => bail!("cannot create {key}: {error}"),
            Some(_) if left == 0 => bail!("cannot create {key}: {error}. The rest of the group has been removed."),
            Some(group) => bail!(
                "cannot create {key}: {error}. {} of the group could not be removed: `hostleased delete -n {} -l \
                 {GROUP_LABEL}={group}` does that.",
                counted(left, "lease"),
                key.namespace
            ),
        }
    }
    Ok(created)
}

async fn create(store: &dyn LeaseStore, manifest: &Value) -> Result<Lease, StoreError> {
    let mut manifest = manifest.clone();
    manifest["metadata"]["resourceVersion"] = json!(NO_SUCH_VERSION.to_string());
    match store.apply(&manifest).await {
        // OSAC's older CRDs for an instance demand `hostType`. Its newest refuses it, and has it in the selector.
        Err(refusal @ StoreError::Refused(_)) if store.kind() == Kind::BareMetalInstance => {
            let host_type = Some(manifest["spec"]["hostType"].clone()).filter(|host_type| host_type != ANY_TYPE);
            let spec = json!({"hostType": null, "selector": {"hostSelector": {"hostType": host_type}}});
            json_patch::merge(&mut manifest, &json!({"spec": spec}));
            store
                .apply(&manifest)
                .await
                .map_err(|error| if let StoreError::Refused(_) = error { refusal } else { error })
        }
        outcome => outcome,
    }
}

pub fn way_in(lease: &Lease, hosts: &HostList) -> String {
    let ready = format!("{} is Ready on {}.", lease.key, sanitize(&lease.spec.host_id));
    let listed = hosts.get(&lease.spec.host_id).and_then(|host| host.labels.get("ssh_address"));
    match (Summary::of(lease).access, listed) {
        (Some(access), _) => format!("{ready} {}{}", sanitize(access), ssh_command(access).unwrap_or_default()),
        (None, Some(address)) => format!("{ready} Address: {}", sanitize(address)),
        (None, None) if lease.spec.template_id == NO_TEMPLATE => {
            format!("{ready} It is on, and nothing was installed.")
        }
        (None, None) => format!("{ready} Its job did not say how to log in."),
    }
}

/// A line to paste, so it takes only words that mean nothing to a shell or to `ssh`.
fn ssh_command(access: &str) -> Option<String> {
    let is_plain = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || ".:_-".contains(c))
    };
    let field = |name: &str| access.split("; ").find_map(|part| part.strip_prefix(name)).filter(is_plain);
    Some(format!("\n  ssh {}@{}", field("User: ")?, field("Address: ").or(field("Hostname: "))?))
}
