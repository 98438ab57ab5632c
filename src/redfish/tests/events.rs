use futures::{StreamExt, stream::BoxStream};

use super::{super::connection::MAX_REPLY_BYTES, *};

const STREAM: &str = "/redfish/v1/EventService/SSE";

type Cues = BoxStream<'static, ()>;

async fn cued(cues: &mut Cues) {
    timeout(PATIENCE, cues.next()).await.expect("a cue").unwrap();
}

/// Returns once the stream is open, and its opening has been cued.
async fn listen(rig: &Rig) -> Cues {
    let mut cues = rig.client.power_events(&rig.host);
    rig.power().await;
    cued(&mut cues).await;
    assert_eq!(rig.bmc.counts().open_streams, 1);
    cues
}

/// Whether a cue comes once any pause between cues has passed.
async fn is_cued(cues: &mut Cues) -> bool {
    skip(Duration::from_secs(1)).await;
    timeout(Duration::from_millis(100), cues.next()).await.is_ok()
}

#[tokio::test]
async fn a_power_change_is_cued_however_we_are_logged_in() {
    let tls = Some(Certificate::factory().unwrap());
    for (family, quirks) in [(Family::Standard, vec![]), (Family::Accelerated, vec![Quirk::NoSessions])] {
        let rig = Rig::with(Options { family, quirks, tls: tls.clone(), ..Options::default() }).await;
        let mut cues = listen(&rig).await;
        rig.bmc.set_power(Power::On);
        cued(&mut cues).await;
        assert_eq!(rig.power().await, PowerState::On);
        drop(cues);
        until("the stream to close", || rig.bmc.counts().open_streams == 0).await;
    }
}

#[tokio::test]
async fn any_event_is_a_cue_but_no_comment_and_a_burst_is_one() {
    let rig = Rig::new().await;
    let mut cues = listen(&rig).await;
    rig.bmc.announce(": still here\n\n");
    assert!(!is_cued(&mut cues).await);
    rig.bmc.announce("data: not even JSON\n\n".repeat(50));
    cued(&mut cues).await;
    assert!(!is_cued(&mut cues).await);
}

#[tokio::test]
async fn a_cue_waits_while_the_bmc_has_asked_for_time() {
    let rig = Rig::new().await;
    let mut cues = listen(&rig).await;
    rig.answer(SYSTEM, || Reply::new(503, "").header("Retry-After", "200"));
    rig.fault().await;
    rig.bmc.set_power(Power::On);
    assert!(!is_cued(&mut cues).await);
    skip(Duration::from_secs(200)).await;
    cued(&mut cues).await;
}

#[tokio::test]
async fn a_stream_that_ends_or_overflows_is_opened_again_with_a_cue() {
    let rig = Rig::new().await;
    let mut cues = listen(&rig).await;
    rig.bmc.end_streams();
    cued(&mut cues).await;
    assert_eq!(rig.bmc.counts().open_streams, 1);
    rig.bmc.announce(format!("data: {}", "x".repeat(MAX_REPLY_BYTES)));
    assert_eq!(rig.requests(cued(&mut cues)).await, [format!("GET {STREAM}")]);
}

#[tokio::test]
async fn a_stream_outlives_its_session() {
    let rig = Rig::new().await;
    let mut cues = listen(&rig).await;
    rig.bmc.expire_sessions();
    rig.bmc.end_streams();
    cued(&mut cues).await;
    rig.power().await;
    until("a new stream", || rig.bmc.counts().open_streams == 1).await;
    assert_eq!(rig.bmc.counts().logins, 2);
}

#[tokio::test]
async fn a_stream_spends_no_try_of_a_password() {
    let rig = Rig::with_quirks(&[Quirk::NoSessions]).await;
    let mut cues = listen(&rig).await;
    skip(Duration::from_secs(10)).await;
    rig.bmc.set_password("rotated");
    rig.bmc.end_streams();
    cued(&mut cues).await;
    assert_eq!(rig.bmc.counts().rejected_logins, 0);
}

#[tokio::test]
async fn the_hosts_of_a_bmc_share_one_stream() {
    let rig = Rig::of(Family::MultiNode).await.at("/redfish/v1/Systems/Node0");
    let mut first = listen(&rig).await;
    let mut second = rig.client.power_events(&host_of(&rig.bmc, "h2", "/redfish/v1/Systems/Node1"));
    rig.bmc.set_power(Power::On);
    tokio::join!(cued(&mut first), cued(&mut second));
    assert_eq!(rig.bmc.counts().open_streams, 1);
}

#[tokio::test]
async fn a_bmc_without_a_usable_stream_is_left_in_peace() {
    let refusing = Rig::new().await;
    refusing.answer(STREAM, || Reply::error(403, "Base.1.12.InsufficientPrivilege"));
    // A first read takes four requests. The event service and its stream take one each.
    for (rig, requests) in [
        (Rig::of(Family::Legacy).await, 4),
        (Rig::new().await.accessed(|access| access.events = false), 4),
        (Rig::with_quirks(&[Quirk::NoEventStream]).await, 5),
        (refusing, 6),
    ] {
        let mut cues = rig.client.power_events(&rig.host);
        rig.power().await;
        until("the look for a stream", || rig.bmc.counts().requests == requests).await;
        assert!(!is_cued(&mut cues).await && !is_cued(&mut cues).await);
        assert_eq!(rig.bmc.counts().requests, requests);
    }
}

const TRIAL: Duration = Duration::from_secs(30);

#[tokio::test]
async fn a_stream_is_relied_on_only_after_its_trial_and_its_end_is_then_cued() {
    let rig = Rig::new().await;
    let mut cues = listen(&rig).await;
    assert!(!rig.client.rely_on_events(&rig.host, TRIAL));
    skip(TRIAL).await;
    assert!(rig.client.rely_on_events(&rig.host, TRIAL));
    rig.answer(STREAM, || Reply::error(403, "Base.1.12.InsufficientPrivilege"));
    rig.bmc.end_streams();
    cued(&mut cues).await;
    skip(TRIAL).await;
    assert!(!rig.client.rely_on_events(&rig.host, TRIAL));
}

#[tokio::test]
async fn a_stream_that_misses_a_change_is_not_relied_on_until_it_speaks() {
    let rig = Rig::with_quirks(&[Quirk::HidesPowerEvents]).await;
    let mut cues = listen(&rig).await;
    rig.bmc.set_power(Power::On);
    rig.power().await;
    skip(TRIAL).await;
    assert!(!rig.client.rely_on_events(&rig.host, TRIAL));
    rig.bmc.set_quirks(&[]);
    rig.bmc.set_power(Power::Off);
    cued(&mut cues).await;
    rig.power().await;
    assert!(rig.client.rely_on_events(&rig.host, TRIAL));
}

#[tokio::test]
async fn a_stream_with_a_length_ends_there() {
    let rig = Rig::new().await;
    rig.answer_times(1, STREAM, || Reply::new(200, "data: all there is\n\n"));
    let _cues = rig.client.power_events(&rig.host);
    rig.power().await;
    until("the next stream", || rig.bmc.counts().open_streams == 1).await;
}
