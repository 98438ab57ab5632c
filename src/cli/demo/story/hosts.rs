//! The chapter about the states of hosts.

use indicatif::ProgressBar;
use jiff::Timestamp;
use strum::IntoEnumIterator;

use super::Story;
use crate::{
    activity::{Activity, ActivityKind, Cause},
    cli::{
        demo::site::Role,
        manifest,
        output::{self, hanging},
    },
    host::{Cordon, HostState},
    lease::{Holder, HostRecord, LeaseKey},
    store::history,
    telemetry::FleetView,
    text::sanitize,
};

impl Story<'_> {
    /// What operators and an earlier tenant have left in the store.
    pub(super) async fn give_the_site_a_past(&self) -> anyhow::Result<()> {
        for (role, note) in [(Role::Maintenance, "A fan is being replaced"), (Role::Cordoned, "Kept for the audit")] {
            for server in self.site.playing(role) {
                let (host, maintenance, at) = (server.id.clone(), role == Role::Maintenance, Some(Timestamp::now()));
                self.store.save(&Cordon { host, maintenance, note: note.into(), at, ..Cordon::default() }).await?;
                let cordoned = Activity::new(ActivityKind::Cordoned, Cause::Operator);
                history::append(self.store, std::slice::from_ref(&server.id), cordoned).await?;
            }
        }
        for server in self.site.playing(Role::Dirty) {
            let mut gone = manifest::as_lease(&self.manifest("old-1", server, "rhel8")).map_err(anyhow::Error::msg)?;
            gone.meta.uid = uuid::Uuid::new_v4().to_string();
            let (holder, dirty) = (Holder::new(&gone, &self.config.policy.host_class), Some("rhel8".into()));
            self.store
                .put_record(&HostRecord { host: server.id.clone(), holder, dirty, ..HostRecord::default() })
                .await?;
        }
        Ok(())
    }

    pub(super) async fn show_hosts(&mut self) -> anyhow::Result<()> {
        let text = "Every host is in one state, and says why. The allocator gives out only those that are Free.";
        self.chapter("The hosts", text).await?;
        let failing = self.site.playing(Role::Faulty).next().filter(|_| self.config.policy.inventory.is_some());
        let is_found = |fleet: &FleetView| {
            failing.is_none_or(|server| {
                fleet.host_summaries.get(&server.id).is_some_and(|it| it.state == HostState::Faulty)
            })
        };
        self.narrator.follow(&LeaseKey::default(), &ProgressBar::hidden(), is_found).await?;
        let fleet = self.narrator.view().read();
        for state in HostState::iter() {
            let mut hosts = fleet.host_summaries.values().filter(|host| host.state == state);
            let Some(first) = hosts.next() else { continue };
            let lead = format!("{:9}  {state:11}  {:7}  ", hosts.count() + 1, first.entry.id);
            output::print(hanging(&lead, &sanitize(&first.why)).trim_end())?;
        }
        Ok(())
    }
}
