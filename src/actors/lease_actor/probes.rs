//! Getting the observations that a decision wants.

use actix::{AsyncContext, Context};
use futures::{StreamExt, stream::BoxStream};

use super::LeaseActor;
use crate::{
    actors::{supervisor::Sighted, tasks::Errand},
    fault::{Fault, Reason},
    plan::{Claim, Epoch, Observation, Wants},
    telemetry::Service,
};

#[derive(Default)]
pub struct Probes {
    read: Option<Errand>,
    /// How the latest read ended.
    bmc: Option<Result<(), Reason>>,
    cues: Option<Errand>,
    template: Option<(Epoch, Errand)>,
    template_fault: Option<Reason>,
}

impl Probes {
    /// The host's entry has changed, so what is under way may concern another BMC.
    pub fn leave_bmc(&mut self) {
        (self.read, self.cues) = (None, None);
    }
}

impl LeaseActor {
    /// A decision that is not the `final_word` is one step of several, and what it leaves out may be wanted again.
    pub(super) fn probe(&mut self, wants: Wants, final_word: bool, context: &mut Context<Self>) {
        if let Some(epoch) = wants.read_bmc.filter(|_| self.probes.read.is_none() && !self.term.is_stopping()) {
            self.read_bmc(epoch, context);
        }
        if let Some((epoch, name)) = wants.check_template
            && self.probes.template.as_ref().is_none_or(|(checking, _)| *checking != epoch)
        {
            self.check_template(epoch, name, context);
        }
        match &self.brief.tenure.entry {
            Some(host) if wants.cues && self.probes.cues.is_none() && self.probes.bmc == Some(Ok(())) => {
                self.await_cue(self.term.services.bmcs.cues(host), context);
            }
            _ if !wants.cues && final_word => self.probes.cues = None,
            _ => {}
        }
        if final_word || wants.poll.is_some() || !wants.searches.is_empty() {
            let recipient = || context.address().recipient();
            self.term.interests.borrow_mut().set(self.ticket, wants.poll, wants.searches, recipient);
        }
    }

    fn read_bmc(&mut self, epoch: Epoch, context: &mut Context<Self>) {
        let Some(host) = self.brief.tenure.entry.clone() else { return };
        let services = self.term.services.clone();
        let tenure = &self.brief.tenure;
        let unrecorded = matches!(&tenure.claim, Claim::Ours(record) if record.identity.is_none());
        let (id, supervisor) = (tenure.host_id.clone(), self.supervisor.clone());
        let reading = async move {
            let result = services.call(Service::Bmc, "read", services.bmcs.read(&host)).await;
            if let Some(reading) = result.as_ref().ok().filter(|_| unrecorded) {
                // The reading is not used until the supervisor has said whether another lease has that machine.
                let _ = supervisor.send(Sighted { host: id, identity: reading.identity.clone() }).await;
            }
            result
        };
        self.note(Observation::ReadBegun);
        self.probes.read = Some(Errand::new(context, self, reading, move |actor, result, context| {
            actor.probes.read = None;
            let earlier = actor.probes.bmc.replace(result.as_ref().map(drop).map_err(|fault| fault.reason));
            actor.log_new_fault("Cannot read the BMC", earlier.and_then(Result::err), result.as_ref().err());
            actor.observe(Observation::Read(epoch, result), context);
        }));
    }

    fn await_cue(&mut self, cues: BoxStream<'static, ()>, context: &mut Context<Self>) {
        self.probes.cues = Some(Errand::new(context, self, cues.into_future(), |actor, (cue, cues), context| {
            if cue.is_some() {
                actor.await_cue(cues, context);
                actor.observe(Observation::Cue, context);
            }
        }));
    }

    fn check_template(&mut self, epoch: Epoch, name: String, context: &mut Context<Self>) {
        let services = self.term.services.clone();
        let checking = async move { services.call(Service::Aap, "template", services.aap()?.template(&name)).await };
        let errand = Errand::new(context, self, checking, move |actor, result, context| {
            actor.probes.template = None;
            let fault = result.as_ref().err();
            let earlier = std::mem::replace(&mut actor.probes.template_fault, fault.map(|fault| fault.reason));
            actor.log_new_fault("Cannot use the template", earlier, fault);
            actor.observe(Observation::Template(epoch, result), context);
        });
        self.probes.template = Some((epoch, errand));
    }

    fn log_new_fault(&self, what: &str, earlier: Option<Reason>, fault: Option<&Fault>) {
        if let Some(fault) = fault.filter(|fault| Some(fault.reason) != earlier) {
            self.log_fault(what, fault);
        }
    }
}
