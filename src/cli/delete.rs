//! `delete`: ends leases.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};

use super::{
    ConfigArg, UsageError, fleet,
    manifest::{self, Document},
    names,
    outcomes::Outcomes,
    output::{self, Format, counted},
    request,
    selection::{self, Selection},
    wait::{Goal, WaitArgs},
};
use crate::{
    config::Config,
    lease::{Lease, Operation, Request},
    plan::Claim,
    store::{self, LeaseStore},
    text::sanitize,
};

/// Delete leases, which wipes their hosts
///
/// It lists the hosts that will be wiped, and on a terminal asks before it deletes more than one lease. Each lease stays,
/// in the phase Deleting, until the daemon has run the deprovision job. With --wait, it exits with 0 once all are gone.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased delete web-1 --wait
  hostleased delete tenant-a/web-1 tenant-a/web-2
  hostleased delete -l hostleased.io/group=web --dry-run
  hostleased delete -f leases.yaml --yes")]
#[command(group = clap::ArgGroup::new("leases").required(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The leases in this file, or - for the standard input
    #[arg(short, long, value_name = "FILE", alias = "filename", group = "leases")]
    file: Option<PathBuf>,
    /// Let a selector reach leases in more than one namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// List what would be deleted and wiped, and change nothing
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

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let leases = args.find(&*store, &config).await?;
    selection::require_none(&problems(&leases, &*store, &config).await?)?;

    let mut outcomes = Outcomes::new(args.output, args.dry_run);
    if args.dry_run {
        for lease in &leases {
            let line = format!("{} would be deleted: {}", lease.key, consequence(lease));
            outcomes.add(lease, "deleted", line).wipes = Some(wipes(lease));
        }
        return outcomes.finish();
    }
    let terminal = args.terminal().filter(|_| leases.len() > 1 && !args.yes);
    for lease in &leases {
        let line = format!("{}: {}", lease.key, consequence(lease));
        // Programs read the one line that deleting one name prints, and a question needs its list on the terminal.
        if args.selection.names.len() == 1 || terminal.is_some() { output::note(line) } else { outcomes.say(line) }
    }
    if let Some(terminal) = terminal {
        confirm(terminal, &leases)?;
    }

    let mut deleted = Vec::new();
    for lease in leases {
        let key = &lease.key;
        if let Err(error) = delete(&*store, &lease).await {
            outcomes.fail(key, format!("error: cannot delete {key}: {error:#}"));
            continue;
        }
        let done = if lease.meta.finalizers.is_empty() { "deleted" } else { "marked for deletion" };
        outcomes.add(&lease, "deleted", format!("{key} {done}")).wipes = Some(wipes(&lease));
        deleted.push(lease);
    }
    outcomes.update(&args.wait.follow(Goal::Gone, &*store, deleted, args.output).await?);
    outcomes.finish()
}

impl Args {
    async fn find(&self, store: &dyn LeaseStore, config: &Config) -> anyhow::Result<Vec<Lease>> {
        if let Some(file) = &self.file {
            let documents = manifest::load(file, store, self.selection.namespace.as_deref())?;
            let leases = names::find_all(store, &Vec::from_iter(documents.iter().map(|it| it.key.to_string()))).await?;
            let strangers = documents.iter().zip(&leases).filter_map(|(document, lease)| mismatch(document, lease));
            selection::require_none(&Vec::from_iter(strangers))?;
            return Ok(leases);
        }
        let leases = self.selection.find(store, &config.policy).await?;
        // Two teams may each have a group called `web`.
        let namespaces = BTreeSet::from_iter(leases.iter().map(|lease| &*lease.key.namespace));
        if self.selection.is_by_label() && namespaces.len() > 1 && !self.all_namespaces {
            let listed = sanitize(&Vec::from_iter(namespaces).join(", "));
            bail!(UsageError(format!(
                "the selector matches leases in several namespaces ({listed}): choose one with -n, or all with -A"
            )));
        }
        Ok(leases)
    }

    /// Where a person's answer would come from.
    fn terminal(&self) -> Option<Box<dyn BufRead>> {
        if io::stdin().is_terminal() {
            return Some(Box::new(io::stdin().lock()));
        }
        let is_piped_in = self.file.as_ref().is_some_and(|file| file == "-") && io::stderr().is_terminal();
        let terminal = is_piped_in.then(|| File::open("/dev/tty").ok())??;
        Some(Box::new(BufReader::new(terminal)))
    }
}

/// An old file may name a lease that has gone, and whose name another has taken.
fn mismatch(document: &Document, lease: &Lease) -> Option<String> {
    let (key, host) = (&lease.key, document.manifest["spec"]["externalHostID"].as_str().unwrap_or_default());
    let difference = if !host.is_empty() && host != lease.spec.host_id {
        let held = Some(&*lease.spec.host_id).filter(|held| !held.is_empty()).unwrap_or("no host");
        sanitize(&format!("the file has it on {host}, and it is on {held}"))
    } else if document.uid.as_ref().is_some_and(|uid| *uid != lease.meta.uid) {
        "the file has another uid".into()
    } else {
        return None;
    };
    Some(format!("{key} is not the lease in the file: {difference}; if it is meant, name it in place of -f"))
}

async fn problems(leases: &[Lease], store: &dyn LeaseStore, config: &Config) -> anyhow::Result<Vec<String>> {
    let host_wipes = leases.iter().filter(|lease| lease.is_host_wipe()).map(|Lease { key, .. }| {
        format!("{key} is the wipe of a host, not a lease; `hostleased request abandon {key}` ends it")
    });
    let mut problems: Vec<_> = host_wipes.collect();
    let adopting = Vec::from_iter(leases.iter().filter(|it| it.request() == Some("adopt") && !it.has_finalizer()));
    if !adopting.is_empty() {
        let index = fleet::index(config, store, store.list().await?);
        for lease in adopting {
            let binding = index.binding(lease);
            if binding.entry.is_some() && !matches!(binding.claim, Claim::HeldByOther | Claim::Unreadable) {
                let pending = request::still_pending(Request::Adopt);
                problems
                    .push(format!("deleting {} now would free its running host without a wipe: {pending}", lease.key));
            }
        }
    }
    Ok(problems)
}

/// In doubt it says yes: the daemon may launch a job before it sees the deletion.
fn wipes(lease: &Lease) -> bool {
    lease.status.latest_job().is_some() || lease.has_finalizer() && lease.spec.has_template()
}

fn consequence(lease: &Lease) -> String {
    // The wipe goes to the host that was worked on, even if the spec has come to name another.
    let worked_on = Operation::of(&lease.status).ok().flatten().unwrap_or_default().claim.host;
    let host = sanitize(if worked_on.is_empty() { &lease.spec.host_id } else { &worked_on });
    match (wipes(lease), host.is_empty()) {
        _ if lease.unreadable.is_some() => "it cannot be read, and its host may be wiped once it can".into(),
        (false, true) => "it has no host, so nothing is wiped".into(),
        (false, false) => format!("it has installed nothing on {host}, so nothing is wiped"),
        (true, _) if lease.is_paused() => format!("{host} will be wiped once the lease is resumed"),
        (true, _) if lease.is_locked() => format!("{host} will be wiped, since the lock does not hold back a deletion"),
        (true, _) => format!("{host} will be wiped"),
    }
}

fn confirm(mut terminal: impl BufRead, leases: &[Lease]) -> anyhow::Result<()> {
    let hosts = counted(leases.iter().filter(|lease| wipes(lease)).count(), "host");
    write!(io::stderr(), "Delete {} and wipe {hosts}? [y/N] ", counted(leases.len(), "lease"))?;
    let mut answer = String::new();
    terminal.read_line(&mut answer).context("cannot read the answer")?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was deleted");
    Ok(())
}

/// The question may have stood for a long time, and the name have passed to another lease.
async fn delete(store: &dyn LeaseStore, listed: &Lease) -> anyhow::Result<()> {
    if let Some(stored) = store.get(&listed.key).await? {
        ensure!(stored.meta.uid == listed.meta.uid, "it is no longer the lease that was listed");
        store.delete(&listed.key).await?;
    }
    Ok(())
}
