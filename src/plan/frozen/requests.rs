//! What a person asks for through the request annotation, or a changed `restartTrigger`.

use jiff::Timestamp;

use super::{
    HostBinding, Input, Notice, Observations, Write,
    binding::Doubt,
    pass::{Pass, Step, Verdict, show},
    provisioning::Progress,
};
use crate::{
    config::Policy,
    fault::Reason,
    host::{Restart, RestartStep},
    lease::{Edit, IgnoredRequest, JobState, Lease, Operation, PendingJob, Phase, REQUEST_ANNOTATION, Request},
    text::sanitize,
};

impl Pass<'_> {
    /// A request is recorded, then its annotation removed, then applied: so a crash neither loses nor repeats it.
    pub fn take_request(&mut self) -> Step {
        let asked = self.lease.request();
        let parsed = asked.and_then(|text| text.parse::<Request>().ok());
        if self.op.request.or(parsed) == Some(Request::Adopt) && self.is_new() && self.obstacle().is_some() {
            // Dropping it would have the running server imaged as soon as the obstacle is gone.
            return Ok(());
        }
        if let Some(recorded) = self.op.request {
            if parsed == Some(recorded) {
                return self.write_only(Write::Edit(Edit::RemoveRequest));
            }
            self.op.request = None;
            match self.objection(recorded) {
                None => self.apply(recorded),
                Some(why) => self.ignore(&recorded.to_string(), why),
            }
            return self.amend();
        }
        let Some(text) = asked else { return Ok(()) };
        let unknown = Some("it is not one of retry, restart, reprovision, adopt, approve and abandon");
        let Some(why) = parsed.map_or(unknown, |request| self.objection(request)) else {
            (self.op.request, self.op.ignored) = (parsed, None);
            return self.amend();
        };
        self.await_permission()?;
        self.ignore(text, why);
        self.out.writes.push(Write::Edit(Edit::RemoveRequest));
        self.amend()
    }

    fn is_new(&self) -> bool {
        !self.lease.is_deleted() && self.is_untouched()
    }

    /// The write must not repeat a `Ready` that a new spec, or the request itself, has outdated.
    fn amend(&mut self) -> Step {
        match self.status.phase {
            Some(Phase::Ready) if self.lease.is_deleted() => show(self.row_before_launch()),
            Some(Phase::Ready) if !self.stands_ready() => self.await_bmc(),
            _ => Err(Verdict::Amend),
        }
    }

    fn ignore(&mut self, request: &str, why: &str) {
        let message = format!("{REQUEST_ANNOTATION} \"{}\" was ignored: {why}.", sanitize(request));
        self.op.ignored = Some(IgnoredRequest { message: message.clone(), at: self.now });
        self.out.notice = Some(Notice { reason: Reason::RequestIgnored, message });
    }

    /// Why a request does not apply.
    fn objection(&self, request: Request) -> Option<&'static str> {
        let (deleted, stored) = (self.lease.is_deleted(), self.lease.status.headline());
        let in_doubt = !deleted && self.doubt().is_some();
        let busy = !in_doubt && self.status.latest_job().is_some_and(|job| job.is_active());
        let held = stored.reason == Some(Reason::Held);
        let objections: &[(bool, &'static str)] = match request {
            Request::Abandon => return (!deleted).then_some("the lease is not being deleted"),
            Request::Adopt if self.is_new() => return None,
            _ if !deleted && self.obstacle().is_some() => {
                return Some("the lease does not hold the host that it names");
            }
            Request::Retry => &[
                (in_doubt, "the lease needs `adopt` or `reprovision`"),
                (held, "the lease is held by the guard, and needs `approve`"),
                (!(stored.degraded || self.remembers_a_failure()), "nothing has failed"),
            ],
            Request::Approve => &[
                (self.policy.guard.is_none(), "no guard is configured"),
                (!deleted && self.stands_ready(), "the lease is not waiting for anything"),
            ],
            _ if deleted => return Some("the lease is being deleted"),
            Request::Restart => &[
                (in_doubt, "the lease needs `adopt` or `reprovision` first"),
                (busy || self.progress() == Progress::Due, "the host is being provisioned"),
                (!self.can_restart(), "the host is off, or is wanted off"),
                (self.op.restart.is_some(), "a restart is already under way"),
            ],
            Request::Reprovision => &[
                (!self.lease.spec.has_template(), "the lease has no template"),
                // The admission policy tells an operator's request from a tenant's only once the status shows the doubt.
                (
                    self.doubt() == Some(Doubt::DirtyFromAnother)
                        && self.stored_row().is_none_or(|row| row.reason != Reason::NeedsDecision),
                    "the host has another lease's data, so an operator must ask once the lease shows NeedsDecision",
                ),
                (busy, "a job is already running"),
                (!in_doubt && self.progress() == Progress::Due, "a job is about to run anyway"),
            ],
            Request::Adopt => &[(!in_doubt, "the lease is not waiting for a decision")],
        };
        objections.iter().find(|(applies, _)| *applies).map(|(_, why)| *why)
    }

    /// A pause takes the flags down, so they alone do not tell.
    fn remembers_a_failure(&self) -> bool {
        self.progress() == Progress::Failed || self.op.lost || self.op.timeouts > 0 || self.op.flapping_until.is_some()
    }

    fn apply(&mut self, request: Request) {
        let order = Some(PendingJob { request, config_version: self.version().to_owned() });
        match request {
            Request::Retry => {
                self.out.recheck = true;
                self.op.provisions.clear();
                self.op.wipes.clear();
                self.forget_lost_job();
                self.forget_power_failures();
                if self.progress() == Progress::Failed {
                    self.op.order = order;
                }
            }
            Request::Adopt | Request::Reprovision => {
                self.op.foreign_data |= self.doubt() == Some(Doubt::DirtyFromAnother);
                self.forget_lost_job();
                self.op.order = order;
            }
            Request::Restart => self.op.restart = Some(Restart { step: RestartStep::Asked, trigger: None }),
            Request::Approve => self.op.approved = true,
            Request::Abandon => self.op.abandoned = true,
        }
    }

    /// A person has vouched that a job we lost sight of is over.
    fn forget_lost_job(&mut self) {
        if std::mem::take(&mut self.op.lost)
            && let Some(job) = self.latest_job_mut().filter(|job| job.state == JobState::Unknown || job.is_intent())
        {
            job.state = JobState::Failed;
        }
    }

    fn can_restart(&self) -> bool {
        self.lease.spec.powered_on != Some(false) && self.status.powered_on == Some(true)
    }

    pub fn note_restart_trigger(&mut self) {
        if self.lease.spec.powered_on == Some(false) {
            self.end_restart();
        }
        let trigger = self.lease.spec.restart_trigger;
        if trigger != self.status.restart_trigger && self.op.restart.is_none() {
            // Removing the field asks for nothing, and a Go client writes an absent one as 0.
            if trigger.unwrap_or(0) != 0 && trigger != self.op.trigger && self.can_restart() {
                self.op.restart = Some(Restart { step: RestartStep::Asked, trigger });
            } else {
                self.echo_trigger(trigger);
            }
        }
    }

    pub fn end_restart(&mut self) {
        if let Some(trigger) = self.op.restart.take().and_then(|restart| restart.trigger) {
            self.echo_trigger(Some(trigger));
        }
    }

    pub fn echo_trigger(&mut self, trigger: Option<i64>) {
        (self.status.restart_trigger, self.op.trigger) = (trigger, trigger);
    }
}
