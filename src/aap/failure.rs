//! Says in one line why a job failed.

use console::strip_ansi_codes;
use serde::Deserialize;
use serde_json::Value;

use super::{
    api::{Api, Query},
    jobs::{self, EVENT_PATIENCE, JobRow, Lookup},
    reply::Page,
    transport::redact,
    workflow::{self, Step},
};
use crate::{fault::Fault, job::JobProgress, text::sanitize};

const MAX_DEPTH: usize = 4;

/// The last one, because a failure that the playbook rescued matches too.
const LAST_FAILED_EVENT: &Query = &[
    ("failed", "true"),
    ("event__in", "runner_on_failed,runner_on_unreachable,runner_on_async_failed,error"),
    ("order_by", "-counter"),
    ("page_size", "1"),
];

#[derive(Deserialize)]
struct JobDetails {
    limit: Option<String>,
    result_traceback: Option<String>,
    event_processing_finished: Option<bool>,
}

#[derive(Deserialize)]
struct FailureEvent {
    task: Option<String>,
    stdout: Option<String>,
    #[serde(default)]
    event_data: Value,
}

pub async fn describe(api: &Api, mut id: u64) -> Result<Option<String>, Fault> {
    let (mut parts, mut launch_token) = (Vec::new(), None);
    for _ in 0..MAX_DEPTH {
        let reply = match jobs::look_up(api, id).await? {
            Lookup::Found(reply) => reply,
            Lookup::Hidden => {
                parts.push("Our user may not read the job's output".into());
                break;
            }
            Lookup::Missing => {
                parts.push("AAP no longer has the job's output".into());
                break;
            }
        };
        let (row, details): (JobRow, JobDetails) = (reply.json()?, reply.json()?);
        launch_token = launch_token.or_else(|| row.launch_token().ok()?);
        let called_successful = row.progress() == JobProgress::Succeeded;
        if !row.is_workflow() {
            if called_successful {
                break;
            }
            let Some(cause) = job_cause(api, &row, &details).await? else { return Ok(None) };
            parts.push(cause);
            break;
        }
        let Some(step) = failed_step(api, id).await? else {
            let cause = platform_fault(&row, &details).unwrap_or_else(|| "AAP names no failed step".into());
            parts.extend((!called_successful).then_some(cause));
            break;
        };
        parts.push(step.ending());
        if step.status == "canceled" || !step.runs_playbooks() {
            break;
        }
        id = step.id;
    }
    let text = redact(&strip_ansi_codes(&parts.join(": ")), &launch_token.unwrap_or_default());
    Ok(Some(sanitize(&api.transport.redact(&text))))
}

/// `None` while it is worth waiting for events.
async fn job_cause(api: &Api, row: &JobRow, details: &JobDetails) -> Result<Option<String>, Fault> {
    if let Some(fault) = platform_fault(row, details) {
        return Ok(Some(fault));
    }
    let is_recent = row.age().is_none_or(|age| age < EVENT_PATIENCE);
    if details.event_processing_finished == Some(false) && is_recent {
        return Ok(None);
    }
    let reply = api.get(&format!("jobs/{}/job_events/", row.id), LAST_FAILED_EVENT).await?;
    let events = reply.json_if_visible::<Page<FailureEvent>>()?.map(|page| page.results);
    Ok(Some(match events.as_deref() {
        Some([event, ..]) => event.describe(),
        // Ansible fails before its first task if a limit matches nothing in the inventory.
        Some([]) if details.limit.as_ref().is_some_and(|limit| !limit.is_empty()) => {
            "AAP names no failed task. The template's limit may match no host; see the job's output".into()
        }
        Some([]) => "AAP names no failed task; see the job's output".into(),
        None => "Our user may not read the job's events; see the job's output".into(),
    }))
}

/// AAP fills these in for its own faults, and leaves them empty when a task fails.
fn platform_fault(row: &JobRow, details: &JobDetails) -> Option<String> {
    let explanation = Some(row.explanation()).filter(|text| !text.is_empty());
    let exception = details.result_traceback.as_deref().and_then(last_line);
    let texts: Vec<_> = explanation.as_deref().into_iter().chain(exception).collect();
    (!texts.is_empty()).then(|| texts.join(" "))
}

/// The last step that failed by itself, else one that was cancelled.
async fn failed_step(api: &Api, id: u64) -> Result<Option<Step>, Fault> {
    let nodes = workflow::nodes(api, &format!("workflow_jobs/{id}/")).await?;
    let steps = nodes.into_iter().flatten().filter_map(|node| node.summary_fields.job);
    let failed = steps.filter(|step| matches!(step.status.as_str(), "failed" | "error" | "canceled"));
    Ok(failed.max_by_key(|step| (step.status != "canceled", step.id)))
}

impl FailureEvent {
    fn describe(&self) -> String {
        let result = &self.event_data["res"];
        // A loop's own message only says that some item failed.
        let items = result["results"].as_array().into_iter().flatten();
        let mut item_errors: Vec<_> = items.filter(|item| item["failed"] == true).filter_map(error_of).collect();
        item_errors.dedup();
        let error = if item_errors.is_empty() { error_of(result) } else { Some(item_errors.join("; ")) };
        let error = error.unwrap_or_else(|| first_paragraph(self.stdout.as_deref().unwrap_or_default()));
        match (self.task.as_deref().unwrap_or_default(), error.as_str()) {
            ("", "") => "A task failed; see the job's output".into(),
            ("", _) => error,
            (task, "") => format!("Task \"{task}\" failed"),
            (task, _) => format!("Task \"{task}\": {error}"),
        }
    }
}

fn error_of(result: &Value) -> Option<String> {
    if result.get("censored").is_some() {
        return Some("its error is hidden by no_log".into());
    }
    let message = match &result["msg"] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    };
    // A command's message only says that its exit code was not zero.
    let complaint = result["stderr"].as_str().and_then(last_line).map(str::to_owned);
    message.into_iter().chain(complaint).reduce(|message, complaint| format!("{message}: {complaint}"))
}

fn last_line(text: &str) -> Option<&str> {
    text.lines().map(str::trim).rfind(|line| !line.is_empty())
}

/// Ansible follows an error with an excerpt of the playbook.
fn first_paragraph(output: &str) -> String {
    let output = strip_ansi_codes(output);
    let lines = output.lines().map(str::trim).skip_while(|line| line.is_empty());
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}
