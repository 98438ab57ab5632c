use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::*;

fn trusting(aap: &sim::Aap) -> Trust {
    Trust::Roots(Arc::new([CertificateDer::from_pem_slice(aap.ca_pem().unwrap().as_bytes()).unwrap()]))
}

#[tokio::test]
async fn the_root_is_found_from_any_usual_url() {
    let paths =
        ["", "/", "/api", "/api/", "/api/v2", "/api/controller", "/api/controller/v2/", "/#/home", "/overview?a"];
    for (gateway, root) in [(false, "/api/v2/"), (true, "/api/controller/v2/")] {
        let mut rig = Rig::with(|options| options.gateway = gateway).await;
        let origin = rig.aap.url().to_owned();
        for path in paths {
            rig.reconfigure(|access| access.url = format!("{origin}{path}").parse().unwrap());
            let account = rig.client.account().await.unwrap();
            assert_eq!((account.root.as_str(), &*account.user), (&*format!("{origin}{root}"), "hostleased"), "{path}");
        }
    }
}

#[tokio::test]
async fn a_proxy_may_expose_the_controller_alone() {
    let rig = Rig::with(|options| options.gateway = true).await;
    rig.aap.intercept(|_, target| (!target.starts_with("/api/controller/")).then(|| proxy_error(403)));
    assert_eq!(rig.client.account().await.unwrap().root.path(), "/api/controller/v2/");
}

#[tokio::test]
async fn a_prefix_is_kept_whether_or_not_links_have_it() {
    for version in ["/awx/api/v2/", "/api/v2/"] {
        let mut rig = Rig::new().await;
        rig.reconfigure(|access| access.url.set_path("/awx/api"));
        rig.aap.intercept(move |_, target| match target {
            "/awx/api/" => Some(Reply::new(200, json!({"current_version": version}))),
            "/awx/api/v2/me/" => Some(page_of(json!([{"username": "proxied"}]))),
            _ => None,
        });
        assert_eq!(rig.client.account().await.unwrap().user, "proxied");
    }
}

#[tokio::test]
async fn neither_a_link_nor_a_redirect_leads_to_another_server() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    let elsewhere = format!("{}/api/v2/", other.aap.url());
    rig.answer_once("/api/", Reply::new(200, json!({"current_version": elsewhere})));
    assert!(rig.client.account().await.unwrap().root.as_str().starts_with(rig.aap.url()));

    rig.answer("", Reply::Http { status: 307, headers: vec![("location", elsewhere)], body: String::new() });
    assert_fault(&rig.client.account().await.unwrap_err(), Reason::AapUnreachable, "redirects");
    assert!(matches!(rig.try_launch().await, Delivery::Unknown(_)));
    assert_eq!(other.aap.counts().connections, 0);
}

#[tokio::test]
async fn a_failure_to_find_the_root_is_not_kept() {
    let rig = Rig::new().await;
    for (reply, says) in [(proxy_error(503), "server errors"), (proxy_error(200), "No AAP"), (api_error(404), "No AAP")]
    {
        rig.answer("", reply);
        assert_fault(&rig.client.account().await.unwrap_err(), Reason::AapUnreachable, says);
    }
    rig.aap.intercept(|_, _| None);
    rig.client.account().await.unwrap();
    assert_eq!(rig.reads(rig.client.account()).await.1, 1);
}

#[tokio::test]
async fn the_root_is_found_again_after_an_upgrade_moves_it() {
    let rig = Rig::new().await;
    let id = rig.launch("h1").await;
    rig.aap.configure(|options| options.gateway = true);
    assert!(rig.client.poll(&[id]).await.unwrap_err().is_transient());
    assert_eq!(rig.progress(id).await, JobProgress::Pending);
}

#[tokio::test]
async fn links_open_the_job_in_either_interface() {
    for (gateway, kind, path) in [
        (false, TemplateKind::Job, "/#/jobs/playbook/1"),
        (false, TemplateKind::Sliced, "/#/jobs/workflow/1"),
        (true, TemplateKind::Job, "/execution/jobs/playbook/1/details/"),
        (true, TemplateKind::Workflow, "/execution/jobs/workflow/1/details/"),
    ] {
        let mut rig = Rig::with(|options| (options.gateway, options.templates[0].kind) = (gateway, kind)).await;
        rig.reconfigure(|access| access.url.set_password(Some("stays-out-of-links")).unwrap());
        let id = rig.launch("h1").await;
        assert_eq!(rig.client.poll(&[id]).await.unwrap()[0].link, format!("{}{path}", rig.aap.url()));
    }
}

#[tokio::test]
async fn a_rotated_token_is_used_at_once() {
    let rig = Rig::new().await;
    rig.aap.configure(|options| options.token = "rotated".into());
    assert_fault(&rig.client.template(CREATE).await.unwrap_err(), Reason::AapAuthFailed, "aap.token_file");
    rig.access.token.replace("two\nlines");
    assert_fault(&rig.client.template(CREATE).await.unwrap_err(), Reason::AapAuthFailed, "one line");
    rig.access.token.replace("rotated");
    rig.launch("h1").await;
}

#[tokio::test]
async fn a_certificate_is_verified_unless_that_is_switched_off() {
    let (mut rig, other) =
        (Rig::with(|options| options.tls = true).await, Rig::with(|options| options.tls = true).await);
    for trust in [Trust::SystemRoots, trusting(&other.aap)] {
        rig.reconfigure(|access| access.trust = trust);
        assert_fault(&refused(rig.try_launch().await), Reason::AapNotConfigured, "aap.ca_file");
    }
    assert_eq!(rig.aap.counts().reads, 0);
    for trust in [trusting(&rig.aap), Trust::Insecure] {
        rig.reconfigure(|access| access.trust = trust);
        accepted(rig.try_launch().await);
    }
}

#[tokio::test]
async fn a_silent_server_runs_out_the_deadline() {
    let mut rig = Rig::new().await;
    rig.reconfigure(|access| access.request_timeout = Duration::from_millis(50));
    rig.answer("", Reply::Silence);
    let fault = rig.client.account().await.unwrap_err();
    assert_fault(&fault, Reason::AapUnreachable, "does not answer");
    assert!(fault.detail.contains("timed out"), "{fault}");
}

#[tokio::test]
async fn a_read_survives_one_dropped_connection() {
    let rig = Rig::new().await;
    rig.answer_once("me/", Reply::HangUp);
    rig.client.account().await.unwrap();
    rig.aap.set_down(true);
    assert_fault(&rig.client.account().await.unwrap_err(), Reason::AapUnreachable, "does not answer");
    rig.aap.set_down(false);
    rig.client.account().await.unwrap();
}

#[tokio::test]
async fn what_a_proxy_or_a_broken_server_sends_is_transient() {
    let rig = Rig::new().await;
    for (reply, says) in [
        (proxy_error(502), "server errors"),
        (proxy_error(403), "any proxy"),
        (proxy_error(200), "cannot be read"),
        (Reply::new(200, r#"{"results": [{"username": "#), "cannot be read"),
        (Reply::new(200, json!({"results": Options::default().token})), "cannot be read"),
        (oversized(), "64 MiB"),
    ] {
        rig.answer("me/", reply);
        assert_fault(&rig.client.account().await.unwrap_err(), Reason::AapUnreachable, says);
    }
}

#[tokio::test]
async fn retry_after_is_passed_on_up_to_an_hour() {
    let rig = Rig::new().await;
    for (header, seconds) in
        [("7", Some(7)), ("999999", Some(3600)), ("Fri, 01 Jan 2100 00:00:00 GMT", Some(3600)), ("soon", None)]
    {
        rig.answer("", Reply::Http { status: 429, headers: vec![("retry-after", header.into())], body: String::new() });
        assert_eq!(rig.client.account().await.unwrap_err().retry_after, seconds.map(Duration::from_secs), "{header}");
    }
}

#[tokio::test]
async fn a_gateway_without_its_database_is_an_outage_and_hides_no_job() {
    let rig = Rig::with(|options| options.gateway = true).await;
    let outage = Reply::new(403, json!({"details": "Unable to connect to database: OperationalError"}));
    let is_outage = |fault: Fault| assert_fault(&fault, Reason::AapUnreachable, "gateway");
    rig.answer("/api/controller", outage.clone());
    is_outage(rig.client.account().await.unwrap_err());
    rig.aap.intercept(|_, _| None);
    let id = rig.launch("h1").await;

    rig.answer("", outage);
    is_outage(rig.client.template("osac-delete-host-lease").await.unwrap_err());
    is_outage(rig.client.poll(&[id]).await.unwrap_err());
    is_outage(rig.client.examine(id).await.unwrap_err());
    is_outage(refused(rig.try_launch().await));
    is_outage(refused(rig.client.cancel(id, permitted()).await));
}

#[tokio::test]
async fn only_nodes_that_are_all_down_mean_no_capacity() {
    let rig = Rig::new().await;
    assert_eq!(rig.client.capacity_warning().await, Ok(None));
    for (nodes, says) in [
        (&[("hybrid", 0)][..], Some("no capacity, so")),
        (&[("control", 0), ("execution", 50)], Some("no capacity, so")),
        (&[("control", 50), ("execution", 0)], Some("execution nodes")),
        (&[("control", 50)], None),
        (&[("hybrid", 0), ("hybrid", 50), ("execution", 0)], None),
    ] {
        let instances = nodes.iter().map(|(kind, capacity)| json!({"node_type": kind, "capacity": capacity}));
        rig.answer("ping", Reply::new(200, json!({"instances": Vec::from_iter(instances)})));
        let warning = rig.client.capacity_warning().await.unwrap();
        assert!(warning.zip(says).map_or(warning == says, |(warning, says)| warning.contains(says)), "{nodes:?}");
    }
    rig.answer("ping", proxy_error(502));
    rig.client.capacity_warning().await.unwrap_err();
}
