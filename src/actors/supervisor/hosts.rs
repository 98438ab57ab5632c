//! The supervisor's care of the hosts: it runs the monitor, and shows where each host stands.

use std::time::Duration;

use actix::{AsyncContext, Context, Handler};

use super::Supervisor;
use crate::{
    actors::{
        host_monitor::{Fleet, HostMonitor, HostTaskEnded},
        messages::HostRead,
        tasks::ScopedFuture,
    },
    host::HostStatus,
    plan::HostSummary,
    text::sanitize,
};

pub const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

impl Supervisor {
    /// Does nothing before the store has been listed, when every host would look free.
    pub(super) fn with_monitor(&mut self, work: impl FnOnce(&mut HostMonitor, &mut Fleet)) {
        let (policy, hosts) = (&*self.settings.policy, &*self.settings.hosts);
        if let Some(monitor) = &mut self.monitor {
            work(monitor, &mut Fleet { index: &self.fleet, limiter: &mut self.limiter, policy, hosts });
        }
    }

    pub(super) fn start_monitor(&mut self, context: &Context<Self>) {
        self.monitor.get_or_insert_with(|| HostMonitor::new(self.leader.clone(), context.address().recipient()));
        self.review_all_hosts = true;
    }

    /// Call it once the index has passed on its changed leases.
    pub(super) fn review_hosts(&mut self) {
        if self.monitor.is_none() {
            return;
        }
        let changed = self.fleet.take_changed_hosts();
        if std::mem::take(&mut self.review_all_hosts) {
            let hosts = self.settings.hosts.clone();
            self.leader.services.view.edit().host_summaries.retain(|id, _| hosts.contains_key(id));
            hosts.keys().for_each(|id| self.show_host(id));
            self.with_monitor(HostMonitor::review_all);
        } else {
            changed.iter().for_each(|id| self.show_host(id));
            self.with_monitor(|monitor, fleet| changed.iter().for_each(|id| monitor.review(id, fleet)));
        }
    }

    fn show_host(&self, id: &str) {
        let (view, Some(host)) = (&self.leader.services.view, self.fleet.host(id)) else { return };
        if view.read().host_summaries.get(id) == Some(&host) {
            return;
        }
        let earlier = view.edit().host_summaries.insert(id.to_owned(), host.clone());
        match (earlier.as_ref().map(|earlier| fault_of(earlier).is_some()), fault_of(&host)) {
            (Some(false), Some(status)) => {
                tracing::warn!(host = %sanitize(id), "The host has a fault: {}", sanitize(&status.problems().join("; ")));
            }
            (Some(true), None) => tracing::info!(host = %sanitize(id), "The host's fault has cleared."),
            _ => {}
        }
    }

    pub(super) fn set_monitor_timer(&mut self, context: &mut Context<Self>) {
        let due = self.monitor.as_ref().and_then(HostMonitor::next_wake);
        if due != self.monitor_timer.as_ref().map(|(time, _)| *time) {
            self.monitor_timer = due.map(|time| {
                let sleep = self.leader.services.sleep_until(time);
                let timer = ScopedFuture::new(context, self, sleep, |supervisor, (), context| {
                    supervisor.monitor_timer = None;
                    supervisor.with_monitor(HostMonitor::wake);
                    supervisor.settle(context);
                });
                (time, timer)
            });
        }
    }
}

fn fault_of(host: &HostSummary) -> Option<&HostStatus> {
    host.status.as_deref().filter(|status| status.is_faulty())
}

/// Nobody keeps the view up to date until another supervisor has listed the store.
impl Drop for Supervisor {
    fn drop(&mut self) {
        let mut view = self.leader.services.view.edit();
        view.host_summaries.clear();
        view.tripped_namespaces.clear();
    }
}

impl Handler<HostRead> for Supervisor {
    type Result = ();

    fn handle(&mut self, read: HostRead, context: &mut Context<Self>) {
        self.with_monitor(|monitor, fleet| monitor.note_lease_read(read, fleet));
        self.settle(context);
    }
}

impl Handler<HostTaskEnded> for Supervisor {
    type Result = ();

    fn handle(&mut self, mut ended: HostTaskEnded, context: &mut Context<Self>) {
        let changes = ended.take_changes();
        if !changes.is_empty() {
            self.take_in_replies(changes);
            self.settle(context);
        }
        self.with_monitor(|monitor, fleet| monitor.end_task(ended, fleet));
        self.settle(context);
    }
}
