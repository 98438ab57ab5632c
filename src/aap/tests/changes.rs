//! Polling jobs that are already known.

use std::collections::BTreeMap;

use super::*;
use crate::job::JobReport;

async fn poll(rig: &Rig, ids: &[u64]) -> BTreeMap<u64, JobReport> {
    rig.client.poll(ids).await.unwrap().into_iter().map(|report| (report.id, report)).collect()
}

#[tokio::test]
async fn a_hundred_jobs_that_do_not_change_cost_one_row() {
    let rig = Rig::new().await;
    let ids = rig.launch_many(200).await;
    ids[..100].iter().for_each(|id| rig.aap.start_job(*id));
    let first = poll(&rig, &ids).await;
    rig.aap.take_job_rows();
    assert_eq!(rig.reads(poll(&rig, &ids)).await, (first, 2));
    assert_eq!(rig.aap.take_job_rows(), 2);

    rig.aap.cancel(ids[7]);
    rig.aap.start_job(ids[107]);
    let reports = poll(&rig, &ids).await;
    assert_eq!([7, 107].map(|index| reports[&ids[index]].progress), [JobProgress::Canceled, JobProgress::Running]);
    assert_eq!(rig.aap.take_job_rows(), 4);
}

#[tokio::test]
async fn each_poll_tells_what_a_client_that_knows_nothing_is_told() {
    let mut random = fastrand::Rng::with_seed(1);
    for lean_lists in [false, true] {
        let mut rig = Rig::with(|options| options.lean_lists = lean_lists).await;
        let (ids, remembering) = (rig.launch_many(30).await, Client::new(&rig.access).unwrap());
        for round in 0..15 {
            for _ in 0..random.usize(..4) {
                let id = ids[random.usize(..ids.len())];
                match random.u8(..8) {
                    0 => rig.aap.finish(id),
                    1 => rig.aap.fail(id, Failure::task("Mount", "no disk")),
                    2 => rig.aap.purge(id),
                    3 => rig.aap.hide(id),
                    _ => rig.aap.start_job(id),
                }
            }
            rig.reconfigure(|_| {});
            let mut told = remembering.poll(&ids).await.unwrap();
            told.sort_by_key(|report| report.id);
            assert_eq!(told, Vec::from_iter(poll(&rig, &ids).await.into_values()), "round {round}");
        }
    }
}

#[tokio::test]
async fn a_reason_for_waiting_that_comes_later_is_read_once() {
    let rig = Rig::new().await;
    let ids = rig.launch_many(3).await;
    poll(&rig, &ids).await;
    ids.iter().for_each(|id| rig.aap.explain(*id, "no capacity"));
    for rows in [1 + 3, 1] {
        rig.aap.take_job_rows();
        let reports = poll(&rig, &ids).await;
        assert!(reports.len() == 3 && reports.values().all(|report| report.explanation == "no capacity"));
        assert_eq!(rig.aap.take_job_rows(), rows);
    }
}

#[tokio::test]
async fn jobs_are_read_afresh_after_an_outage_or_the_sight_of_a_stranger() {
    let rig = Rig::new().await;
    let ids = rig.launch_many(3).await;
    poll(&rig, &ids).await;
    rig.answer_once("unified_jobs", proxy_error(502));
    rig.client.poll(&ids).await.unwrap_err();
    rig.aap.take_job_rows();
    poll(&rig, &ids).await;
    assert_eq!(rig.aap.take_job_rows(), 3);

    let stranger = json!({"id": ids[2], "type": "job", "status": "pending", "extra_vars": "{}"});
    rig.answer_once("unified_jobs", Reply::new(200, json!({"count": 3, "results": [stranger]})));
    poll(&rig, &ids).await;
    assert_eq!(rig.aap.take_job_rows(), 3);
}
