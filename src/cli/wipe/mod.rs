//! `wipe`: has the daemon wipe hosts that no lease holds.

mod obstacles;
#[cfg(test)]
mod tests;
mod wait;

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use jiff::Timestamp;
use parking_lot::Mutex;

use self::{obstacles::Obstacles, wait::Followed};
use super::{
    ConfigArg, conflict, fleet,
    hosts::{
        names,
        outcome::{self, Outcome},
    },
    is_daemon_running,
    output::{self, Format},
    request,
};
use crate::{
    config::{Config, Host},
    fault::Reason,
    host::HostState,
    lease::{Edit, Lease, LeaseKey, Request},
    plan::{self, FleetIndex},
    store::{self, LeaseStore, StoreError},
    text::sanitize,
};

/// What a playbook is told of a host on which we know of no installation.
const NO_TEMPLATE: &str = "noop";

/// Erase hosts that no lease holds, and mark them clean
///
/// The daemon runs the deprovision template, as it does for a deleted lease. It exits with 1 for a host that a lease
/// holds, that is in maintenance, or whose record cannot be read. Run it again to retry a wipe that has failed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased wipe r4-u21 --wait
  hostleased wipe r6-u01 r6-u02 --template rhel9
  hostleased wipe r4-u21 --cancel")]
pub struct Args {
    /// The hosts' ids
    #[arg(value_name = "HOST", required = true)]
    hosts: Vec<String>,
    /// The templateID to give the playbook [default: the one last put on the host, else noop]
    #[arg(long, value_name = "TEMPLATE", value_parser = template)]
    template: Option<String>,
    /// Let a wipe that has been asked for past the guard
    #[arg(long, conflicts_with = "template")]
    approve: bool,
    /// Call the wipe off, and cancel its job. A dirty host stays dirty
    #[arg(long, conflicts_with_all = ["template", "approve", "wait"])]
    cancel: bool,
    /// Wait for the outcome, and exit with 0 only if every host was wiped and is clean
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, and exit with 1. The wipe goes on
    #[arg(long, value_name = "DURATION", default_value = "3h", requires = "wait", value_parser = super::when::duration)]
    timeout: Duration,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

fn template(text: &str) -> Result<String, String> {
    let is_plain = !text.is_empty() && sanitize(text) == text;
    is_plain.then(|| text.into()).ok_or_else(|| "expected a templateID, such as rhel9".into())
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let hosts = names::find_all(&config, &args.hosts).context("nothing was changed")?;
    if config.aap.is_none() && !args.cancel {
        bail!(
            "a wipe is a job in AAP, and the configuration has no [aap] table; wipe by hand, then use `hostleased clear`"
        );
    }
    let store = store::open(&config).await?;
    let index = fleet::index(&config, &*store, store.list().await?);
    let site = Site { config: &config, store: &*store, index: &index, obstacles: Obstacles::new(&config, &index) };
    let wipes = Mutex::new(Vec::new());
    let ask = async |host: &Arc<Host>| {
        let (outcome, wipe) = site.ask(&args, host).await?;
        let was_dirty = site.obstacles.records_of(host).any(|record| record.dirty.is_some());
        wipes.lock().push(Followed { host: host.clone(), wipe, was_dirty });
        Ok(outcome)
    };
    let mut outcomes = outcome::for_each("Asking", &hosts, |host| &host.id, ask).await;

    let wipes = wipes.into_inner();
    if !wipes.is_empty() && is_daemon_running(&*store).await == Some(false) {
        output::note("warning: no daemon is running, so nothing happens until one starts");
    } else if !wipes.is_empty() && config.policy.paused {
        output::note("warning: the setting paused is true, so nothing happens until it is turned off");
    }
    if args.wait {
        wait::until_wiped(&*store, wipes, args.timeout, &mut outcomes).await;
    }
    outcome::print(args.output, &outcomes)
}

struct Site<'a> {
    config: &'a Config,
    store: &'a dyn LeaseStore,
    index: &'a FleetIndex,
    obstacles: Obstacles<'a>,
}

impl Site<'_> {
    /// Returns the wipe as it is now stored.
    async fn ask(&self, args: &Args, host: &Host) -> anyhow::Result<(Outcome, Lease)> {
        let summary = self.index.host(&host.id).context("it is not in the host list")?;
        if summary.state == HostState::Maintenance && !args.cancel {
            let id = summary.cordon.as_ref().map_or(&host.id, |cordon| &cordon.host);
            bail!("it is in maintenance; when the work is done, run `hostleased uncordon {id}`");
        }
        let request = match () {
            () if args.cancel => Request::Abandon,
            () if args.approve => Request::Approve,
            () => Request::Retry,
        };
        let stored = || host.ids().map(LeaseKey::of_wipe).find(|key| self.index.lease(key).is_some());
        match summary.wipe.or_else(stored) {
            Some(_) if args.template.is_some() => {
                bail!("it has a wipe already; leave out --template to go on with that, or call it off with --cancel")
            }
            Some(key) => conflict::retry(async || self.request(&key, request).await).await,
            None if request == Request::Retry => self.begin(host, args.template.as_deref()).await,
            None => bail!("it has no wipe under way"),
        }
    }

    async fn begin(&self, host: &Host, template: Option<&str>) -> anyhow::Result<(Outcome, Lease)> {
        let record = self.obstacles.records_of(host).max_by_key(|record| record.dirty.is_some());
        let installed = record.and_then(|record| record.dirty.as_deref()).filter(|name| !name.is_empty());
        let (id, class) = (record.map_or(&host.id, |record| &record.host), &self.config.policy.host_class);
        let template_id = template.or(installed).unwrap_or(NO_TEMPLATE);
        let wipe = Lease::host_wipe(self.store.kind(), host, id, class, template_id, Timestamp::now());
        if let Some(obstacle) = self.obstacles.to_wiping(host, &wipe) {
            bail!("{obstacle}");
        }
        let outcome = Outcome::changed(format!("wipe requested, with the templateID {template_id}"));
        match self.store.create_wipe(&wipe).await {
            Err(StoreError::Conflict) => bail!("someone has just asked for the same wipe; run this again to follow it"),
            stored => Ok((outcome, stored.context("cannot request the wipe")?)),
        }
    }

    async fn request(&self, key: &LeaseKey, request: Request) -> anyhow::Result<(Outcome, Lease)> {
        let wipe = self.store.get(key).await?.context("its wipe has just ended; see `hostleased hosts`")?;
        if wipe.unreadable.is_some() {
            if request != Request::Abandon {
                bail!("its wipe is damaged; once AAP runs no job on the host, remove it with --cancel, and ask again");
            }
            self.store.delete_unchanged(&wipe).await?;
            return Ok((Outcome::changed("its damaged wipe is removed, and no job was cancelled"), wipe));
        }
        let (pending, is_held) =
            (request::displaced_by(request, &wipe), wipe.status.headline().reason == Some(Reason::Held));
        if request != Request::Abandon && wait::is_called_off(&wipe) {
            bail!("its wipe is being called off; ask again once the daemon has done that");
        }
        match (request, plan::objection(&wipe, &self.index.binding(&wipe), &self.config.policy, request)) {
            (Request::Retry, _) if is_held && !plan::has_request_under_way(&wipe) => {
                bail!("the guard holds its wipe; add --approve to let it go on, or --cancel to call it off")
            }
            (Request::Retry, objection) if objection.is_some() || pending.is_some() => {
                return Ok((Outcome::unchanged("its wipe is already under way"), wipe));
            }
            (_, Some(why)) => bail!("{request} does not apply: {why}"),
            (_, None) => {}
        }
        let done = match request {
            Request::Abandon => "the wipe will be called off",
            Request::Approve => "wipe approved",
            _ => "the wipe will be tried again",
        };
        Ok((Outcome::changed(done), self.store.edit(&wipe, &Edit::SetRequest(request)).await?))
    }
}
