//! What tenants, the operator and bad luck do to the simulated site.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    HOSTS,
    clock::clock,
    world::{Part, Wishes, World},
};
use crate::{
    fault::Reason,
    lease::{Edit, Guard, HostRecord, LOCKED_ANNOTATION, Lease, LeaseKey, PAUSED_ANNOTATION, Request},
    plan::Previous,
};

/// More than there are hosts, and few enough that names are used again.
pub const LEASE_NAMES: usize = HOSTS + 3;

impl World {
    pub fn any_host(&mut self) -> String {
        format!("host-{}", self.random.usize(..HOSTS))
    }

    pub fn any_namespace(&mut self) -> &'static str {
        if self.variant.terms && self.unlucky(3) { "ml" } else { "tenant" }
    }

    pub fn any_lease(&mut self) -> Option<Arc<Lease>> {
        let leases: Vec<_> = self.store.leases.values().filter(|lease| !lease.is_host_wipe()).collect();
        self.random.choice(leases).cloned()
    }

    pub fn wishes_of(&mut self, lease: &Lease) -> &mut Wishes {
        self.wishes.entry(lease.meta.uid.clone()).or_default()
    }

    /// Without a host, it waits for allocation.
    pub fn create_lease(&mut self, host: Option<&str>) -> LeaseKey {
        self.create_in("tenant", host, &json!({})).key
    }

    pub fn create_in(&mut self, namespace: &str, host: Option<&str>, metadata: &Value) -> Lease {
        let mut names = (0..).map(|n| LeaseKey::new(namespace, &format!("lease-{n}")));
        let key = names.find(|key| !self.store.leases.contains_key(key)).unwrap();
        let (uid, created) = (format!("uid-{}", self.wishes.len()), format!("{:.0}", clock()));
        let mut document = json!({
            "kind": "HostLease",
            "metadata": {"namespace": namespace, "name": &*key.name, "uid": uid, "generation": 1, "creationTimestamp": created},
            "spec": {
                "hostType": "small",
                "hostClass": host.map_or("", |_| "redfish"),
                "externalHostID": host.unwrap_or_default(),
                "templateID": "linux",
                "poweredOn": true,
            },
        });
        json_patch::merge(&mut document["metadata"], metadata);
        let lease: Lease = serde_json::from_str(&document.to_string()).unwrap();
        self.note("created", format!("{key} for {host:?}"));
        self.wishes_of(&lease).images = 1;
        self.put_lease(lease)
    }

    pub fn patch(&mut self, lease: &Lease, patch: &Value) {
        let mut document = lease.to_document();
        json_patch::merge(&mut document, patch);
        let mut patched: Lease = serde_json::from_str(&document.to_string()).unwrap();
        patched.meta.generation += i64::from(patched.spec != lease.spec || patched.is_deleted() != lease.is_deleted());
        self.note("patched", format!("{} {patch}", lease.key));
        let wishes = self.wishes_of(lease);
        wishes.images += usize::from(patched.spec.template_id != lease.spec.template_id);
        wishes.paused_since = patched.is_paused().then(|| wishes.paused_since.unwrap_or_else(Instant::now));
        wishes.was_unfollowed |= patched.is_paused();
        if lease.spec.powered_on == Some(false) {
            wishes.off_until = Some(Instant::now());
        }
        self.put_lease(patched);
    }

    pub fn request(&mut self, lease: &Lease, request: Request) {
        self.note("requested", format!("{} {request}", lease.key));
        // The runbook has whoever settles a doubt make sure that no job is still running.
        if let Some(host) = self.held_by(lease).filter(|host| request != Request::Restart && self.runs_lost_job(host)) {
            self.stop_job(&host);
        }
        let wishes = self.wishes_of(lease);
        wishes.images += usize::from(request == Request::Reprovision);
        wishes.may_adopt |= request == Request::Adopt;
        wishes.restarts += usize::from(request == Request::Restart);
        self.put_lease(lease.edited(&Edit::SetRequest(request)));
    }

    pub fn pause(&mut self, key: &LeaseKey, paused: bool) {
        let lease = self.store.leases[key].clone();
        self.patch(&lease, &json!({"metadata": {"annotations": {PAUSED_ANNOTATION: paused.then_some("true")}}}));
    }

    pub fn tenant_acts(&mut self) {
        let (roll, host) = (self.random.u8(..21), self.any_host());
        let Some(lease) = self.any_lease().filter(|_| roll >= 4 || self.store.leases.len() >= LEASE_NAMES) else {
            let mixes = self.variant.hosts || self.variant.terms;
            let (namespace, named) = (self.any_namespace(), !self.settings.policy.allocate || mixes && self.unlucky(6));
            self.create_in(namespace, named.then_some(&host), &json!({}));
            return;
        };
        let (template, power) = (["linux", "bsd", "noop"][self.random.usize(..3)], self.random.u8(..8));
        match roll {
            0..7 if !lease.is_deleted() => self.patch(&lease, &json!({"metadata": {"deletionTimestamp": clock()}})),
            0..10 => self.patch(&lease, &json!({"spec": {"templateID": template}})),
            10..15 => self.patch(&lease, &json!({"spec": {"poweredOn": (power > 0).then_some(power > 3)}})),
            15..17 => self.request(&lease, Request::Restart),
            // Only an operator may ask this of a host that another has left dirty.
            17 if self.waits_for_a_wipe(&lease) => {}
            17 => self.request(&lease, Request::Reprovision),
            18 => self.request(&lease, Request::Retry),
            19 if self.holder(&lease.spec.host_id).is_some_and(|holder| holder.key == lease.key) => {
                self.note("blanked", &lease.key);
                self.patch(&lease, &json!({"spec": {"externalHostID": ""}}));
            }
            _ => self.pause(&lease.key, true),
        }
    }

    /// Does what the runbook says for each lease that waits for a person.
    pub fn operator_helps(&mut self) {
        if self.store.guard.tripped {
            self.note("cleared", "the guard");
            self.put_guard(Guard::default());
        }
        for record in self.store.records.values().filter(|record| record.unreadable).cloned().collect::<Vec<_>>() {
            self.note("restored", &record.host);
            self.put_record(HostRecord { unreadable: false, ..record });
        }
        self.operator_tends_hosts();
        for lease in self.store.leases.values().cloned().collect::<Vec<_>>() {
            let (headline, host) = (lease.status.headline(), self.held_by(&lease).unwrap_or_default());
            match headline.reason.filter(|_| headline.stalled) {
                _ if lease.is_paused() => self.pause(&lease.key, false),
                Some(Reason::NeedsDecision) if self.waits_for_a_wipe(&lease) => {}
                Some(Reason::NeedsDecision) if self.active_job(&host).is_some() => self.stop_job(&host),
                Some(Reason::TemplateFailed | Reason::TooManyLaunches) => self.request(&lease, Request::Retry),
                Some(Reason::NeedsDecision) if lease.is_deleted() => self.request(&lease, Request::Retry),
                Some(Reason::NeedsDecision) => self.decide_for(&lease),
                _ => {}
            }
        }
    }

    /// Whether it has had no job, and names a host that was once left dirty. Its status may be behind the wipe.
    fn waits_for_a_wipe(&self, lease: &Lease) -> bool {
        let was_abandoned = self.machines.get(&lease.spec.host_id).is_some_and(|machine| machine.ledger.was_abandoned);
        was_abandoned && lease.status.jobs.is_empty()
    }

    /// Nobody here restores a backup, so the only other excuse for doubt is a job that AAP cannot show.
    fn decide_for(&mut self, lease: &Lease) {
        let message = lease.status.headline().message;
        self.require(message.contains("AAP no longer shows"), format!("{} needs no decision: {message}", lease.key));
        // `reprovision` is ignored on a lease that is locked or has expired.
        if lease.is_locked() {
            return self.annotate("unlocked", lease, LOCKED_ANNOTATION, Value::Null);
        } else if Previous::of(lease).is_expired() {
            return self.extend("extended", lease, Duration::from_hours(48));
        }
        self.request(lease, if lease.spec.has_template() { Request::Reprovision } else { Request::Adopt });
    }

    pub fn break_something(&mut self) {
        let (host, with_event) = (self.any_host(), self.random.bool());
        let part = match self.random.u8(..13) {
            0..2 => Part::Store(self.random.usize(..2)),
            2..4 => Part::Aap,
            4..6 => Part::Bmc(host),
            6 => return self.store.watches.clear(),
            8 => return self.damage_record(&host),
            7 => return self.host(&host).panics += 1,
            _ => {
                self.note("button", &host);
                return self.host(&host).press_button(with_event);
            }
        };
        let longest = if self.unlucky(15) { 4 * 3600 } else { 600 };
        let length = Duration::from_secs(self.random.u64(..longest));
        self.note("down", format!("{part:?} for {length:?}"));
        self.down_until.insert(part, Instant::now() + length);
    }

    fn damage_record(&mut self, host: &str) {
        let Some(record) = self.store.records.get(host).cloned() else { return };
        self.note("damaged", host);
        self.wishes.get_mut(&record.holder.uid).unwrap().was_unfollowed = true;
        self.put_record(HostRecord { unreadable: true, ..record });
    }

    pub fn mend_everything(&mut self) {
        self.note("calm", "no more faults");
        self.stormy = false;
        self.down_until.clear();
        if self.variant.terms {
            self.extend_the_living();
        }
    }
}
