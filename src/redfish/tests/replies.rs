use super::{super::connection::MAX_REPLY_BYTES, *};

#[tokio::test]
async fn a_sloppy_document_still_gives_the_power_state() {
    let rig = Rig::new().await;
    let sound = system(json!({})).to_string();
    let after = |start: &[u8]| [start, &sound.as_bytes()[1..]].concat();
    for body in [
        after(b"\xef\xbb\xbf{"),
        after(b"{\"Model\": \"Caf\xe9\", \"SerialNumber\": \"a\x00\tb\","),
        after(br#"{"UUID": 7, "SKU": {}, "SerialNumber": ["x"], "@odata.id": null,"#),
        after(br#"{"SerialNumber": "A", "SerialNumber": "A", "Actions": {},"#),
    ] {
        let shown = String::from_utf8_lossy(&body).into_owned();
        rig.answer(SYSTEM, move || Reply::new(200, body.clone()));
        assert_eq!(rig.read().await.map(|reading| reading.power), Ok(PowerState::On), "{shown}");
    }
}

#[tokio::test]
async fn what_is_not_the_system_is_a_passing_fault() {
    let rig = Rig::new().await;
    rig.power().await;
    let oversized = system(json!({"Pad": "x".repeat(MAX_REPLY_BYTES)})).to_string();
    for (body, says) in [
        (oversized, "limit of 4 MiB"),
        ("<html>Log in</html>".into(), "not the Redfish document"),
        ("[".repeat(100_000), "not the Redfish document"),
        ("{\"a\":".repeat(10_000), "not the Redfish document"),
        (r#"{"PowerState": "Off"}"#.into(), "not the Redfish document"),
        (String::new(), "not the Redfish document"),
    ] {
        rig.answer(SYSTEM, move || Reply::new(200, body.clone()));
        assert_fault(&rig.fault().await, Reason::BmcUnreachable, says);
    }
    rig.behave();
    rig.cycle().await;
}

#[tokio::test]
async fn a_body_that_ends_badly_counts_only_if_it_is_whole() {
    for tls in [None, Some(Certificate::factory().unwrap())] {
        Rig::with(Options { tls, quirks: vec![Quirk::NoContentLength], ..Options::default() }).await.cycle().await;
    }
    let rig = Rig::new().await;
    rig.answer(SYSTEM, || Reply::broken(200, system(json!({})).to_string()));
    assert_eq!(rig.power().await, PowerState::On);
    rig.answer(SYSTEM, || Reply::broken(200, r#"{"PowerState": "Off", "#));
    assert_fault(&rig.fault().await, Reason::BmcUnreachable, "does not answer");
}

#[tokio::test]
async fn an_error_of_any_shape_gives_its_id_and_its_words() {
    let rig = Rig::new().await;
    let (id, info) = ("Oem.1.0.Jammed", "@Message.ExtendedInfo");
    for (body, says, detail) in [
        (
            json!({"error": {info: [{"MessageId": "Base.1.0.Other"}, {"MessageId": id, "Message": "Stuck"}]}}),
            id,
            "Stuck",
        ),
        (json!({"error": {"code": "Base.1.0.GeneralError", info: {"MessageId": id, "Message": "Stuck"}}}), id, "Stuck"),
        (json!({"error": {info: [{"MessageID": id}]}, "Messages": [], info: []}), id, id),
        (json!({"error": {"code": id, "Message": "Stuck\u{1b}[2J"}}), id, "Stuck [2J"),
        (json!({"error": {"code": 7, "message": "simulated is wrong"}}), "(HTTP 500)", "… is wrong"),
        (json!("<html>Stuck</html>"), "(HTTP 500)", "<html>Stuck"),
    ] {
        rig.answer(SYSTEM, move || Reply::new(500, body.to_string()));
        let fault = rig.fault().await;
        assert_fault(&fault, Reason::BmcUnreachable, says);
        assert!(fault.detail.contains(detail), "{fault}");
    }
}

#[tokio::test]
async fn a_busy_bmc_says_when_to_come_back_up_to_a_ceiling() {
    fn with_argument() -> Reply {
        let messages = json!([
            {"MessageId": "Oem.2.8.SYS518"},
            {"MessageId": "Base.1.12.ServiceTemporarilyUnavailable", "MessageArgs": ["30"]},
        ]);
        Reply::new(503, json!({"error": {"@Message.ExtendedInfo": messages}}).to_string())
    }
    fn with_date() -> Reply {
        Reply::new(503, "")
            .header("Date", "Thu, 01 Jan 1998 00:00:00 GMT")
            .header("Retry-After", "Thu, 01 Jan 1998 00:00:45 GMT")
    }
    let cases: [(fn() -> Reply, _); 7] = [
        (with_argument, Some(30)),
        (|| with_argument().header("Retry-After", "7"), Some(7)),
        (with_date, Some(45)),
        (|| Reply::new(429, "").header("Retry-After", "18446744073709551615"), Some(300)),
        (|| Reply::new(503, "").header("Retry-After", "-1"), None),
        (|| Reply::new(503, ""), None),
        (|| Reply::error(400, "Oem.2.8.SWC0700"), None),
    ];
    let rig = Rig::new().await;
    for (reply, seconds) in cases {
        rig.answer(SYSTEM, reply);
        let fault = rig.fault().await;
        assert_fault(&fault, Reason::BmcUnreachable, "busy or not ready");
        assert_eq!(fault.retry_after, seconds.map(Duration::from_secs));
    }
}

#[tokio::test]
async fn a_restart_of_the_bmc_is_ridden_out() {
    let rig = Rig::new().await;
    rig.power().await;
    for status in [503, 500, 404] {
        rig.bmc.intercept(move |_| Some(Reply::new(status, "")));
        assert!(rig.fault().await.is_transient());
    }
    rig.behave();
    rig.bmc.set_down(true);
    assert_fault(&rig.fault().await, Reason::BmcUnreachable, "does not answer");

    rig.bmc.set_hung(true);
    let before = rig.bmc.counts().requests;
    let (fault, ()) = tokio::join!(rig.fault(), async {
        until("a request", || rig.bmc.counts().requests > before).await;
        skip(PATIENCE).await;
    });
    assert!(fault.is_transient() && fault.detail.contains("timed out"), "{fault}");

    rig.bmc.expire_sessions();
    until("the connection to close", || rig.bmc.counts().open_connections == 0).await;
    rig.bmc.set_hung(false);
    rig.cycle().await;
}

#[tokio::test]
async fn a_bmc_that_drops_reused_connections_is_cycled() {
    Rig::with_quirks(&[Quirk::DropsReusedConnections]).await.cycle().await;
}
