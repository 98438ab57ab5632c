//! The job watcher on a paused clock, between a scripted AAP and actors that only listen.

mod rig;

use std::time::Duration;

use self::rig::{Fate, Rig, failure, on_paused_clock, search};
use crate::{
    fault::Reason,
    job::JobProgress::{Failed, Running, Succeeded},
    plan::Search,
};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn one_list_serves_all_and_each_change_is_told_once() {
    on_paused_clock(async |rig: Rig| {
        (1..=50).for_each(|job| rig.follow(job, job));
        rig.wait(SECOND * 5).await;
        assert!(rig.calls("list") <= 6 && rig.calls("examine") == 0);
        (1..=50).for_each(|job| rig.set_job(job, Succeeded));
        rig.wait(SECOND * 30).await;
        assert!((1..=50).all(|actor| rig.heard(actor) == ["Running", "Succeeded"]));
        assert_eq!(rig.calls("examine"), 50, "one more read for each finished job");
    });
}

#[test]
fn a_failure_waits_for_its_text_but_not_for_ever() {
    on_paused_clock(async |rig: Rig| {
        for (job, fate) in [(1, Fate::Answers), (2, Fate::NotYet), (3, Fate::Hangs)] {
            rig.set_job(job, Failed);
            rig.set_fate("failure", job, fate);
            rig.follow(job, job);
        }
        rig.wait(SECOND * 3).await;
        assert_eq!([1, 2, 3].map(|actor| rig.heard(actor).concat()), ["Failed: no disk", "", ""]);
        rig.wait(SECOND * 12).await;
        assert_eq!([2, 3].map(|actor| rig.heard(actor).concat()), ["Failed", ""]);
        rig.wait(SECOND * 60).await;
        assert_eq!([1, 3].map(|actor| rig.heard(actor).concat()), ["Failed: no disk", "Failed"]);
    });
}

#[test]
fn a_job_that_cannot_be_read_troubles_its_own_lease_alone() {
    on_paused_clock(async |rig: Rig| {
        for (job, fate) in [(1, Fate::Hangs), (2, Fate::Fails), (3, Fate::NotYet), (4, Fate::Answers)] {
            rig.set_job(job, Succeeded);
            rig.set_fate("examine", job, fate);
            rig.follow(job, job);
        }
        rig.wait(SECOND * 2).await;
        assert_eq!(rig.heard(4), ["Succeeded"]);
        rig.wait(SECOND * 300).await;
        assert_eq!([1, 2, 3].map(|actor| rig.heard(actor).concat()), ["AapUnreachable", "AapUnreachable", ""]);
        (1..=3).for_each(|job| rig.set_fate("examine", job, Fate::Answers));
        rig.wait(SECOND * 200).await;
        assert!((1..=3).all(|actor| rig.heard(actor).ends_with(&["Succeeded".into()])));
    });
}

#[test]
fn jobs_that_keep_hanging_leave_room_for_a_new_one() {
    on_paused_clock(async |rig: Rig| {
        for job in 1..=40 {
            rig.set_job(job, Succeeded);
            rig.set_fate("examine", job, Fate::Hangs);
            rig.follow(job, job);
        }
        rig.wait(SECOND * 600).await;
        rig.set_job(99, Succeeded);
        rig.follow(99, 99);
        rig.wait(SECOND * 2).await;
        assert_eq!(rig.heard(99), ["Succeeded"]);
    });
}

#[test]
fn an_outage_is_told_once_and_so_is_its_end() {
    on_paused_clock(async |rig: Rig| {
        rig.follow(1, 1);
        rig.wait(SECOND * 2).await;
        rig.set_fate("list", 0, Fate::Fails);
        rig.wait(SECOND * 600).await;
        assert!(rig.calls("list") < 25, "{} lists", rig.calls("list"));
        rig.set_fate("list", 0, Fate::Answers);
        rig.wait(SECOND * 62).await;
        assert_eq!(rig.heard(1), ["Running", "AapUnreachable", "Running"]);
    });
}

#[test]
fn a_corrected_failure_is_passed_on() {
    on_paused_clock(async |rig: Rig| {
        rig.follow(1, 1);
        for progress in [Failed, Running, Succeeded] {
            rig.set_job(1, progress);
            rig.wait(SECOND * 5).await;
        }
        assert_eq!(rig.heard(1), ["Failed: no disk", "Running", "Succeeded"]);
    });
}

#[test]
fn a_new_subscription_is_answered_only_by_a_call_begun_after_it() {
    on_paused_clock(async |rig: Rig| {
        rig.set_job(1, Failed);
        rig.set_fate("list", 0, Fate::Slow);
        rig.follow(1, 1);
        rig.wait(SECOND * 3).await;
        rig.set_job(1, Succeeded);
        rig.subscribe(1, None, vec![]);
        rig.follow(1, 1);
        rig.wait(SECOND * 30).await;
        assert_eq!(rig.heard(1), ["Succeeded"]);

        rig.set_job(1, Failed);
        for told in [2, 3] {
            rig.subscribe(1, None, vec![]);
            rig.follow(1, 1);
            rig.wait(SECOND * 30).await;
            assert_eq!(rig.heard(1).len(), told, "even a report that has not changed");
        }
    });
}

#[test]
fn each_template_is_searched_and_fails_on_its_own() {
    on_paused_clock(async |rig: Rig| {
        for (template, fate) in [(1, Fate::Hangs), (2, Fate::Fails), (3, Fate::Answers), (4, Fate::Fails)] {
            rig.set_fate("search", template, fate);
            rig.subscribe(template, None, vec![search(template)]);
        }
        rig.wait(SECOND * 5).await;
        assert_eq!([1, 2, 4].map(|actor| rig.heard(actor).concat()), ["", "AapUnreachable", "AapUnreachable"]);
        assert!(rig.heard(3).len() >= 4 && rig.heard(3).iter().all(|line| line == "found 0"));
        rig.wait(SECOND * 300).await;
        assert_eq!(rig.heard(1), [failure().reason.to_string()]);
        assert!(rig.heard(3).len() >= 290, "the failures of the others do not slow it");
    });
}

#[test]
fn a_watch_for_duplicates_neither_causes_nor_hides_trouble() {
    on_paused_clock(async |rig: Rig| {
        let watch = |template| Search { urgent: false, ..search(template) };
        rig.set_fate("search", 1, Fate::Fails);
        rig.subscribe(1, None, vec![search(1), watch(2)]);
        rig.subscribe(2, None, vec![watch(1)]);
        rig.wait(SECOND * 60).await;
        assert_eq!(rig.heard(1), ["found 0".into(), Reason::AapUnreachable.to_string()]);
        assert_eq!(rig.heard(2), [""; 0]);
    });
}
