use std::collections::BTreeSet;

use super::*;

#[tokio::test]
async fn a_job_of_any_kind_is_followed_to_its_end() {
    for kind in [TemplateKind::Job, TemplateKind::Workflow] {
        let rig = Rig::of_kind(kind).await;
        let id = rig.launch("h1").await;
        let report = async || rig.client.poll(&[id]).await.unwrap().remove(0);

        rig.aap.explain(id, "no capacity\nyet");
        let pending = report().await;
        assert_eq!(
            (pending.progress, pending.started, &*pending.explanation),
            (JobProgress::Pending, None, "no capacity yet")
        );
        rig.aap.start_job(id);
        let running = report().await;
        assert!(running.progress == JobProgress::Running && running.started.is_some() && running.finished.is_none());
        rig.aap.finish(id);
        let done = report().await;
        assert!(
            done.progress == JobProgress::Succeeded && done.started == running.started && done.finished >= done.started
        );
    }
}

#[tokio::test]
async fn only_a_known_final_status_ends_a_job() {
    let rig = Rig::new().await;
    for (status, progress) in [
        ("new", JobProgress::Pending),
        ("waiting", JobProgress::Pending),
        ("pondering", JobProgress::Pending),
        ("failed", JobProgress::Failed),
        ("error", JobProgress::Failed),
        ("canceled", JobProgress::Canceled),
    ] {
        let row = json!({"id": 1, "type": "job", "status": status, "failed": true, "started": "", "extra_vars": "", "job_explanation": null});
        rig.answer("unified_jobs", page_of(json!([row])));
        assert_eq!(rig.progress(1).await, progress, "{status}");
    }
}

#[tokio::test]
async fn a_hundred_ids_go_in_each_request_and_a_bad_batch_costs_only_its_own() {
    let rig = Rig::new().await;
    assert_eq!(rig.reads(rig.client.poll(&[])).await, (Ok(vec![]), 0));
    let ids = rig.launch_many(250).await;
    let (reports, reads) = rig.reads(rig.client.poll(&[&ids[..], &ids[..]].concat())).await;
    assert_eq!((reports.unwrap().len(), reads), (250, 3));

    rig.answer("id__in=1%2C", proxy_error(502));
    let reported = BTreeSet::from_iter(rig.client.poll(&ids).await.unwrap().iter().map(|report| report.id));
    assert_eq!(Vec::from_iter(reported), ids[100..]);
    let answers = rig.client.list(&ids).await.unwrap();
    assert!(ids[..100].iter().all(|id| answers[id].is_err()), "their leases are to hear of it");
}

#[tokio::test]
async fn a_server_with_small_pages_is_read_to_the_end() {
    let rig = Rig::with(|options| options.max_page_size = 3).await;
    let ids = rig.launch_many(7).await;
    let (reports, reads) = rig.reads(rig.client.poll(&ids)).await;
    assert_eq!((reports.unwrap().len(), reads), (7, 3));
}

#[tokio::test]
async fn an_outage_is_not_waited_out_batch_by_batch() {
    let rig = Rig::new().await;
    rig.answer("unified_jobs", proxy_error(503));
    let (reports, reads) = rig.reads(rig.client.poll(&Vec::from_iter(1..10_000))).await;
    assert!(reports.unwrap_err().is_transient() && reads <= 8, "{reads} reads");
}

#[tokio::test]
async fn an_unlisted_job_is_told_apart_as_purged_or_hidden() {
    for kind in [TemplateKind::Job, TemplateKind::Workflow] {
        let rig = Rig::of_kind(kind).await;
        let ids = rig.launch_many(3).await;
        rig.aap.purge(ids[0]);
        rig.aap.hide(ids[1]);
        rig.answer("unified_jobs", page_of(json!([])));
        for (id, progress) in ids.into_iter().zip([JobProgress::Purged, JobProgress::Hidden, JobProgress::Pending]) {
            assert_eq!(rig.progress(id).await, progress, "{kind:?}");
        }
    }
}

#[tokio::test]
async fn nothing_but_the_api_itself_can_say_that_a_job_is_gone() {
    let rig = Rig::new().await;
    rig.client.account().await.unwrap();
    for reply in [proxy_error(404), proxy_error(403), api_error(500)] {
        rig.answer("/workflow_jobs/9/", reply);
        assert_eq!(rig.client.poll(&[9]).await, Ok(vec![]));
    }
    rig.answer("", api_error(404));
    assert!(rig.client.poll(&[9]).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_list_leaves_absent_jobs_to_be_examined() {
    let rig = Rig::new().await;
    let (answers, reads) = rig.reads(rig.client.list(&Vec::from_iter(1..=1000))).await;
    assert!(answers.unwrap().into_values().eq(vec![Ok(None); 1000]));
    assert_eq!(reads, 1 + 10);
}

#[tokio::test]
async fn every_report_has_the_token_that_its_job_carries() {
    for lean_lists in [false, true] {
        let rig = Rig::with(|options| options.lean_lists = lean_lists).await;
        let ours = accepted(rig.try_launch().await).job;
        let strangers = accepted(rig.client.launch(TEMPLATE, json!({}), permitted()).await).job;
        assert_eq!((ours.token.as_deref(), strangers.token.as_deref()), (Some("token-1"), None));
        let tokens = async || {
            let reports = rig.client.poll(&[ours.id, strangers.id]).await.unwrap();
            BTreeSet::from_iter(reports.into_iter().map(|report| (report.id, report.token)))
        };
        let expected = BTreeSet::from([(ours.id, ours.token.clone()), (strangers.id, None)]);
        assert_eq!(tokens().await, expected);
        assert_eq!(rig.reads(tokens()).await.1, 1);
        assert_eq!(rig.client.search(TEMPLATE.id, 0).await.unwrap()[0].job, ours);

        rig.answer("include=", api_error(400));
        assert_eq!(tokens().await, expected, "from each job's own URL");
        rig.aap.finish(ours.id);
        assert_eq!(tokens().await, expected);
    }
}

#[tokio::test]
async fn variables_that_cannot_be_read_are_not_taken_for_none() {
    let rig = Rig::new().await;
    for variables in [json!(null), json!("hostleased_launch_token: yaml")] {
        let job = json!({"id": 1, "type": "job", "status": "running", "extra_vars": variables});
        rig.answer("/jobs/1/", Reply::new(200, job));
        assert_fault(&rig.client.examine(1).await.unwrap_err(), Reason::AapUnreachable, "cannot be read");
    }
}

#[tokio::test]
async fn a_workflow_that_waits_for_approval_says_so_at_little_cost() {
    let rig = Rig::of_kind(TemplateKind::Workflow).await;
    let id = rig.launch("h1").await;
    rig.aap.start_job(id);
    let step = |id: u64, kind: &str, status: &str| {
        page_of(json!([{"summary_fields": {"job": {"id": id, "name": "Sign off", "type": kind, "status": status}}}]))
    };
    let explanation = async || {
        let report = rig.client.poll(&[id]).await.unwrap().remove(0);
        assert_eq!(report.progress, JobProgress::Running);
        report.explanation
    };
    assert_eq!(explanation().await, "");
    let waiting = "Workflow step \"Sign off\" is waiting for approval in AAP.";
    for (status, expected) in [("pending", waiting), ("successful", "")] {
        rig.aap.intercept(move |_, target| match target.split_once("/workflow_nodes")?.0 {
            nested if nested.ends_with("/50") => Some(step(51, "workflow_approval", status)),
            _ => Some(step(50, "workflow_job", "running")),
        });
        skip(Duration::from_secs(4)).await;
        assert_eq!(explanation().await, expected);
        assert_eq!(explanation().await, expected);
    }

    rig.aap.intercept(|_, _| None);
    let many = rig.launch_many(100).await;
    many.iter().for_each(|id| rig.aap.start_job(*id));
    rig.client.poll(&many).await.unwrap();
    skip(Duration::from_secs(4)).await;
    assert_eq!(rig.reads(rig.client.poll(&many)).await.1, 1);
    // All are due at once now. A few are looked at, with one read each.
    skip(Duration::from_mins(4)).await;
    assert!((11..=15).contains(&rig.reads(rig.client.poll(&many)).await.1));
}

#[tokio::test]
async fn a_workflow_is_queued_while_a_step_is_pending_and_none_runs() {
    let rig = Rig::of_kind(TemplateKind::Workflow).await;
    let id = rig.launch("h1").await;
    rig.aap.start_job(id);
    rig.client.poll(&[id]).await.unwrap();
    for (statuses, expected) in [
        (["successful", "pending"], Some(51)),
        (["running", "pending"], None),
        (["waiting", "pending"], Some(50)),
        (["successful", "successful"], None),
    ] {
        let node = |(id, status)| json!({"summary_fields": {"job": {"id": id, "name": "Image", "type": "job", "status": status}}});
        let nodes = json!(Vec::from_iter((50..).zip(statuses).map(node)));
        rig.aap.intercept(move |_, target| target.contains("/workflow_nodes").then(|| page_of(nodes.clone())));
        skip(Duration::from_secs(4)).await;
        assert_eq!(rig.client.poll(&[id]).await.unwrap()[0].queued_step, expected, "{statuses:?}");
    }
}
