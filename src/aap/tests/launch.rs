use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Semaphore;

use super::*;
use crate::sim::aap::{Moment, Verdict};

#[tokio::test]
async fn the_variables_arrive_as_they_are() {
    for kind in [TemplateKind::Job, TemplateKind::Sliced, TemplateKind::Workflow] {
        let rig = Rig::of_kind(kind).await;
        let sent = variables("{{ lookup('env', 'HOME') }} é \"", "token-1");
        let template = rig.client.template(CREATE).await.unwrap();
        let launched = accepted(rig.client.launch(template, sent.clone(), permitted()).await);
        let job = rig.aap.launched(0).await;
        assert_eq!((job.id, &*job.template, job.variables()), (launched.job.id, CREATE, sent));
        assert_eq!((launched.job.progress, launched.variables_ignored), (JobProgress::Pending, false));
    }
}

#[tokio::test]
async fn a_job_queued_without_the_variables_is_reported() {
    let rig = Rig::with(|options| options.templates[0].flaw = Some(Flaw::NoVariablePrompt)).await;
    let launched = accepted(rig.try_launch().await);
    assert!(launched.variables_ignored && launched.job.token.is_none());
}

#[tokio::test]
async fn a_refusal_by_the_api_names_its_cause() {
    for (flaw, reason, says) in [
        (Flaw::SurveyRequired, Reason::TemplateUnusable, "variables_needed_to_start: datacenter has no answer"),
        (Flaw::PasswordRequired, Reason::TemplateUnusable, "become_password"),
        (Flaw::NoInventory, Reason::TemplateUnusable, "no inventory"),
        (Flaw::NotExecutable, Reason::AapAuthFailed, "write scope"),
    ] {
        let rig = Rig::with(|options| options.templates[0].flaw = Some(flaw)).await;
        assert_fault(&refused(rig.try_launch().await), reason, says);
    }
    let rig = Rig::with(|options| options.templates.clear()).await;
    assert_fault(&refused(rig.try_launch().await), Reason::TemplateNotFound, "deleted");
    rig.access.token.replace("expired");
    assert_fault(&refused(rig.try_launch().await), Reason::AapAuthFailed, "aap.token_file");
}

#[tokio::test]
async fn a_proxy_that_turns_the_request_away_has_launched_nothing() {
    let rig = Rig::new().await;
    for (status, reason, says) in [(413, Reason::InvalidSpec, "too large"), (429, Reason::AapUnreachable, "limiting")] {
        rig.answer("launch", proxy_error(status));
        assert_fault(&refused(rig.try_launch().await), reason, says);
    }
}

#[tokio::test]
async fn a_server_that_is_never_reached_has_launched_nothing() {
    let mut rig = Rig::with(|options| options.tls = true).await;
    rig.reconfigure(|access| access.trust = Trust::Insecure);
    rig.client.account().await.unwrap();
    rig.aap.set_down(true);
    assert_fault(&refused(rig.try_launch().await), Reason::AapUnreachable, "does not answer");
}

#[tokio::test]
async fn any_other_reply_leaves_the_outcome_unknown_and_is_not_retried() {
    let rig = Rig::new().await;
    let from_a_proxy = [200, 201, 301, 400, 401, 403, 404, 408, 502, 503, 504].map(proxy_error);
    let others = [api_error(500), api_error(409), Reply::new(201, json!({"type": "job"})), Reply::HangUp];
    for (sent, reply) in (1..).zip(from_a_proxy.into_iter().chain(others)) {
        rig.answer("launch", reply.clone());
        assert!(matches!(rig.try_launch().await, Delivery::Unknown(_)), "{reply:?}");
        assert_eq!(rig.aap.counts().posts, sent);
    }
}

#[tokio::test]
async fn a_launch_whose_reply_is_lost_is_found_by_its_token() {
    let rig = Rig::new().await;
    rig.aap.on_launch(|moment| async move { if moment == Moment::After { Verdict::HangUp } else { Verdict::Proceed } });
    assert!(matches!(rig.try_launch().await, Delivery::Unknown(_)));
    let found = rig.client.search(TEMPLATE.id, TEMPLATE.floor).await.unwrap();
    assert_eq!((found.len(), &*found[0].token, found[0].job.id), (1, "token-1", rig.aap.jobs()[0].id));
}

#[tokio::test]
async fn a_launch_that_timed_out_may_appear_later_below_a_newer_job() {
    let rig = Rig::new().await;
    let (arrived, release) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (arrivals, releases) = (arrived.clone(), release.clone());
    rig.aap.on_launch(move |_| {
        arrivals.add_permits(1);
        let releases = releases.clone();
        async move { releases.acquire().await.map_or(Verdict::HangUp, |_| Verdict::Proceed) }
    });
    let time_out = async {
        drop(arrived.acquire().await);
        skip(rig.access.request_timeout).await;
    };
    assert!(matches!(tokio::join!(rig.try_launch(), time_out).0, Delivery::Unknown(_)));
    assert_eq!(rig.client.search(TEMPLATE.id, 0).await, Ok(vec![]));

    rig.aap.on_launch(|_| async { Verdict::Proceed });
    rig.launch("h2").await;
    release.add_permits(1);
    rig.aap.launched(1).await;
    let found = rig.client.search(TEMPLATE.id, 0).await.unwrap();
    assert_eq!(found.iter().map(|found| &*found.token).collect::<Vec<_>>(), ["token-1", "token-of-h2"]);
}

#[tokio::test]
async fn a_launch_never_takes_a_connection_that_may_have_gone_stale() {
    let rig = Rig::new().await;
    rig.launch("h1").await;
    let before = rig.aap.counts().connections;
    rig.launch_many(3).await;
    assert!(rig.aap.counts().connections >= before + 3);
}

#[tokio::test]
async fn a_permit_that_runs_out_while_connecting_sends_nothing() {
    for tls in [false, true] {
        let mut rig = Rig::with(|options| options.tls = tls).await;
        rig.reconfigure(|access| access.trust = Trust::Insecure);
        rig.client.account().await.unwrap();
        let valid = Arc::new(AtomicBool::new(true));
        let seen = valid.clone();
        let mut launch =
            rig.client.launch(TEMPLATE, variables("h1", "t"), Arc::new(move || seen.load(Ordering::SeqCst)));
        assert!(futures::poll!(&mut launch).is_pending());
        valid.store(false, Ordering::SeqCst);
        assert_eq!(launch.await, Delivery::Unsent);

        rig.launch("h2").await;
        assert_eq!((rig.aap.counts().posts, rig.aap.jobs().len()), (1, 1));
    }
}

#[tokio::test]
async fn the_simulator_notes_two_active_jobs_on_one_host() {
    let rig = Rig::new().await;
    rig.aap.finish(rig.launch("h1").await);
    rig.launch_many(2).await;
    assert_eq!(rig.aap.overlaps(), [""; 0]);
    rig.launch("h1").await;
    assert_eq!(rig.aap.overlaps(), ["h1"]);
}
