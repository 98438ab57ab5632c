//! Finds a template by name and checks that a launch would run it with our variables.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};

use super::{api::Api, jobs, reply::Page, shared::SharedAnswer, workflow};
use crate::{
    fault::{Fault, Reason},
    job::Template,
    text::sanitize,
};

/// Long enough to serve a burst of leases; short enough that an edit in AAP is soon noticed.
const LIFETIME: Duration = Duration::from_secs(15);

pub struct Templates {
    organization: Option<String>,
    by_name: Mutex<HashMap<String, Arc<CachedCheck>>>,
}

struct CachedCheck {
    answer: SharedAnswer<CheckedTemplate>,
    /// Keeps a warning from being logged at every check.
    warned: AtomicBool,
}

#[derive(Clone)]
pub struct CheckedTemplate {
    pub template: Template,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct TemplateRow {
    id: u64,
    #[serde(rename = "type")]
    kind: String,
    allow_simultaneous: Option<bool>,
    job_type: Option<String>,
    limit: Option<String>,
    job_tags: Option<String>,
    skip_tags: Option<String>,
    #[serde(default)]
    summary_fields: TemplateSummary,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSummary {
    user_capabilities: Capabilities,
    /// A workflow has neither of these.
    credentials: Option<Vec<IgnoredAny>>,
    project: Option<Project>,
}

#[derive(Deserialize)]
struct Project {
    /// That of its latest sync.
    status: Option<String>,
}

#[derive(Default, Deserialize)]
struct Capabilities {
    start: Option<bool>,
}

/// The answer to a GET of `launch/`. Each kind of template leaves some of these out.
#[derive(Deserialize)]
struct LaunchRequirements {
    ask_variables_on_launch: bool,
    variables_needed_to_start: Option<Vec<String>>,
    passwords_needed_to_start: Option<Vec<String>>,
    inventory_needed_to_start: Option<bool>,
    node_templates_missing: Option<Vec<IgnoredAny>>,
}

impl Templates {
    pub fn new(organization: Option<String>) -> Self {
        Self { organization, by_name: Mutex::default() }
    }

    pub async fn check(&self, api: &Api, name: &str) -> Result<CheckedTemplate, Fault> {
        let new_check =
            || Arc::new(CachedCheck { answer: SharedAnswer::new(LIFETIME), warned: AtomicBool::new(false) });
        let cached = self.by_name.lock().entry(name.to_owned()).or_insert_with(new_check).clone();
        let checked = cached.answer.get(|| self.fetch(api, name)).await?;
        if !cached.warned.swap(!checked.warnings.is_empty(), Ordering::Relaxed) {
            checked.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        Ok(checked)
    }

    /// Has the template checked afresh when next asked for.
    pub fn forget(&self, id: u64) {
        for cached in self.by_name.lock().values() {
            cached.answer.forget_if(|checked| checked.template.id == id);
        }
    }

    async fn fetch(&self, api: &Api, name: &str) -> Result<CheckedTemplate, Fault> {
        let row = self.find(api, name).await?;
        if row.summary_fields.user_capabilities.start == Some(false) {
            return Err(unusable(
                name,
                "may not be run with our token. Give its user the Execute role on the template, and check that the \
                 token has write scope, not read.",
            ));
        }
        let template = Template { id: row.id, workflow: row.kind == "workflow_job_template", floor: 0 };
        let needs: LaunchRequirements = api.get(&launch_path(template), &[]).await?.json()?;
        if let Some(obstacle) = needs.obstacle() {
            return Err(unusable(name, &obstacle));
        }
        if row.job_type.as_deref() == Some("check") {
            return Err(unusable(name, "runs in check mode, which changes nothing. Set its job type to Run."));
        }
        if template.workflow
            && let Some(obstacle) = workflow_obstacle(api, row.id).await?
        {
            return Err(unusable(name, &obstacle));
        }
        let warnings = row.warnings().map(|problem| about(name, problem)).collect();
        Ok(CheckedTemplate { template: Template { floor: jobs::latest_id(api, row.id).await?, ..template }, warnings })
    }

    async fn find(&self, api: &Api, name: &str) -> Result<TemplateRow, Fault> {
        let mut query = vec![("name", name), ("type", "job_template,workflow_job_template")];
        query.extend(self.organization.as_deref().map(|organization| ("organization__name", organization)));
        let mut page: Page<TemplateRow> = api.list("unified_job_templates/", &query).await?.json()?;
        let Some(row) = page.results.pop() else {
            let place = self.organization.as_deref().map(|name| format!(" in the organization \"{}\"", sanitize(name)));
            let problem = format!(
                "does not exist{}, or is hidden from our user. Create it, and give that user the Execute role on it.",
                place.unwrap_or_default()
            );
            return Err(Fault::new(Reason::TemplateNotFound, about(name, &problem)));
        };
        if page.results.is_empty() && page.next.is_none() {
            return Ok(row);
        }
        let remedy = if self.organization.is_some() { "Rename one." } else { "Set aap.organization, or rename one." };
        Err(unusable(name, &format!("shares its name with another. {remedy}")))
    }
}

impl TemplateRow {
    fn warnings(&self) -> impl Iterator<Item = &'static str> {
        // Whether these match anything shows only when the job runs.
        let narrowed =
            [&self.limit, &self.job_tags, &self.skip_tags].into_iter().flatten().any(|text| !text.is_empty());
        let TemplateSummary { credentials, project, .. } = &self.summary_fields;
        let sync = project.as_ref().and_then(|project| project.status.as_deref());
        let warnings = [
            (
                credentials.as_ref().is_some_and(Vec::is_empty),
                "has no credential. Add one if its playbook logs in to a BMC.",
            ),
            (
                matches!(sync, Some("failed" | "error")),
                "has a project whose last sync failed. Correct the project, and sync it.",
            ),
            (
                self.allow_simultaneous == Some(false),
                "runs one job at a time, so hosts will queue. Turn on Concurrent jobs in it.",
            ),
            (narrowed, "has a limit or tags, so its jobs may leave work undone. Remove them unless you need them."),
        ];
        warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
    }
}

/// What would keep a workflow from doing its work. Whatever is hidden from us is left for its jobs to show.
async fn workflow_obstacle(api: &Api, id: u64) -> Result<Option<String>, Fault> {
    let (mut unread, mut seen, mut steps, mut may_work) = (vec![id], BTreeSet::from([id]), 0, false);
    while let Some(id) = unread.pop() {
        let Some(nodes) = workflow::nodes(api, &format!("workflow_job_templates/{id}/")).await? else {
            may_work = true;
            continue;
        };
        steps += nodes.len();
        if steps > workflow::MAX_STEPS {
            return Err(workflow::too_large());
        }
        for node in nodes {
            let Some(step) = node.summary_fields.unified_job_template else { continue };
            if step.unified_job_type == "workflow_job" && seen.insert(step.id) {
                unread.push(step.id);
            } else if step.unified_job_type == "job" {
                may_work = true;
                let job_type = match node.job_type.filter(|job_type| !job_type.is_empty()) {
                    None => job_type(api, step.id).await?,
                    overridden => overridden,
                };
                if job_type.as_deref() == Some("check") {
                    let step = sanitize(&step.name);
                    return Ok(Some(format!("runs the step \"{step}\" in check mode. Set its job type to Run.")));
                }
            }
        }
    }
    Ok((!may_work).then(|| "is a workflow with no step that runs a playbook. Add one.".into()))
}

async fn job_type(api: &Api, template: u64) -> Result<Option<String>, Fault> {
    let row = api.get(&format!("job_templates/{template}/"), &[]).await?.json_if_visible::<TemplateRow>()?;
    Ok(row.and_then(|row| row.job_type))
}

impl LaunchRequirements {
    fn obstacle(&self) -> Option<String> {
        let listed = |names: &Option<Vec<String>>| {
            names.as_ref().filter(|names| !names.is_empty()).map(|names| sanitize(&names.join(", ")))
        };
        Some(if !self.ask_variables_on_launch {
            "would drop the lease's variables. Turn on Prompt on launch for its variables.".into()
        } else if let Some(questions) = listed(&self.variables_needed_to_start) {
            format!("has a survey that requires {questions}. Make those questions optional, or turn the survey off.")
        } else if let Some(passwords) = listed(&self.passwords_needed_to_start) {
            format!("asks for {passwords} on launch. Store each password in its credential.")
        } else if self.inventory_needed_to_start == Some(true) {
            "has no inventory. Give it one.".into()
        } else if self.node_templates_missing.as_ref().is_some_and(|nodes| !nodes.is_empty()) {
            "has workflow nodes whose templates were deleted. Repair or remove those nodes.".into()
        } else {
            return None;
        })
    }
}

pub fn launch_path(template: Template) -> String {
    format!("{}job_templates/{}/launch/", if template.workflow { "workflow_" } else { "" }, template.id)
}

fn about(name: &str, problem: &str) -> String {
    format!("The AAP template \"{}\" {problem}", sanitize(name))
}

fn unusable(name: &str, problem: &str) -> Fault {
    Fault::new(Reason::TemplateUnusable, about(name, problem))
}
