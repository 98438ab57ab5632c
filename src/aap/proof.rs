//! Tells whether a job that AAP calls successful did any work. To AAP, success means only that nothing failed.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use super::{
    api::{Api, Query},
    jobs::{self, EVENT_PATIENCE, JobRow, Lookup},
    reply::{Page, Reply, unreadable},
    workflow::{self, MAX_STEPS, Node},
};
use crate::{
    fault::{Fault, Reason},
    job::receipt::{ARTIFACT, Receipt},
    text::sanitize,
};

/// A job whose events are missing for this long counts as failed. That runs it again, so it is a last resort.
const MAX_EVENT_WAIT: SignedDuration = SignedDuration::from_hours(1);
/// Workflows nested deeper than this are judged by their status.
const MAX_DEPTH: usize = 8;
const LATEST_GOOD_TASKS: &Query = &[("event", "runner_on_ok"), ("order_by", "-counter"), ("page_size", "20")];

pub enum Verdict {
    Worked,
    /// AAP is still storing the events that would tell.
    TooEarly,
    /// With a line for the tenant.
    Failed(Shortfall, String),
}

/// How a job fell short, which decides whether the workflow around it can succeed all the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortfall {
    /// The playbook's own conditions left it nothing to do. Another step may have done the work.
    Skipped,
    /// No task reached a host. That is to be expected of a slice, and of no other step.
    Unmatched,
    Faulty,
}

/// The fields that only a job's own URL is sure to show.
#[derive(Deserialize)]
struct Outcome {
    job_tags: Option<String>,
    #[serde(default)]
    is_sliced_job: bool,
    event_processing_finished: Option<bool>,
    /// How many hosts ended as `changed`, `ok`, `skipped` and so on. Null or empty until the last event is stored.
    host_status_counts: Option<BTreeMap<String, u64>>,
    playbook_counts: Option<PlaybookCounts>,
}

#[derive(Deserialize)]
struct PlaybookCounts {
    task_count: u64,
}

#[derive(Deserialize)]
struct TaskEvent {
    event_data: TaskData,
}

#[derive(Deserialize)]
struct TaskData {
    #[serde(default)]
    task_action: String,
}

/// `job` is the reply from the URL of a job or workflow job that AAP calls successful.
pub async fn judge(api: &Api, job: &Reply) -> Result<(Verdict, Vec<Receipt>), Fault> {
    let mut walk = Walk { api, steps: 0, receipts: Vec::new() };
    let verdict = match walk.job(job, 0).await? {
        Verdict::Failed(shortfall, why) => {
            Verdict::Failed(shortfall, sanitize(&api.transport.redact(&format!("{why}."))))
        }
        verdict => verdict,
    };
    Ok((verdict, walk.receipts))
}

/// A receipt that is proof enough, so that a job which a list calls successful needs no read of its own.
pub fn listed_receipt(api: &Api, row: &JobRow) -> Option<Receipt> {
    receipt(api, row).filter(|_| row.job_type.as_deref() == Some("run"))
}

fn receipt(api: &Api, row: &JobRow) -> Option<Receipt> {
    let redacted = api.transport.redact(&row.artifacts.get(ARTIFACT)?.to_string());
    Receipt::parse(&serde_json::from_str::<Value>(&redacted).ok()?)
}

fn failed(shortfall: Shortfall, why: impl Into<String>) -> Result<Verdict, Fault> {
    Ok(Verdict::Failed(shortfall, why.into()))
}

/// A walk through a job and all that it ran.
struct Walk<'a> {
    api: &'a Api,
    steps: usize,
    receipts: Vec<Receipt>,
}

impl Walk<'_> {
    async fn job(&mut self, job: &Reply, depth: usize) -> Result<Verdict, Fault> {
        let (row, outcome): (JobRow, Outcome) = (job.json()?, job.json()?);
        if !row.is_workflow() {
            return self.playbook_run(&row, &outcome).await;
        }
        match workflow::nodes(self.api, &format!("workflow_jobs/{}/", row.id)).await? {
            Some(nodes) => Box::pin(self.workflow(&nodes, outcome.is_sliced_job, depth)).await,
            None if depth > 0 => Ok(Verdict::Worked),
            None => Err(Fault::new(
                Reason::AapAuthFailed,
                "Our user may not read the steps of the workflow. Give that user the Execute role on its template.",
            )),
        }
    }

    async fn playbook_run(&mut self, row: &JobRow, outcome: &Outcome) -> Result<Verdict, Fault> {
        // `set_stats` runs in check mode too.
        if row.job_type.as_deref() == Some("check") {
            return failed(Shortfall::Faulty, "It ran in check mode, which changes nothing");
        }
        if row.artifacts.get(ARTIFACT).is_none() {
            return judge_counts(self.api, row, outcome).await;
        }
        let Some(receipt) = receipt(self.api, row) else {
            return failed(Shortfall::Faulty, "Its receipt does not name a token and a host");
        };
        self.receipts.push(receipt);
        Ok(Verdict::Worked)
    }

    async fn workflow(&mut self, nodes: &[Node], sliced: bool, depth: usize) -> Result<Verdict, Fault> {
        self.steps += nodes.len();
        if self.steps > MAX_STEPS {
            return Err(workflow::too_large());
        }
        // A branch for failures makes AAP overlook both of these.
        let steps = || nodes.iter().filter_map(|node| node.summary_fields.job.as_ref());
        if let Some(step) = steps().filter(|step| step.status != "successful").min_by_key(|step| step.id) {
            return failed(Shortfall::Faulty, step.ending());
        }
        let is_hollow = |node: &Node| node.summary_fields.job.is_none() && !node.do_not_run;
        if nodes.iter().any(|node| is_hollow(node) && node.summary_fields.unified_job_template.is_none()) {
            return failed(Shortfall::Faulty, "A workflow step did not run, because its template was deleted");
        }

        let (mut worked, mut too_early, mut unmatched, mut idle) = (false, false, None, None);
        // In the order in which they ran, which is the order of their receipts.
        let mut runs = Vec::from_iter(steps().filter(|step| step.runs_playbooks()));
        runs.sort_by_key(|step| step.id);
        for step in runs {
            let verdict = match jobs::look_up(self.api, step.id).await? {
                Lookup::Found(reply) if depth < MAX_DEPTH => self.job(&reply, depth + 1).await?,
                _ => Verdict::Worked,
            };
            match verdict {
                Verdict::Worked => worked = true,
                Verdict::TooEarly => too_early = true,
                Verdict::Failed(shortfall, why) => {
                    let verdict = Verdict::Failed(shortfall, format!("{}: {why}", step.title()));
                    match shortfall {
                        Shortfall::Faulty => return Ok(verdict),
                        Shortfall::Unmatched if !sliced => unmatched = unmatched.or(Some(verdict)),
                        Shortfall::Unmatched | Shortfall::Skipped => idle = idle.or(Some(verdict)),
                    }
                }
            }
        }
        match unmatched.or(idle.filter(|_| !worked)) {
            _ if !self.receipts.is_empty() => Ok(Verdict::Worked),
            _ if too_early => Ok(Verdict::TooEarly),
            Some(failure) => Ok(failure),
            None if worked => Ok(Verdict::Worked),
            None if nodes.is_empty() => failed(Shortfall::Unmatched, "The workflow has no step"),
            None => failed(Shortfall::Skipped, "No step of the workflow ran a playbook"),
        }
    }
}

async fn judge_counts(api: &Api, row: &JobRow, outcome: &Outcome) -> Result<Verdict, Fault> {
    let hosts = outcome.host_status_counts.iter().flatten();
    let states: Vec<_> = hosts.filter(|(_, count)| **count > 0).map(|(state, _)| state.as_str()).collect();
    let tasks = outcome.playbook_counts.as_ref().map(|counts| counts.task_count);
    let complete = outcome.event_processing_finished != Some(false);
    let overdue = row.age().is_none_or(|age| age >= EVENT_PATIENCE);
    match states[..] {
        _ if states.contains(&"changed") => Ok(Verdict::Worked),
        ["skipped"] => failed(Shortfall::Skipped, "It skipped every task"),
        [_, ..] => match only_gathered_facts(api, row.id).await? {
            Some(true) if complete && outcome.job_tags.as_ref().is_some_and(|tags| !tags.is_empty()) => {
                failed(Shortfall::Unmatched, "It only gathered facts. Check the template's tags")
            }
            Some(true) if complete => failed(Shortfall::Skipped, "It only gathered facts"),
            Some(true) | None if !complete && !overdue => Ok(Verdict::TooEarly),
            _ => Ok(Verdict::Worked),
        },
        [] if !complete && !overdue => Ok(Verdict::TooEarly),
        // The summary never came, but tasks did start and none failed.
        [] if outcome.host_status_counts.is_none() && tasks > Some(0) => Ok(Verdict::Worked),
        [] if outcome.host_status_counts.is_none() && tasks.is_none() => Err(unreadable("a job has no counts")),
        [] if complete => {
            failed(Shortfall::Unmatched, "It ran no task. Check the template's limit, tags and inventory")
        }
        [] if row.age() >= Some(MAX_EVENT_WAIT) => failed(Shortfall::Faulty, "AAP stored nothing of what it did"),
        [] => Err(Fault::new(
            Reason::AapUnreachable,
            "AAP calls the job successful, but has not stored what it did. Check AAP's processing of job events.",
        )),
    }
}

/// Ansible gathers facts whatever the tags, so a host can end `ok` with no task run. `None` if no event tells.
async fn only_gathered_facts(api: &Api, id: u64) -> Result<Option<bool>, Fault> {
    let reply = api.get(&format!("jobs/{id}/job_events/"), LATEST_GOOD_TASKS).await?;
    let page = reply.json_if_visible::<Page<TaskEvent>>()?.filter(|page| !page.results.is_empty());
    let gathers = |event: &TaskEvent| event.event_data.task_action.ends_with("gather_facts");
    Ok(page.map(|page| page.next.is_none() && page.results.iter().all(gathers)))
}
