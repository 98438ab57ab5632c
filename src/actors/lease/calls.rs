//! A lease actor's calls to its BMC and to AAP.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::{sync::watch::Receiver, time::Instant};

use crate::{
    aap::TOKEN_VARIABLE,
    activity::{Activity, Cause},
    actors::{
        context::LeaderContext,
        messages::{HostRead, LeaseInput, Mailbox, Sighted},
    },
    config::Host,
    fault::{Delivery, Fault, Permit},
    host::Reading,
    plan::{Action, Claim, HostBinding, Observation},
    telemetry::Service,
    text::sanitize,
};

/// An action that has not left by then needs its write made again. It runs from before that write was sent.
const PERMIT_TIME: Duration = Duration::from_secs(5);

pub async fn read(
    leader: Rc<LeaderContext>,
    supervisor: Rc<Mailbox>,
    host: Arc<Host>,
    binding: HostBinding,
) -> Result<Reading, Fault> {
    let result = leader.services.call(Service::Bmc, "read", leader.services.bmcs.read(&host)).await;
    if binding.allocating || binding.host_status.is_some() || leader.services.policy().inventory.is_some() {
        supervisor.read.do_send(HostRead { host, result: result.clone(), allocating: binding.allocating });
    }
    let reading = result?;
    if matches!(binding.claim, Claim::Ours(record) if record.identity.is_none()) {
        // The reading is not used until the supervisor has said whether another lease has that machine.
        let _ = supervisor.sighted.send(Sighted { host: binding.host_id, identity: reading.identity.clone() }).await;
    }
    Ok(reading)
}

/// It holds for as long as nothing that the action was `decided` on has changed.
pub fn permit(leader: &LeaderContext, inputs: Receiver<LeaseInput>, input: &LeaseInput, decided: Instant) -> Permit {
    let (leadership, generation) = (leader.leadership.clone(), input.lease.meta.generation);
    let (entry, deadline) = (input.binding.entry.clone(), input.lease.asked_deadline());
    let (locked, withdrawal) = (input.lease.is_locked(), input.binding.withdrawal);
    Arc::new(move || {
        let dismissed = inputs.has_changed().is_err();
        let LeaseInput { lease, binding, policy, .. } = &*inputs.borrow();
        let unchanged = (lease.meta.generation, lease.asked_deadline(), lease.is_locked())
            == (generation, deadline, locked)
            && (&binding.entry, binding.withdrawal) == (&entry, withdrawal);
        let stopped = dismissed || policy.paused || lease.is_paused();
        decided.elapsed() < PERMIT_TIME && leadership.holds() && unchanged && !stopped
    })
}

pub async fn send(
    leader: Rc<LeaderContext>,
    input: LeaseInput,
    action: Action,
    purpose: Option<Activity>,
    permit: Permit,
) -> Observation {
    let (services, lease, entry) = (&leader.services, &input.lease, input.binding.entry.as_ref());
    let observation = match (&action, services.aap(), entry) {
        (Action::Launch { template, token, host_id, template_id, .. }, Ok(aap), _) => {
            let mut variables = lease.kind.launch_variables(Action::payload(lease, host_id, template_id));
            variables[TOKEN_VARIABLE] = token.as_str().into();
            entry.inspect(|host| variables["hostleased_host"] = Action::host_variable(host));
            Observation::Launched(services.call(Service::Aap, "launch", aap.launch(*template, variables, permit)).await)
        }
        (Action::Launch { .. }, Err(fault), _) => Observation::Launched(Delivery::Refused(fault)),
        (Action::Cancel { job, .. }, Ok(aap), _) => {
            Observation::Canceled(services.call(Service::Aap, "cancel", aap.cancel(*job, permit)).await)
        }
        (Action::Cancel { .. }, Err(fault), _) => Observation::Canceled(Delivery::Refused(fault)),
        (Action::Reset { kind, .. }, _, Some(host)) => {
            Observation::Reset(services.call(Service::Bmc, "reset", services.bmcs.reset(host, *kind, permit)).await)
        }
        (Action::Reset { .. }, _, None) => Observation::Reset(Delivery::Unsent),
    };
    let (metric, what) = match action {
        Action::Launch { kind, .. } => ("launch", format!("The launch of the {kind} job")),
        Action::Cancel { job, cause } => ("cancel", format!("The cancel of job {job} ({cause})")),
        Action::Reset { kind, .. } => ("reset", format!("The reset {kind}")),
    };
    let cause = purpose.map(|purpose| purpose.cause);
    match &observation {
        Observation::Launched(delivery) => log(&input, &what, cause, delivery, |launched| Some(launched.job.id)),
        Observation::Canceled(delivery) | Observation::Reset(delivery) => {
            log(&input, &what, cause, delivery, |()| None)
        }
        _ => {}
    }
    if let (Observation::Reset(Delivery::Accepted(()) | Delivery::Unknown(_)), Some(purpose)) = (&observation, purpose)
    {
        leader.history.record(&input.binding.host_id, Some(lease), purpose);
    }
    if !observation.is_unsent() {
        services.metrics.action(metric);
    }
    observation
}

fn log<T>(input: &LeaseInput, what: &str, cause: Option<Cause>, delivery: &Delivery<T>, job: fn(&T) -> Option<u64>) {
    let (lease, host, cause) = (&input.lease.key, sanitize(&input.binding.host_id), cause.map(tracing::field::display));
    let warn = |how: &str, fault: &Fault| tracing::warn!(%lease, %host, cause, reason = %fault.reason, "{what} {how}: {fault}");
    match delivery {
        Delivery::Accepted(reply) => tracing::info!(%lease, %host, cause, job = job(reply), "{what} was accepted."),
        Delivery::Refused(fault) => warn("had no effect", fault),
        Delivery::Unknown(fault) => warn("may or may not have arrived", fault),
        Delivery::Unsent => tracing::info!(%lease, %host, cause, "{what} was held back, to be decided again."),
    }
}

/// The log has the cause that a status must keep from tenants.
pub fn log_fault(LeaseInput { lease, binding, .. }: &LeaseInput, what: &str, fault: &Fault) {
    tracing::warn!(lease = %lease.key, host = %sanitize(&binding.host_id), reason = %fault.reason, "{what}: {fault}");
}
