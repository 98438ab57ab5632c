use super::*;

async fn found_ids(rig: &Rig, floor: u64) -> Vec<u64> {
    rig.client.search(TEMPLATE.id, floor).await.unwrap().iter().map(|found| found.job.id).collect()
}

fn row(id: u64, extra_vars: &str) -> Value {
    json!({"id": id, "type": "job", "status": "pending", "extra_vars": extra_vars})
}

#[tokio::test]
async fn only_original_launches_above_the_floor_with_a_token_are_found() {
    for kind in [TemplateKind::Job, TemplateKind::Sliced, TemplateKind::Workflow] {
        let rig = Rig::of_kind(kind).await;
        let (floor, ours) = (rig.launch("old").await, rig.launch("h1").await);
        rig.aap.relaunch(ours);
        let template = rig.client.template(CREATE).await.unwrap();
        for foreign in [json!({}), json!({"nested": {TOKEN_VARIABLE: "t"}}), json!({TOKEN_VARIABLE: [1]})] {
            accepted(rig.client.launch(template, foreign, permitted()).await);
        }
        accepted(rig.client.launch(Template { id: 2, ..TEMPLATE }, variables("h2", "t"), permitted()).await);
        assert_eq!(found_ids(&rig, floor).await, [ours], "{kind:?}");
    }
}

#[tokio::test]
async fn a_job_deleted_between_pages_hides_no_other() {
    let rig = Arc::new(Rig::with(|options| options.max_page_size = 2).await);
    let ids = rig.launch_many(5).await;
    let (weak, first) = (Arc::downgrade(&rig), ids[0]);
    rig.aap.intercept(move |_, target| {
        if !target.contains("id__gt=0") {
            weak.upgrade()?.aap.purge(first);
        }
        None
    });
    assert_eq!(found_ids(&rig, 0).await, ids);
}

#[tokio::test]
async fn a_page_that_fails_fails_the_search() {
    let rig = Rig::with(|options| options.max_page_size = 2).await;
    let ids = rig.launch_many(3).await;
    rig.answer(&format!("id__gt={}", ids[1]), proxy_error(502));
    assert!(rig.client.search(TEMPLATE.id, 0).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_list_that_could_conceal_our_job_is_an_error() {
    let rig = Rig::new().await;
    for reply in [
        page_of(json!([{"id": 1, "type": "job", "status": "pending"}])),
        page_of(json!([row(1, "hostleased_launch_token: yaml")])),
        Reply::new(200, json!({"next": "/more", "results": [row(1, "{}")]})),
        Reply::new(200, json!({"next": "/more", "results": []})),
        Reply::new(200, json!({})),
    ] {
        rig.answer("unified_jobs", reply);
        assert_fault(&rig.client.search(TEMPLATE.id, 0).await.unwrap_err(), Reason::AapUnreachable, "cannot be read");
    }
}

#[tokio::test]
async fn an_endless_list_is_given_up() {
    let (rig, last_id) = (Rig::new().await, Mutex::new(0));
    rig.client.account().await.unwrap();
    rig.aap.intercept(move |_, _| {
        let mut id = last_id.lock().unwrap();
        *id += 1;
        Some(Reply::new(200, json!({"next": "/more", "results": [row(*id, "")]})))
    });
    assert_fault(&rig.client.search(TEMPLATE.id, 0).await.unwrap_err(), Reason::AapUnreachable, "2000 pages");
}

#[tokio::test]
async fn pages_shrink_when_rows_are_huge() {
    let rig = Rig::new().await;
    let ids = rig.launch_many(2).await;
    rig.answer("page_size=200", oversized());
    assert_eq!(found_ids(&rig, 0).await, ids);
}

#[tokio::test]
async fn a_launch_is_found_where_no_list_shows_its_variables() {
    let rig = Rig::with(|options| options.lean_lists = true).await;
    let ids = rig.launch_many(2).await;
    rig.answer("include=", api_error(400));
    assert_eq!(found_ids(&rig, 0).await, ids);
}

#[tokio::test]
async fn the_active_jobs_of_a_lease_are_found_on_any_template() {
    for lean_lists in [false, true] {
        let rig = Rig::with(|options| (options.lean_lists, options.max_page_size) = (lean_lists, 2)).await;
        let launch = async |template: u64, token: &str| {
            let template = Template { id: template, ..TEMPLATE };
            accepted(rig.client.launch(template, variables("h1", token), permitted()).await).job.id
        };
        let (ended, pending) = (launch(1, "uid-provision-1").await, launch(1, "uid-provision-2").await);
        launch(1, "uid2-provision-1").await;
        accepted(rig.client.launch(TEMPLATE, json!({}), permitted()).await);
        let running = launch(2, "uid-deprovision-3").await;
        rig.aap.finish(ended);
        rig.aap.start_job(running);
        rig.aap.relaunch(pending);
        assert_eq!(rig.client.active_jobs_of("uid").await, Ok(vec![pending, running, running + 1]));
        assert_eq!(rig.client.active_jobs_of("other").await, Ok(vec![]));

        for reply in [proxy_error(502), api_error(403), page_of(json!([row(1, "hostleased_launch_token: yaml")]))] {
            rig.answer("unified_jobs", reply);
            assert!(rig.client.active_jobs_of("uid").await.is_err());
        }
    }
}
