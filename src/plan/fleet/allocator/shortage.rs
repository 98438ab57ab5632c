//! Telling a lease why it has no host, without rewriting a long queue whenever a count changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
};

use super::{
    Allocator, Requirements,
    groups::{Cohort, GroupKey, Home, Stage},
    requirements::hardware_keys,
};
use crate::{host::HostState, lease::LeaseKey, plan::fleet::Wait, text::sanitize};

/// Each change of a message costs a write. This many leases are told at once, and a longer queue so many at a time.
const MAX_RETOLD: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Notices {
    /// Every lease that waits, and what it was last told.
    told: BTreeMap<LeaseKey, Option<Arc<Wait>>>,
    untold: BTreeSet<LeaseKey>,
    /// What any of them was told may no longer be true.
    outdated: bool,
    to_retell: Vec<LeaseKey>,
    /// Groups whose hosts are set aside until the planner has seen every member.
    pub imminent: BTreeSet<GroupKey>,
}

impl Notices {
    pub fn told(&self, key: &LeaseKey) -> Option<Arc<Wait>> {
        self.told.get(key)?.clone()
    }

    pub fn add(&mut self, key: &LeaseKey) {
        self.told.insert(key.clone(), None);
        self.untold.insert(key.clone());
    }

    pub fn remove(&mut self, key: &LeaseKey) {
        self.told.remove(key);
        self.untold.remove(key);
    }

    pub fn outdate(&mut self) {
        self.outdated = true;
    }
}

/// What has been worked out for each group, so that it is not done again for each member.
type Prospects = BTreeMap<GroupKey, Prospect>;

#[derive(Clone, Copy)]
enum Prospect {
    Later,
    OverQuota,
    Never,
}

impl Allocator {
    pub(super) fn tell_waiting(&mut self) {
        let mut keys = take(&mut self.notices.untold);
        if self.notices.told.len() <= MAX_RETOLD && take(&mut self.notices.outdated) {
            keys.extend(self.notices.told.keys().cloned());
        }
        let mut prospects = Prospects::new();
        for key in keys {
            self.tell(&key, &mut prospects);
        }
    }

    /// Brings the next few messages of a long queue up to date.
    pub fn retell_waiting(&mut self) {
        if self.notices.to_retell.is_empty() && take(&mut self.notices.outdated) {
            self.notices.to_retell = self.notices.told.keys().rev().cloned().collect();
        }
        let (mut prospects, mut retold) = (Prospects::new(), 0);
        while retold < MAX_RETOLD
            && let Some(key) = self.notices.to_retell.pop()
        {
            retold += usize::from(self.tell(&key, &mut prospects));
        }
    }

    /// Returns whether it was news.
    fn tell(&mut self, key: &LeaseKey, prospects: &mut Prospects) -> bool {
        let wait = self.explain(key, prospects);
        let Some(told) = self.notices.told.get_mut(key).filter(|told| told.as_deref() != wait.as_ref()) else {
            return false;
        };
        // In a burst, other shards take many of the leases that we have made offers to, and those hosts come free again.
        let is_too_soon = self.shard.is_some() && self.offers.len() > MAX_RETOLD;
        if is_too_soon && told.is_none() && matches!(wait, Some(Wait::NoHost(_))) {
            return false;
        }
        *told = wait.map(Arc::new);
        self.changed_leases.insert(key.clone());
        true
    }

    fn explain(&self, key: &LeaseKey, prospects: &mut Prospects) -> Option<Wait> {
        let applicant = self.applicants.get(key)?;
        let requirements = applicant.requirements()?;
        if self.home(key) == Some(Home::Elsewhere) {
            let message = "Waiting for a host in the shard that has the rest of its group. If this lasts, an operator \
                           should see that every shard is running.";
            return Some(Wait::Elsewhere(message.into()));
        } else if self.pool.supply(requirements).counts.is_empty() {
            let others = self.whose_hosts(" No other shard has answered. One that has such hosts may be down.");
            return Some(Wait::NoMatch(self.explain_no_match(requirements) + &others));
        }
        match applicant.group().and_then(|name| Some((name, &self.groups.get(name)?.stage))) {
            Some((_, Stage::Incomplete(problem))) => Some(Wait::NoHost(problem.clone())),
            Some((name, Stage::Complete(cohort))) if !self.notices.imminent.contains(name) => {
                let prospect = *prospects.entry(name.clone()).or_insert_with(|| self.prospect(&name.0, cohort));
                Some(self.explain_to_member(name, cohort, prospect, requirements))
            }
            Some((_, Stage::Unjudged | Stage::Complete(_) | Stage::Offered { .. })) => None,
            Some((_, Stage::Begun { .. })) | None => Some(self.explain_to_single(&key.namespace, requirements)),
        }
    }

    /// Nothing without shards.
    fn whose_hosts(&self, more: &str) -> String {
        let text = |shard| format!(" This counts only the hosts of the shard {shard}.{more}");
        self.shard.as_ref().map(text).unwrap_or_default()
    }

    fn explain_no_match(&self, requirements: &Requirements) -> String {
        if let Some(name) = requirements.host_type.as_ref().filter(|name| !self.pool.types.contains(name)) {
            let (name, types) = (sanitize(name), self.pool.types.iter().filter(|name| !name.is_empty()).cloned());
            return match nearest(&name, types) {
                Some(nearest) => format!("No host has the type \"{name}\". The nearest spelling is \"{nearest}\"."),
                None => format!("No host has the type \"{name}\", or any other. Ask for the type \"*\"."),
            };
        }
        let selector = requirements.selector();
        if selector.is_empty() {
            return "The host list is empty.".to_owned();
        }
        let hint = match requirements.labels.iter().find(|(name, value)| !self.pool.has_label(name, value)) {
            Some((name, _)) if name.starts_with("hostleased.io/") => {
                let nearest = nearest(&sanitize(name), hardware_keys()).unwrap_or_default();
                format!(" The nearest key for hardware is {nearest}.")
            }
            Some((name, value)) => format!(" No host has the label {}.", sanitize(&format!("{name}={value}"))),
            None if !requirements.asks_for_hardware() || self.pool.unread == 0 => String::new(),
            None if self.reads_hardware => " The hardware of some hosts has not been read yet.".to_owned(),
            None => " Hardware is read only once an operator adds [inventory] to the settings.".to_owned(),
        };
        format!("No host{} matches the selector {selector}.{hint}", of_type(requirements))
    }

    fn explain_to_single(&self, namespace: &str, requirements: &Requirements) -> Wait {
        let stocks = &self.pool.supply(requirements).stocks;
        let objection = |host_type: &usize| self.quotas.objection(namespace, &self.pool.types[*host_type], 1);
        let free = || stocks.iter().filter(|(_, stock)| !stock.free.is_empty()).map(|(host_type, _)| host_type);
        // A quota is the reason if it rules out every host that suits, or every one that is free.
        let all_of = |objections: Option<Vec<String>>| objections?.into_iter().next();
        if let Some(message) =
            all_of(stocks.keys().map(objection).collect()).or_else(|| all_of(free().map(objection).collect()))
        {
            return Wait::Quota(message);
        }
        let counts = self.counts(requirements, "reserved for a group");
        let (of_type, matching) = (of_type(requirements), matching(requirements, "matches"));
        Wait::NoHost(format!(
            "No host{of_type}{matching} is free: {counts}.{} Leases are served oldest first as hosts come free.",
            self.whose_hosts("")
        ))
    }

    fn prospect(&self, namespace: &str, cohort: &Cohort) -> Prospect {
        if self.could_fit(cohort, Some(namespace)) {
            Prospect::Later
        } else if self.could_fit(cohort, None) {
            Prospect::OverQuota
        } else {
            Prospect::Never
        }
    }

    fn explain_to_member(&self, name: &GroupKey, cohort: &Cohort, prospect: Prospect, own: &Requirements) -> Wait {
        let hosts = cohort.leases.len();
        let noun = if hosts == 1 { "host" } else { "hosts at once" };
        let needs = format!("The group \"{}\" needs {hosts} {noun}", sanitize(&name.1));
        let outlook = match prospect {
            Prospect::Later => "and waits for them to come free",
            Prospect::Never => "and too few that suit it are in service",
            Prospect::OverQuota => {
                let types = cohort.distinct.iter().flat_map(|it| self.pool.supply(it).stocks.keys());
                let tightest = types.map(|host_type| &self.pool.types[*host_type]);
                let tightest = tightest.min_by_key(|host_type| self.quotas.room(&name.0, Some(host_type)));
                let objection = tightest.and_then(|host_type| self.quotas.objection(&name.0, host_type, hosts));
                return Wait::Quota(format!("{needs}. {}", objection.unwrap_or_default()));
            }
        };
        let (of_type, matching, counts) = (of_type(own), matching(own, "match"), self.counts(own, "free"));
        let shard = self.whose_hosts(" A group is placed within one shard.");
        Wait::NoHost(format!("{needs}, {outlook}. Hosts{of_type}{matching}: {counts}.{shard}"))
    }

    fn counts(&self, requirements: &Requirements, free: &str) -> String {
        let counts = self.pool.supply(requirements).counts.iter().map(|(state, count)| match state {
            HostState::Free => format!("{count} {free}"),
            _ => format!("{count} {}", state.to_string().to_lowercase()),
        });
        counts.collect::<Vec<_>>().join(", ")
    }
}

fn of_type(requirements: &Requirements) -> String {
    requirements.host_type.as_ref().map(|name| format!(" of type \"{}\"", sanitize(name))).unwrap_or_default()
}

fn matching(requirements: &Requirements, verb: &str) -> String {
    let has_selector = !requirements.labels.is_empty() || requirements.asks_for_hardware();
    if has_selector { format!(" that {verb} the selector") } else { String::new() }
}

fn nearest(name: &str, known: impl Iterator<Item = String>) -> Option<String> {
    let name = name.to_lowercase();
    known.min_by_key(|other| strsim::osa_distance(&name, &other.to_lowercase())).map(|other| sanitize(&other))
}
