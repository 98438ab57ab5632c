//! The simulator's jobs and how their states change.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Flaw, Template, TemplateKind, bodies};

/// Where each kind's launch variables hold the lease.
const RESOURCE_POINTERS: [&str; 2] = ["/ansible_eda/event/payload", "/osac_job_vars/resource"];

/// A job as it was when asked for.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: u64,
    /// The template's name.
    pub template: String,
    /// The `externalHostID` of the lease in its variables.
    pub host: Option<String>,
    pub status: Status,
    pub cancel_requested: bool,
    /// Kept as text, which is a fraction of the size.
    pub(super) extra_vars: Arc<str>,
}

impl Job {
    pub fn variables(&self) -> Value {
        serde_json::from_str(&self.extra_vars).expect("written from a JSON value")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Pending,
    Running,
    Successful,
    Failed,
    Error,
    Canceled,
}

impl Status {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

/// What a successful job did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Changes,
    /// Its tasks ran, and reported no change.
    NoChanges,
    CheckMode,
    NoTask,
    AllSkipped,
    FactsOnly,
}

#[derive(Clone, Debug)]
pub enum Failure {
    Task {
        task: String,
        message: String,
    },
    /// A message for each failed item.
    Loop {
        task: String,
        messages: Vec<String>,
    },
    NoLog {
        task: String,
    },
    MissingRole {
        role: String,
    },
    /// AAP itself failed, with this last line of a traceback.
    Platform {
        exception: String,
    },
}

impl Failure {
    pub fn task(task: &str, message: &str) -> Self {
        Self::Task { task: task.into(), message: message.into() }
    }
}

#[derive(Clone)]
pub(super) struct StoredJob {
    pub job: Job,
    pub template_id: u64,
    pub launch_type: &'static str,
    pub kind: TemplateKind,
    pub work: Work,
    /// Shown once it has ended.
    pub artifacts: Value,
    /// The one job that a workflow job runs.
    pub child: Option<u64>,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub explanation: String,
    /// How it failed, or will.
    pub failure: Option<Failure>,
    pub purged: bool,
    pub hidden: bool,
    /// The members of its row that never change, rendered once.
    pub fixed_members: Arc<str>,
}

impl StoredJob {
    pub fn api_type(&self) -> &'static str {
        if self.kind == TemplateKind::Job { "job" } else { "workflow_job" }
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    pub by_id: BTreeMap<u64, StoredJob>,
    pub overlaps: Vec<String>,
    /// By host: how many more jobs are to fail, and how.
    pub doomed: HashMap<String, (usize, Failure)>,
    launch_order: Vec<u64>,
    active_on: HashMap<String, usize>,
    last_id: u64,
}

impl Jobs {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn launched(&self, index: usize) -> Option<Job> {
        self.launch_order.get(index).map(|id| self.by_id[id].job.clone())
    }

    pub fn create(&mut self, id: u64, template: &Template, variables: &Value, root: &str) {
        let resource = RESOURCE_POINTERS.iter().find_map(|pointer| variables.pointer(pointer));
        let host = resource.and_then(|resource| resource["spec"]["externalHostID"].as_str()).map(str::to_owned);
        let failure = host.as_ref().and_then(|host| self.claim(host));
        let job = Job {
            id,
            template: template.name.clone(),
            host,
            status: Status::Pending,
            cancel_requested: false,
            extra_vars: variables.to_string().into(),
        };
        let mut entry = StoredJob {
            fixed_members: bodies::fixed_members(&job, template, root).into(),
            job,
            template_id: template.id,
            launch_type: "manual",
            kind: template.kind,
            work: match template.flaw {
                Some(Flaw::CheckMode) => Work::CheckMode,
                Some(Flaw::Limited) => Work::NoTask,
                _ => Work::Changes,
            },
            artifacts: json!({}),
            child: None,
            started: None,
            finished: None,
            explanation: String::new(),
            failure,
            purged: false,
            hidden: false,
        };
        if template.kind != TemplateKind::Job && !template.has(Flaw::NoStep) {
            entry.child = Some(self.add_copy(StoredJob { kind: TemplateKind::Job, ..entry.clone() }, "workflow"));
        }
        self.by_id.insert(id, entry);
        self.launch_order.push(id);
    }

    /// Counts a new job on `host`, and returns how it is to fail.
    fn claim(&mut self, host: &str) -> Option<Failure> {
        let active = self.active_on.entry(host.to_owned()).or_default();
        if *active > 0 {
            self.overlaps.push(host.to_owned());
        }
        *active += 1;
        let (left, failure) = self.doomed.get_mut(host)?;
        *left = left.checked_sub(1)?;
        Some(failure.clone())
    }

    /// A copy has the same variables, but is not counted on the host.
    fn add_copy(&mut self, original: StoredJob, launch_type: &'static str) -> u64 {
        let id = self.next_id();
        self.by_id.insert(id, StoredJob { job: Job { id, host: None, ..original.job }, launch_type, ..original });
        id
    }

    pub fn relaunch(&mut self, id: u64) {
        if let Some(original) = self.by_id.get(&id) {
            self.add_copy(original.clone(), "relaunch");
        }
    }

    pub fn edit(&mut self, id: u64, change: impl FnOnce(&mut StoredJob)) {
        self.by_id.get_mut(&id).map(change);
    }

    /// Changes the job that runs the playbook: a workflow's child, or else the job itself.
    pub fn edit_run(&mut self, id: u64, change: impl FnOnce(&mut StoredJob)) {
        self.edit(self.by_id.get(&id).and_then(|entry| entry.child).unwrap_or(id), change);
    }

    pub fn start(&mut self, id: u64) {
        if let Some(entry) = self.by_id.get_mut(&id).filter(|entry| entry.job.status == Status::Pending) {
            (entry.job.status, entry.started) = (Status::Running, Some(Timestamp::now()));
            entry.explanation.clear();
        }
    }

    pub fn finish(&mut self, id: u64) {
        match self.by_id.get(&id).and_then(|entry| entry.failure.clone()) {
            Some(failure) => self.fail(id, failure),
            None => {
                self.start(id);
                self.end(id, Status::Successful);
            }
        }
    }

    pub fn fail(&mut self, id: u64, failure: Failure) {
        self.start(id);
        let Some(entry) = self.by_id.get_mut(&id).filter(|entry| entry.job.status.is_active()) else { return };
        let mut status = Status::Failed;
        if let Some(child) = entry.child {
            entry.explanation = "A node failed and has no path for errors".into();
            self.fail(child, failure);
        } else {
            if matches!(failure, Failure::Platform { .. }) {
                status = Status::Error;
            }
            entry.failure = Some(failure);
        }
        self.end(id, status);
    }

    pub fn end(&mut self, id: u64, status: Status) {
        let Some(entry) = self.by_id.get_mut(&id).filter(|entry| entry.job.status.is_active()) else { return };
        (entry.job.status, entry.finished) = (status, Some(Timestamp::now()));
        if let Some(active) = entry.job.host.as_ref().and_then(|host| self.active_on.get_mut(host)) {
            *active -= 1;
        }
        if let Some(child) = entry.child {
            self.end(child, status);
        }
    }
}
