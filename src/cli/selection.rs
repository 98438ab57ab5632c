//! The leases that a command is to work on: by name, or by label.

use anyhow::bail;
use kube::core::{Selector, SelectorExt};

use super::{names, output, selector};
use crate::{config::Policy, lease::Lease, store::LeaseStore};

// For `#[command(flatten)]`, in a command that has a required group `leases`.
#[derive(clap::Args)]
pub struct Selection {
    /// NAME, or NAMESPACE/NAME
    #[arg(value_name = "NAME", group = "leases")]
    pub names: Vec<String>,
    /// Every lease with these labels
    #[arg(short = 'l', long, group = "leases", value_parser = selector::parse)]
    selector: Option<Selector>,
    /// Look only in this namespace
    #[arg(short, long, value_parser = names::namespace)]
    pub namespace: Option<String>,
}

impl Selection {
    pub fn is_by_label(&self) -> bool {
        self.selector.is_some()
    }

    /// At least one lease, each once. A selector passes over other host classes, and the wipes of hosts.
    pub async fn find(&self, store: &dyn LeaseStore, policy: &Policy) -> anyhow::Result<Vec<Lease>> {
        let mut leases = match &self.selector {
            None => names::find_within(store, &self.names, self.namespace.as_deref()).await?,
            Some(selector) => self.matching(selector, store, policy).await?,
        };
        leases.sort_by(|a, b| a.key.cmp(&b.key));
        leases.dedup_by(|a, b| a.key == b.key);
        Ok(leases)
    }

    async fn matching(
        &self,
        selector: &Selector,
        store: &dyn LeaseStore,
        policy: &Policy,
    ) -> anyhow::Result<Vec<Lease>> {
        let matches = |lease: &Lease| {
            !lease.is_host_wipe()
                && selector.matches(&lease.meta.labels)
                && self.namespace.as_ref().is_none_or(|namespace| **namespace == *lease.key.namespace)
        };
        let is_ours = |lease: &Lease| lease.spec.host_class.is_empty() || lease.spec.host_class == policy.host_class;
        let listed = store.list_leases(self.namespace.as_deref().as_slice()).await?;
        let (ours, others): (Vec<_>, Vec<_>) = listed.leases.into_iter().filter(matches).partition(is_ours);
        if !others.is_empty() {
            output::note(format_args!("left out: {} of another host class", output::counted(others.len(), "lease")));
        }
        if ours.is_empty() {
            let place = self.namespace.as_ref().map(|name| format!(" in the namespace {name}")).unwrap_or_default();
            bail!("no lease{place} matches the selector; `hostleased get NAME` shows a lease's labels");
        }
        Ok(ours)
    }
}

/// For a command that changes nothing unless it can change every lease.
pub fn require_none(problems: &[String]) -> anyhow::Result<()> {
    match problems {
        [] => Ok(()),
        [only] => bail!("{only}. Nothing was changed."),
        several => bail!("nothing was changed:\n  {}", several.join("\n  ")),
    }
}
