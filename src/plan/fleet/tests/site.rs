//! Many leases, each with its real driver, around the real index and a store in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    config::{Host, Policy, Quota},
    fault::Reason,
    host::{Cordon, Hardware, HostState, HostStatus, PowerState},
    lease::{GROUP_LABEL, GROUP_SIZE_ANNOTATION, HostRecord, Kind, Lease, LeaseKey, Version},
    plan::{
        Backoff, Commit, CommitError, Driver, FleetIndex, HostBinding, Observation, Write, WriteError,
        tests::fixtures::*,
    },
};

#[derive(Default)]
pub struct Site {
    pub policy: Policy,
    pub hosts: Vec<Host>,
    /// Hosts whose BMC does not answer.
    pub dead: BTreeSet<String>,
    /// Hosts whose BMC shows the machine of another.
    pub cabled_to: BTreeMap<String, String>,
    pub leases: BTreeMap<LeaseKey, Arc<Lease>>,
    pub records: BTreeMap<String, HostRecord>,
    pub cordons: BTreeMap<String, Cordon>,
    pub statuses: BTreeMap<String, HostStatus>,
    pub version: Version,
    pub status_writes: usize,

    pub fleet: FleetIndex,
    /// As in the supervisor, a lease learns of a new binding only if the index announces it.
    pub bindings: BTreeMap<LeaseKey, HostBinding>,
    drivers: BTreeMap<LeaseKey, Driver>,
    /// Commits that have been decided and not yet stored, with the version that they were decided on.
    pub in_flight: BTreeMap<LeaseKey, (Commit, Version)>,
}

/// "name" is in the namespace "lab".
pub fn key(name: &str) -> LeaseKey {
    name.split_once('/').map_or_else(|| LeaseKey::new("lab", name), |(namespace, name)| LeaseKey::new(namespace, name))
}

pub fn typed(id: &str, host_type: &str) -> Host {
    Host { host_type: Some(host_type.into()), ..host(id, &[]) }
}

/// `h1` and so on.
pub fn plain(count: usize) -> Vec<Host> {
    (1..=count).map(|n| host(&format!("h{n}"), &[])).collect()
}

pub fn quota(namespace: &str, host_type: Option<&str>, hosts: usize) -> Quota {
    let namespace = Some(namespace.to_owned()).filter(|name| name != "*");
    Quota { namespace, host_type: host_type.map(Into::into), hosts }
}

pub fn selecting(selector: Value) -> Value {
    json!({"selector": {"hostSelector": selector}})
}

pub fn naming(host: &str) -> Value {
    json!({"hostClass": CLASS, "externalHostID": host})
}

pub fn join(lease: &mut Lease, group: &str, size: &str) {
    lease.meta.labels.insert(GROUP_LABEL.into(), group.into());
    lease.meta.annotations.insert(GROUP_SIZE_ANNOTATION.into(), size.into());
}

impl Site {
    pub fn new(hosts: impl IntoIterator<Item = Host>) -> Self {
        let policy = Policy { allocate: true, ..policy() };
        let mut site = Self { policy, hosts: hosts.into_iter().collect(), ..Self::default() };
        site.crash();
        site
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Policy)) -> &mut Self {
        change(&mut self.policy);
        self.fleet.reconfigure(Arc::new(self.policy.clone()), Arc::new(host_list(self.hosts.clone())));
        self.review()
    }

    pub fn crash(&mut self) -> &mut Self {
        let (policy, hosts) = (Arc::new(self.policy.clone()), Arc::new(host_list(self.hosts.clone())));
        self.fleet = FleetIndex::new(policy, hosts, Kind::HostLease, &[]);
        (self.bindings, self.drivers, self.in_flight) = Default::default();
        self.leases.values().for_each(|lease| self.fleet.put_lease(lease.clone()));
        self.records.values().for_each(|record| self.fleet.put_record(record.clone()));
        self.cordons.values().for_each(|cordon| self.fleet.put_cordon(cordon.clone()));
        self.statuses.values().for_each(|status| self.fleet.put_status(status.clone()));
        self.review()
    }

    pub fn review(&mut self) -> &mut Self {
        for key in self.fleet.take_changed() {
            match self.fleet.lease(&key) {
                Some(lease) => self.bindings.insert(key, self.fleet.binding(lease)),
                None => self.bindings.remove(&key),
            };
        }
        self
    }

    fn next_version(&mut self) -> Version {
        self.version += 1;
        self.version
    }

    /// A lease with no template that is younger than all before it, and takes any host unless `spec` says otherwise.
    pub fn add_with(&mut self, name: &str, spec: Value, change: impl FnOnce(&mut Lease)) -> &mut Self {
        let mut lease = lease(name, json!({"hostClass": null, "externalHostID": "", "templateID": "noop"}));
        edit_spec(&mut lease, &spec);
        (lease.key, lease.meta.created) =
            (key(name), START - Duration::from_hours(24) + Duration::from_secs(self.version));
        lease.meta.uid = format!("uid-{}", self.version);
        change(&mut lease);
        self.put(lease)
    }

    pub fn add(&mut self, name: &str, spec: Value) -> &mut Self {
        self.add_with(name, spec, |_| {})
    }

    /// `name1` and so on.
    pub fn add_group(&mut self, name: &str, size: usize, spec: Value) -> &mut Self {
        for n in 1..=size {
            self.add_with(&format!("{name}{n}"), spec.clone(), |lease| join(lease, name, &size.to_string()));
        }
        self
    }

    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Lease)) -> &mut Self {
        let mut lease = Lease::clone(&self.leases[&key(name)]);
        change(&mut lease);
        self.put(lease)
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        self.edit(name, delete)
    }

    pub fn put(&mut self, mut lease: Lease) -> &mut Self {
        if lease.is_deleted() && !lease.has_finalizer() {
            self.leases.remove(&lease.key);
            self.drivers.remove(&lease.key);
            self.fleet.remove_lease(&lease.key, &lease.meta.uid);
        } else {
            lease.meta.version = self.next_version();
            let lease = Arc::new(lease);
            self.leases.insert(lease.key.clone(), lease.clone());
            self.fleet.put_lease(lease);
        }
        self.review()
    }

    pub fn put_record(&mut self, record: HostRecord) -> &mut Self {
        let record = HostRecord { version: Some(self.next_version()), ..record };
        self.records.insert(record.host.clone(), record.clone());
        self.fleet.put_record(record);
        self.review()
    }

    pub fn leave_dirty(&mut self, host: &str) -> &mut Self {
        self.put_record(record(host, &lease("gone", json!({})), Some("linux")))
    }

    pub fn clear(&mut self, host: &str) -> &mut Self {
        let version = self.next_version();
        self.records.remove(host);
        self.fleet.remove_record(host, version);
        self.review()
    }

    pub fn cordon(&mut self, host: &str, maintenance: bool) -> &mut Self {
        let version = Some(self.next_version());
        let cordon = Cordon { host: host.into(), maintenance, note: "INC-42".into(), version, ..Cordon::default() };
        self.cordons.insert(host.into(), cordon.clone());
        self.fleet.put_cordon(cordon);
        self.review()
    }

    pub fn uncordon(&mut self, host: &str) -> &mut Self {
        let version = self.next_version();
        self.cordons.remove(host);
        self.fleet.remove_cordon(host, version);
        self.review()
    }

    pub fn edit_status(&mut self, host: &str, change: impl FnOnce(&mut HostStatus)) -> &mut Self {
        let version = Some(self.next_version());
        let status = self.statuses.entry(host.into()).or_default();
        (status.host, status.version) = (host.into(), version);
        change(status);
        self.fleet.put_status(status.clone());
        self.review()
    }

    pub fn fit(&mut self, host: &str, hardware: Hardware) -> &mut Self {
        self.edit_status(host, |status| status.hardware = Some(hardware))
    }

    pub fn break_bmc(&mut self, host: &str) -> &mut Self {
        self.dead.insert(host.into());
        self
    }

    pub fn mend_bmc(&mut self, host: &str) -> &mut Self {
        self.dead.remove(host);
        self.edit_status(host, |status| status.bmc_fault = None)
    }

    /// Makes the lease's next decision, or stores its last. Returns whether there was anything to do.
    pub fn step(&mut self, key: &LeaseKey) -> bool {
        if let Some((commit, version)) = self.in_flight.remove(key) {
            let result = commit.writes.iter().try_for_each({
                let mut version = version;
                let site = &mut *self;
                move |write| site.write(key, write.clone(), &mut version)
            });
            let backoff = Backoff { now: START, retry: &self.policy.retry, delay: backoff };
            self.drivers.entry(key.clone()).and_modify(|driver| drop(driver.committed(commit, result, &backoff)));
            return true;
        }
        let Some((lease, binding)) = self.fleet.lease(key).zip(self.bindings.get(key).cloned()) else { return false };
        let driver = self.drivers.entry(key.clone()).or_default();
        let step = driver.step(lease, &binding, &self.policy, START, 0);
        if let Some(commit) = step.commit {
            self.in_flight.insert(key.clone(), (commit, lease.meta.version));
            return true;
        }
        let Some(check) = step.probes.read_bmc else { return false };
        let (host, is_dead) = (&binding.host_id, self.dead.contains(&binding.host_id));
        let machine = self.cabled_to.get(host).unwrap_or(host);
        let result = if is_dead { Err(fault(Reason::BmcAuthFailed)) } else { Ok(reading(machine, PowerState::On)) };
        let backoff = Backoff { now: START, retry: &self.policy.retry, delay: backoff };
        driver.observe(Observation::Read(check, result), &backoff);
        if is_dead && binding.allocating {
            self.edit_status(host, |status| status.bmc_fault = Some("The BMC is silent".into()));
        }
        true
    }

    fn write(&mut self, key: &LeaseKey, write: Write, version: &mut Version) -> Result<(), CommitError> {
        let conflict = CommitError { error: WriteError::Conflict, of_status: matches!(write, Write::Status(_)) };
        let is_current =
            |record: &HostRecord| self.records.get(&record.host).and_then(|it| it.version) == record.version;
        match (write, self.leases.get(key).filter(|lease| lease.meta.version == *version).cloned()) {
            (Write::Status(status), Some(lease)) => {
                self.status_writes += 1;
                *version = self.put(Lease { status, ..Lease::clone(&lease) }).version;
            }
            (Write::Edit(edit), Some(lease)) => *version = self.put(lease.edited(&edit)).version,
            (Write::PutRecord(record) | Write::TakeRecord { record, .. }, _) if is_current(&record) => {
                self.put_record(record);
            }
            (Write::DeleteRecord(record), _) if is_current(&record) => _ = self.clear(&record.host),
            _ => return Err(conflict),
        }
        Ok(())
    }

    pub fn step_until(&mut self, name: &str, done: impl Fn(&Self) -> bool) -> &mut Self {
        while !done(self) {
            assert!(self.step(&key(name)), "{name} came to rest first");
        }
        self
    }

    pub fn sweep(&mut self) -> bool {
        let orphan = self.fleet.orphaned_records().next().map(|record| record.host.clone());
        orphan.map(|host| self.clear(&host)).is_some()
    }

    pub fn run(&mut self) -> &mut Self {
        for _ in 0..500 {
            let keys = BTreeSet::from_iter(self.leases.keys().chain(self.in_flight.keys()).cloned());
            let busy = keys.iter().filter(|key| self.step(key)).count();
            if !self.sweep() && busy == 0 {
                return self;
            }
        }
        panic!("the leases never come to rest");
    }

    /// The lease's host once it is ready, and its reason until then.
    pub fn outcome(&self, key: &LeaseKey) -> String {
        let lease = &self.leases[key];
        match lease.status.headline().reason {
            Some(Reason::Ready) => lease.spec.host_id.clone(),
            reason => reason.map(|reason| reason.to_string()).unwrap_or_default(),
        }
    }

    /// Runs, and checks outcomes such as "a=h1 b=NoFreeHost".
    #[track_caller]
    pub fn expect(&mut self, expected: &str) -> &mut Self {
        self.run();
        let names = expected.split(' ').filter_map(|pair| Some(pair.split_once('=')?.0));
        assert_eq!(
            Vec::from_iter(names.map(|name| format!("{name}={}", self.outcome(&key(name))))).join(" "),
            expected
        );
        self
    }

    #[track_caller]
    pub fn says(&mut self, name: &str, words: &str) -> &mut Self {
        let message = self.run().leases[&key(name)].status.headline().message;
        assert!(message.contains(words), "{message:?} lacks {words:?}");
        self
    }

    #[track_caller]
    pub fn shows(&mut self, host: &str, state: HostState, why: &str) -> &mut Self {
        let summary = self.fleet.host(host).unwrap();
        assert_eq!((summary.state, summary.why.as_str()), (state, why));
        self
    }
}

/// `ALLOCATION_SEEDS` asks for a longer run.
pub fn seeds() -> u64 {
    std::env::var("ALLOCATION_SEEDS").map_or(40, |seeds| seeds.parse().unwrap())
}
