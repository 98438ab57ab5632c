//! Follows jobs by id. A list tells of most, and each of the rest is examined on its own.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{
    Answer, Answers,
    api::{Api, Root},
    jobs::{self, JobRow, Lookup},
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
    api.approvals.forget_stale();
    let root = &*api.root().await?;
    let ids = Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
    let batches: Vec<_> = ids.chunks(IDS_PER_REQUEST).map(|batch| read_batch(api, root, batch)).collect();
    let (batches, fault) = gather(batches).await;
    let mut answers: Answers = batches.into_iter().flatten().collect();
    match fault {
        Some(fault) if answers.is_empty() => return Err(fault),
        Some(fault) => ids.into_iter().for_each(|id| _ = answers.entry(id).or_insert_with(|| Err(fault.clone()))),
        None => {}
    }
    Ok(answers)
}

async fn read_batch(api: &Api, root: &Root, ids: &[u64]) -> Result<Answers, Fault> {
    let mut answers: Answers = ids.iter().map(|id| (*id, Ok(None))).collect();
    let list = ids.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
    jobs::scan(api, &[("id__in", &list)], 0, |row| {
        answers.entry(row.id).and_modify(|answer| *answer = Ok(listed_report(api, root, &row)));
        Ok(())
    })
    .await?;
    Ok(answers)
}

/// `None` if the row alone does not settle it.
fn listed_report(api: &Api, root: &Root, row: &JobRow) -> Option<JobReport> {
    let report = row.report(api, root, row.launch_token().ok()?);
    if row.is_workflow() && report.progress == JobProgress::Running {
        return Some(JobReport { explanation: api.approvals.recall(row.id)?, ..report });
    }
    api.approvals.forget(row.id);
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
    let reply = match jobs::look_up(api, id).await? {
        Lookup::Found(reply) => reply,
        Lookup::Hidden => return Ok(Some(out_of_sight(id, JobProgress::Hidden))),
        Lookup::Missing => return Ok(Some(out_of_sight(id, JobProgress::Purged))),
    };
    let row: JobRow = reply.json()?;
    let report = row.report(api, &*api.root().await?, row.launch_token()?);
    if row.is_workflow() && report.progress == JobProgress::Running {
        // The job is known to be running, so a failure here is no trouble of its lease's.
        let Ok(explanation) = workflow::awaited_approval(api, id).await else { return Ok(None) };
        api.approvals.remember(id, &explanation);
        return Ok(Some(JobReport { explanation, ..report }));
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

fn failed(report: JobReport, explanation: String) -> JobReport {
    JobReport { progress: JobProgress::Failed, explanation, ..report }
}

fn out_of_sight(id: u64, progress: JobProgress) -> JobReport {
    let (started, finished, link, explanation, token, receipts) = Default::default();
    JobReport { id, progress, started, finished, link, explanation, token, receipts }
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
