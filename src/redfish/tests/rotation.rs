use futures::future::join_all;

use super::*;

/// The current password is the simulator's own.
async fn rigs(password_on_bmc: &str) -> Vec<Rig> {
    let ways = [(Quirk::NoBasic, Auth::Auto), (Quirk::NoSessions, Auth::Auto), (Quirk::OnlyBasic, Auth::Basic)];
    join_all(ways.map(async |(way, auth)| {
        let rig = Rig::with_quirks(&[way, Quirk::LocksAccount]).await;
        rig.bmc.set_password(password_on_bmc);
        rig.accessed(|access| (access.auth, access.previous_password) = (auth, Some(Secret::new("previous", "old"))))
    }))
    .await
}

async fn read_often(rig: &Rig) -> Result<Reading, Fault> {
    join_all((0..5).map(|_| rig.read())).await.pop().unwrap()
}

#[tokio::test]
async fn the_previous_password_is_used_until_the_bmc_has_the_current_one() {
    for rig in rigs("old").await {
        rig.power().await;
        rig.bmc.expire_sessions();
        assert_eq!(rig.reset(ResetKind::On).await, Delivery::Accepted(()));
        assert_eq!(rig.bmc.counts().rejected_logins, 1);

        rig.bmc.set_password(&rig.bmc.options().password);
        for _ in 0..2 {
            rig.bmc.expire_sessions();
            assert_eq!(rig.power().await, PowerState::On);
        }
        assert_eq!(rig.bmc.counts().rejected_logins, 2);
    }
}

#[tokio::test]
async fn two_wrong_passwords_share_the_two_tries() {
    for rig in rigs("neither").await {
        assert_fault(&read_often(&rig).await.unwrap_err(), Reason::BmcAuthFailed, "rejected the credentials");
        assert_eq!(rig.bmc.counts().rejected_logins, 2);
    }
}

#[tokio::test]
async fn a_stray_rejection_of_the_current_password_spends_no_try_on_the_previous_one() {
    for rig in rigs("simulated").await {
        rig.power().await;
        rig.bmc.expire_sessions();
        rig.bmc.set_password("not yet loaded");
        assert_eq!(read_often(&rig).await.unwrap_err().reason, Reason::BmcUnreachable);
        rig.bmc.set_password("simulated");
        skip(RETRY.max).await;
        rig.power().await;
        assert_eq!(rig.bmc.counts().rejected_logins, 1);
    }
}

#[tokio::test]
async fn a_previous_password_that_is_no_longer_configured_is_forgotten() {
    for rig in rigs("old").await {
        assert!(rig.client.inspect(&rig.host).await.reading.is_ok());
        let rig = rig.accessed(|access| access.previous_password = None);
        assert_eq!(rig.client.inspect(&rig.host).await.reading.unwrap_err().reason, Reason::BmcAuthFailed);
    }
}
