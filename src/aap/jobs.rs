//! Reads jobs: a list at a time, or one from its own URL.

use std::sync::atomic::Ordering;

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{
    TOKEN_VARIABLE,
    api::{Api, Query, Root},
    explanation,
    reply::{Page, Reply, unreadable},
};
use crate::{
    fault::{Fault, Reason},
    job::{FoundJob, JobProgress, JobReport},
    text::sanitize,
};

/// Jobs and workflow jobs share their ids, but each kind is missing from the other's collection.
pub const COLLECTIONS: [&str; 2] = ["jobs", "workflow_jobs"];

/// How long after a job's end AAP may reasonably take to store its events. A lost node never sends them all.
pub const EVENT_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// AAP's own maximum.
const PAGE_SIZE: usize = 200;
const MAX_PAGES: usize = 2000;

/// The few fields of a large row that we need.
#[derive(Deserialize)]
pub struct JobRow {
    pub id: u64,
    #[serde(rename = "type")]
    kind: String,
    pub status: String,
    started: Option<String>,
    finished: Option<String>,
    job_explanation: Option<String>,
    /// JSON inside a string.
    extra_vars: Option<String>,
    /// `run` or `check`. A workflow has none.
    pub job_type: Option<String>,
    /// What its playbook left with `set_stats`. Text in place of an object if `no_log` hides it.
    #[serde(default)]
    pub artifacts: Value,
}

impl JobRow {
    pub fn is_workflow(&self) -> bool {
        self.kind == "workflow_job"
    }

    /// Project syncs, ad hoc commands and the like draw their ids from the same sequence.
    pub fn is_launchable(&self) -> bool {
        self.kind == "job" || self.is_workflow()
    }

    /// What AAP says of it, which for a success is not yet proof.
    pub fn progress(&self) -> JobProgress {
        match self.status.as_str() {
            "running" => JobProgress::Running,
            "successful" => JobProgress::Succeeded,
            "failed" | "error" => JobProgress::Failed,
            "canceled" => JobProgress::Canceled,
            // `new`, `pending`, `waiting`, and any that a later AAP adds: none is taken for an end.
            _ => JobProgress::Pending,
        }
    }

    fn finished(&self) -> Option<Timestamp> {
        self.finished.as_ref()?.parse().ok()
    }

    /// The time since its end, which is by AAP's clock and so may seem to lie ahead.
    pub fn age(&self) -> Option<SignedDuration> {
        Some(Timestamp::now().duration_since(self.finished()?).abs())
    }

    pub fn lacks_variables(&self) -> bool {
        self.is_launchable() && self.extra_vars.is_none()
    }

    /// `None` only if it certainly has none.
    pub fn launch_token(&self) -> Result<Option<String>, Fault> {
        #[derive(Deserialize)]
        struct Marked {
            hostleased_launch_token: Option<Value>,
        }
        if self.lacks_variables() {
            return Err(unreadable("a job comes without its extra_vars"));
        }
        let Some(variables) = self.extra_vars.as_ref().filter(|text| text.contains(TOKEN_VARIABLE)) else {
            return Ok(None);
        };
        let marked: Marked =
            serde_json::from_str(variables).map_err(|_| unreadable("a job's extra_vars are not JSON"))?;
        Ok(marked.hostleased_launch_token.as_ref().and_then(Value::as_str).map(str::to_owned))
    }

    /// AAP's own word on why it waits or has failed. May be empty.
    pub fn explanation(&self) -> String {
        explanation::in_words(self.job_explanation.as_deref().unwrap_or_default().trim())
    }

    pub fn report(&self, api: &Api, root: &Root, token: Option<String>) -> JobReport {
        JobReport {
            id: self.id,
            progress: self.progress(),
            started: self.started.as_ref().and_then(|time| time.parse().ok()),
            finished: self.finished(),
            link: root.job_link(self.id, self.is_workflow()),
            explanation: sanitize(&api.transport.redact(&self.explanation())),
            queued_step: None,
            token,
            receipts: Vec::new(),
        }
    }
}

/// The highest id among a template's jobs, or 0.
pub async fn latest_id(api: &Api, template: u64) -> Result<u64, Fault> {
    let query = [("unified_job_template", &*template.to_string()), ("order_by", "-id"), ("page_size", "1")];
    let page: Page<JobRow> = api.list("unified_jobs/", &query).await?.json()?;
    Ok(page.results.first().map_or(0, |row| row.id))
}

/// How many jobs match, and the newest of them. AAP serves only that one row.
pub async fn count(api: &Api, filters: &Query<'_>) -> Result<(usize, Option<JobRow>), Fault> {
    let paging = [("order_by", "-id"), ("page_size", "1")];
    let page: Page<JobRow> = read_page(api, &[filters, &paging].concat()).await?.json()?;
    Ok((page.count, page.results.into_iter().next()))
}

pub async fn search(api: &Api, template: u64, floor: u64) -> Result<Vec<FoundJob>, Fault> {
    // Relaunches and a workflow's children carry the token too, but are not `manual`.
    let filters = [("unified_job_template", &*template.to_string()), ("launch_type", "manual")];
    with_tokens(api, &filters, floor).await
}

/// Relaunches and a workflow's children count too: they work on the same host.
pub async fn active_of(api: &Api, lease_uid: &str) -> Result<Vec<u64>, Fault> {
    let prefix = format!("{lease_uid}-");
    let found = with_tokens(api, &[("not__status__in", "successful,failed,error,canceled")], 0).await?;
    let wanted = found.into_iter().filter(|found| found.token.starts_with(&prefix) && found.job.progress.is_active());
    Ok(wanted.map(|found| found.job.id).collect())
}

/// The matching jobs above `floor` that carry a launch token, lowest id first. All or nothing.
async fn with_tokens(api: &Api, filters: &Query<'_>, floor: u64) -> Result<Vec<FoundJob>, Fault> {
    let root = api.root().await?;
    let (mut found, mut bare) = (Vec::new(), Vec::new());
    let mut keep_if_marked = |row: JobRow| -> Result<(), Fault> {
        if row.is_launchable()
            && let Some(token) = row.launch_token()?
        {
            found.push(FoundJob { job: row.report(api, &root, Some(token.clone())), token });
        }
        Ok(())
    };
    scan(api, filters, floor, |row| {
        if !row.lacks_variables() {
            return keep_if_marked(row);
        }
        bare.push(row.id);
        Ok(())
    })
    .await?;
    for id in bare {
        let Lookup::Found(reply) = look_up(api, id).await? else { return Err(unreadable("a listed job is not there")) };
        keep_if_marked(reply.json()?)?;
    }
    found.sort_by_key(|found| found.job.id);
    Ok(found)
}

/// Visits each job above `floor`, lowest id first.
///
/// It asks for what follows the last id seen. With page numbers, a job deleted meanwhile would make it skip another.
pub async fn scan(
    api: &Api,
    filters: &Query<'_>,
    mut floor: u64,
    mut visit: impl FnMut(JobRow) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut page_size = PAGE_SIZE;
    for _ in 0..MAX_PAGES {
        let paging = [("id__gt", &*floor.to_string()), ("order_by", "id"), ("page_size", &*page_size.to_string())];
        let reply = read_page(api, &[filters, &paging].concat()).await?;
        // Rows hold their variables, so a page of large leases can pass the reply limit.
        if reply.body.is_none() && page_size > 1 {
            page_size = page_size.div_ceil(8);
            continue;
        }
        let page: Page<JobRow> = reply.json()?;
        if page.results.iter().any(JobRow::lacks_variables) && !api.lean_lists.swap(true, Ordering::Relaxed) {
            continue;
        }
        let last = page.results.last().map(|row| row.id).filter(|last| *last > floor);
        page.results.into_iter().try_for_each(&mut visit)?;
        if page.next.is_none() {
            return Ok(());
        }
        floor = last.ok_or_else(|| unreadable("the list of jobs does not advance"))?;
    }
    let message = format!("AAP's list of jobs is longer than the limit of {MAX_PAGES} pages. Delete old jobs.");
    Err(Fault::new(Reason::AapUnreachable, message))
}

/// Ascender lists a job's variables and artifacts only if asked with `include`, which AWX refuses as an unknown filter.
async fn read_page(api: &Api, query: &Query<'_>) -> Result<Reply, Fault> {
    if api.lean_lists.load(Ordering::Relaxed) {
        let reply = api.list("unified_jobs/", &[query, &[("include", "extra_vars,artifacts")]].concat()).await?;
        if reply.status != StatusCode::BAD_REQUEST {
            return Ok(reply);
        }
    }
    api.list("unified_jobs/", query).await
}

pub enum Lookup {
    Found(Reply),
    Hidden,
    Missing,
}

/// Reads a job of either kind from its own URL.
pub async fn look_up(api: &Api, id: u64) -> Result<Lookup, Fault> {
    for collection in COLLECTIONS {
        let reply = api.get(&format!("{collection}/{id}/"), &[]).await?;
        if reply.status.is_success() {
            return Ok(Lookup::Found(reply));
        } else if reply.api_says(StatusCode::FORBIDDEN) {
            return Ok(Lookup::Hidden);
        } else if !reply.api_says(StatusCode::NOT_FOUND) {
            return Err(reply.fault());
        }
    }
    Ok(Lookup::Missing)
}
