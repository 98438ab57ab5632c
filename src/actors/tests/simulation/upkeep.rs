//! What goes wrong with the hosts themselves, and what the operator does about them.

use tokio::time::Instant;

use super::{
    MINUTE,
    clock::clock,
    world::{LATE, World},
};
use crate::{
    host::{Cordon, HostStatus},
    lease::{Kind, Lease, LeaseKey, versioned},
    store::{HostObject, ObjectKind},
};

impl World {
    pub fn hosts_need_care(&mut self) {
        let host = self.any_host();
        match self.random.u8(..20) {
            0..2 => self.cordon(&host, false),
            2..4 => self.cordon(&host, true),
            4..6 => self.ask_for_wipe(&host),
            6..9 => self.remove_by_force(&host),
            9..11 => {
                // The allocator has to meet one now and then.
                let free = self.machines.keys().find(|id| !self.store.records.contains_key(*id)).cloned();
                let host = free.unwrap_or(host);
                self.note("died", &host);
                self.host(&host).dead_since.get_or_insert_with(Instant::now);
            }
            11 => {
                self.note("critical", &host);
                self.host(&host).critical = true;
            }
            12 => {
                self.note("pulled", &host);
                self.host(&host).lacks_a_dimm = true;
            }
            _ => {
                let troubled = self.machines.iter().filter(|(_, it)| it.is_ill() || it.ledger.cordoned.is_some());
                let troubled: Vec<_> = troubled.map(|(id, _)| id.clone()).collect();
                self.random.choice(troubled).inspect(|host| self.repair(host));
            }
        }
    }

    pub fn cordon(&mut self, host: &str, maintenance: bool) {
        self.note(if maintenance { "maintenance" } else { "cordon" }, host);
        let cordon = Cordon { host: host.into(), maintenance, note: "for operators".into(), ..Cordon::default() };
        let version = self.put_object(ObjectKind::Cordon, host, versioned::encode(&cordon)).version;
        let ledger = &mut self.host(host).ledger;
        ledger.cordoned.get_or_insert_with(Instant::now);
        if maintenance {
            ledger.maintenance.get_or_insert((version, Instant::now()));
            if self.random.bool() {
                self.host(host).press_button(true);
            }
        } else {
            ledger.end_maintenance();
        }
    }

    /// The worst moment for maintenance is just as an action is being recorded.
    pub fn cordon_at_the_last_moment(&mut self, host: &str) {
        if self.variant.hosts && self.unlucky(25) {
            self.note("late maintenance", host);
            self.cordon(host, true);
        }
    }

    pub fn stored_status(&self, host: &str) -> Option<HostStatus> {
        self.store.objects.get(&(ObjectKind::Status, host.to_owned())).map(|object| HostStatus::read(host, object))
    }

    /// As the command does, it also accepts the hardware.
    pub fn uncordon(&mut self, host: &str) {
        let ledger = &mut self.host(host).ledger;
        ledger.end_maintenance();
        if ledger.cordoned.take().is_some() {
            self.note("uncordon", host);
            self.delete_object(ObjectKind::Cordon, host);
        }
        if let Some(mut status) = self.stored_status(host).filter(|status| !status.missing.is_empty()) {
            self.note("accepted", host);
            status.accept_hardware();
            self.put_object(ObjectKind::Status, host, versioned::encode(&status));
        }
    }

    fn repair(&mut self, host: &str) {
        self.note("repaired", host);
        let machine = self.host(host);
        (machine.dead_since, machine.critical, machine.lacks_a_dimm) = (None, false, false);
        self.uncordon(host);
    }

    /// It makes none of the command's checks, since what they found may be out of date by the time that it is stored.
    pub fn ask_for_wipe(&mut self, host: &str) {
        if self.store.leases.contains_key(&LeaseKey::of_wipe(host)) {
            return;
        }
        self.note("wipe asked", host);
        let template = self.store.records.get(host).and_then(|record| record.dirty.clone()).unwrap_or_default();
        let mut wipe =
            Lease::host_wipe(Kind::HostLease, &self.settings.hosts[host], host, "redfish", &template, clock());
        wipe.meta.uid = format!("uid-{}", self.wishes.len());
        self.wishes_of(&wipe);
        self.put_lease(wipe);
    }

    /// Nothing is promised of an action that is on its way just then, but a job may be left running.
    pub fn remove_by_force(&mut self, host: &str) {
        let Some(lease) = self.holder(host).filter(|lease| !lease.is_host_wipe()) else { return };
        let wishes = self.wishes_of(&lease);
        if wishes.written.is_some_and(|time| time.elapsed() > LATE - MINUTE) {
            wishes.was_unfollowed = true;
            self.host(host).ledger.was_abandoned = true;
            self.note("forced", &lease.key);
            self.patch(&lease, &serde_json::json!({"metadata": {"deletionTimestamp": clock(), "finalizers": null}}));
        }
    }

    /// Wipes what was left dirty. Once it is calm, only hosts that no lease needs stay ill or in a cordon.
    pub fn operator_tends_hosts(&mut self) {
        for host in self.machines.keys().cloned().collect::<Vec<_>>() {
            let is_dirty = self.store.records.get(&host).is_some_and(|record| record.dirty.is_some());
            if is_dirty && self.holder(&host).is_none() {
                if self.store.leases.contains_key(&LeaseKey::of_wipe(&host)) && self.active_job(&host).is_some() {
                    self.stop_job(&host);
                }
                self.ask_for_wipe(&host);
            }
            let is_needed = is_dirty || self.holder(&host).is_some() || self.is_named(&host);
            let machine = self.host(&host);
            if (machine.ledger.maintenance.is_some() || machine.dead_since.is_some() && is_needed) && !self.stormy {
                self.repair(&host);
            }
        }
    }

    pub fn is_named(&self, host: &str) -> bool {
        self.store.leases.values().any(|lease| lease.spec.host_id == host)
    }
}
