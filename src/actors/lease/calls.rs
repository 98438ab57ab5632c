//! A lease actor's calls to its BMC and to AAP.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use crate::{
    aap::TOKEN_VARIABLE,
    actors::{
        context::Leadership,
        messages::{LeaseInput, Mailbox, Sighted},
        services::Services,
    },
    fault::{Delivery, Fault, Permit},
    host::Reading,
    plan::{Action, Claim, HostBinding, Observation},
    telemetry::Service,
    text::sanitize,
};

/// An action that has not left by then needs its write made again. It runs from before that write was sent.
const PERMIT_TIME: Duration = Duration::from_secs(5);

/// `None` if the host is not in the list.
pub fn read(
    services: Rc<Services>,
    supervisor: Rc<Mailbox>,
    binding: &HostBinding,
) -> Option<impl Future<Output = Result<Reading, Fault>> + use<>> {
    let (entry, host) = (binding.entry.clone()?, binding.host_id.clone());
    let unrecorded = matches!(&binding.claim, Claim::Ours(record) if record.identity.is_none());
    Some(async move {
        let reading = services.call(Service::Bmc, "read", services.bmcs.read(&entry)).await?;
        if unrecorded {
            // The reading is not used until the supervisor has said whether another lease has that machine.
            let _ = supervisor.sighted.send(Sighted { host, identity: reading.identity.clone() }).await;
        }
        Ok(reading)
    })
}

/// It holds for as long as nothing that the action was `decided` on has changed.
pub fn permit(
    leadership: Leadership,
    inputs: watch::Receiver<LeaseInput>,
    input: &LeaseInput,
    decided: Instant,
) -> Permit {
    let (generation, entry) = (input.lease.meta.generation, input.binding.entry.clone());
    Arc::new(move || {
        let dismissed = inputs.has_changed().is_err();
        let LeaseInput { lease, binding, policy, .. } = &*inputs.borrow();
        let unchanged = lease.meta.generation == generation && binding.entry == entry;
        decided.elapsed() < PERMIT_TIME
            && leadership.holds()
            && unchanged
            && !(dismissed || policy.paused || lease.is_paused())
    })
}

/// Also returns whether the action left at all.
pub async fn send(services: Rc<Services>, input: LeaseInput, action: Action, permit: Permit) -> (bool, Observation) {
    match action {
        Action::Launch { kind, template, token, host_id, template_id, .. } => {
            let mut variables =
                input.lease.kind.launch_variables(Action::payload(&input.lease, &host_id, &template_id));
            variables[TOKEN_VARIABLE] = token.into();
            if let Some(host) = &input.binding.entry {
                variables["hostleased_host"] = Action::host_variable(host);
            }
            let delivery = match services.aap() {
                Ok(aap) => services.call(Service::Aap, "launch", aap.launch(template, variables, permit)).await,
                Err(fault) => Delivery::Refused(fault),
            };
            let job = if let Delivery::Accepted(launched) = &delivery { Some(launched.job.id) } else { None };
            let what = format!("The launch of the {kind} job");
            (log(&services, &input, ("launch", what), job, &delivery), Observation::Launched(delivery))
        }
        Action::Cancel { job, cause } => {
            let delivery = match services.aap() {
                Ok(aap) => services.call(Service::Aap, "cancel", aap.cancel(job, permit)).await,
                Err(fault) => Delivery::Refused(fault),
            };
            let what = format!("The cancel of job {job} ({cause})");
            (log(&services, &input, ("cancel", what), None, &delivery), Observation::Canceled(delivery))
        }
        Action::Reset { kind, .. } => {
            let delivery = match &input.binding.entry {
                Some(host) => services.call(Service::Bmc, "reset", services.bmcs.reset(host, kind, permit)).await,
                None => Delivery::Unsent,
            };
            (
                log(&services, &input, ("reset", format!("The reset {kind}")), None, &delivery),
                Observation::Reset(delivery),
            )
        }
    }
}

fn log<T>(
    services: &Services,
    input: &LeaseInput,
    (metric, what): (&'static str, String),
    job: Option<u64>,
    delivery: &Delivery<T>,
) -> bool {
    let (lease, host) = (&input.lease.key, sanitize(&input.binding.host_id));
    match delivery {
        Delivery::Accepted(_) => tracing::info!(%lease, %host, job, "{what} was accepted."),
        Delivery::Refused(fault) => log_fault(input, &format!("{what} had no effect"), fault),
        Delivery::Unknown(fault) => log_fault(input, &format!("{what} may or may not have arrived"), fault),
        Delivery::Unsent => {
            tracing::info!(%lease, %host, "{what} was held back, to be decided again.");
            return false;
        }
    }
    services.metrics.action(metric);
    true
}

/// The log has the cause that a status must keep from tenants.
pub fn log_fault(LeaseInput { lease, binding, .. }: &LeaseInput, what: &str, fault: &Fault) {
    tracing::warn!(lease = %lease.key, host = %sanitize(&binding.host_id), reason = %fault.reason, "{what}: {fault}");
}
