use futures::future::join_all;

use super::*;

/// One for each way in which a password reaches a BMC.
async fn rigs() -> Vec<Rig> {
    let ways = [Quirk::NoBasic, Quirk::NoSessions, Quirk::OnlyBasic];
    join_all(ways.map(async |way| Rig::with_quirks(&[way, Quirk::LocksAccount]).await)).await
}

async fn fail_often(rig: &Rig) -> Fault {
    join_all((0..10).map(|_| rig.fault())).await.pop().unwrap()
}

#[tokio::test]
async fn a_wrong_password_is_tried_twice_and_a_new_one_at_once() {
    for rig in rigs().await {
        rig.bmc.set_password("rotated");
        assert_fault(&fail_often(&rig).await, Reason::BmcAuthFailed, "rejected the credentials");
        assert!((1..=2).contains(&rig.bmc.counts().rejected_logins));
        rig.write_password("rotated");
        assert_eq!(rig.power().await, PowerState::Off);
    }
}

#[tokio::test]
async fn only_time_renews_the_tries() {
    let rig = Rig::new().await;
    rig.bmc.set_password("rotated");
    fail_often(&rig).await;
    rig.client.log_out().await;
    rig.client.reconfigure(&list(&[]), RETRY).await;
    rig.client.reconfigure(&list(&[&rig.host]), RETRY).await;
    skip(RETRY.lockout_window / 2).await;
    fail_often(&rig).await;
    assert!(matches!(rig.client.reset(&rig.host, ResetKind::On, permitted()).await, Delivery::Refused(_)));
    assert_eq!(rig.bmc.counts().rejected_logins, 2);
    skip(RETRY.lockout_window / 2).await;
    fail_often(&rig).await;
    assert_eq!(rig.bmc.counts().rejected_logins, 4);
}

#[tokio::test]
async fn the_hosts_of_a_bmc_share_the_tries() {
    let rig = Rig::of(Family::MultiNode).await;
    rig.bmc.set_password("rotated");
    let hosts: Vec<_> = rig.bmc.systems().into_iter().map(|path| host_of(&rig.bmc, path, path)).collect();
    join_all(hosts.iter().cycle().take(10).map(|host| rig.client.read(host))).await;
    assert_eq!(rig.bmc.counts().rejected_logins, 2);
}

#[tokio::test]
async fn stray_rejections_of_a_right_password_are_retried_slowly_and_never_final() {
    for quirk in [Quirk::NoBasic, Quirk::NoSessions] {
        let rig = Rig::with_quirks(&[quirk]).await;
        rig.power().await;
        for strays in 1..=4 {
            rig.bmc.expire_sessions();
            rig.bmc.set_password("not yet loaded");
            assert_fault(&fail_often(&rig).await, Reason::BmcUnreachable, "rejected the credentials");
            assert_eq!(rig.bmc.counts().rejected_logins, strays);
            rig.bmc.set_password(&rig.bmc.options().password);
            skip(RETRY.max).await;
            assert_eq!(rig.power().await, PowerState::Off);
        }
    }
}

#[tokio::test]
async fn reads_that_need_no_password_renew_no_tries() {
    let rig = Rig::with_quirks(&[Quirk::NoSessions]).await.at(SYSTEM);
    rig.bmc.set_password("rotated");
    rig.serve(SYSTEM, &system(json!({})));
    for _ in 0..4 {
        rig.read().await.ok();
        assert!(matches!(rig.client.reset(&rig.host, ResetKind::ForceOff, permitted()).await, Delivery::Refused(_)));
        skip(RETRY.max).await;
    }
    assert_eq!(rig.bmc.counts().rejected_logins, 2);
}

#[tokio::test]
async fn a_rejection_counts_whatever_its_status() {
    for (status, id) in [(400, "iLO.2.15.UnauthorizedLoginAttempt"), (400, "Oem.1.0.No"), (403, ""), (401, "")] {
        let rig = Rig::new().await;
        let tries = Arc::new(AtomicUsize::new(0));
        let counted = tries.clone();
        rig.bmc.intercept(move |request| {
            let has_password = request.is_login() || request.header("Authorization").is_some();
            counted.fetch_add(has_password.into(), Ordering::Relaxed);
            let status = if request.is_login() { status } else { 401 };
            has_password.then(|| Reply::error(status, id).header("WWW-Authenticate", "Basic"))
        });
        assert_eq!(fail_often(&rig).await.reason, Reason::BmcAuthFailed);
        assert_eq!(tries.load(Ordering::Relaxed), 2, "{status} {id}");
    }
}

#[tokio::test]
async fn an_inspection_tries_once_and_leaves_no_session() {
    for (password, rejections) in [("simulated", 0), ("rotated", 1)] {
        let rig = Rig::of(Family::MultiNode).await;
        rig.bmc.set_password(password);
        let hosts: Vec<_> = rig.bmc.systems().into_iter().map(|path| host_of(&rig.bmc, path, path)).collect();
        for inspection in join_all(hosts.iter().map(|host| rig.client.inspect(host))).await {
            let problem = inspection.reading.err().map(|fault| fault.reason);
            assert_eq!(problem, (rejections > 0).then_some(Reason::BmcAuthFailed));
        }
        let counts = rig.bmc.counts();
        assert_eq!((counts.logins, counts.rejected_logins, counts.open_sessions), (1 - rejections, rejections, 0));
    }
}
