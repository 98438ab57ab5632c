//! What the simulator's resources look like. A job's row is about 2.5 kB plus its variables, as in AWX.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Failure, Flaw, Job, Status, Template, TemplateKind, Work, jobs::StoredJob};

pub const USER: &str = "hostleased";

const JOB_LINKS: [&str; 12] = [
    "activity_stream",
    "cancel",
    "create_schedule",
    "credentials",
    "execution_environment",
    "inventory",
    "job_events",
    "job_host_summaries",
    "labels",
    "notifications",
    "relaunch",
    "stdout",
];
const JOB_RELATIVES: [&str; 8] = [
    "created_by",
    "execution_environment",
    "instance_group",
    "inventory",
    "job_template",
    "organization",
    "project",
    "unified_job_template",
];

pub fn page(rows: impl IntoIterator<Item = String>, count: usize, next: Option<String>) -> String {
    let rows = rows.into_iter().collect::<Vec<_>>().join(",");
    format!(r#"{{"count":{count},"next":{},"previous":null,"results":[{rows}]}}"#, json!(next))
}

pub fn template_row(template: &Template, root: &str) -> Value {
    let url = format!("{root}{}s/{}/", template.api_type(), template.id);
    json!({
        "id": template.id,
        "type": template.api_type(),
        "name": template.name,
        "related": {"launch": format!("{url}launch/")},
        "url": url,
        "summary_fields": {
            "organization": {"name": template.organization},
            "credentials": Vec::from_iter((!template.has(Flaw::NoCredential)).then(|| json!({"id": 1, "name": "BMC"}))),
            "project": {"status": if template.has(Flaw::SyncFailed) { "failed" } else { "successful" }},
            "user_capabilities": {"edit": false, "start": !template.has(Flaw::NotExecutable)},
        },
        "ask_variables_on_launch": !template.has(Flaw::NoVariablePrompt),
        "allow_simultaneous": !template.has(Flaw::Serial),
        "job_type": (template.kind != TemplateKind::Workflow).then(|| job_type(template.has(Flaw::CheckMode))),
        "limit": if template.has(Flaw::Limited) { "nowhere" } else { "" },
    })
}

fn job_type(check_mode: bool) -> &'static str {
    if check_mode { "check" } else { "run" }
}

pub fn template_node(step: &Template) -> Value {
    let template = json!({"id": step.id, "name": step.name, "unified_job_type": "job"});
    json!({"type": "workflow_job_template_node", "job_type": null, "summary_fields": {"unified_job_template": template}})
}

/// The answer to a GET of a template's `launch/`.
pub fn launch_needs(template: &Template) -> Value {
    let listed = |flaw, item: Value| Vec::from_iter(template.has(flaw).then_some(item));
    let mut needs = json!({
        "ask_variables_on_launch": !template.has(Flaw::NoVariablePrompt),
        "can_start_without_user_input": template.has(Flaw::NoVariablePrompt),
        "variables_needed_to_start": listed(Flaw::SurveyRequired, json!("datacenter")),
    });
    if template.kind == TemplateKind::Workflow {
        needs["node_templates_missing"] = listed(Flaw::NodeMissing, json!(7)).into();
    } else {
        needs["passwords_needed_to_start"] = listed(Flaw::PasswordRequired, json!("become_password")).into();
        needs["inventory_needed_to_start"] = template.has(Flaw::NoInventory).into();
    }
    needs
}

/// The body of the 400 with which a launch of `template` is refused.
pub fn launch_refusal(template: &Template) -> Option<Value> {
    Some(match template.flaw? {
        Flaw::SurveyRequired => json!({"variables_needed_to_start": ["datacenter has no answer"]}),
        Flaw::PasswordRequired => json!({"passwords_needed_to_start": ["become_password"]}),
        Flaw::NoInventory => json!({"resources_needed_to_start": ["There is no inventory."]}),
        Flaw::NoVariablePrompt if template.kind == TemplateKind::Workflow => {
            json!({"extra_vars": ["This workflow takes no variables on launch."]})
        }
        _ => return None,
    })
}

/// An object's text without its braces.
fn members(object: &Value) -> String {
    let text = object.to_string();
    text[1..text.len() - 1].to_owned()
}

pub fn fixed_members(job: &Job, template: &Template, root: &str) -> String {
    let link = |name: &str| (name.to_owned(), json!(format!("{root}jobs/{}/{name}/", job.id)));
    let relative = |name: &str| {
        let description = format!("The {name} that this simulated job belongs to, described at some length");
        (name.to_owned(), json!({"id": 1, "name": template.organization, "description": description, "status": "ok"}))
    };
    members(&json!({
        "name": template.name,
        "unified_job_template": template.id,
        "created": Timestamp::now(),
        "related": Map::from_iter(JOB_LINKS.map(link)),
        "summary_fields": Map::from_iter(JOB_RELATIVES.map(relative)),
        "launched_by": {"id": 2, "name": USER, "type": "user", "url": format!("{root}users/2/")},
        "execution_node": "execution-1.aap.example.com",
        "controller_node": "control-1.aap.example.com",
        "playbook": format!("playbooks/{}.yml", template.name),
        "scm_revision": "0".repeat(40),
    }))
}

/// The members that not every list shows.
pub fn bulky_members(entry: &StoredJob) -> Value {
    let mut members = json!({"extra_vars": &*entry.job.extra_vars});
    if entry.kind == TemplateKind::Job {
        members["job_type"] = job_type(entry.work == Work::CheckMode).into();
        members["artifacts"] = if entry.job.status.is_active() { json!({}) } else { entry.artifacts.clone() };
    }
    members
}

/// A job as the leanest list shows it, with the members of `more` added.
pub fn job_row(entry: &StoredJob, root: &str, more: &[Value]) -> String {
    let Job { id, status, .. } = entry.job;
    format!(
        r#"{{"id":{id},"type":"{kind}","url":"{root}{kind}s/{id}/","launch_type":"{launch_type}","status":"{name}","failed":{failed},"started":{started},"finished":{finished},"job_explanation":{explanation},{fixed}{more}}}"#,
        kind = entry.api_type(),
        launch_type = entry.launch_type,
        name = <&str>::from(status),
        failed = !status.is_active() && status != Status::Successful,
        started = json!(entry.started),
        finished = json!(entry.finished),
        explanation = json!(entry.explanation),
        fixed = entry.fixed_members,
        more = String::from_iter(more.iter().map(|more| format!(",{}", members(more)))),
    )
}

/// The members that only a job's own URL shows.
pub fn job_details(entry: &StoredJob, events_lag: bool) -> Value {
    let traceback = match (&entry.failure, entry.job.status) {
        (Some(Failure::Platform { exception }), Status::Error) => {
            format!("Traceback (most recent call last):\n  File \"runner.py\", line 1, in run\n{exception}\n")
        }
        _ => String::new(),
    };
    let mut details = json!({"result_traceback": traceback});
    if entry.kind != TemplateKind::Job {
        details["is_sliced_job"] = (entry.kind == TemplateKind::Sliced).into();
        return details;
    }
    let stored = !entry.job.status.is_active() && !events_lag;
    let (hosts, tasks) = match entry.work {
        _ if !stored => (Value::Null, 0),
        _ if entry.job.status != Status::Successful => (json!({"failures": 1}), 3),
        Work::Changes | Work::CheckMode => (json!({"changed": 1}), 3),
        Work::NoChanges => (json!({"ok": 1}), 3),
        Work::NoTask => (json!({}), 0),
        Work::AllSkipped => (json!({"skipped": 1}), 3),
        Work::FactsOnly => (json!({"ok": 1}), 1),
    };
    details["event_processing_finished"] = stored.into();
    details["host_status_counts"] = hosts;
    details["playbook_counts"] = json!({"play_count": 1, "task_count": tasks});
    details
}

/// The events of the tasks that went well, oldest first.
pub fn ok_events(entry: &StoredJob) -> Vec<Value> {
    let actions: &[&str] = match entry.work {
        Work::NoTask | Work::AllSkipped => &[],
        Work::FactsOnly => &["gather_facts"],
        Work::Changes | Work::NoChanges | Work::CheckMode => &["gather_facts", "uri", "command"],
    };
    actions.iter().map(|action| json!({"event": "runner_on_ok", "event_data": {"task_action": action}})).collect()
}

/// A job's failure events, oldest first. Each failed playbook has rescued a task on its way.
pub fn failure_events(entry: &StoredJob) -> Vec<Value> {
    let failed = |task: &str, result: Value| json!({"event": "runner_on_failed", "failed": true, "task": task, "stdout": "", "event_data": {"res": result}});
    let last = match entry.failure.as_ref().filter(|_| entry.job.status == Status::Failed) {
        None | Some(Failure::Platform { .. }) => return Vec::new(),
        Some(Failure::Task { task, message }) => failed(task, json!({"changed": false, "msg": message})),
        Some(Failure::NoLog { task }) => failed(task, json!({"changed": false, "censored": "hidden by no_log"})),
        Some(Failure::Loop { task, messages }) => {
            let sound = json!({"failed": false, "msg": "done"});
            let items = messages.iter().map(|message| json!({"failed": true, "msg": message}));
            let results: Vec<_> = [sound].into_iter().chain(items).collect();
            failed(task, json!({"msg": "One or more items failed", "results": results}))
        }
        Some(Failure::MissingRole { role }) => {
            let lines = [&format!("ERROR! the role '{role}' was not found"), "", "It is named in site.yml, line 4"];
            let stdout = lines.map(|line| format!("\u{1b}[0;31m{line}\u{1b}[0m")).join("\r\n");
            json!({"event": "error", "failed": true, "task": "Run the role", "stdout": stdout, "event_data": {}})
        }
    };
    vec![failed("Try the mirror", json!({"msg": "this failure was rescued"})), last]
}

pub fn workflow_node(child: &StoredJob) -> Value {
    let Job { id, template, status, .. } = &child.job;
    let job = json!({"id": id, "name": format!("{template}-step"), "type": "job", "status": <&str>::from(status)});
    json!({"type": "workflow_job_node", "job": id, "summary_fields": {"job": job}})
}
