//! The simulator's routes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::Method;
use serde_json::{Value, json};

use super::{
    Flaw, Moment, Reply, Simulator, State, Status, Template, Verdict, bodies,
    jobs::{Jobs, StoredJob},
};
use crate::{aap::TOKEN_VARIABLE, job::receipt::ARTIFACT};

pub struct ApiRequest {
    pub method: Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub bearer: Option<String>,
    pub body: bytes::Bytes,
}

/// Both sides are sent; `Err` only lets a refusal return early.
type Outcome<T = Reply> = Result<T, Reply>;

fn refusal(status: u16, detail: &str) -> Reply {
    Reply::new(status, json!({"detail": detail}))
}

fn not_found() -> Reply {
    refusal(404, "There is no such resource.")
}

fn forbidden() -> Reply {
    refusal(403, "This user may not do that.")
}

pub async fn answer(simulator: Arc<Simulator>, request: ApiRequest) -> Reply {
    route(&simulator, &request).await.unwrap_or_else(|refusal| refusal)
}

async fn route(simulator: &Arc<Simulator>, request: &ApiRequest) -> Outcome {
    let path = admit(&simulator.state(), request)?;
    let parts: Vec<_> = path.split_terminator('/').collect();
    let id = parts.get(1).and_then(|id| id.parse().ok()).unwrap_or(0);
    match (&request.method, &parts[..]) {
        (&Method::GET, parts) => read(&simulator.state(), request, parts, id).map(|body| Reply::new(200, body)),
        (&Method::POST, [collection, _, "launch"]) => launch(simulator, collection, id, &request.body).await,
        (&Method::POST, [collection, _, "cancel"]) => cancel(simulator, collection, id),
        _ => Err(refusal(405, "That method is not allowed here.")),
    }
}

/// Answers what needs no token, and returns the path below the API root for the rest.
fn admit<'a>(state: &State, request: &'a ApiRequest) -> Outcome<&'a str> {
    let (path, root) = (request.path.as_str(), state.options.root());
    if !path.starts_with("/api") {
        Err(Reply::new(404, "<html><body>No such page</body></html>"))
    } else if !path.ends_with('/') {
        Err(Reply::Http { status: 301, headers: vec![("location", format!("{path}/"))], body: String::new() })
    } else if root.strip_suffix("v2/") == Some(path) {
        Err(Reply::new(200, json!({"description": "Simulated controller", "current_version": root})))
    } else if path == "/api/" {
        Err(Reply::new(200, json!({"apis": {"gateway": "/api/gateway/", "controller": "/api/controller/"}})))
    } else if path.starts_with(root) && request.bearer.as_ref() != Some(&state.options.token) {
        Err(refusal(401, "No valid credentials were given."))
    } else {
        path.strip_prefix(root).ok_or_else(not_found)
    }
}

fn read(state: &State, request: &ApiRequest, parts: &[&str], id: u64) -> Outcome<String> {
    let options = &state.options;
    match parts {
        ["me"] => paged(state, request, &[], vec![json!({"id": 2, "username": bodies::USER})], Value::to_string),
        ["ping"] => Ok(json!({"instances": [{"node_type": "hybrid", "capacity": 100}]}).to_string()),
        ["unified_job_templates"] => list_templates(state, request),
        ["unified_jobs"] => list_jobs(state, request),
        [collection, _, "launch"] => Ok(bodies::launch_needs(template(state, collection, id)?).to_string()),
        ["job_templates", _] => {
            let step = options.templates.iter().map(Template::step).find(|step| step.id == id).ok_or_else(not_found)?;
            options
                .children_readable
                .then(|| bodies::template_row(&step, options.root()).to_string())
                .ok_or_else(forbidden)
        }
        ["workflow_job_templates", _, "workflow_nodes"] => {
            let workflow = template(state, "workflow_job_templates", id)?;
            let node = (!workflow.has(Flaw::NoStep)).then(|| bodies::template_node(&workflow.step()));
            paged(state, request, &[], Vec::from_iter(node), Value::to_string)
        }
        [collection, _] => {
            let entry = job(state, collection, id)?;
            let more = [bodies::bulky_members(entry), bodies::job_details(entry, options.events_lag)];
            Ok(bodies::job_row(entry, options.root(), &more))
        }
        ["jobs", _, "job_events"] => {
            let events_of =
                if request.query.contains_key("failed") { bodies::failure_events } else { bodies::ok_events };
            let mut events = events_of(job(state, "jobs", id)?);
            events.retain(|_| !options.events_lag);
            paged(state, request, &["failed", "event", "event__in"], events, Value::to_string)
        }
        ["workflow_jobs", _, "workflow_nodes"] => {
            let child = job(state, "workflow_jobs", id)?.child.map(|child| &state.jobs.by_id[&child]);
            paged(state, request, &[], Vec::from_iter(child.map(bodies::workflow_node)), Value::to_string)
        }
        _ => Err(not_found()),
    }
}

fn template<'a>(state: &'a State, collection: &str, id: u64) -> Outcome<&'a Template> {
    let is_named =
        |template: &&Template| template.id == id && collection.strip_suffix('s') == Some(template.api_type());
    state.options.templates.iter().find(is_named).ok_or_else(not_found)
}

fn job<'a>(state: &'a State, collection: &str, id: u64) -> Outcome<&'a StoredJob> {
    let is_named = |entry: &&StoredJob| !entry.purged && collection.strip_suffix('s') == Some(entry.api_type());
    let entry = state.jobs.by_id.get(&id).filter(is_named).ok_or_else(not_found)?;
    if is_visible(state, entry) { Ok(entry) } else { Err(forbidden()) }
}

fn is_visible(state: &State, entry: &StoredJob) -> bool {
    !entry.purged && !entry.hidden && (state.options.children_readable || entry.launch_type != "workflow")
}

impl ApiRequest {
    /// Whether the query either leaves `filter` out or gives it as `value`.
    fn allows(&self, filter: &str, value: &str) -> bool {
        self.query.get(filter).is_none_or(|wanted| wanted == value)
    }

    fn number(&self, name: &str) -> Outcome<Option<u64>> {
        self.query.get(name).map(|text| number(text)).transpose()
    }
}

fn number(text: &str) -> Outcome<u64> {
    text.parse().map_err(|_| refusal(400, "A number was expected."))
}

fn list_templates(state: &State, request: &ApiRequest) -> Outcome<String> {
    let is_wanted = |template: &&Template| {
        request.allows("name", &template.name)
            && request.allows("organization__name", &template.organization)
            && request.query.get("type").is_none_or(|types| types.split(',').any(|kind| kind == template.api_type()))
    };
    let found = state.options.templates.iter().filter(is_wanted).collect();
    paged(state, request, &["name", "organization__name", "type"], found, |template| {
        bodies::template_row(template, state.options.root()).to_string()
    })
}

fn list_jobs(state: &State, request: &ApiRequest) -> Outcome<String> {
    let above = request.number("id__gt")?.unwrap_or(0);
    let template = request.number("unified_job_template")?;
    let mut found: Vec<&StoredJob> = match request.query.get("id__in") {
        Some(ids) => {
            let ids = ids.split(',').map(number).collect::<Outcome<std::collections::BTreeSet<_>>>()?;
            ids.iter().filter_map(|id| state.jobs.by_id.get(id)).collect()
        }
        None => state.jobs.by_id.range(above..).map(|(_, entry)| entry).collect(),
    };
    let unwanted = ["not__status", "not__status__in"].map(|filter| request.query.get(filter));
    let unwanted: Vec<_> = unwanted.into_iter().flatten().flat_map(|statuses| statuses.split(',')).collect();
    found.retain(|entry| {
        let status: &str = entry.job.status.into();
        entry.job.id > above
            && is_visible(state, entry)
            && template.is_none_or(|id| id == entry.template_id)
            && request.allows("launch_type", entry.launch_type)
            && request.allows("status", status)
            && !unwanted.contains(&status)
    });
    let mut filters =
        vec!["id__in", "id__gt", "unified_job_template", "launch_type", "status", "not__status", "not__status__in"];
    filters.extend(state.options.lean_lists.then_some("include"));
    let is_whole = !state.options.lean_lists || request.query.contains_key("include");
    paged(state, request, &filters, found, |entry| {
        state.job_rows.set(state.job_rows.get() + 1);
        bodies::job_row(entry, state.options.root(), is_whole.then(|| bodies::bulky_members(entry)).as_slice())
    })
}

/// One page of `items`, which are in ascending order. A filter outside `filters` is refused.
fn paged<T>(
    state: &State,
    request: &ApiRequest,
    filters: &[&str],
    mut items: Vec<T>,
    row: impl Fn(&T) -> String,
) -> Outcome<String> {
    let is_known = |name: &str| filters.contains(&name) || ["page", "page_size", "order_by"].contains(&name);
    if let Some(name) = request.query.keys().find(|name| !is_known(name)) {
        return Err(refusal(400, &format!("There is no field {name}.")));
    }
    if request.query.get("order_by").is_some_and(|order| order.starts_with('-')) {
        items.reverse();
    }
    let size = (request.number("page_size")?.unwrap_or(25) as usize).min(state.options.max_page_size).max(1);
    let page = request.number("page")?.unwrap_or(1).max(1) as usize;
    let rows = items.chunks(size).nth(page - 1).or((page == 1).then_some(&[])).ok_or_else(not_found)?;
    let next = (page * size < items.len()).then(|| {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(request.query.iter().filter(|(name, _)| *name != "page"));
        format!("{}?{}&page={}", request.path, query.finish(), page + 1)
    });
    Ok(bodies::page(rows.iter().map(row), items.len(), next))
}

async fn launch(simulator: &Arc<Simulator>, collection: &str, id: u64, body: &[u8]) -> Outcome {
    let template = template(&simulator.state(), collection, id)?.clone();
    if template.has(Flaw::NotExecutable) {
        return Err(forbidden());
    }
    if let Some(refusal) = bodies::launch_refusal(&template) {
        return Err(Reply::new(400, refusal));
    }
    let sent = serde_json::from_slice::<Value>(body).ok().and_then(|mut body| Some(body.get_mut("extra_vars")?.take()));
    let sent =
        sent.filter(Value::is_object).ok_or_else(|| Reply::new(400, json!({"extra_vars": ["Not a mapping."]})))?;
    let (variables, ignored) =
        if template.has(Flaw::NoVariablePrompt) { (json!({}), json!({"extra_vars": sent})) } else { (sent, json!({})) };

    let id = simulator.state().jobs.next_id();
    pass(simulator, Moment::Before).await?;
    let row = {
        let State { options, jobs, .. } = &mut *simulator.state();
        jobs.create(id, &template, &variables, options.root());
        if options.receipts {
            let mut receipt = json!({"token": variables[TOKEN_VARIABLE], "host": jobs.by_id[&id].job.host});
            if let Some(user) = &options.login {
                (receipt["address"], receipt["user"]) = (json!(format!("192.0.2.{}", id % 254 + 1)), json!(user));
            }
            jobs.edit_run(id, |entry| entry.artifacts = json!({ARTIFACT: receipt}));
        }
        let entry = &jobs.by_id[&id];
        let row =
            bodies::job_row(entry, options.root(), &[bodies::bulky_members(entry), json!({"ignored_fields": ignored})]);
        if let Some(duration) = options.job_duration {
            jobs.start(id);
            later(simulator, duration, move |jobs| jobs.finish(id));
        }
        row
    };
    simulator.launched.send_replace(());
    pass(simulator, Moment::After).await?;
    Ok(Reply::new(201, row))
}

async fn pass(simulator: &Simulator, moment: Moment) -> Outcome<()> {
    let Some(hook) = simulator.state().hook.clone() else { return Ok(()) };
    if hook(moment).await == Verdict::Proceed { Ok(()) } else { Err(Reply::HangUp) }
}

fn cancel(simulator: &Arc<Simulator>, collection: &str, id: u64) -> Outcome {
    let state = &mut *simulator.state();
    match job(state, collection, id)?.job.status {
        Status::Running if !state.options.cancel_delay.is_zero() => {
            later(simulator, state.options.cancel_delay, move |jobs| jobs.end(id, Status::Canceled));
        }
        Status::Pending | Status::Running => state.jobs.end(id, Status::Canceled),
        _ if state.options.superuser => return Err(refusal(405, "The job has ended.")),
        _ => return Err(forbidden()),
    }
    state.jobs.edit(id, |entry| entry.job.cancel_requested = true);
    Ok(Reply::new(202, ""))
}

fn later(simulator: &Arc<Simulator>, delay: Duration, change: impl FnOnce(&mut Jobs) + Send + 'static) {
    let simulator = Arc::downgrade(simulator);
    tokio::spawn(async move {
        tokio::time::sleep(delay).await;
        if let Some(simulator) = simulator.upgrade() {
            change(&mut simulator.state().jobs);
        }
    });
}
