//! What must always hold, judged against the store, the machines and what people asked for.

use super::{
    servers::{AapJob, Call, Heading},
    state::{HOSTS, Marks, State, digest, host_index},
    users::is_past_its_deadline,
};
use crate::{
    fault::Reason,
    host::{ResetKind, Withdrawal},
    job::JobProgress,
    lease::{ConditionType as Type, Edit, GROUP_LABEL, HostRecord, JobType, Lease, Operation, Phase, Status},
    plan::{Action, Write, tests::fixtures::CLASS},
};

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Rule {
    ReadyMeansReady,
    OneJobPerIntent,
    OneJobPerHost,
    Authority,
    Cause,
    DirtyStays,
    OneHolder,
    Maintenance,
    OnlyFreeHosts,
    WholeGroup,
    Quota,
    Grace,
    TimeCountsOnce,
}

/// The right to send an action, which comes from storing a status that records it in a lease that is ours to act on.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Warrant {
    Plain,
    /// For a reset that the spec's power field does not call for.
    Restart,
}

impl State {
    pub fn keeps(&self, rule: Rule) -> bool {
        self.broken != Some(rule)
    }

    fn require(&mut self, rule: Rule, holds: bool) {
        self.broken = self.broken.or((!holds).then_some(rule));
    }

    pub fn has_job_under_way(&self, lease: usize) -> bool {
        self.jobs.iter().any(|job| job.lease == lease && job.progress.is_active())
            || self.wire.iter().any(|call| call.lease == lease && matches!(*call.action, Action::Launch { .. }))
    }

    /// A lease that moves away and back can be without its record until the watch shows that its deletion went through.
    fn holds(&self, lease: usize, host: usize) -> bool {
        self.store.holder(host).map_or(self.asked[lease].moves > 1, |holder| holder == lease)
    }

    fn may_use(&self, lease: usize, host: usize) -> bool {
        self.machines[host].tenant.is_none_or(|tenant| tenant == lease) || self.asked[lease].decided
    }

    pub fn in_maintenance(&self, host: usize) -> bool {
        self.store.marks[host].withdrawal == Some(Withdrawal::Maintenance)
    }

    /// Before time passes.
    pub fn note_rest(&mut self, index: usize) {
        let off = |host: usize| {
            self.store.holder(host) != Some(index) || !self.machines[host].on || self.machines[host].disturbed
        };
        let expired =
            self.store.alive(index).is_some_and(|lease| lease.status.headline().reason == Some(Reason::Expired));
        if expired && (0..2).all(off) {
            self.asked.change(|asked| asked[index].rested = true);
        }
    }

    /// Before the daemon deletes a lease.
    pub fn judge_deletion(&mut self, index: usize) {
        let lease = self.store.leases[index].clone().unwrap();
        self.require(Rule::Grace, is_past_its_deadline(&lease) && !lease.is_paused() && self.asked[index].rested);
    }

    /// After every step: a lease that says it is Ready for its current spec, is.
    pub fn judge_ready(&mut self) {
        let store = self.store.clone();
        for (index, lease) in store.leases.iter().enumerate() {
            let Some(lease) = lease.as_ref().filter(|lease| lease.status.phase == Some(Phase::Ready)) else { continue };
            if lease.status.holds(Type::Ready, lease.meta.generation) {
                let host = host_index(&lease.spec.host_id).unwrap();
                self.require(Rule::ReadyMeansReady, self.is_truly_ready(index, lease));
                self.require(Rule::OneHolder, self.holds(index, host));
                self.require(Rule::DirtyStays, self.may_use(index, host));
            }
        }
    }

    /// After every step.
    pub fn judge_usage(&mut self) {
        self.require(Rule::TimeCountsOnce, self.counts_time_once());
    }

    fn is_truly_ready(&self, index: usize, lease: &Lease) -> bool {
        let host = host_index(&lease.spec.host_id).unwrap();
        let machine = self.machines[host];
        let installed = !lease.spec.has_template() || machine.image == Some(digest(&lease.spec.config_version));
        let powered = lease.spec.powered_on.is_none_or(|wanted| {
            let undoes = |call: &Call| {
                (call.lease, call.host) == (index, host)
                    && matches!(*call.action, Action::Reset { kind, .. } if (kind == ResetKind::On) != wanted)
            };
            let heading = machine.heading.filter(|heading| heading.lease == index);
            machine.on == wanted && heading.is_none_or(|heading| heading.on == wanted) && !self.wire.iter().any(undoes)
        });
        installed && (powered || machine.disturbed) && !self.has_job_under_way(index) && !lease.is_deleted()
    }

    /// Before a status is stored.
    pub fn judge_status(&mut self, index: usize, status: &Status, action: Option<&Action>) -> Option<Warrant> {
        let lease = self.store.leases[index].clone()?;
        let generation = lease.meta.generation;
        let halted = status.is_true(Type::Paused) || status.phase != Some(Phase::Failed);
        let seen_on = status.powered_on == Some(true);
        if self.asked[index].rested && (halted || seen_on) {
            self.asked.change(|asked| asked[index].rested = false);
        }
        let turns_ready = status.phase == Some(Phase::Ready) && lease.status.phase != status.phase;
        if turns_ready || status.holds(Type::Ready, generation) {
            let evidence = [Type::Ready, Type::PreflightPassed, Type::ProvisionTemplateComplete, Type::PowerSynced];
            self.require(Rule::ReadyMeansReady, evidence.into_iter().all(|name| status.holds(name, generation)));
        }
        // Even to repeat the phase is to vouch for it, except in standing down.
        if status.phase == Some(Phase::Ready) && lease.spec.host_class == CLASS {
            self.require(Rule::ReadyMeansReady, self.is_truly_ready(index, &lease) && !is_past_its_deadline(&lease));
        }
        if let Some(job) = status.latest_job().filter(|job| job.id.starts_with("adopted"))
            && lease.status.latest_job() != Some(job)
        {
            self.require(Rule::Cause, self.asked[index].decided);
            let (host, image) = (host_index(&lease.spec.host_id)?, Some(digest(&job.config_version)));
            self.change_machine(host, |machine| (machine.tenant, machine.image) = (Some(index), image));
        }
        let action = action?;
        let (op, live) = (Operation::of(status).ok()??, !lease.is_deleted());
        let ours = lease.spec.host_class == CLASS && !lease.is_paused() && (lease.has_finalizer() || !live);
        let (recorded, warrant) = match action {
            Action::Launch { send, kind, host_id, .. } => {
                self.require(Rule::Cause, live == (*kind == JobType::Provision));
                let host = host_index(host_id)?;
                let protected = lease.is_locked() && self.machines[host].image.is_some() && !self.asked[index].obscured;
                self.require(Rule::Cause, !live || !(protected || is_past_its_deadline(&lease)));
                self.asked.change(|asked| asked[index].touched[host] |= live);
                let has_intent = status.latest_job().is_some_and(|job| job.is_intent());
                (has_intent && op.jobs.launch.is_some_and(|launch| launch.send == *send), Warrant::Plain)
            }
            Action::Cancel { job, .. } => {
                let target = self.jobs[*job as usize - 1].clone();
                self.require(Rule::Cause, target.lease == index && (target.hung || !live));
                (op.jobs.cancel.is_some_and(|cancel| cancel.job == *job), Warrant::Plain)
            }
            Action::Reset { send, kind } => {
                let wanted_on = if is_past_its_deadline(&lease) { Some(false) } else { lease.spec.powered_on };
                let wanted = wanted_on == Some(*kind == ResetKind::On);
                let restarts = self.asked[index].restarts > 0 && lease.spec.powered_on != Some(false);
                self.require(Rule::Cause, live && (wanted || restarts) && !self.has_job_under_way(index));
                let warrant = if wanted { Warrant::Plain } else { Warrant::Restart };
                (op.power.reset.is_some_and(|reset| reset.send == *send), warrant)
            }
        };
        (ours && recorded).then_some(warrant)
    }

    pub fn judge_send(&mut self, call: &Call, recorded_in: Option<Marks>) {
        self.require(Rule::Authority, call.warrant.is_some());
        let in_maintenance = recorded_in == Some(self.store.marks[call.host]);
        self.require(Rule::Maintenance, !in_maintenance || matches!(*call.action, Action::Cancel { .. }));
        if matches!(*call.action, Action::Launch { .. }) && self.store.alive(call.lease).is_some() {
            self.require(Rule::DirtyStays, self.store.is_dirty(call.host));
        }
        if self.store.alive(call.lease).is_some() {
            self.require(Rule::OneHolder, self.holds(call.lease, call.host));
            self.require(Rule::DirtyStays, self.may_use(call.lease, call.host));
        }
    }

    /// Before AAP makes a job.
    pub fn judge_job(&mut self, new: &AapJob) {
        self.require(Rule::OneJobPerIntent, self.jobs.iter().all(|job| job.token != new.token));
        let answered_for = |job: &AapJob| self.store.alive(job.lease).is_some();
        let own_wipe = self.store.alive(new.lease).is_some_and(Lease::is_host_wipe);
        let overlaps =
            |job: &AapJob| job.host == new.host && job.progress.is_active() && (own_wipe || answered_for(job));
        self.require(Rule::OneJobPerHost, !(answered_for(new) && self.jobs.iter().any(overlaps)));

        let (asked, latest) = (self.asked[new.lease], self.jobs.iter().rfind(|job| job.lease == new.lease));
        let done = latest.filter(|job| job.kind == new.kind && job.progress == JobProgress::Succeeded && !job.hung);
        if new.kind == JobType::Deprovision {
            self.require(Rule::Cause, done.is_none() && (asked.touched[new.host] || asked.decided || asked.obscured));
        } else if done.is_some_and(|job| job.version == new.version) {
            self.require(Rule::Cause, asked.reruns > 0);
            self.asked.change(|all| all[new.lease].reruns = asked.reruns.saturating_sub(1));
        }
    }

    /// Before a reset takes effect.
    pub fn judge_landing(&mut self, host: usize, heading: Heading) {
        let machine = self.machines[host];
        if heading.warrant == Some(Warrant::Restart) && machine.on && !heading.on && !machine.disturbed {
            self.asked.change(|asked| asked[heading.lease].restarted += 1);
            self.require(Rule::Cause, self.asked[heading.lease].restarted <= self.asked[heading.lease].restarts);
        }
    }

    /// Before a record is replaced or deleted.
    pub fn judge_record(&mut self, writer: Option<usize>, host: usize, record: Option<&HostRecord>) {
        self.require(Rule::OneHolder, self.store.live_holder(host).is_none_or(|holder| Some(holder) == writer));
        if let Some(quota) = self.quota.filter(|_| record.is_some() && self.store.live_holder(host).is_none()) {
            // A claim that the daemon could not know of is handed back unused. The other two uses of `quota` see to that.
            let is_unused = |lease: usize| self.store.alive(lease).is_some_and(|lease| !lease.has_finalizer());
            let counts = |lease: &usize| !(self.asked[*lease].claimed_unseen && is_unused(*lease));
            self.require(
                Rule::Quota,
                (0..2).filter_map(|host| self.store.live_holder(host)).filter(counts).count() < quota,
            );
        }
        let member =
            writer.and_then(|writer| self.store.alive(writer)).filter(|it| it.meta.labels.contains_key(GROUP_LABEL));
        let known = &self.view.known;
        if member.is_some() && record.is_some() && known.records.iter().all(Option::is_none) {
            let is_complete = (0..2).all(|lease| known.alive(lease).is_some_and(|lease| !lease.is_deleted()));
            self.require(Rule::WholeGroup, is_complete && known.marks[0].withdrawal.is_none());
        }
        if self.store.is_dirty(host) {
            let stays_dirty = record.is_some_and(|record| record.dirty.is_some());
            self.require(Rule::DirtyStays, stays_dirty || self.machines[host].tenant.is_none());
            let keeps_its_holder =
                record.map(|it| &it.holder) == self.store.records[host].as_ref().map(|it| &it.holder);
            let consented = writer.map_or(keeps_its_holder, |writer| self.asked[writer].decided);
            self.require(Rule::DirtyStays, writer == self.store.holder(host) || consented);
        }
    }

    /// Before the first write of a decision. OSAC's allocator frees the host that a release names.
    pub fn judge_commit(&mut self, index: usize, writes: &[Write]) {
        let Some(Write::Edit(Edit::Release { host_id })) = writes.last() else { return };
        let holder = host_index(host_id).and_then(|host| self.store.live_holder(host));
        self.require(Rule::OneHolder, holder.is_none_or(|holder| holder == index));
        let names_its_own = self.jobs.iter().all(|job| job.lease != index || HOSTS[job.host] == host_id);
        self.require(Rule::OneHolder, names_its_own || self.asked[index].obscured);
    }

    /// Before a lease's spec or metadata is changed.
    pub fn judge_edit(&mut self, index: usize, edit: &Edit) {
        match edit {
            // It leaves a host whose BMC has failed.
            Edit::Assign { host_id, .. } if host_id.is_empty() => {
                self.require(Rule::DirtyStays, self.jobs.iter().all(|job| job.lease != index));
            }
            Edit::Assign { host_id, .. } => {
                let host = host_index(host_id).unwrap();
                self.require(Rule::OneHolder, self.store.holder(host) == Some(index));
                self.require(Rule::DirtyStays, self.machines[host].tenant.is_none());
                let known = self.view.known.marks[host];
                self.require(Rule::OnlyFreeHosts, known.withdrawal.is_none() && !known.faulty);
            }
            Edit::AddFinalizer => {
                let holders = (0..2).filter_map(|host| self.store.live_holder(host)).filter(|holder| *holder != index);
                let in_use =
                    holders.filter(|holder| self.store.alive(*holder).is_some_and(Lease::has_finalizer)).count();
                self.require(Rule::Quota, self.quota.is_none_or(|quota| in_use < quota));
            }
            Edit::Release { .. } => {
                let wiped = self.machines.iter().all(|machine| machine.tenant != Some(index));
                let asked = self.asked[index];
                self.require(
                    Rule::DirtyStays,
                    asked.abandoned || asked.obscured || (wiped && !self.has_job_under_way(index)),
                );
            }
            _ => {}
        }
    }

    /// Whether a world that has gone quiet is right to.
    pub fn is_settled(&self) -> bool {
        let swept = |host: usize| self.store.live_holder(host) == self.store.holder(host) || self.store.is_dirty(host);
        let within_quota = self.quota.is_none_or(|quota| self.store.records.iter().flatten().count() <= quota);
        within_quota
            && (0..2).all(swept)
            && (0..2).all(|index| self.store.alive(index).is_none_or(|lease| self.may_rest(index, lease)))
    }

    fn may_rest(&self, index: usize, lease: &Lease) -> bool {
        let (store, headline, asked) = (&self.store, lease.status.headline(), self.asked[index]);
        if lease.spec.host_class != CLASS && !lease.is_unplaced() {
            return !lease.status.holds(Type::Ready, lease.meta.generation);
        }
        if lease.is_paused() {
            return headline.reason == Some(Reason::Paused);
        }
        let named = host_index(&lease.spec.host_id);
        let other_names = |host: usize| store.alive(1 - index).is_some_and(|other| other.spec.host_id == HOSTS[host]);
        let justified = match headline.reason {
            Some(Reason::Ready) => {
                let on = named.map(|host| self.machines[host].on);
                lease.status.holds(Type::Ready, lease.meta.generation)
                    && !lease.is_deleted()
                    && (lease.status.powered_on, lease.spec.powered_on.or(on)) == (on, on)
                    && lease.status.restart_trigger == lease.spec.restart_trigger
            }
            Some(Reason::HostConflict) => named.is_some_and(|host| match store.live_holder(host) {
                Some(holder) => holder != index,
                None => other_names(host),
            }),
            Some(Reason::HostChanged) => {
                named.is_some_and(|host| store.holder(1 - host) == Some(index) && store.is_dirty(1 - host))
            }
            Some(Reason::NeedsDecision) => {
                let left_dirty = named.is_some_and(|host| store.is_dirty(host) && store.live_holder(host).is_none());
                left_dirty || asked.obscured || asked.decided
            }
            Some(Reason::TemplateFailed) => {
                let latest = self.jobs.iter().rfind(|job| job.lease == index);
                headline.stalled && latest.is_some_and(|job| job.hung || job.progress == JobProgress::Failed)
            }
            Some(Reason::NoFreeHost) if lease.meta.labels.contains_key(GROUP_LABEL) => {
                let other = store.alive(1 - index);
                let disturbed = store.marks[0].withdrawal.is_some() || other.is_none_or(|other| other.is_paused());
                let holds_nothing = (0..2).all(|host| store.holder(host) != Some(index));
                disturbed && holds_nothing
            }
            Some(Reason::NoFreeHost) => {
                store.records[0].is_some()
                    || other_names(0)
                    || store.marks[0].faulty
                    || store.marks[0].withdrawal.is_some()
            }
            Some(Reason::QuotaExceeded) => {
                let may_have_claimed = |other: &Lease| other.is_paused() && !other.is_unplaced();
                (0..2).any(|host| store.live_holder(host) == Some(1 - index))
                    || store.alive(1 - index).is_some_and(may_have_claimed)
            }
            Some(Reason::HostUnavailable) => named.is_some_and(|host| store.marks[host].withdrawal.is_some()),
            Some(Reason::HostMaintenance) => return named.is_some_and(|host| self.in_maintenance(host)),
            Some(Reason::Locked) => lease.is_locked(),
            _ => false,
        };
        let waits_with_the_wipe = headline.reason == Some(Reason::TemplateFailed);
        justified
            && lease.request().is_none()
            && (headline.phase == Some(Phase::Ready)) == (headline.reason == Some(Reason::Ready))
            && (!lease.is_deleted() || waits_with_the_wipe)
    }
}
