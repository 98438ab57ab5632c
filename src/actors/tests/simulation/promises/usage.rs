//! `usage` neither loses nor doubles a lease's time.

use std::{ops::Range, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    actors::tests::simulation::{
        clock::clock,
        link::Link,
        world::{GRACE, LATE, World},
    },
    lease::{HostRecord, Lease},
    store::history::usage,
};

/// One lease's time on one host. A crash can come between its release and the removal of its record.
pub struct Holding {
    pub uid: String,
    namespace: String,
    host: String,
    claimed: Timestamp,
    /// Until it has its finalizer, a lease has had no use of the host, and need not be charged.
    used: bool,
    at_least_until: Option<Timestamp>,
    at_most_until: Option<Timestamp>,
}

impl Holding {
    /// The shortest and the longest time that it may count for. Usage is by the wall clock, and as wrong as that was.
    fn bounds(&self, world: &World) -> [Range<Timestamp>; 2] {
        let [first_start, last_start] = world.wall_times(self.claimed - GRACE, self.claimed);
        let [first_end, last_end] = self.at_least_until.map_or([Timestamp::MAX; 2], |time| {
            world.wall_times(time - GRACE, self.at_most_until.unwrap_or_else(clock) + LATE)
        });
        [last_start..if self.used { first_end } else { last_start }, first_start..last_end]
    }
}

fn overlap(time: &Range<Timestamp>, period: &Range<Timestamp>) -> SignedDuration {
    time.end.min(period.end).duration_since(time.start.max(period.start)).max(SignedDuration::ZERO)
}

impl World {
    pub fn begin_holding(&mut self, HostRecord { host, holder, .. }: &HostRecord) {
        self.end_holding(host);
        if !holder.key().is_host_wipe() {
            let (uid, namespace, host) = (holder.uid.clone(), holder.namespace.clone(), host.clone());
            let (claimed, used, at_least_until, at_most_until) = (clock(), false, None, None);
            self.holdings.push(Holding { uid, namespace, host, claimed, used, at_least_until, at_most_until });
        }
    }

    pub fn end_holding(&mut self, host: &str) {
        if let Some(holding) = self.holdings.iter_mut().rfind(|holding| holding.host == host) {
            holding.at_least_until.get_or_insert_with(clock);
            holding.at_most_until.get_or_insert_with(clock);
        }
    }

    /// Takes in a lease as it is stored, or removed.
    pub fn follow_holding(&mut self, lease: &Lease) {
        let last_job_ended = self.last_job_end(lease);
        if let Some(holding) = self.holdings.iter_mut().rfind(|holding| holding.uid == lease.meta.uid) {
            holding.used |= lease.has_finalizer();
            if lease.is_deleted() && !lease.has_finalizer() {
                holding.at_least_until.get_or_insert(lease.meta.deleted.max(last_job_ended).unwrap().min(clock()));
            }
        }
    }
}

/// Asks about the whole time, and about a second in the middle of each holding, where no other's error can hide one.
pub async fn judge_usage(link: &Link) {
    let (now, hosts) = (clock(), link.world.get().settings.hosts.clone());
    let holdings: Vec<_> = {
        let world = link.world.get();
        world.holdings.iter().map(|holding| (holding.namespace.clone(), holding.bounds(&world))).collect()
    };
    let middles = holdings.iter().map(|(_, [_, most])| most.start + most.end.min(now).duration_since(most.start) / 2);
    let seconds = middles.filter(|time| *time + GRACE < now).map(|time| time..time + Duration::from_secs(1));
    for period in seconds.chain([Timestamp::UNIX_EPOCH..now]) {
        let (totals, _) = usage::read(link, &hosts, period.clone(), now).await.unwrap();
        let mut world = link.world.get();
        world.note("usage", format!("{period:?}"));
        for namespace in ["tenant", "ml", crate::lease::WIPE_NAMESPACE] {
            let told: i64 = totals.iter().filter(|it| it.namespace == namespace).map(|it| it.host_seconds).sum();
            let ours = || holdings.iter().filter(|(its_namespace, _)| its_namespace == namespace);
            let sum = |end: usize| ours().map(|(_, bounds)| overlap(&bounds[end], &period)).sum::<SignedDuration>();
            let truth = sum(0).as_secs()..=sum(1).as_secs();
            world.require(truth.contains(&told), format!("{namespace} held {truth:?} s in {period:?}, not {told}"));
        }
    }
}
