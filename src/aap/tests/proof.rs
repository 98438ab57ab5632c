//! Jobs that AAP calls successful.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::sim::aap::Work;

const KINDS: [TemplateKind; 3] = [TemplateKind::Job, TemplateKind::Sliced, TemplateKind::Workflow];

/// "Succeeded", "undecided", the explanation of a failure, or the reason of a fault.
async fn verdict(rig: &Rig, id: u64) -> String {
    match rig.client.examine(id).await {
        Ok(Some(report)) if report.progress == JobProgress::Failed => report.explanation,
        Ok(Some(report)) => format!("{:?}", report.progress),
        Ok(None) => "undecided".into(),
        Err(fault) => fault.reason.to_string(),
    }
}

async fn finished_job(rig: &Rig) -> u64 {
    let id = rig.launch("h1").await;
    rig.aap.finish(id);
    id
}

#[tokio::test]
async fn a_job_of_any_kind_that_did_nothing_has_failed() {
    for kind in KINDS {
        let rig = Rig::of_kind(kind).await;
        for (work, says) in [
            (Work::CheckMode, "check mode"),
            (Work::NoTask, "It ran no task"),
            (Work::AllSkipped, "skipped every task"),
            (Work::FactsOnly, "only gathered facts"),
        ] {
            let id = rig.launch("h1").await;
            rig.aap.finish_with(id, work);
            let report = rig.client.poll(&[id]).await.unwrap().remove(0);
            assert!(report.progress == JobProgress::Failed && report.explanation.contains(says), "{report:?}");
            assert_eq!(rig.client.failure(id).await, Ok(Some(String::new())), "there is no failed task to add");
            accepted(rig.client.cancel(id, permitted()).await);
        }
        for work in [Work::Changes, Work::NoChanges] {
            let id = rig.launch("h1").await;
            rig.aap.finish_with(id, work);
            assert_eq!(rig.progress(id).await, JobProgress::Succeeded, "{kind:?} {work:?}");
        }
    }
}

#[tokio::test]
async fn proof_takes_one_more_read() {
    let rig = Rig::new().await;
    let id = finished_job(&rig).await;
    assert_eq!(rig.reads(rig.progress(id)).await, (JobProgress::Succeeded, 2));
}

#[tokio::test]
async fn counts_that_are_not_in_yet_are_awaited() {
    for kind in KINDS {
        let rig = Rig::of_kind(kind).await;
        rig.aap.configure(|options| options.events_lag = true);
        let id = finished_job(&rig).await;
        assert_eq!(rig.client.poll(&[id]).await, Ok(vec![]));
        rig.aap.configure(|options| options.events_lag = false);
        assert_eq!(rig.progress(id).await, JobProgress::Succeeded);
    }
}

#[tokio::test]
async fn the_wait_for_counts_shows_and_then_ends() {
    let rig = Rig::new().await;
    for (minutes, complete, hosts, tasks, expected) in [
        (0, false, json!(null), json!(3), "undecided"),
        (0, false, json!({}), json!(0), "undecided"),
        (0, false, json!({"changed": 1}), json!(0), "Succeeded"),
        (0, true, json!(null), json!(3), "Succeeded"),
        (0, true, json!(null), json!(0), "It ran no task"),
        (0, true, json!({"ok": 0}), json!(1), "It ran no task"),
        (0, true, json!(null), json!(null), "AapUnreachable"),
        (3, false, json!(null), json!(3), "Succeeded"),
        (3, false, json!(null), json!(0), "AapUnreachable"),
        (61, false, json!(null), json!(0), "AAP stored nothing"),
    ] {
        let job = json!({
            "id": 1, "type": "job", "status": "successful", "extra_vars": "{}",
            "finished": Timestamp::now() - SignedDuration::from_mins(minutes), "event_processing_finished": complete,
            "host_status_counts": hosts, "playbook_counts": tasks.as_u64().map(|tasks| json!({"task_count": tasks})),
        });
        rig.answer("/jobs/1/", Reply::new(200, &job));
        let verdict = verdict(&rig, 1).await;
        assert!(verdict.starts_with(expected), "{verdict} for {job}");
    }
}

#[tokio::test]
async fn a_proof_that_cannot_be_read_costs_only_its_own_job() {
    let rig = Rig::new().await;
    let (unlucky, other) = (finished_job(&rig).await, finished_job(&rig).await);
    rig.answer(&format!("/jobs/{unlucky}/"), proxy_error(502));
    let reports = rig.client.poll(&[unlucky, other]).await.unwrap();
    assert_eq!(Vec::from_iter(reports.iter().map(|report| report.id)), [other]);
    assert_eq!(verdict(&rig, unlucky).await, "AapUnreachable");
}

#[tokio::test]
async fn a_failed_step_behind_a_failure_branch_fails_the_workflow() {
    let rig = Rig::of_kind(TemplateKind::Workflow).await;
    let id = rig.launch("h1").await;
    rig.aap.fail_and_recover(id, Failure::task("Wipe", "no disk"));
    let step = format!("Workflow step \"{CREATE}-step\" failed");
    assert_eq!(verdict(&rig, id).await, format!("{step}."));
    assert_eq!(rig.client.failure(id).await, Ok(Some(format!("{step}: Task \"Wipe\": no disk"))));
}

fn node(id: u64, kind: &str, status: &str) -> Value {
    json!({"summary_fields": {"job": {"id": id, "name": "S", "type": kind, "status": status}}})
}

#[tokio::test]
async fn a_workflow_is_judged_by_all_of_its_steps() {
    for kind in [TemplateKind::Workflow, TemplateKind::Sliced] {
        let rig = Rig::of_kind(kind).await;
        let step = async |work| {
            let id = rig.launch("h1").await;
            rig.aap.finish_with(id, work);
            (node(id + 1, "job", "successful"), node(id, "workflow_job", "successful"))
        };
        let ((good, nested_good), (check, nested_check)) = (step(Work::Changes).await, step(Work::CheckMode).await);
        let (unmatched, skipped) = (step(Work::NoTask).await.0, step(Work::AllSkipped).await.0);
        let approval = node(901, "workflow_approval", "successful");
        let id = finished_job(&rig).await;
        let beside_work = if kind == TemplateKind::Sliced { "Succeeded" } else { "ran no task" };
        for (nodes, expected) in [
            (json!([]), "The workflow has no step"),
            (json!([approval]), "No step of the workflow ran a playbook"),
            (json!([approval, good, skipped, {"do_not_run": true, "summary_fields": {}}]), "Succeeded"),
            (json!([skipped, skipped]), "skipped every task"),
            (json!([unmatched, unmatched]), "ran no task"),
            (json!([good, unmatched]), beside_work),
            (json!([good, check]), "check mode"),
            (json!([good, node(902, "workflow_approval", "failed")]), "Workflow step \"S\" failed"),
            (json!([good, node(903, "job", "canceled")]), "was cancelled"),
            (json!([good, {"do_not_run": false, "summary_fields": {}}]), "template was deleted"),
            (json!([nested_good]), "Succeeded"),
            (json!([good, nested_check]), "check mode"),
            (json!([node(904, "job", "successful")]), "Succeeded"),
            (json!(vec![node(id, "workflow_job", "successful"); 200]), "TemplateUnusable"),
        ] {
            rig.answer(&format!("/{id}/workflow_nodes"), page_of(nodes.clone()));
            let verdict = verdict(&rig, id).await;
            assert!(verdict.contains(expected), "{kind:?}: {verdict} for {nodes}");
        }
    }
}

#[tokio::test]
async fn a_step_that_we_may_not_read_is_judged_by_its_status_but_an_outage_judges_nothing() {
    let rig = Rig::of_kind(TemplateKind::Workflow).await;
    let id = rig.launch("h1").await;
    rig.aap.finish_with(id, Work::NoTask);
    rig.answer(&format!("/jobs/{}/", id + 1), proxy_error(503));
    assert_eq!(verdict(&rig, id).await, "AapUnreachable");
    rig.answer("workflow_nodes", api_error(403));
    assert_eq!(verdict(&rig, id).await, "AapAuthFailed");
    rig.aap.intercept(|_, _| None);
    rig.aap.configure(|options| options.children_readable = false);
    assert_eq!(verdict(&rig, id).await, "Succeeded");
}

#[tokio::test]
async fn a_project_sync_that_has_our_id_proves_nothing() {
    let rig = Rig::new().await;
    rig.answer("unified_jobs", page_of(json!([{"id": 1, "type": "project_update", "status": "successful"}])));
    let report = rig.client.poll(&[1]).await.unwrap().remove(0);
    assert_eq!((report.progress, report.token), (JobProgress::Failed, None));
}

#[tokio::test]
async fn a_receipt_is_proof_without_another_read() {
    for lean_lists in [false, true] {
        let rig =
            Rig::with(|options| (options.receipts, options.events_lag, options.lean_lists) = (true, true, lean_lists))
                .await;
        let id = rig.launch("h1").await;
        assert_eq!(rig.client.poll(&[id]).await.unwrap()[0].receipts, []);
        rig.aap.finish(id);
        let (reports, reads) = rig.reads(rig.client.poll(&[id])).await;
        let report = &reports.unwrap()[0];
        assert_eq!((report.progress, reads), (JobProgress::Succeeded, 1));
        assert_eq!((&*report.receipts[0].token, &*report.receipts[0].host), ("token-of-h1", "h1"));
    }
}

#[tokio::test]
async fn a_receipt_comes_from_a_job_or_a_step_and_excuses_neither_check_mode_nor_a_failed_step() {
    for kind in KINDS {
        let rig = Rig::of_kind(kind).await;
        let ended = async |artifacts: Value, work| {
            let id = rig.launch("h1").await;
            rig.aap.set_artifacts(id, artifacts);
            rig.aap.finish_with(id, work);
            rig.client.poll(&[id]).await.unwrap().remove(0)
        };
        let artifacts = json!({"hostleased": {"token": "t", "host": "h1", "user": Options::default().token}});
        let good = ended(artifacts.clone(), Work::Changes).await;
        assert_eq!((good.progress, good.receipts[0].user.as_deref()), (JobProgress::Succeeded, Some("[redacted]")));
        assert!(ended(artifacts, Work::CheckMode).await.explanation.contains("check mode"));
        assert!(ended(json!({"hostleased": "done"}), Work::Changes).await.explanation.contains("Its receipt"));
        let hidden = ended(json!("$hidden due to no_log$"), Work::Changes).await;
        assert_eq!((hidden.progress, hidden.receipts), (JobProgress::Succeeded, vec![]));
        if kind == TemplateKind::Job {
            continue;
        }
        let (with_receipt, unmatched) = (good.id + 1, ended(json!({}), Work::NoTask).await.id + 1);
        for (status, expected) in [("successful", "Succeeded"), ("failed", "Workflow step \"S\" failed.")] {
            let nodes = json!([node(unmatched, "job", status), node(with_receipt, "job", "successful")]);
            rig.answer("workflow_nodes", page_of(nodes));
            assert_eq!(verdict(&rig, good.id).await, expected);
        }
    }
}
