//! Why a lease is where it is, and what comes next. It reads only the stored lease, so it needs no running daemon.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    config::Policy,
    fault::Reason,
    host::ResetKind,
    lease::{ConditionType, GROUP_LABEL, Job, LOCKED_ANNOTATION, Lease, Operation, Request},
    plan::{Ownership, retry_delay},
    text::{sanitize, spoken},
};

pub const NO_DAEMON: &str = "No daemon is running, so this may be out of date, and nothing is done until one starts.";
const CHECK: &str = "hostleased check";
const DAEMON_STATUS: &str = "systemctl status hostleased";
const RELOAD: &str = "systemctl reload hostleased";

/// All of it is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub cause: String,
    pub next: String,
    /// When the wait that `next` speaks of ends, unless that has passed.
    pub at: Option<Timestamp>,
    pub command: Option<String>,
    /// The latest request, if it did not apply, and why.
    pub ignored: Option<String>,
}

impl Explanation {
    /// For a lease that this configuration does not manage, so that its waits and limits say nothing. Otherwise `None`.
    pub fn of_unmanaged(lease: &Lease, ownership: Ownership, policy: &Policy) -> Option<Self> {
        let (class, ours) = (sanitize(&lease.spec.host_class), &policy.host_class);
        let (cause, next) = match ownership {
            Ownership::Allocating | Ownership::AllocatingElsewhere | Ownership::Managed => return None,
            Ownership::Unreadable => (
                format!("The lease cannot be read: {}", sanitize(lease.unreadable.as_deref().unwrap_or_default())),
                "Nothing is written or done until it is mended.".into(),
            ),
            Ownership::Released => (
                "The lease is deleted, and has let go of its host.".into(),
                format!(
                    "It goes once its other finalizers are removed: {}.",
                    sanitize(&lease.meta.finalizers.join(", "))
                ),
            ),
            Ownership::OtherShard if class == *ours => (
                format!(
                    "The host \"{}\" is not in the host list of the shard {}. {}",
                    sanitize(&lease.spec.host_id),
                    policy.shard.as_deref().unwrap_or_default(),
                    sanitize_keeping_link(lease.status.headline().message)
                ),
                "It is up to the shard that lists the host. `explain` with that shard's settings gives the next step, and \
                 says whether it is running. If no shard lists the host, nothing happens."
                    .into(),
            ),
            Ownership::OtherShard | Ownership::OtherClass if class.is_empty() => (
                "The lease has no host class, so no daemon manages it.".into(),
                "Nothing, until an allocator or a person sets spec.hostClass and spec.externalHostID.".into(),
            ),
            Ownership::OtherShard | Ownership::OtherClass => (
                format!("The lease is of host class \"{class}\", and this configuration is for \"{ours}\"."),
                "It is up to the controller of that class.".into(),
            ),
            Ownership::Unplaced => {
                ("The lease names no host.".into(), "Nothing, until spec.externalHostID is set.".into())
            }
        };
        Some(Self { cause: cause.trim_end().into(), next, at: None, command: None, ignored: None })
    }

    pub fn without_daemon(self) -> Self {
        let command = self.command.or_else(|| Some(DAEMON_STATUS.into()));
        Self { next: format!("{NO_DAEMON} Then: {}", self.next), command, ..self }
    }
}

/// For a lease that this configuration manages.
pub fn explain(lease: &Lease, policy: &Policy, now: Timestamp) -> Explanation {
    let headline = lease.status.headline();
    let operation = Operation::of(&lease.status).ok().flatten().unwrap_or_default();
    let ignored = operation
        .requests
        .ignored
        .as_ref()
        .map(|ignored| format!("At {:.0}, {}", ignored.at, sanitize(&ignored.message)));
    let case = Case { lease, policy, operation, stalled: headline.stalled, now };
    let (cause, next) = match headline.reason {
        Some(reason) => case.explain(reason, sanitize_keeping_link(headline.message)),
        None => ("No daemon has written this lease's status yet.".into(), awaiting_daemon("takes it up")),
    };
    Explanation { cause, next: next.text, at: next.at.filter(|at| *at > now), command: next.command, ignored }
}

struct Next {
    text: String,
    at: Option<Timestamp>,
    command: Option<String>,
}

fn next(text: impl Into<String>) -> Next {
    Next { text: text.into(), at: None, command: None }
}

impl Next {
    fn at(self, start: Option<Timestamp>, wait: Duration) -> Self {
        Self { at: start.and_then(|start| start.checked_add(wait).ok()), ..self }
    }

    fn run(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }
}

fn awaiting_daemon(does: &str) -> Next {
    next(format!("A running daemon {does} within seconds.")).run(DAEMON_STATUS)
}

/// A message may end with a job's link, which must not be what the limit on its length cuts off.
fn sanitize_keeping_link(message: &str) -> String {
    let (text, last_word) = message.rsplit_once(' ').unwrap_or(("", message));
    format!("{} {}", sanitize(text), sanitize(last_word)).trim().to_owned()
}

struct Case<'a> {
    lease: &'a Lease,
    policy: &'a Policy,
    operation: Operation,
    stalled: bool,
    now: Timestamp,
}

impl Case<'_> {
    fn explain(&self, reason: Reason, message: String) -> (String, Next) {
        let observed = self.lease.status.condition(ConditionType::Ready).and_then(|ready| ready.observed_generation);
        if observed != Some(self.lease.meta.generation) {
            let cause = format!("The lease has changed since its status was written. That said: {message}");
            return (cause, awaiting_daemon("takes up the change"));
        }
        match self.lease.request().filter(|_| reason != Reason::Paused) {
            Some("adopt")
                if matches!(reason, Reason::UnknownHost | Reason::HostConflict | Reason::RecordUnreadable) =>
            {
                let mut outlook = self.next(reason);
                outlook.text += " The request `adopt` waits for that.";
                (message, outlook)
            }
            Some(request) => (message, awaiting_daemon(&format!("takes up the request \"{}\"", sanitize(request)))),
            None => (message, self.or_abandon(self.next(reason))),
        }
    }

    /// Whatever stalls a deletion, `abandon` ends it.
    fn or_abandon(&self, mut outlook: Next) -> Next {
        if self.lease.is_deleted() && self.stalled && !outlook.text.contains("`abandon`") {
            outlook.text += " The request `abandon` releases the lease without a wipe.";
        }
        outlook
    }

    fn next(&self, reason: Reason) -> Next {
        let Policy { jobs, power, retry, .. } = self.policy;
        match reason {
            Reason::Ready if self.operation.expiry.deadline.is_some_and(|end| end <= self.now) => next(
                "Its deadline has passed, so the host is about to be powered off. But nothing expires while the \
                 daemon's clock differs from the API server's, which `hostleased check` on its machine shows.",
            )
            .run(self.command("extend", " --by 7d")),
            Reason::Ready if self.lease.status.is_true(ConditionType::Expiring) => self.near_the_end(),
            Reason::Ready => {
                let slow = power.drift_interval_with_events.filter(|slow| *slow > power.drift_interval);
                let slow = slow.map(|slow| format!(", or every {} while the BMC sends events", spoken(slow)));
                let (usual, slow) = (spoken(power.drift_interval), slow.unwrap_or_default());
                next(format!("Nothing. The power state is checked every {usual}{slow}."))
            }
            Reason::RequestIgnored => next("Nothing. The request has been removed."),

            Reason::Expiring => self.near_the_end(),
            Reason::InvalidDeadline => next("The last good deadline stands until the annotation is corrected.")
                .run(self.command("extend", " --until TIME")),
            Reason::Expired => self.after_the_end(),
            Reason::Locked => next(format!(
                "The disks are left alone until the change is undone. To have the host imaged, apply the lease with \
                 {LOCKED_ANNOTATION}: \"false\"."
            ))
            .run(self.command("get", " -o yaml")),
            Reason::HostMaintenance => {
                next("Nothing is launched or reset until an operator ends the maintenance with `hostleased uncordon`.")
                    .run(self.show_host())
            }
            Reason::HostUnavailable => {
                next("It goes ahead once an operator returns the host with `hostleased uncordon`.")
                    .run(self.show_host())
            }
            Reason::QuotaExceeded => {
                next("It goes ahead once its namespace gives a host back, or an operator raises the quota.")
                    .run(format!("hostleased status -n {}", sanitize(&self.lease.key.namespace)))
            }
            Reason::AapBacklog => {
                next("The job starts when AAP has room for it. Look at the capacity of its instance group in AAP.")
            }
            Reason::NotAuthoritative => awaiting_daemon("sees that the lease is in its class again"),
            Reason::Paused if self.lease.is_paused() => {
                next("Nothing, not even a deletion or an expiry, until the lease is resumed.")
                    .run(self.command("resume", ""))
            }
            Reason::Paused => next("Nothing, not even a deletion, until the setting `paused` is off.").run(RELOAD),
            Reason::UnknownHost => {
                next("Nothing, until spec.externalHostID is corrected, or the host list is mended and reloaded.")
                    .run(RELOAD)
            }
            Reason::HostConflict => next("It goes on once the other lease is gone.").run("hostleased status"),
            Reason::HostChanged => next("Nothing, until spec.externalHostID is put back or the lease is deleted."),
            // Either choice can cost a tenant their data, so neither is offered ready to paste.
            Reason::NeedsDecision => next("Nothing, until you have looked at the host and made one of those requests.")
                .run(self.request("CHOICE")),
            Reason::RecordUnreadable => self.without_record(),
            Reason::TooManyLaunches => {
                next("The job is launched once the hour has passed, or on a retry. First find what asks for so many.")
                    .run(self.request(Request::Retry))
            }
            Reason::FinalizerFailed => next("The write is tried again. No action is taken without it.").run(CHECK),

            Reason::Preflight => next(
                "The work begins as soon as the checks of the BMC and AAP pass. A job also waits its turn among \
                 aap.max_concurrent_launches.",
            ),
            // A first rejected login shows as this too, so the advice must not be to make another.
            Reason::BmcUnreachable => {
                self.retried().run(format!("journalctl -u hostleased --grep {}", sanitize(&self.lease.key.name)))
            }
            Reason::AapUnreachable => self.retried().run(CHECK),
            Reason::BmcAuthFailed => next(format!(
                "A changed password file is tried within seconds, and the same password at most twice in {}. Do not \
                 try it yourself: one more rejected login can lock the account. So can restarting the daemon, which tries twice more.",
                spoken(retry.lockout_window)
            )),
            Reason::AapNotConfigured if !self.policy.aap_configured => {
                next("Nothing, until the configuration has an [aap] table. A reload does not add it.")
                    .run("systemctl restart hostleased")
            }
            Reason::BmcUntrusted
            | Reason::BmcUnsupported
            | Reason::IdentityMismatch
            | Reason::AapNotConfigured
            | Reason::AapAuthFailed
            | Reason::TemplateNotFound
            | Reason::TemplateUnusable => next(format!(
                "It is checked again after a reload, a changed secret or the request `retry`, and every {}.",
                spoken(retry.stalled)
            ))
            .run(CHECK),
            Reason::InvalidSpec if self.lease.is_unplaced() => {
                next("Nothing, until that is corrected. A selector cannot be changed, so it takes a new lease.")
            }
            Reason::InvalidSpec => next("Nothing, until spec.templateParameters is corrected."),

            Reason::Provisioning => self.during_job("the power state is set"),
            Reason::Deprovisioning if self.lease.is_host_wipe() => self.during_job("the host is marked clean"),
            Reason::Deprovisioning => self.during_job("the lease is released"),
            Reason::Releasing => next("The finalizer is removed, with no further job."),
            Reason::LaunchUnconfirmed => next("AAP is searched for the job. If none turns up, it is launched again.")
                .at(self.operation.jobs.launch.as_ref().map(|launch| launch.at), jobs.launch_settle),
            Reason::CancelIgnored => next("Nothing, until the job ends. Stop it in AAP."),
            Reason::TemplateFailed => self.after_failed_job(),

            Reason::PoweringOn | Reason::PoweringOff | Reason::Restarting => self.during_reset(),
            Reason::PowerTimeout => next("The BMC is still polled, and a reset that did not land is sent again.")
                .run(self.request(Request::Retry)),
            Reason::PowerFlapping => next("The power is left alone for a while, and then corrected again.")
                .at(self.operation.power.flapping_until, Duration::ZERO)
                .run(self.request(Request::Retry)),

            Reason::Queued => next("It goes on when its turn comes, first come, first served."),
            Reason::Held if self.lease.is_host_wipe() => next(
                "Nothing, until the request `approve` or a reopened guard lets the wipe go on. `abandon` calls it off.",
            )
            .run(self.request("CHOICE")),
            Reason::Held if self.lease.is_deleted() => next(
                "Nothing, until you choose. The request `approve` wipes the host, and so does reopening the guard. To \
                 keep its data, request `abandon`, then put a new lease on this host with `hostleased apply --adopt`.",
            )
            .run(self.request("CHOICE")),
            Reason::Held => next("Nothing, until this lease is approved or `hostleased clear --guard` lets all go on.")
                .run(self.request(Request::Approve)),

            Reason::Allocating => next("It is given a free host that matches its type and selector."),
            Reason::NoFreeHost if self.lease.meta.labels.contains_key(GROUP_LABEL) => {
                next("A group is first placed all at once, when every member exists and enough hosts are free.")
                    .run("hostleased hosts")
            }
            Reason::NoFreeHost => {
                next("It gets a matching host when one comes free, oldest lease first.").run("hostleased hosts")
            }
        }
    }

    fn near_the_end(&self) -> Next {
        next("At its deadline the host is powered off, unless the lease is extended.")
            .at(self.operation.expiry.deadline, Duration::ZERO)
            .run(self.command("extend", " --by 7d"))
    }

    fn after_the_end(&self) -> Next {
        let (memory, back) = (&self.operation.expiry, "Extending it brings it back as it was.");
        let outlook = match (memory.grace_seconds.map(Duration::from_secs), memory.off_since) {
            (None, _) => next(format!("Nothing, until it is extended or deleted. {back}")),
            (Some(_), _) if memory.grace_over => next(format!(
                "Its grace period is over, and it is deleted as soon as the daemon may do that. In a cluster, \
                 `kubectl apply -f config/rbac-expiry.yaml` gives it the right. {back}"
            )),
            (Some(grace), began) if !self.lease.has_finalizer() => {
                next(format!("{back} Otherwise it is deleted, after {}.", spoken(grace))).at(began, grace)
            }
            (Some(grace), Some(began)) if began.checked_add(grace).is_ok_and(|end| end <= self.now) => next(format!(
                "{back} Its grace period has run out. It is deleted and wiped as soon as the daemon, since its own \
                 start, has seen the host stay off for that long or for an hour."
            )),
            (Some(grace), began) => next(format!(
                "{back} Otherwise it is deleted and wiped, once its host has been off for {}.",
                spoken(grace)
            ))
            .at(began, grace),
        };
        outlook.run(self.command("extend", " --by 7d"))
    }

    fn command(&self, name: &str, options: &str) -> String {
        let key = sanitize(&self.lease.key.to_string());
        format!("hostleased {name} {}{options}", shlex::try_quote(&key).unwrap_or("NAME".into()))
    }

    fn show_host(&self) -> String {
        format!("hostleased hosts {}", shlex::try_quote(&sanitize(&self.lease.spec.host_id)).unwrap_or("HOST".into()))
    }

    fn retried(&self) -> Next {
        next(format!("It is tried again about every {} or sooner, without end.", spoken(self.policy.retry.max)))
    }

    fn without_record(&self) -> Next {
        let wait = "Nothing, until the release that wrote the record runs again, or the record is cleared.";
        if self.lease.status.latest_job().is_none() {
            // The data on the host is not this lease's, so the command is not offered ready to paste.
            return next(format!("{wait} The host may hold another tenant's data, so wipe it first."))
                .run("hostleased clear HOST");
        }
        let host = sanitize(&self.lease.spec.host_id);
        next(format!("{wait} The lease then claims the host again, and nothing on it is lost."))
            .run(format!("hostleased clear {}", shlex::try_quote(&host).unwrap_or("HOST".into())))
    }

    fn request(&self, request: impl std::fmt::Display) -> String {
        self.command(&format!("request {request}"), "")
    }

    fn during_job(&self, then: &str) -> Next {
        let job = self.lease.status.latest_job().filter(|job| job.is_active()).and_then(Job::number);
        match (job, &self.operation.jobs.cancel) {
            (Some(job), Some(cancel)) if cancel.job == job => {
                next(format!("Job {job} is being cancelled. If it does not stop, the lease stalls."))
                    .at(Some(cancel.at), self.policy.retry.stalled)
            }
            (Some(job), _) => next(format!(
                "Job {job} is awaited, and cancelled if it runs for longer than {}. After a job that succeeds for the \
                 current spec, {then}.",
                spoken(self.policy.jobs.job_timeout)
            )),
            (None, _) => next(format!("A job is launched. When it has succeeded, {then}.")),
        }
    }

    fn after_failed_job(&self) -> Next {
        let (jobs, attempts) = (&self.policy.jobs, self.operation.jobs.attempts);
        let outlook = match (self.stalled, self.lease.is_deleted()) {
            (true, true) => next("Nothing, until the request `retry`. `abandon` releases the host without a wipe."),
            (true, false) => next("Nothing, until the spec changes or you ask for a retry."),
            (false, _) => next(format!(
                "Attempt {} of {} is launched by itself. A retry launches it now.",
                attempts.saturating_add(1),
                jobs.max_attempts
            ))
            .at(self.operation.jobs.failed_at, retry_delay(jobs, attempts)),
        };
        outlook.run(self.request(Request::Retry))
    }

    fn during_reset(&self) -> Next {
        let power = &self.policy.power;
        match &self.operation.power.reset {
            None => next("The BMC is read, and sent a reset if one is needed."),
            Some(reset) if reset.kind == ResetKind::GracefulShutdown => {
                next("The host has been asked to shut down. If it does not, it is forced off.")
                    .at(Some(reset.at), power.graceful_timeout)
            }
            Some(reset) => {
                next(format!("The BMC is polled until it shows {}, or the wait times out.", reset.kind.target()))
                    .at(Some(reset.at), power.timeout)
            }
        }
    }
}
