//! What a command did to each lease: a line at a time, or as JSON at the end. The JSON is part of the interface.

use std::{collections::BTreeMap, fmt::Display, process::ExitCode};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{
    apply::Effect,
    output::{self, Format},
    verdicts::Answer,
    wait::Arrival,
};
use crate::{
    lease::{Lease, LeaseKey},
    report::{Summary, Verdict},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    namespace: String,
    name: String,
    result: &'static str,
    host: Option<String>,
    pub expires_at: Option<Timestamp>,
    access: Option<String>,
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effects: Option<Vec<Effect>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wipes: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline_confirmed: Option<bool>,
}

impl Outcome {
    fn bare(key: &LeaseKey, result: &'static str) -> Self {
        Self { namespace: key.namespace.to_string(), name: key.name.to_string(), result, ..Self::default() }
    }

    fn describe(&mut self, lease: &Lease) {
        let summary = Summary::of(lease);
        self.host = (!summary.host.is_empty()).then(|| summary.host.into());
        (self.expires_at, self.access) = (summary.expires_at, summary.access.map(Into::into));
    }
}

pub struct Outcomes {
    format: Format,
    dry_run: bool,
    leases: Vec<Outcome>,
    /// Kept for the end: a reader that has gone must not leave half of the leases unchanged.
    printed: anyhow::Result<()>,
}

impl Outcomes {
    pub fn new(format: Format, dry_run: bool) -> Self {
        Self { format, dry_run, leases: Vec::new(), printed: Ok(()) }
    }

    /// `result` is the word for programs, and `line` what a person reads.
    pub fn add(&mut self, lease: &Lease, result: &'static str, line: impl Display) -> &mut Outcome {
        self.say(line);
        let outcome = self.leases.push_mut(Outcome::bare(&lease.key, result));
        outcome.describe(lease);
        outcome
    }

    pub fn say(&mut self, line: impl Display) {
        if self.format == Format::Text && self.printed.is_ok() {
            self.printed = output::print(line);
        }
    }

    pub fn fail(&mut self, key: &LeaseKey, problem: String) {
        output::note(&problem);
        self.leases.push(Outcome { error: Some(problem), ..Outcome::bare(key, "failed") });
    }

    /// For a lease whose failure [`Self::confirm`] tells of.
    pub fn add_failed(&mut self, key: &LeaseKey) {
        self.leases.push(Outcome::bare(key, "failed"));
    }

    pub fn has_failed(&self) -> bool {
        self.leases.iter().any(|outcome| outcome.error.is_some())
    }

    /// Takes in what the daemon made of the deadlines.
    pub fn confirm(&mut self, answers: &[Answer]) {
        let answers: BTreeMap<_, _> = answers.iter().map(|answer| (&answer.lease.key, answer)).collect();
        for outcome in &mut self.leases {
            let key = LeaseKey::new(&outcome.namespace, &outcome.name);
            let Some(Answer { lease, verdict }) = answers.get(&key) else { continue };
            outcome.deadline_confirmed = Some(*verdict == Some(Verdict::Taken));
            if let Some(Verdict::Ignored(why)) = verdict {
                outcome.describe(lease);
                output::note(outcome.error.insert(format!("error: {key}: {why}")));
            }
        }
    }

    /// Takes in how `--wait` ended.
    pub fn update(&mut self, arrivals: &[Arrival]) {
        let arrivals: BTreeMap<_, _> = arrivals.iter().map(|arrival| (&arrival.lease.key, arrival)).collect();
        for outcome in &mut self.leases {
            if let Some(arrival) = arrivals.get(&LeaseKey::new(&outcome.namespace, &outcome.name)) {
                outcome.describe(&arrival.lease);
                outcome.error = outcome.error.take().or_else(|| arrival.problem.clone());
            }
        }
    }

    pub fn finish(self) -> anyhow::Result<ExitCode> {
        let code = if self.has_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        if self.format == Format::Json {
            output::print_json(&json!({"dryRun": self.dry_run, "leases": self.leases}))?;
        }
        self.printed.map(|()| code)
    }
}
