//! Follows jobs by id. A list tells of most, and each of the rest is examined on its own.
//!
//! A row costs AAP far more than a count, so jobs that are known to be active are counted, and read only if they change.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::{
    Answer, Answers,
    api::{Api, Query, Root},
    jobs::{self, JobRow, Lookup},
    known::KnownJob,
    proof::{self, Verdict},
    workflow,
};
use crate::{
    fault::Fault,
    job::{JobProgress, JobReport},
};

/// Keeps the request line well inside a proxy's 8 kB.
const IDS_PER_REQUEST: usize = 100;
const MAX_CONCURRENT_READS: usize = 4;

/// Fails only if no batch could be read.
pub async fn list(api: &Api, ids: &[u64]) -> Result<Answers, Fault> {
    if ids.is_empty() {
        return Ok(Answers::new());
    }
    api.holdups.forget_stale();
    let root = &*api.root().await?;
    let ids = BTreeSet::from_iter(ids.iter().copied());
    let (groups, mut batches) = (api.known.by_status(ids.iter().copied()), Vec::new());
    for (status, group) in &groups {
        batches.extend(group.chunks(IDS_PER_REQUEST).map(|batch| read_batch(api, root, status.as_deref(), batch)));
    }
    let (batches, fault) = gather(batches).await;
    let mut answers: Answers = batches.into_iter().flatten().collect();
    match fault {
        Some(fault) if answers.is_empty() => return Err(fault),
        Some(fault) => ids.into_iter().for_each(|id| _ = answers.entry(id).or_insert_with(|| Err(fault.clone()))),
        None => {}
    }
    Ok(answers)
}

/// `status` is what all of `ids` had at the last look.
async fn read_batch(api: &Api, root: &Root, status: Option<&str>, ids: &[u64]) -> Result<Answers, Fault> {
    let known = api.known.take(ids, status);
    let mut answers = match status {
        // Counting a single job would cost as much as reading it.
        Some(status) if known.len() > 1 => read_changes(api, root, status, known).await?,
        _ => Answers::new(),
    };
    let rest: Vec<u64> = ids.iter().copied().filter(|id| !answers.contains_key(id)).collect();
    if !rest.is_empty() {
        answers.extend(rest.iter().map(|id| (*id, Ok(None))));
        answers.extend(read_rows(api, root, &rest, &[]).await?);
    }
    Ok(answers)
}

/// Answers for the jobs that have left `status`, and for those that certainly have not changed.
async fn read_changes(
    api: &Api,
    root: &Root,
    status: &str,
    mut known: BTreeMap<u64, KnownJob>,
) -> Result<Answers, Fault> {
    let ids: Vec<u64> = known.keys().copied().collect();
    let (unchanged, newest) = jobs::count(api, &[("id__in", &*comma_separated(&ids)), ("status", status)]).await?;
    let mut answers = Answers::new();
    if unchanged < ids.len() {
        answers = read_rows(api, root, &ids, &[("not__status", status)]).await?;
        known.retain(|id, _| !answers.contains_key(id));
    }
    // One that is neither counted nor changed has been purged or hidden.
    let Some(newest) = newest.filter(|_| known.len() <= unchanged) else { return Ok(answers) };
    // Another AAP at the same address has other jobs under these ids.
    if known.get(&newest.id).is_some_and(|job| newest.launch_token().ok().as_ref() != Some(&job.report.token)) {
        return Ok(answers);
    }
    // AAP says why jobs wait only after their launch, oldest first.
    if newest.progress() == JobProgress::Pending && !newest.explanation().is_empty() {
        known.retain(|_, job| !job.report.explanation.is_empty());
    }
    answers.extend(known.into_iter().map(|(id, job)| (id, Ok(active_report(api, job)))));
    Ok(answers)
}

/// Answers for those of `ids` that AAP lists under `filters`.
async fn read_rows(api: &Api, root: &Root, ids: &[u64], filters: &Query<'_>) -> Result<Answers, Fault> {
    let (mut answers, list) = (Answers::new(), comma_separated(ids));
    jobs::scan(api, &[&[("id__in", &*list)], filters].concat(), 0, |row| {
        if ids.contains(&row.id) {
            answers.insert(row.id, Ok(listed_report(api, root, &row)));
        }
        Ok(())
    })
    .await?;
    Ok(answers)
}

fn comma_separated(ids: &[u64]) -> String {
    ids.iter().map(u64::to_string).collect::<Vec<_>>().join(",")
}

/// Remembers the job for the next poll. `None` if it is a workflow whose steps are due for a look.
fn active_report(api: &Api, job: KnownJob) -> Option<JobReport> {
    let (report, is_workflow) = (job.report.clone(), job.is_workflow);
    api.known.remember(job);
    if is_workflow && report.progress == JobProgress::Running {
        return Some(api.holdups.recall(report.id)?.add_to(report));
    }
    Some(report)
}

/// `None` if the row alone does not settle it.
fn listed_report(api: &Api, root: &Root, row: &JobRow) -> Option<JobReport> {
    let report = row.report(api, root, row.launch_token().ok()?);
    if report.progress.is_active() {
        return active_report(api, KnownJob { status: row.status.clone(), is_workflow: row.is_workflow(), report });
    }
    api.holdups.forget(row.id);
    match report.progress {
        JobProgress::Succeeded if row.is_launchable() => {
            proof::listed_receipt(api, row).map(|receipt| JobReport { receipts: vec![receipt], ..report })
        }
        JobProgress::Succeeded => Some(failed(report, "It is neither a playbook run nor a workflow".into())),
        _ => Some(report),
    }
}

/// Only to follow a list that worked: a wrong path gives the same 404 as a deleted job.
pub async fn examine(api: &Api, id: u64) -> Answer {
    if let Some(report) = api.known.running_workflow(id) {
        return Ok(with_holdup(api, report).await);
    }
    let reply = match jobs::look_up(api, id).await? {
        Lookup::Found(reply) => reply,
        Lookup::Hidden => return Ok(Some(out_of_sight(id, JobProgress::Hidden))),
        Lookup::Missing => return Ok(Some(out_of_sight(id, JobProgress::Purged))),
    };
    let row: JobRow = reply.json()?;
    let report = row.report(api, &*api.root().await?, row.launch_token()?);
    if row.is_workflow() && report.progress == JobProgress::Running {
        return Ok(with_holdup(api, report).await);
    }
    if report.progress != JobProgress::Succeeded {
        return Ok(Some(report));
    }
    let (verdict, receipts) = proof::judge(api, &reply).await?;
    Ok(match verdict {
        Verdict::Worked => Some(JobReport { receipts, ..report }),
        Verdict::TooEarly => None,
        Verdict::Failed(_, why) => Some(failed(report, why)),
    })
}

/// The workflow is known to be running, so a failure here is no trouble of its lease's.
async fn with_holdup(api: &Api, report: JobReport) -> Option<JobReport> {
    let holdup = workflow::holdup(api, report.id).await.ok()?;
    api.holdups.remember(report.id, &holdup);
    Some(holdup.add_to(report))
}

fn failed(report: JobReport, explanation: String) -> JobReport {
    JobReport { progress: JobProgress::Failed, explanation, ..report }
}

fn out_of_sight(id: u64, progress: JobProgress) -> JobReport {
    let (started, finished, link, explanation, queued_step, token, receipts) = Default::default();
    JobReport { id, progress, started, finished, link, explanation, queued_step, token, receipts }
}

pub async fn poll(api: &Api, ids: &[u64]) -> Result<Vec<JobReport>, Fault> {
    let (mut reports, mut examinations) = (Vec::new(), Vec::new());
    for (id, answer) in list(api, ids).await? {
        match answer {
            Ok(Some(report)) => reports.push(report),
            Ok(None) => examinations.push(examine(api, id)),
            Err(_) => {}
        }
    }
    reports.extend(gather(examinations).await.0.into_iter().flatten());
    Ok(reports)
}

/// Whether a job is over or gone, whatever it did.
pub async fn has_ended(api: &Api, id: u64) -> Result<bool, Fault> {
    list(api, &[id]).await?;
    Ok(match jobs::look_up(api, id).await? {
        Lookup::Found(reply) => !reply.json::<JobRow>()?.progress().is_active(),
        Lookup::Hidden => false,
        Lookup::Missing => true,
    })
}

/// Runs a few at a time, and returns what worked and the last fault. A run of failures ends it, so that a silent
/// AAP is not waited for once per read.
async fn gather<T>(reads: Vec<impl Future<Output = Result<T, Fault>>>) -> (Vec<T>, Option<Fault>) {
    let mut answers = stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS);
    let (mut good, mut last_fault, mut failures_in_a_row) = (Vec::new(), None, 0);
    while failures_in_a_row < MAX_CONCURRENT_READS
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
    (good, last_fault)
}
