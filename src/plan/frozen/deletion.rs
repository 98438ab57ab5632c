//! L25 to L27: wiping the host if it needs that, and letting it go.

use super::{
    Claim, Write,
    pass::{Pass, Step, Verdict, show},
    provisioning::Progress,
    row::Row,
};
use crate::{
    fault::{Delivery, Reason},
    lease::{Edit, HostRecord, Job, JobType},
};

impl Pass<'_> {
    pub fn deletion(&mut self) -> Step<Verdict> {
        let may_be_ours = self.lease.has_finalizer() || self.history_leaves_dirty();
        if self.binding.claim == Claim::Unreadable && may_be_ours && !self.op.abandoned {
            return show(self.unreadable_row());
        }
        if self.is_unmarked_and_dirty() {
            let dirty = Some(self.lease.spec.template_id.clone());
            self.ensure_record(HostRecord { dirty, ..self.record_for_us() })?;
        }
        let Some(record) = self.record() else { return self.release() };
        if self.op.abandoned {
            self.abandon_jobs()?;
        } else if let Some(doubt) = self.doubt().filter(|_| self.op.lost) {
            return show(doubt.row(true));
        } else {
            self.follow_jobs()?;
        }
        match &record.dirty {
            // The search has just found a job after all.
            None if self.is_unmarked_and_dirty() => show(self.row_before_launch()),
            None => self.release(),
            Some(_) if self.progress() == Progress::Done && !self.op.lost => {
                self.await_permission()?;
                self.out.writes.push(Write::PutRecord(HostRecord { dirty: None, ..record.clone() }));
                self.release()
            }
            Some(_) if self.op.abandoned => self.release(),
            Some(template_id) => self.wipe(template_id),
        }
    }

    /// Whether the host is this lease's to wipe, though its record does not say so yet.
    fn is_unmarked_and_dirty(&self) -> bool {
        let unmarked = match &self.binding.claim {
            Claim::Free => !self.binding.host_id.is_empty(),
            Claim::Ours(record) | Claim::Orphaned(record) => record.dirty.is_none(),
            Claim::HeldByOther | Claim::Unreadable => false,
        };
        // If the store has lost the history too, the launch is all that tells of it.
        let launched = self.status.latest_job().is_none() && !self.op.vouched.is_empty();
        unmarked && (self.history_leaves_dirty() || self.lacks_history() || launched)
    }

    /// Whether a deprovision job has run or has to.
    pub fn has_wipe(&self) -> bool {
        self.record().is_some_and(|record| record.dirty.is_some())
            || self.status.latest_job().is_some_and(|job| job.kind == JobType::Deprovision)
    }

    fn wipe(&mut self, template_id: &str) -> Step<Verdict> {
        if let Some(failure) = self.failure_to_wait_out() {
            return show(failure);
        }
        self.check_aap_configured()?;
        let Some(template) = self.check_launch_template()? else {
            return Err(Verdict::Await(self.row_before_launch()));
        };
        self.check_machine_to_wipe()?;
        self.await_launch_turn(true)?;
        self.op.reset = None;
        Ok(self.launch(template, template_id.to_owned()))
    }

    /// One search and one cancel, and no waiting: `abandon` is the way out when AAP is gone.
    fn abandon_jobs(&mut self) -> Step {
        if self.op.lost || !self.policy.aap_configured {
            return Ok(());
        }
        let Err(waiting) = self.follow_jobs() else { return Ok(()) };
        let cancelled = self.op.cancel.as_ref().zip(self.seen.cancel.as_ref()).is_some_and(|(cancel, attempt)| {
            attempt.id == cancel.job && !matches!(attempt.outcome, None | Some(Delivery::Unsent))
        });
        let has_intent = self.status.latest_job().is_some_and(Job::is_intent);
        let searched = self.out.probes.searches.iter().any(|search| {
            search.urgent
                && (self.seen.aap_failures.is_some() || (has_intent && self.seen.search(&search.token).is_some()))
        });
        let unseen = self.out.probes.poll.is_some()
            && self.out.action.is_none()
            && !self.seen.is_acting()
            && self.seen.aap_failures.is_some();
        if !(cancelled || searched || unseen || self.op.lost) {
            return Err(waiting);
        }
        self.out.action = None;
        Ok(())
    }

    /// OSAC's allocator frees whatever `externalHostID` names, so it must never name another lease's host.
    fn release(&mut self) -> Step<Verdict> {
        self.await_permission()?;
        let host_id = if matches!(self.binding.claim, Claim::HeldByOther | Claim::Unreadable) {
            String::new()
        } else {
            self.binding.host_id.clone()
        };
        self.out.writes.push(Write::Edit(Edit::Release { host_id }));
        if self.seen.write_failures.is_some() && self.status.jobs == self.lease.status.jobs {
            // The refusal stays on show while we try again.
            return Err(Verdict::Silent);
        }
        show(Row::working(Reason::Releasing, "Handing the host back."))
    }
}
