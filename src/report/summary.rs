//! A lease as it is shown to a person: by `status`, `explain` and the dashboard. The JSON is part of the interface.

use jiff::Timestamp;
use serde::Serialize;
use url::Url;

use super::{Explanation, Terms, explain};
use crate::{
    config::{Host, Policy},
    fault::Reason,
    lease::{Condition, ConditionType, GROUP_LABEL, Job, JobState, JobType, Lease, Phase, Truth},
    plan::Previous,
    text::sanitize,
};

/// `Ready`, and then the steps that lead to it.
const SHOWN_FIRST: [ConditionType; 4] = [
    ConditionType::Ready,
    ConditionType::PreflightPassed,
    ConditionType::ProvisionTemplateComplete,
    ConditionType::PowerSynced,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
pub enum Health {
    Fine,
    Degraded,
    Stalled,
}

/// One line about a lease. Its text is as stored: quote it for a terminal.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub host: &'a str,
    /// The id that the lease names, if the host has been renamed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_host_id: Option<&'a str>,
    pub host_class: &'a str,
    pub template: &'a str,
    pub phase: Option<Phase>,
    pub reason: Option<Reason>,
    pub health: Health,
    pub message: &'a str,
    pub powered_on: Option<bool>,
    /// How to log in, if the provision job said.
    pub access: Option<&'a str>,
    /// Whether the status has seen the current spec.
    pub current: bool,
    pub created: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub group: Option<&'a str>,
    pub locked: bool,
    #[serde(skip)]
    pub unreadable: bool,
}

impl<'a> Summary<'a> {
    pub fn of(lease: &'a Lease) -> Self {
        let headline = lease.status.headline();
        let health = match (headline.stalled || lease.unreadable.is_some(), headline.degraded) {
            (true, _) => Health::Stalled,
            (false, true) => Health::Degraded,
            (false, false) => Health::Fine,
        };
        let access = lease.status.conditions.iter().find(|each| each.name == "Access" && each.status == Truth::True);
        let observed = lease.status.condition(ConditionType::Ready).and_then(|ready| ready.observed_generation);
        Self {
            namespace: &lease.key.namespace,
            name: &lease.key.name,
            host: &lease.spec.host_id,
            previous_host_id: None,
            host_class: &lease.spec.host_class,
            template: &lease.spec.template_id,
            phase: headline.phase,
            reason: headline.reason,
            health,
            message: lease.unreadable.as_deref().unwrap_or(headline.message),
            powered_on: lease.status.powered_on,
            access: access.map(|access| access.message.as_str()),
            current: observed == Some(lease.meta.generation),
            created: lease.meta.created,
            expires_at: deadline(lease),
            group: lease.meta.labels.get(GROUP_LABEL).map(String::as_str),
            locked: lease.is_locked(),
            unreadable: lease.unreadable.is_some(),
        }
    }

    /// With the id that its host has now.
    pub fn on(self, host: Option<&'a Host>) -> Self {
        match host.filter(|host| host.id != self.host) {
            Some(renamed) => Self { host: &renamed.id, previous_host_id: Some(self.host), ..self },
            None => self,
        }
    }

    /// The phase and, where it adds to that, the reason.
    pub fn state(&self) -> String {
        match (self.phase, self.reason) {
            _ if self.unreadable => "Unreadable".into(),
            (None, _) => "New".into(),
            (Some(phase), Some(reason)) if phase.to_string() != reason.to_string() => format!("{phase}: {reason}"),
            (Some(phase), _) => phase.to_string(),
        }
    }

    pub fn power(&self) -> Option<&'static str> {
        self.powered_on.map(|on| if on { "on" } else { "off" })
    }
}

/// What the annotation asks for, unless the daemon has refused that or holds on to an earlier one.
fn deadline(lease: &Lease) -> Option<Timestamp> {
    let is_refused = lease.status.condition(ConditionType::Expiring).is_some_and(|it| it.status == Truth::Unknown);
    lease.asked_deadline().and_then(Result::ok).filter(|_| !is_refused).or_else(|| Previous::of(lease).deadline())
}

/// All there is to say about a lease.
#[derive(Debug, Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    pub summary: Summary<'a>,
    #[serde(flatten)]
    pub terms: Terms,
    pub explanation: Explanation,
    pub conditions: Vec<ConditionLine<'a>>,
    /// Oldest first.
    pub jobs: Vec<JobLine>,
}

impl<'a> Report<'a> {
    pub fn of(lease: &'a Lease, policy: &Policy, now: Timestamp) -> Self {
        let private: &str = ConditionType::Operation.into();
        let mut conditions: Vec<_> = lease.status.conditions.iter().filter(|each| each.name != private).collect();
        conditions.sort_by_key(|each| SHOWN_FIRST.iter().take_while(|name| <&str>::from(**name) != each.name).count());
        Self {
            summary: Summary::of(lease),
            terms: Terms::of(lease, now),
            explanation: explain(lease, policy, now),
            conditions: conditions.into_iter().map(ConditionLine::of).collect(),
            jobs: lease.status.jobs.iter().map(JobLine::of).collect(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct ConditionLine<'a> {
    #[serde(rename = "type")]
    pub name: &'a str,
    pub status: Truth,
    pub reason: &'a str,
    pub message: &'a str,
    pub since: Option<Timestamp>,
}

impl<'a> ConditionLine<'a> {
    fn of(condition: &'a Condition) -> Self {
        Self {
            name: &condition.name,
            status: condition.status,
            reason: &condition.reason,
            message: &condition.message,
            since: condition.last_transition_time.parse().ok(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct JobLine {
    /// Empty for an intent.
    pub id: String,
    #[serde(rename = "type")]
    pub kind: JobType,
    pub state: JobState,
    pub launched: Option<Timestamp>,
    pub note: String,
    /// Always HTTP or HTTPS, whoever wrote the status.
    pub link: Option<String>,
}

impl JobLine {
    fn of(job: &Job) -> Self {
        let (note, link) = split_link(&job.message);
        Self {
            id: sanitize(&job.id),
            kind: job.kind,
            state: job.state,
            launched: job.launched_at(),
            note: sanitize(note),
            link,
        }
    }
}

/// A message about a job ends with its link, if it has one.
pub fn split_link(message: &str) -> (&str, Option<String>) {
    let (note, last) = message.rsplit_once(' ').unwrap_or(("", message));
    match Url::parse(last) {
        Ok(link) if matches!(link.scheme(), "http" | "https") => (note, Some(link.into())),
        _ => (message, None),
    }
}
