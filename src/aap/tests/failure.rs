use super::*;

async fn failed_job(rig: &Rig, failure: Failure) -> u64 {
    rig.aap.fail_next("h1", 1, failure);
    let id = rig.launch("h1").await;
    rig.aap.finish(id);
    id
}

async fn text(rig: &Rig, id: u64) -> String {
    rig.client.failure(id).await.unwrap().unwrap()
}

fn no_disk() -> Failure {
    Failure::task("Install", "no disk")
}

#[tokio::test]
async fn each_way_to_fail_is_put_in_one_line() {
    let rig = Rig::new().await;
    let task = || "Install".to_owned();
    for (failure, expected) in [
        (Failure::task("Install", "no disk\r\nin \u{1b}[1;31mbay 0\u{1b}[0m"), "Task \"Install\": no disk in bay 0"),
        (Failure::Loop { task: task(), messages: vec!["no a".into(), "no b".into()] }, "Task \"Install\": no a; no b"),
        (Failure::NoLog { task: task() }, "Task \"Install\": its error is hidden by no_log"),
        (Failure::MissingRole { role: "x.y".into() }, "Task \"Run the role\": ERROR! the role 'x.y' was not found"),
        (Failure::Platform { exception: "OSError: disk full".into() }, "OSError: disk full"),
    ] {
        assert_eq!(text(&rig, failed_job(&rig, failure).await).await, expected);
    }
}

#[tokio::test]
async fn events_of_other_shapes_still_say_something() {
    let rig = Rig::new().await;
    let id = failed_job(&rig, no_disk()).await;
    let with_result = |result: Value| json!([{"task": "T", "event_data": {"res": result}}]);
    for (events, expected) in [
        (with_result(json!({"msg": "rc 1", "stderr": "a\nno space\n"})), "Task \"T\": rc 1: no space"),
        (with_result(json!({"msg": ["a", 1]})), r#"Task "T": ["a",1]"#),
        (with_result(json!("odd")), "Task \"T\" failed"),
        (json!([{"task": "", "stdout": "\nERROR! bad YAML\u{1b}[0m"}]), "ERROR! bad YAML"),
        (json!([{"task": null}]), "A task failed; see the job's output"),
        (json!([]), "AAP names no failed task; see the job's output"),
    ] {
        rig.answer("job_events", page_of(events));
        assert_eq!(text(&rig, id).await, expected);
    }
}

#[tokio::test]
async fn a_limit_is_suspected_when_no_task_failed() {
    let rig = Rig::new().await;
    let job = Reply::new(200, json!({"id": 1, "type": "job", "status": "failed", "limit": "nowhere"}));
    rig.aap.intercept(move |_, target| {
        if target.contains("job_events") {
            Some(page_of(json!([])))
        } else {
            target.contains("/jobs/1/").then(|| job.clone())
        }
    });
    assert!(text(&rig, 1).await.contains("limit may match no host"));
}

#[tokio::test]
async fn events_are_awaited_unless_aap_itself_failed_or_they_are_long_overdue() {
    let rig = Rig::with(|options| options.events_lag = true).await;
    let (waiting, lost) = (failed_job(&rig, no_disk()).await, failed_job(&rig, no_disk()).await);
    assert_eq!(rig.client.failure(waiting).await, Ok(None));
    rig.aap.explain(lost, "The node was lost");
    assert_eq!(text(&rig, lost).await, "The node was lost");

    rig.aap.configure(|options| options.events_lag = false);
    let overdue = json!({
        "id": waiting, "type": "job", "status": "failed",
        "finished": "2020-01-01T00:00:00Z", "event_processing_finished": false,
    });
    rig.answer_once("/jobs/", Reply::new(200, overdue));
    assert_eq!(text(&rig, waiting).await, "Task \"Install\": no disk");
}

#[tokio::test]
async fn a_workflow_is_followed_to_its_failed_step() {
    let rig = Rig::of_kind(TemplateKind::Workflow).await;
    let id = failed_job(&rig, no_disk()).await;
    let step = format!("Workflow step \"{CREATE}-step\" failed");
    assert_eq!(text(&rig, id).await, format!("{step}: Task \"Install\": no disk"));
    rig.aap.configure(|options| options.children_readable = false);
    assert_eq!(text(&rig, id).await, format!("{step}: Our user may not read the job's output"));
}

#[tokio::test]
async fn odd_workflows_still_say_something() {
    let rig = Rig::of_kind(TemplateKind::Workflow).await;
    let id = failed_job(&rig, no_disk()).await;
    let node = |id: u64, kind: &str, status: &str| json!({"summary_fields": {"job": {"id": id, "name": kind, "type": kind, "status": status}}});
    let cancelled = node(99, "job", "canceled");
    for (nodes, expected) in [
        (json!([cancelled, node(98, "project_update", "failed")]), "Workflow step \"project_update\" failed".into()),
        (json!([cancelled]), "Workflow step \"job\" was cancelled".into()),
        (json!([{"summary_fields": {}}]), "A node failed and has no path for errors".into()),
        (json!([node(id, "workflow_job", "failed")]), ["Workflow step \"workflow_job\" failed"; 4].join(": ")),
    ] {
        rig.answer("workflow_nodes", page_of(nodes));
        assert_eq!(text(&rig, id).await, expected);
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_said_and_an_outage_is_an_error() {
    let rig = Rig::new().await;
    let id = failed_job(&rig, no_disk()).await;
    rig.answer("job_events", proxy_error(503));
    assert!(rig.client.failure(id).await.unwrap_err().is_transient());
    rig.answer("job_events", api_error(403));
    assert!(text(&rig, id).await.contains("may not read the job's events"));
    rig.aap.purge(id);
    assert!(text(&rig, id).await.contains("no longer has"));
}

#[tokio::test]
async fn the_text_holds_no_token_and_is_bounded() {
    let rig = Rig::new().await;
    let message = format!("{} token-of-h1 {}", Options::default().token, "x".repeat(100_000));
    let id = failed_job(&rig, Failure::task("Dump", &message)).await;
    let line = text(&rig, id).await;
    assert!(line.starts_with("Task \"Dump\": [redacted] [redacted] xxx") && line.len() <= 1024, "{line}");
    rig.aap.explain(id, &Options::default().token);
    assert_eq!(rig.client.poll(&[id]).await.unwrap()[0].explanation, "[redacted]");
}

#[tokio::test]
async fn explanations_in_json_are_put_into_words() {
    let rig = Rig::new().await;
    let id = failed_job(&rig, no_disk()).await;
    for (ending, kind, name, expected) in [
        ("Failed", "project_update", "site", "the sync of the project \"site\" failed"),
        ("Canceled", "inventory_update", "racks", "the sync of the inventory \"racks\" was cancelled"),
        ("Failed", "workflow_job", "w", "the workflow job \"w\" failed"),
        ("Failed", "project_update", "a \"b\" }", "a job that it depends on failed"),
    ] {
        let raw =
            format!(r#"Previous Task {ending}: {{"job_type": "{kind}", "job_name": "{name}", "job_id": "7"}} More."#);
        rig.aap.explain(id, &raw);
        let expected = format!("It could not run, because {expected}. More.");
        assert_eq!(text(&rig, id).await, expected);
        assert_eq!(rig.client.poll(&[id]).await.unwrap()[0].explanation, expected);
    }
}
