//! The chapters about a deadline, a group and a quota.

use std::time::Duration;

use anyhow::Context;
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde_json::Value;

use super::{Story, Tenant, holds};
use crate::{
    cli::{
        conflict,
        demo::site::{GPU_QUOTA, GPU_TYPE},
        lease::Order,
        manifest,
        output::counted,
        when,
    },
    fault::Reason,
    lease::{ConditionType, Edit, LeaseKey},
    sim::bmc::Power,
    telemetry::FleetView,
};

pub const SHORT_TERM: Duration = Duration::from_secs(3);
const WEEK: Duration = Duration::from_hours(7 * 24);
const GROUP: &str = "llm";
const LATECOMER: &str = "tune";

fn shows(fleet: &FleetView, key: &LeaseKey, reason: Reason) -> bool {
    fleet.leases.get(key).is_some_and(|lease| lease.status.headline().reason == Some(reason))
}

impl Story<'_> {
    /// The manifests that `hostleased lease` would make.
    fn gpu_order(&self, name: &str, count: Option<usize>) -> anyhow::Result<Vec<Value>> {
        let order = Order {
            name: name.into(),
            host_type: Some(GPU_TYPE.into()),
            count,
            template: Some("rhelai".into()),
            length: Some(2 * WEEK),
            namespace: Some(self.tenants[0].key.namespace.to_string()),
            ..Order::default()
        };
        let mut manifests =
            order.manifests(self.store.kind(), self.config, Timestamp::now()).map_err(anyhow::Error::msg)?;
        for each in &mut manifests {
            manifest::place(self.store, each).map_err(anyhow::Error::msg)?;
        }
        Ok(manifests)
    }

    /// It is leased with the others, in the first chapter.
    pub(super) fn group(&self) -> anyhow::Result<Vec<Value>> {
        if self.has_full_cast() { self.gpu_order(GROUP, Some(GPU_QUOTA)) } else { Ok(Vec::new()) }
    }

    pub(super) async fn set_deadline(&self, key: &LeaseKey, from_now: Duration) -> anyhow::Result<()> {
        let lease = self.store.get(key).await?.with_context(|| format!("{key} is gone"))?;
        let edit = Edit::SetDeadline(when::after(Timestamp::now(), from_now));
        conflict::edit(self.store, &lease, |_| Ok(Some(edit.clone()))).await.map(drop)
    }

    pub(super) async fn expire(&mut self, Tenant { key, server }: Tenant<'_>) -> anyhow::Result<()> {
        let text = format!(
            "Meanwhile {} has passed its deadline. Its host is switched off, and its disks are kept for a grace period. \
             Its tenant now extends it.",
            key.name
        );
        self.chapter("An expiry is undone", &text).await?;
        let (jobs, bar) = (self.jobs_on(server), ProgressBar::hidden());
        self.narrator.recall(&key)?;
        let is_off = |fleet: &FleetView| server.bmc.power() == Power::Off && shows(fleet, &key, Reason::Expired);
        self.narrator.follow(&key, &bar, is_off).await?;
        self.set_deadline(&key, WEEK).await?;
        let ready = |fleet: &FleetView| fleet.leases.get(&key).is_some_and(|lease| holds(lease, ConditionType::Ready));
        self.narrator.follow(&key, &bar, ready).await?;
        let jobs = counted(self.jobs_on(server) - jobs, "job");
        self.narrator.conclude(format_args!("{} is back for another week, after {jobs}", key.name))
    }

    pub(super) async fn share_out(&mut self) -> anyhow::Result<()> {
        let text = format!(
            "The group {GROUP} asked for {GPU_QUOTA} GPU servers, all or none, and the allocator chose them. That is \
             its namespace's quota. Now {LATECOMER} asks for the last one."
        );
        self.chapter("A group fills a quota", &text).await?;
        let namespace = self.tenants[0].key.namespace.clone();
        let members = Vec::from_iter((1..=GPU_QUOTA).map(|n| LeaseKey::new(&namespace, &format!("{GROUP}-{n}"))));
        members.iter().try_for_each(|key| self.narrator.recall(key))?;
        let key = self.store.apply(&self.gpu_order(LATECOMER, None)?[0]).await?.key;
        self.narrator.follow(&key, &ProgressBar::hidden(), |fleet| shows(fleet, &key, Reason::QuotaExceeded)).await?;
        let fleet = self.narrator.view().read();
        let hosts = Vec::from_iter(members.iter().filter_map(|key| Some(fleet.leases.get(key)?.spec.host_id.as_str())));
        self.narrator.conclude(format_args!("{GROUP} has {}, and {LATECOMER} waits for its turn", hosts.join(" and ")))
    }
}
