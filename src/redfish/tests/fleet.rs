use futures::future::join_all;

use super::{
    super::{
        sockets::{Pool, Sockets},
        state::BUSY_TIME,
    },
    *,
};

async fn rack(size: usize) -> (Vec<sim::Bmc>, Vec<Arc<Host>>) {
    let rack = sim::Rack::start().await.unwrap();
    let bmcs: Vec<_> = (0..size).map(|_| rack.add(Options::default())).collect();
    let hosts = bmcs.iter().map(|bmc| host_of(bmc, &bmc.url(), "")).collect();
    (bmcs, hosts)
}

fn total(bmcs: &[sim::Bmc], count: fn(sim::Counts) -> usize) -> usize {
    bmcs.iter().map(|bmc| count(bmc.counts())).sum()
}

async fn read_all(client: &Client, hosts: &[Arc<Host>]) {
    for reading in join_all(hosts.iter().map(|host| client.read(host))).await {
        reading.unwrap();
    }
}

#[tokio::test]
async fn a_fleet_larger_than_the_budget_of_sockets_is_served_and_keeps_few() {
    let (bmcs, hosts) = rack(60).await;
    let client = Client::with_sockets(RETRY, Sockets::new(16));
    let _cues: Vec<_> = hosts.iter().map(|host| client.power_events(host)).collect();
    read_all(&client, &hosts).await;
    until("four streams", || total(&bmcs, |counts| counts.open_streams) == 4).await;
    // This waits for each listener's look at its event service.
    read_all(&client, &hosts).await;
    skip(BUSY_TIME).await;
    read_all(&client, &hosts).await;
    until("all but the streams to close", || total(&bmcs, |counts| counts.open_connections) == 4).await;
    client.log_out().await;
    until("every logout", || total(&bmcs, |counts| counts.open_sessions + counts.open_connections) == 0).await;
}

#[tokio::test]
async fn a_host_that_is_worked_on_connects_only_to_start_log_in_listen_and_reset() {
    let rig = Rig::new().await;
    let _cues = rig.client.power_events(&rig.host);
    rig.power().await;
    until("the stream", || rig.bmc.counts().open_streams == 1).await;
    rig.reset(ResetKind::On).await;
    read_all(&rig.client, &vec![rig.host.clone(); 5]).await;
    assert_eq!(rig.bmc.counts().connections, 4);
}

#[tokio::test]
async fn calls_on_kept_connections_and_new_streams_wait_their_turn_and_resets_do_not() {
    let rig = Rig::new().await;
    rig.power().await;
    let sockets = &rig.client.resources.sockets;
    let all_of = |pool: &Pool| Vec::from_iter(std::iter::from_fn(|| pool.try_take()));
    let starting = all_of(&sockets.starting);
    let _cues = rig.client.power_events(&rig.host);
    // The listener begins its look at the event service during the first, and the second waits for that.
    rig.power().await;
    rig.power().await;

    let reusing = all_of(&sockets.reusing);
    let mut reading = Box::pin(rig.power());
    tokio::select! {
        biased;
        _ = &mut reading => unreachable!("it has no turn"),
        delivery = rig.client.reset(&rig.host, ResetKind::On, permitted()) => assert_eq!(delivery, Delivery::Accepted(())),
    }
    drop(reusing);
    reading.await;

    assert_eq!(rig.bmc.counts().open_streams, 0);
    drop(starting);
    until("the stream", || rig.bmc.counts().open_streams == 1).await;
}

#[tokio::test]
async fn bmcs_known_to_hang_leave_sockets_for_the_others() {
    let (bmcs, hosts) = rack(9).await;
    let (healthy, hung) = hosts.split_last().unwrap();
    bmcs[..8].iter().for_each(|bmc| bmc.set_hung(true));
    let client = Client::with_sockets(RETRY, Sockets::new(8));
    let read_hung = || join_all(hung.iter().map(|host| client.read(host)));
    tokio::join!(read_hung(), async {
        until("eight requests", || total(&bmcs, |counts| counts.requests) == 8).await;
        skip(PATIENCE).await;
    });
    tokio::select! {
        biased;
        _ = read_hung() => unreachable!("they hang"),
        reading = client.read(healthy) => assert!(reading.is_ok()),
    }
    assert!(total(&bmcs[..8], |counts| counts.requests) <= 10);
}

#[tokio::test]
async fn a_hung_bmc_holds_up_neither_the_other_logouts_nor_the_stop() {
    let ((bmcs, hosts), client) = (rack(3).await, Client::new(RETRY));
    read_all(&client, &hosts).await;
    bmcs[0].set_hung(true);
    tokio::join!(client.log_out(), async {
        until("the other logouts", || total(&bmcs, |counts| counts.open_sessions) == 1).await;
        skip(PATIENCE / 2).await;
    });
    assert_eq!(bmcs[0].counts().open_sessions, 1);
}

#[tokio::test]
async fn a_lack_of_descriptors_is_named() {
    let rig = Rig { client: Client::with_sockets(RETRY, Sockets::new(0)), ..Rig::new().await };
    let rig = rig.accessed(|access| access.request_timeout = Duration::from_millis(200));
    assert_fault(&rig.fault().await, Reason::BmcUnreachable, "LimitNOFILE");
}

/// The connections that each of four polls makes.
async fn connections_of_polls(sockets: usize, events: bool, quirks: &[Quirk]) -> Vec<usize> {
    let rig = Rig { client: Client::with_sockets(RETRY, Sockets::new(sockets)), ..Rig::new().await };
    let rig = rig.accessed(|access| access.events = events);
    let mut cues = rig.client.power_events(&rig.host);
    rig.power().await;
    if events {
        timeout(PATIENCE, futures::StreamExt::next(&mut cues)).await.unwrap();
    }
    rig.power().await;
    rig.bmc.set_quirks(quirks);
    let mut made = Vec::new();
    for _ in 0..4 {
        let before = rig.bmc.counts().connections;
        skip(Duration::from_secs(30)).await;
        tokio::task::yield_now().await;
        rig.power().await;
        made.push(rig.bmc.counts().connections - before);
    }
    let is_kept = made == [0; 4];
    until("the others to close", || rig.bmc.counts().open_connections == usize::from(events) + usize::from(is_kept))
        .await;
    made
}

#[tokio::test]
async fn polls_share_a_connection_only_beside_a_stream_with_sockets_to_spare_and_while_it_lasts() {
    assert_eq!(connections_of_polls(20_000, true, &[]).await, [0; 4]);
    assert_eq!(connections_of_polls(20_000, false, &[]).await, [1; 4]);
    assert_eq!(connections_of_polls(2000, true, &[]).await, [1; 4]);
    assert_eq!(connections_of_polls(20_000, true, &[Quirk::DropsReusedConnections]).await, [1; 4]);
}
