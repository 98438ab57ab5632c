//! Sending a launch, a cancel or a reset, once the write that records it is confirmed.

use std::{sync::Arc, time::Duration};

use actix::Context;
use tokio::time::Instant;

use super::{Brief, LeaseActor};
use crate::{
    aap::TOKEN_VARIABLE,
    actors::{services::Services, tasks::Errand},
    fault::{Delivery, Permit},
    plan::{Action, Observation},
    telemetry::Service,
};

/// An action that has not left by then needs its write made again. It runs from before that write was sent.
const PERMIT_TIME: Duration = Duration::from_secs(5);

impl LeaseActor {
    /// `self.brief` is still the one on which the action was decided.
    pub(super) fn act(&mut self, action: Action, decided: Instant, context: &mut Context<Self>) {
        self.note(Observation::Sending(action.clone()));
        let (services, brief, permit) = (self.term.services.clone(), self.brief.clone(), self.permit(decided));
        let sending = async move { (send(&services, &brief, &action, permit).await, action) };
        self.action = Some(Errand::new(context, self, sending, |actor, (observation, action), context| {
            actor.action = None;
            match &observation {
                Observation::Launched(Delivery::Accepted(launched)) => {
                    actor.delivered(&action, Some(launched.job.id), &Delivery::Accepted(()));
                }
                Observation::Launched(delivery) => actor.delivered(&action, None, delivery),
                Observation::Canceled(delivery) | Observation::Reset(delivery) => {
                    actor.delivered(&action, None, delivery)
                }
                _ => {}
            }
            actor.observe(observation, context);
        }));
    }

    fn permit(&self, decided: Instant) -> Permit {
        let (mandate, briefs) = (self.term.mandate.clone(), self.briefs.clone());
        let (generation, entry) = (self.brief.lease.meta.generation, self.brief.tenure.entry.clone());
        Arc::new(move || {
            let dismissed = briefs.has_changed().is_err();
            let Brief { lease, tenure, policy, .. } = &*briefs.borrow();
            let unchanged = lease.meta.generation == generation && tenure.entry == entry;
            decided.elapsed() < PERMIT_TIME
                && mandate.holds()
                && unchanged
                && !(dismissed || policy.paused || lease.is_paused())
        })
    }

    fn delivered<T>(&mut self, action: &Action, job: Option<u64>, delivery: &Delivery<T>) {
        let (name, what) = match action {
            Action::Launch { kind, .. } => ("launch", format!("The launch of the {kind} job")),
            Action::Cancel { job, cause } => ("cancel", format!("The cancel of job {job} ({cause})")),
            Action::Reset { kind, .. } => ("reset", format!("The reset {kind}")),
        };
        let (lease, host) = (&self.brief.lease.key, self.host_name());
        match delivery {
            Delivery::Accepted(_) => tracing::info!(%lease, %host, job, "{what} was accepted."),
            Delivery::Refused(fault) => self.log_fault(format_args!("{what} had no effect"), fault),
            Delivery::Unknown(fault) => self.log_fault(format_args!("{what} may or may not have arrived"), fault),
            Delivery::Unsent => return tracing::info!(%lease, %host, "{what} was held back, to be decided again."),
        }
        self.term.services.metrics.action(name);
        // A turn is good for one action.
        self.want_turn(None);
    }
}

async fn send(services: &Services, brief: &Brief, action: &Action, permit: Permit) -> Observation {
    match action {
        Action::Launch { template, token, host_id, template_id, .. } => Observation::Launched(match services.aap() {
            Ok(aap) => {
                let mut variables =
                    brief.lease.kind.launch_variables(Action::payload(&brief.lease, host_id, template_id));
                variables[TOKEN_VARIABLE] = token.as_str().into();
                services.call(Service::Aap, "launch", aap.launch(*template, variables, permit)).await
            }
            Err(fault) => Delivery::Refused(fault),
        }),
        Action::Cancel { job, .. } => Observation::Canceled(match services.aap() {
            Ok(aap) => services.call(Service::Aap, "cancel", aap.cancel(*job, permit)).await,
            Err(fault) => Delivery::Refused(fault),
        }),
        Action::Reset { kind, .. } => Observation::Reset(match &brief.tenure.entry {
            Some(host) => services.call(Service::Bmc, "reset", services.bmcs.reset(host, *kind, permit)).await,
            None => Delivery::Unsent,
        }),
    }
}
