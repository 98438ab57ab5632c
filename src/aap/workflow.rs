//! The nodes of a workflow, in its template or in one run of it.

use serde::Deserialize;

use super::{api::Api, reply::Page};
use crate::{
    fault::{Fault, Reason},
    job::JobReport,
    text::sanitize,
};

/// Bounds a walk through a workflow and those nested in it.
pub const MAX_STEPS: usize = 1000;
const MAX_NESTED_READS: usize = 8;
const PAGE_SIZE: usize = 200;

#[derive(Deserialize)]
pub struct Node {
    /// Overrides the `job_type` of its template.
    pub job_type: Option<String>,
    /// Its branch was not taken.
    #[serde(default)]
    pub do_not_run: bool,
    pub summary_fields: NodeSummary,
}

#[derive(Deserialize)]
pub struct NodeSummary {
    pub job: Option<Step>,
    /// Absent once the template is deleted.
    pub unified_job_template: Option<StepTemplate>,
}

/// A job that a workflow ran.
#[derive(Deserialize)]
pub struct Step {
    pub id: u64,
    name: String,
    pub status: String,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Deserialize)]
pub struct StepTemplate {
    pub id: u64,
    pub name: String,
    pub unified_job_type: String,
}

impl Step {
    /// Approvals and project or inventory updates do not.
    pub fn runs_playbooks(&self) -> bool {
        matches!(self.kind.as_str(), "job" | "workflow_job")
    }

    pub fn title(&self) -> String {
        format!("Workflow step \"{}\"", sanitize(&self.name))
    }

    /// For one that did not succeed.
    pub fn ending(&self) -> String {
        format!("{} {}", self.title(), if self.status == "canceled" { "was cancelled" } else { "failed" })
    }
}

/// All the nodes of the workflow at `path`. `None` if they are hidden from us, or it is gone.
pub async fn nodes(api: &Api, path: &str) -> Result<Option<Vec<Node>>, Fault> {
    let (path, mut nodes) = (format!("{path}workflow_nodes/"), Vec::new());
    for number in 1..=MAX_STEPS {
        let query = [("page_size", &*PAGE_SIZE.to_string()), ("page", &*number.to_string())];
        let Some(page) = api.get(&path, &query).await?.json_if_visible::<Page<Node>>()? else { return Ok(None) };
        nodes.extend(page.results);
        if page.next.is_none() {
            return Ok(Some(nodes));
        } else if nodes.len() >= MAX_STEPS {
            break;
        }
    }
    Err(too_large())
}

/// What a running workflow waits for, which only its nodes show.
#[derive(Clone, Default)]
pub struct Holdup {
    /// Names the approval. Empty if there is none.
    explanation: String,
    queued_step: Option<u64>,
}

impl Holdup {
    pub fn add_to(self, report: JobReport) -> JobReport {
        JobReport { explanation: self.explanation, queued_step: self.queued_step, ..report }
    }
}

/// Looks at the workflow, and at those nested in it.
pub async fn holdup(api: &Api, id: u64) -> Result<Holdup, Fault> {
    let (mut running, mut queued_step, mut is_working) = (vec![id], None, false);
    for _ in 0..MAX_NESTED_READS {
        let Some(id) = running.pop() else { break };
        let nodes = nodes(api, &format!("workflow_jobs/{id}/")).await?;
        for step in nodes.into_iter().flatten().filter_map(|node| node.summary_fields.job) {
            match (step.kind.as_str(), step.status.as_str()) {
                ("workflow_approval", "pending") => {
                    let explanation = sanitize(&format!("{} is waiting for approval in AAP.", step.title()));
                    return Ok(Holdup { explanation, queued_step: None });
                }
                ("workflow_job", "running") => running.push(step.id),
                (_, "running") => is_working = true,
                (_, "new" | "pending" | "waiting") => queued_step = queued_step.or(Some(step.id)),
                _ => {}
            }
        }
    }
    Ok(Holdup { explanation: String::new(), queued_step: queued_step.filter(|_| !is_working) })
}

pub fn too_large() -> Fault {
    let message = format!("The AAP workflow has more steps than the limit of {MAX_STEPS}. Make it smaller.");
    Fault::new(Reason::TemplateUnusable, message)
}
