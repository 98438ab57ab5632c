use std::sync::atomic::AtomicBool;

use super::*;
use crate::sim::bmc::Moment;

const MONITOR: &str = "/redfish/v1/TaskService/TaskMonitors/1";

/// Runs `call`, which waits to see whether the power changes, with those waits cut short.
async fn hurried<T>(call: impl Future<Output = T>) -> T {
    let hurry = async {
        loop {
            sleep(Duration::from_millis(20)).await;
            skip(Duration::from_millis(250)).await;
        }
    };
    tokio::select! { outcome = call => outcome, never = hurry => never }
}

#[tokio::test]
async fn only_on_and_off_are_settled() {
    let rig = Rig::new().await;
    for state in [json!("PoweringOn"), json!("PoweringOff"), json!("Reset"), json!(0), json!(null)] {
        rig.serve(SYSTEM, &system(json!({"PowerState": state})));
        assert_eq!(rig.power().await, PowerState::Unsettled, "{state}");
    }
}

#[tokio::test]
async fn a_paused_host_is_offered_no_graceful_shutdown() {
    let rig = Rig::new().await;
    rig.serve(SYSTEM, &system(json!({"PowerState": "Paused"})));
    let reading = rig.read().await.unwrap();
    assert_eq!((reading.power, reading.power.is_settled(), reading.graceful), (PowerState::Paused, false, false));
}

#[tokio::test]
async fn a_graceful_shutdown_is_offered_unless_a_list_lacks_it() {
    for (family, offered) in
        [(Family::Standard, true), (Family::ActionInfo, true), (Family::Legacy, true), (Family::MultiNode, false)]
    {
        let rig = Rig::with(Options { family, power: Power::On, ..Options::default() }).await;
        let path = rig.bmc.systems()[0];
        let rig = rig.at(path);
        assert_eq!(rig.read().await.unwrap().graceful, offered, "{family:?}");
        assert_eq!(rig.requests(rig.power()).await.len(), 1, "{family:?}");
    }
}

#[tokio::test]
async fn a_list_that_follows_the_power_is_read_again() {
    for family in [Family::Standard, Family::ActionInfo] {
        let rig = Rig::with(Options { family, quirks: vec![Quirk::ResetTypesFollowPower], ..Options::default() }).await;
        rig.cycle().await;
        assert_eq!(rig.bmc.reset_kinds(), ["On", "GracefulShutdown"]);
    }
}

#[tokio::test]
async fn a_guess_that_is_turned_down_is_not_made_again() {
    let rig = Rig::with(Options { family: Family::Legacy, power: Power::On, ..Options::default() }).await;
    rig.bmc.intercept(|request| request.is_reset().then(|| Reply::error(400, "Base.1.0.ActionParameterNotSupported")));
    assert!(matches!(rig.reset(ResetKind::GracefulShutdown).await, Delivery::Refused(_)));
    assert!(!rig.read().await.unwrap().graceful);
}

#[tokio::test]
async fn any_success_is_accepted_whatever_its_body() {
    for quirk in [Quirk::SuccessLooksLikeError, Quirk::ResetIsTask] {
        Rig::with_quirks(&[quirk]).await.cycle().await;
    }
    let replies: [fn() -> Reply; 2] = [|| Reply::new(202, ""), || Reply::broken(200, "{")];
    for reply in replies {
        let rig = Rig::new().await;
        rig.answer(RESET, reply);
        assert_eq!(rig.reset(ResetKind::On).await, Delivery::Accepted(()));
    }
}

#[tokio::test]
async fn a_reset_that_shows_no_effect_is_not_sent_again() {
    for quirk in [Quirk::HidesTransitions, Quirk::IgnoresShutdown, Quirk::IgnoresResets] {
        let options = Options { power: Power::On, power_delay: PATIENCE * 10, ..Options::default() };
        let rig = Rig::with(Options { quirks: vec![quirk], ..options }).await;
        assert_eq!(rig.reset(ResetKind::GracefulShutdown).await, Delivery::Accepted(()));
        assert_eq!((rig.power().await, rig.bmc.resets().len()), (PowerState::On, 1));
    }
}

#[tokio::test]
async fn a_failed_task_is_judged_by_the_power() {
    let failures: [fn() -> Reply; 2] = [
        || Reply::error(500, "Oem.1.0.Jammed"),
        || Reply::new(200, r#"{"TaskState": "Exception", "Messages": [{"MessageId": "Oem.1.0.Jammed"}]}"#),
    ];
    for failure in failures {
        let rig = Rig::with_quirks(&[Quirk::ResetIsTask]).await;
        rig.answer(MONITOR, failure);
        assert_eq!(rig.reset(ResetKind::On).await, Delivery::Accepted(()));

        rig.bmc.set_quirks(&[Quirk::ResetIsTask, Quirk::IgnoresResets]);
        let Delivery::Refused(fault) = hurried(rig.reset(ResetKind::ForceOff)).await else { panic!("not refused") };
        assert_fault(&fault, Reason::BmcUnreachable, "Oem.1.0.Jammed");
    }
}

#[tokio::test]
async fn a_refusal_is_no_success_and_keeps_its_message_id() {
    let rig = Rig::new().await;
    for (status, id) in [
        (409, "Oem.1.0.AlreadyOn"),
        (409, "Base.1.12.ActionParameterValueConflict"),
        (400, "Oem.1.0.InvalidOperationForSystemState"),
        (503, "Base.1.12.ServiceTemporarilyUnavailable"),
    ] {
        rig.answer(RESET, move || Reply::error(status, id).header("Retry-After", "10"));
        let Delivery::Refused(fault) = rig.reset(ResetKind::On).await else { panic!("{id} was not refused") };
        assert_fault(&fault, Reason::BmcUnreachable, id);
        assert_eq!(fault.retry_after, Some(Duration::from_secs(10)));
    }
}

#[tokio::test]
async fn an_internal_error_is_judged_by_the_power() {
    let rig = Rig::new().await;
    rig.answer(RESET, || Reply::new(500, ""));
    assert!(matches!(hurried(rig.reset(ResetKind::On)).await, Delivery::Refused(_)));
    rig.bmc.set_power(Power::On);
    assert_eq!(rig.reset(ResetKind::On).await, Delivery::Accepted(()));
}

#[tokio::test]
async fn a_reset_without_a_clear_answer_is_unknown_and_not_repeated() {
    for (lost, arrived) in [(Moment::Before, 0), (Moment::After, 1)] {
        let rig = Rig::new().await;
        rig.bmc.on_reset(move |moment| async move { moment != lost });
        assert!(matches!(rig.reset(ResetKind::On).await, Delivery::Unknown(_)));
        assert_eq!(rig.bmc.resets().len(), arrived);
    }
    let rig = Rig::new().await;
    for status in [303, 502, 504] {
        rig.answer_times(1, RESET, move || Reply::new(status, "<html>").header("Location", RESET));
        assert!(matches!(rig.reset(ResetKind::On).await, Delivery::Unknown(_)), "{status}");
    }
    assert_eq!(rig.bmc.resets(), []);
}

#[tokio::test]
async fn a_reset_that_never_got_a_connection_is_refused() {
    let rig = Rig::with(Options { tls: Some(Certificate::factory().unwrap()), ..Options::default() }).await;
    rig.power().await;
    rig.bmc.set_down(true);
    assert!(matches!(rig.client.reset(&rig.host, ResetKind::On, permitted()).await, Delivery::Refused(_)));
}

#[tokio::test]
async fn a_permit_that_runs_out_during_a_login_sends_nothing() {
    let rig = Rig::new().await;
    rig.power().await;
    rig.bmc.expire_sessions();
    let has_run_out = Arc::new(AtomicBool::new(false));
    let flag = has_run_out.clone();
    rig.bmc.intercept(move |request| {
        flag.fetch_or(request.is_login(), Ordering::Relaxed);
        None
    });
    let permit = Arc::new(move || !has_run_out.load(Ordering::Relaxed));
    assert_eq!(rig.client.reset(&rig.host, ResetKind::On, permit).await, Delivery::Unsent);
    assert_eq!((rig.power().await, rig.bmc.resets()), (PowerState::Off, vec![]));
}

#[tokio::test]
async fn a_reset_whose_caller_has_gone_is_not_sent() {
    let rig = Rig::new().await;
    rig.power().await;
    assert!(futures::poll!(rig.client.reset(&rig.host, ResetKind::On, permitted())).is_pending());
    assert_eq!((rig.power().await, rig.bmc.resets()), (PowerState::Off, vec![]));
}

#[tokio::test]
async fn each_read_shows_the_machine_that_is_there_now() {
    let rig = Rig::new().await;
    let earlier = rig.read().await.unwrap().identity;
    assert!(earlier.uuid.is_some() && rig.read().await.unwrap().identity.matches_recorded(&earlier));
    rig.bmc.set_serial("SIM-0002");
    assert!(!rig.read().await.unwrap().identity.matches_recorded(&earlier));
    // The root has a UUID, but it is not the system's.
    assert_eq!(Rig::of(Family::Legacy).await.read().await.unwrap().identity.to_record(), None);
}
