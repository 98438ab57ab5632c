//! Reads jobs: by id in batches, by launch token, or one at a time.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    TOKEN_VARIABLE,
    api::{Api, Query, Root},
    reply::{Page, Reply, unreadable},
};
use crate::{
    fault::{Fault, Reason},
    job::{FoundJob, JobProgress, JobReport},
    text::sanitize,
};

/// Jobs and workflow jobs share their ids, but each kind is missing from the other's collection.
pub const COLLECTIONS: [&str; 2] = ["jobs", "workflow_jobs"];

/// Keeps the request line well inside a proxy's 8 kB.
const IDS_PER_REQUEST: usize = 100;
const SIDE_BY_SIDE: usize = 4;
/// Absent ids looked into by one poll. Each takes up to two requests.
const MOST_PROBES: usize = 48;
/// AAP's own maximum.
const PAGE_SIZE: usize = 200;
const MOST_PAGES: usize = 2000;

/// The few fields of a large row that we need.
#[derive(Deserialize)]
pub struct Row {
    pub id: u64,
    #[serde(rename = "type")]
    kind: String,
    status: String,
    started: Option<String>,
    finished: Option<String>,
    pub job_explanation: Option<String>,
}

impl Row {
    pub fn is_workflow(&self) -> bool {
        self.kind == "workflow_job"
    }

    pub fn finished(&self) -> Option<Timestamp> {
        self.finished.as_ref()?.parse().ok()
    }

    pub fn report(&self, api: &Api, root: &Root) -> JobReport {
        let explanation = self.job_explanation.as_deref().filter(|text| !text.is_empty());
        JobReport {
            id: self.id,
            token: None,
            progress: match self.status.as_str() {
                "running" => JobProgress::Running,
                "successful" => JobProgress::Succeeded,
                "failed" | "error" => JobProgress::Failed,
                "canceled" => JobProgress::Canceled,
                // `new`, `pending`, `waiting`, and any that a later AAP adds: none is taken for an end.
                _ => JobProgress::Pending,
            },
            started: self.started.as_ref().and_then(|time| time.parse().ok()),
            finished: self.finished(),
            link: root.job_link(self.id, self.is_workflow()),
            explanation: explanation.map(|text| sanitize(&api.transport.redact(text))).unwrap_or_default(),
        }
    }
}

/// Read from a reply beside its [`Row`]s. Flattening the two would make serde buffer every field.
#[derive(Deserialize)]
pub struct Variables {
    /// JSON inside a string.
    extra_vars: String,
}

impl Variables {
    pub fn launch_token(&self) -> Result<Option<String>, Fault> {
        #[derive(Deserialize)]
        struct Marked {
            hostleased_launch_token: Option<Value>,
        }
        if !self.extra_vars.contains(TOKEN_VARIABLE) {
            return Ok(None);
        }
        let marked: Marked =
            serde_json::from_str(&self.extra_vars).map_err(|_| unreadable("a job's extra_vars are not JSON"))?;
        Ok(marked.hostleased_launch_token.as_ref().and_then(Value::as_str).map(str::to_owned))
    }
}

/// The highest id among a template's jobs, or 0.
pub async fn latest_id(api: &Api, template: u64) -> Result<u64, Fault> {
    let query = [("unified_job_template", &*template.to_string()), ("order_by", "-id"), ("page_size", "1")];
    let page: Page<Row> = api.list("unified_jobs/", &query).await?.json()?;
    Ok(page.results.first().map_or(0, |row| row.id))
}

pub async fn search(api: &Api, template: u64, floor: u64) -> Result<Vec<FoundJob>, Fault> {
    let root = api.root().await?;
    let mut found = Vec::new();
    // Relaunches and a workflow's children carry the token too, but are not `manual`.
    let filters = [("unified_job_template", &*template.to_string()), ("launch_type", "manual")];
    scan(api, &filters, floor, |rows, reply| {
        for (row, variables) in rows.iter().zip(results::<Variables>(reply)?) {
            found.extend(variables.launch_token()?.map(|token| FoundJob { token, job: row.report(api, &root) }));
        }
        Ok(())
    })
    .await?;
    Ok(found)
}

fn results<T: DeserializeOwned>(reply: &Reply) -> Result<Vec<T>, Fault> {
    Ok(reply.json::<Page<T>>()?.results)
}

/// Visits each page of the jobs above `floor`, lowest id first.
///
/// It asks for what follows the last id seen. With page numbers, a job deleted meanwhile would make it skip another.
async fn scan(
    api: &Api,
    filters: &Query<'_>,
    mut floor: u64,
    mut visit: impl FnMut(&[Row], &Reply) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut page_size = PAGE_SIZE;
    for _ in 0..MOST_PAGES {
        let paging = [("id__gt", &*floor.to_string()), ("order_by", "id"), ("page_size", &*page_size.to_string())];
        let reply = api.list("unified_jobs/", &[filters, &paging].concat()).await?;
        // Rows hold their variables, so a page of large leases can pass the reply limit.
        if reply.body.is_none() && page_size > 1 {
            page_size = page_size.div_ceil(8);
            continue;
        }
        let page: Page<Row> = reply.json()?;
        visit(&page.results, &reply)?;
        if page.next.is_none() {
            return Ok(());
        }
        let last = page.results.last().map(|row| row.id).filter(|last| *last > floor);
        floor = last.ok_or_else(|| unreadable("the list of jobs does not advance"))?;
    }
    let message = format!("AAP's list of jobs is longer than the limit of {MOST_PAGES} pages. Delete old jobs.");
    Err(Fault::new(Reason::AapUnreachable, message))
}

/// Fails only if no batch could be read.
pub async fn poll(api: &Api, ids: &[u64]) -> Result<Vec<JobReport>, Fault> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let root = &*api.root().await?;
    let ids = Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
    let batches: Vec<_> = ids.chunks(IDS_PER_REQUEST).map(|batch| read_batch(api, root, batch)).collect();
    let (mut reports, mut absent) = (Vec::with_capacity(ids.len()), Vec::new());
    for (listed, unlisted) in gather(batches).await? {
        reports.extend(listed);
        absent.extend(unlisted);
    }
    // Shuffled, so that ids which stay absent cannot keep the others from their turn.
    fastrand::shuffle(&mut absent);
    let probes: Vec<_> = absent.into_iter().take(MOST_PROBES).map(|id| probe(api, root, id)).collect();
    reports.extend(gather(probes).await.unwrap_or_default());
    Ok(reports)
}

/// Runs a few at a time and keeps those that work. A run of failures ends it, so a silent AAP is not waited for
/// once per batch.
async fn gather<T>(reads: Vec<impl Future<Output = Result<T, Fault>>>) -> Result<Vec<T>, Fault> {
    let mut answers = stream::iter(reads).buffer_unordered(SIDE_BY_SIDE);
    let (mut good, mut last_fault, mut failures_in_a_row) = (Vec::new(), None, 0);
    while failures_in_a_row < SIDE_BY_SIDE
        && let Some(answer) = answers.next().await
    {
        match answer {
            Ok(answer) => {
                good.push(answer);
                failures_in_a_row = 0;
            }
            Err(fault) => {
                tracing::debug!(%fault, "some jobs could not be read");
                last_fault = Some(fault);
                failures_in_a_row += 1;
            }
        }
    }
    last_fault.filter(|_| good.is_empty()).map_or(Ok(good), Err)
}

/// The reports of the listed jobs, and the ids of the rest.
async fn read_batch(api: &Api, root: &Root, ids: &[u64]) -> Result<(Vec<JobReport>, BTreeSet<u64>), Fault> {
    let (mut reports, mut absent) = (Vec::new(), BTreeSet::from_iter(ids.iter().copied()));
    let list = ids.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
    scan(api, &[("id__in", &list)], 0, |rows, _| {
        reports.extend(rows.iter().filter(|row| absent.remove(&row.id)).map(|row| row.report(api, root)));
        Ok(())
    })
    .await?;
    Ok((reports, absent))
}

/// Only for an id missing from a list that worked: a wrong path gives the same 404 as a deleted job.
async fn probe(api: &Api, root: &Root, id: u64) -> Result<JobReport, Fault> {
    let progress = match look_up(api, id).await? {
        Lookup::Found(reply) => return Ok(reply.json::<Row>()?.report(api, root)),
        Lookup::Hidden => JobProgress::Hidden,
        Lookup::Missing => JobProgress::Purged,
    };
    Ok(JobReport {
        id,
        progress,
        started: None,
        finished: None,
        link: String::new(),
        explanation: String::new(),
        token: None,
    })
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
