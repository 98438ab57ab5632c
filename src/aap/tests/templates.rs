use futures::future::join_all;

use super::*;

#[tokio::test]
async fn either_kind_is_found_with_its_latest_job_as_the_floor() {
    for (kind, workflow) in [(TemplateKind::Job, false), (TemplateKind::Workflow, true)] {
        let mut rig = Rig::of_kind(kind).await;
        assert_eq!(rig.client.template(CREATE).await, Ok(Template { id: 1, workflow, floor: 0 }));
        let earlier = rig.launch_many(2).await[1];
        rig.reconfigure(|_| {});
        let floor = rig.client.template(CREATE).await.unwrap().floor;
        assert!(earlier <= floor && floor < rig.launch("next").await);
    }
}

#[tokio::test]
async fn a_name_stays_text_in_the_query() {
    let name = "a&b=c +é/#?%";
    let rig = Rig::with(|options| options.templates[2].name = name.into()).await;
    assert_eq!(rig.client.template(name).await.unwrap().id, 3);
    assert_fault(&rig.client.template("a").await.unwrap_err(), Reason::TemplateNotFound, "\"a\" does not exist");
}

#[tokio::test]
async fn templates_of_one_name_are_not_guessed_between() {
    let namesake = sim::Template { organization: "other".into(), ..sim::Template::new(9, CREATE) };
    let mut rig = Rig::with(|options| options.templates.push(namesake)).await;
    assert_fault(&rig.client.template(CREATE).await.unwrap_err(), Reason::TemplateUnusable, "aap.organization");

    rig.reconfigure(|access| access.organization = Some("other".into()));
    assert_eq!(rig.client.template(CREATE).await.unwrap().id, 9);

    rig.reconfigure(|access| access.organization = Some("third".into()));
    assert_fault(&rig.client.template(CREATE).await.unwrap_err(), Reason::TemplateNotFound, "\"third\"");

    let workflow = sim::Template { kind: TemplateKind::Workflow, ..sim::Template::new(10, CREATE) };
    rig.aap.configure(|options| options.templates.push(workflow));
    rig.reconfigure(|access| access.organization = Some("osac".into()));
    assert_fault(&rig.client.template(CREATE).await.unwrap_err(), Reason::TemplateUnusable, "Rename one");
}

#[tokio::test]
async fn each_flaw_is_named_with_its_remedy_until_it_is_mended() {
    for (kind, flaw, remedy) in [
        (TemplateKind::Job, Flaw::NotExecutable, "Execute role"),
        (TemplateKind::Job, Flaw::NotExecutable, "write scope"),
        (TemplateKind::Job, Flaw::NoVariablePrompt, "Prompt on launch"),
        (TemplateKind::Workflow, Flaw::NoVariablePrompt, "Prompt on launch"),
        (TemplateKind::Job, Flaw::SurveyRequired, "requires datacenter"),
        (TemplateKind::Job, Flaw::PasswordRequired, "asks for become_password"),
        (TemplateKind::Job, Flaw::NoInventory, "no inventory"),
        (TemplateKind::Workflow, Flaw::NodeMissing, "remove those nodes"),
        (TemplateKind::Job, Flaw::CheckMode, "check mode"),
        (TemplateKind::Sliced, Flaw::CheckMode, "check mode"),
        (TemplateKind::Workflow, Flaw::CheckMode, "-step\" in check mode"),
        (TemplateKind::Workflow, Flaw::NoStep, "no step"),
    ] {
        let rig = Rig::of_kind(kind).await;
        rig.aap.configure(|options| options.templates[0].flaw = Some(flaw));
        assert_fault(&rig.client.template(CREATE).await.unwrap_err(), Reason::TemplateUnusable, remedy);
        rig.aap.configure(|options| options.templates[0].flaw = None);
        rig.launch("h1").await;
    }
}

#[tokio::test]
async fn what_may_be_meant_is_only_a_warning() {
    for (flaw, says) in [
        (Flaw::Serial, "Concurrent jobs"),
        (Flaw::Limited, "a limit or tags"),
        (Flaw::NoCredential, "no credential"),
        (Flaw::SyncFailed, "last sync failed"),
    ] {
        let rig = Rig::with(|options| options.templates[0].flaw = Some(flaw)).await;
        rig.launch("h1").await;
        assert!(rig.client.template_warnings(CREATE).await.unwrap().concat().contains(says));
        assert_eq!(rig.client.template_warnings("osac-delete-host-lease").await, Ok(vec![]));
    }
}

#[tokio::test]
async fn a_workflow_is_refused_only_for_what_can_be_seen_of_its_steps() {
    let mut rig = Rig::of_kind(TemplateKind::Workflow).await;
    let empty = sim::Template { kind: TemplateKind::Workflow, flaw: Some(Flaw::NoStep), ..sim::Template::new(9, "e") };
    rig.aap.configure(|options| options.templates.push(empty));
    let node = |id: u64, kind: &str, job_type: Option<&str>| {
        let template = json!({"id": id, "name": "S", "unified_job_type": kind});
        page_of(json!([{"job_type": job_type, "summary_fields": {"unified_job_template": template}}]))
    };
    for (nodes, problem) in [
        (node(1001, "job", Some("check")), Some("check mode")),
        (node(7, "workflow_approval", None), Some("no step")),
        (node(9, "workflow_job", None), Some("no step")),
        (node(1, "workflow_job", None), Some("no step")),
        (node(77, "workflow_job", None), None),
        (node(77, "job", None), None),
        (api_error(403), None),
    ] {
        rig.reconfigure(|_| {});
        rig.answer("/1/workflow_nodes", nodes);
        match (rig.client.template(CREATE).await, problem) {
            (Err(fault), Some(problem)) => assert_fault(&fault, Reason::TemplateUnusable, problem),
            (checked, _) => assert!(checked.is_ok() && problem.is_none(), "{checked:?}"),
        }
    }
}

#[tokio::test]
async fn a_thousand_callers_share_one_check_until_it_is_old() {
    let rig = Rig::new().await;
    let crowd = || join_all((0..1000).map(|_| rig.client.template(CREATE)));
    let (answers, reads) = rig.reads(crowd()).await;
    assert!(answers.iter().all(|answer| *answer == Ok(TEMPLATE)));
    assert_eq!(reads, 4, "the index, the template, its needs and its floor");
    assert_eq!(rig.reads(rig.client.template(CREATE)).await.1, 0);
    skip(Duration::from_secs(16)).await;
    assert_eq!(rig.reads(crowd()).await.1, 3);
}

#[tokio::test]
async fn a_failure_is_shared_only_by_those_who_waited_for_it() {
    let rig = Rig::new().await;
    rig.answer_once("unified_job_templates", proxy_error(503));
    let answers = join_all((0..50).map(|_| rig.client.template(CREATE))).await;
    assert!(answers.iter().all(Result::is_err));
    assert_eq!(rig.client.template(CREATE).await, Ok(TEMPLATE));
}

#[tokio::test]
async fn a_caller_that_gives_up_leaves_the_check_to_the_next() {
    let rig = Rig::new().await;
    let (mut first, mut second) = (rig.client.template(CREATE), rig.client.template(CREATE));
    assert!(futures::poll!(&mut first).is_pending() && futures::poll!(&mut second).is_pending());
    drop(first);
    assert_eq!(second.await, Ok(TEMPLATE));
}

#[tokio::test]
async fn a_launch_that_belies_the_check_has_it_made_again() {
    for flaw in [Flaw::NoInventory, Flaw::NoVariablePrompt] {
        let rig = Rig::new().await;
        rig.client.template(CREATE).await.unwrap();
        rig.aap.configure(|options| options.templates[0].flaw = Some(flaw));
        rig.try_launch().await;
        assert_eq!(rig.client.template(CREATE).await.unwrap_err().reason, Reason::TemplateUnusable);
    }
}
