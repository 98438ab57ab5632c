//! Sessions that are advertised, but useless or ended in some unusual way.

use super::*;

/// Gives `reply` to the requests that `picks` picks, and counts them.
fn refuse(
    rig: &Rig,
    picks: impl Fn(&Request) -> bool + Send + Sync + 'static,
    reply: impl Fn() -> Reply + Send + Sync + 'static,
) -> impl Fn() -> usize + 'static {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    rig.bmc.intercept(move |request| {
        picks(request).then(|| {
            counted.fetch_add(1, Ordering::Relaxed);
            reply()
        })
    });
    move || count.load(Ordering::Relaxed)
}

fn has_token(request: &Request) -> bool {
    request.header("X-Auth-Token").is_some()
}

fn asks_for_basic() -> Reply {
    Reply::new(401, "Use Basic.").header("WWW-Authenticate", "Basic realm=\"bmc\"")
}

#[tokio::test]
async fn a_login_that_never_gives_a_session_is_tried_once() {
    let logins: [(fn() -> Reply, bool); 8] = [
        (asks_for_basic, true),
        (|| Reply::new(201, "{}").header("Set-Cookie", "id=1"), true),
        (|| Reply::new(401, ""), false),
        (|| Reply::error(401, "Base.1.12.AccessDenied"), false),
        (|| Reply::error(403, "Base.1.12.InsufficientPrivilege"), false),
        (|| Reply::error(400, "Base.1.12.ServiceDisabled"), false),
        (|| Reply::new(503, "").header("Retry-After", "1"), false),
        (Reply::hang_up, false),
    ];
    for (case, (reply, works_at_once)) in logins.into_iter().enumerate() {
        let rig = Rig::new().await;
        let logins = refuse(&rig, Request::is_login, reply);
        assert_eq!(
            rig.read().await.map(drop).map_err(|fault| fault.is_transient()),
            works_at_once.then_some(()).ok_or(true),
            "case {case}"
        );
        rig.power().await;
        skip(RETRY.lockout_window).await;
        rig.cycle().await;
        assert_eq!(logins(), 1, "case {case}");
    }
}

#[tokio::test]
async fn a_token_that_is_refused_gives_way_to_basic_and_leaks_no_session() {
    let refusals = [(401, ""), (403, ""), (403, "Base.1.12.InsufficientPrivilege"), (400, "Base.1.12.NoValidSession")];
    for (status, id) in refusals {
        for only_resets in [false, true] {
            let rig = Rig::new().await;
            let picks = move |request: &Request| has_token(request) && (!only_resets || request.resource() == RESET);
            let refused = refuse(&rig, picks, move || Reply::error(status, id));
            rig.cycle().await;
            assert!(refused() > 0);
            assert_eq!(rig.bmc.counts().logins, 1 + usize::from(only_resets), "{status} {id}");
        }
    }
}

#[tokio::test]
async fn a_token_that_never_fetches_a_document_gives_way_to_basic() {
    let replies: [fn() -> Reply; 5] = [
        || Reply::new(302, "").header("Location", "/login.html"),
        || Reply::new(200, "<html>Log in</html>"),
        || Reply::error(500, "Base.1.12.InternalError"),
        || Reply::new(400, ""),
        Reply::hang_up,
    ];
    for (case, reply) in replies.into_iter().enumerate() {
        let rig = Rig::new().await;
        let refused = refuse(&rig, has_token, reply);
        rig.cycle().await;
        assert!(refused() > 0 && rig.bmc.counts().logins == 1, "case {case}");
    }
}

#[tokio::test]
async fn basic_survives_a_stray_rejection_and_gives_way_once_it_is_switched_off() {
    let rig = Rig::new().await;
    let logins = refuse(&rig, Request::is_login, asks_for_basic);
    rig.power().await;
    rig.bmc.set_quirks(&[Quirk::NoBasic]);
    assert!(rig.fault().await.is_transient());
    rig.bmc.set_quirks(&[]);
    skip(RETRY.max).await;
    rig.power().await;
    assert_eq!(logins(), 1);

    rig.behave();
    rig.bmc.set_quirks(&[Quirk::NoBasic]);
    for _ in 0..2 {
        rig.fault().await;
        skip(RETRY.lockout_window).await;
    }
    rig.cycle().await;
}

#[tokio::test]
async fn where_nothing_works_the_tries_are_still_counted() {
    let rig = Rig::new().await;
    let basic_tries = Arc::new(AtomicUsize::new(0));
    let counted = basic_tries.clone();
    rig.bmc.intercept(move |request| {
        let is_basic = request.header("Authorization").is_some();
        counted.fetch_add(is_basic.into(), Ordering::Relaxed);
        (is_basic || has_token(request)).then(|| Reply::error(403, "Base.1.12.NoValidSession"))
    });
    for _ in 0..5 {
        rig.fault().await;
    }
    assert_eq!(rig.fault().await.reason, Reason::BmcAuthFailed);
    assert_eq!((basic_tries.load(Ordering::Relaxed), rig.bmc.counts().logins), (1, 2));
}

#[tokio::test]
async fn sessions_that_were_asked_for_are_kept_to() {
    let rig = Rig::new().await.accessed(|access| access.auth = Auth::Session);
    let refused = refuse(&rig, has_token, || Reply::error(403, "Base.1.12.InsufficientPrivilege"));
    assert_fault(&rig.fault().await, Reason::BmcAuthFailed, "forbids");
    assert_eq!(refused(), 1);
}

#[tokio::test]
async fn a_session_that_ends_with_403_is_replaced_every_time() {
    for id in ["Base.1.12.NoValidSession", "Base.1.12.InsufficientPrivilege", ""] {
        let rig = Rig::with_quirks(&[Quirk::NoBasic]).await;
        rig.power().await;
        for _ in 0..3 {
            rig.bmc.expire_sessions();
            rig.answer_times(1, SYSTEM, move || Reply::error(403, id));
            rig.power().await;
        }
        assert_eq!((rig.bmc.counts().logins, rig.bmc.counts().open_sessions), (4, 1), "{id}");
    }
}

#[tokio::test]
async fn a_request_that_is_truly_forbidden_costs_one_login_and_leaves_reads_alone() {
    for quirks in [&[][..], &[Quirk::NoBasic]] {
        let rig = Rig::with_quirks(quirks).await;
        let takes_basic = quirks.is_empty();
        let picks = move |request: &Request| request.resource() == RESET && (takes_basic || has_token(request));
        let refused = refuse(&rig, picks, || Reply::error(403, "Base.1.12.InsufficientPrivilege"));
        for _ in 0..4 {
            let Delivery::Refused(fault) = rig.reset(ResetKind::On).await else { panic!("it was not refused") };
            assert_fault(&fault, Reason::BmcAuthFailed, "forbids");
        }
        assert_eq!((rig.bmc.counts().logins, refused()), (2, 5 + usize::from(takes_basic)));
    }
}
