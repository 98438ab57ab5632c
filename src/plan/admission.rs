//! Asking the [`super::Limiter`] for leave to launch a job or change a host's power.

use super::schedule::Schedule;
use crate::config::{Host, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AdmissionRequest {
    pub work: Work,
    /// It begins a re-image, a wipe, a power-off or a restart, and so counts towards the guard.
    pub disrupts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Launch,
    PowerOn,
    PowerOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Admission {
    /// No answer yet, or a wait that is too short to be worth a write.
    Asked,
    Queued,
    Held,
    Granted,
}

/// The group within which a host's power-on is staggered.
pub fn stagger_group<'a>(policy: &Policy, host: Option<&'a Host>) -> Option<&'a String> {
    host?.labels.get(&policy.power.stagger.as_ref()?.label)
}

/// Which limits apply to one host, and the limiter's latest answer.
#[derive(Clone, Copy)]
pub struct Limits {
    pub guarded: bool,
    pub staggered: bool,
    pub answer: Option<(AdmissionRequest, Admission)>,
}

impl Limits {
    pub fn ask(self, work: Work, disrupts: bool, schedule: &mut Schedule) -> Admission {
        let request = AdmissionRequest { work, disrupts: disrupts && self.guarded };
        if !(request.disrupts || work == Work::Launch || work == Work::PowerOn && self.staggered) {
            return Admission::Granted;
        }
        schedule.probes.admission = Some(request);
        self.answer.filter(|(asked, _)| *asked == request).map_or(Admission::Asked, |(_, answer)| answer)
    }
}
