//! Finding out what became of a launch. Until then, its entry in the history has no id, and is called an intent.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    jobs::{self, Jobs, job_message},
    outcome::{Flow, Outcome, State, report},
};
use crate::{
    fault::{Delivery, Reason},
    job::{JobProgress, JobReport},
    lease::{Cancel, CancelCause, JobState, JobType, Launch},
    plan::{
        decision::{Input, Search},
        observations::LAUNCH_WINDOW,
        schedule::{Schedule, later},
    },
};

const MAX_UNCONFIRMED: usize = 3;

/// Goes on with the job that the intent made, or with `None` once it is certain that there is none.
pub fn settle<'a>(cx: &Input<'a>, jobs: &mut Jobs, schedule: &mut Schedule) -> Flow<Option<&'a JobReport>> {
    let Some(launch) = jobs.memory.launch.clone() else { return jobs::lose(cx, jobs) };
    let attempt = cx.seen.launch.as_ref().filter(|attempt| attempt.id == launch.send);
    match attempt.map(|attempt| &attempt.outcome) {
        Some(None) => report(jobs::active_state(cx, jobs)),
        Some(Some(Delivery::Accepted(launched))) => {
            if launched.variables_ignored {
                jobs.memory.cancel =
                    Some(Cancel { job: launched.job.id, cause: CancelCause::VariablesIgnored, at: cx.now });
            }
            Continue(Some(&launched.job))
        }
        Some(Some(Delivery::Refused(_) | Delivery::Unsent)) => Continue(None),
        None if cx.seen.withheld == Some(launch.send) => Continue(None),
        None | Some(Some(Delivery::Unknown(_))) => search(cx, jobs, launch, schedule),
    }
}

fn search<'a>(cx: &Input<'a>, jobs: &mut Jobs, launch: Launch, schedule: &mut Schedule) -> Flow<Option<&'a JobReport>> {
    let result = cx.seen.search(&launch.token);
    let found = result.map_or(&[][..], |result| &result.jobs);
    let settled_at = later(launch.at, cx.policy.jobs.launch_settle);
    let settled = result.filter(|result| result.begun >= settled_at);
    // A cancelled one may come from an earlier send, with this send still on its way.
    let resent = settled.is_none() && jobs.memory.unconfirmed.iter().any(|earlier| earlier.token == launch.token);
    let candidates = found.iter().filter(|job| !(resent && job.progress == JobProgress::Canceled));
    let job = candidates.min_by_key(|job| (job.progress == JobProgress::Canceled, job.id));
    match (job, settled) {
        (None, None) => {
            ask_for_search(&launch, true, schedule);
            let message = "AAP has not confirmed the launch. Looking for the job, so as not to start a second one.";
            let state = State::working(Reason::LaunchUnconfirmed, message);
            return report(jobs::unless_aap_fails(cx, state, result.is_some(), schedule));
        }
        // After so long, the job could have run and been purged.
        (None, Some(result)) if result.begun > later(settled_at, cx.policy.jobs.job_timeout) => {
            return jobs::lose(cx, jobs);
        }
        (Some(_), _) if found.len() == 1 => {}
        _ => {
            let unconfirmed = &mut jobs.memory.unconfirmed;
            unconfirmed.retain(|earlier| earlier.token != launch.token);
            unconfirmed.truncate(MAX_UNCONFIRMED - 1);
            unconfirmed.insert(0, Launch { at: cx.now, ..launch });
        }
    }
    Continue(job)
}

fn ask_for_search(launch: &Launch, urgent: bool, schedule: &mut Schedule) {
    let Launch { token, template, floor, .. } = launch.clone();
    schedule.probes.searches.push(Search { token, template, floor, urgent });
}

/// Gives the intent its job, and returns the job's config version. A job that was `requested` counts as a first attempt.
pub fn confirm(cx: &Input, jobs: &mut Jobs, report: &JobReport, requested: bool) -> String {
    let mut history = jobs.history.iter_mut().rev().filter(|job| job.touches_host());
    let (Some(job), earlier, memory) = (history.next(), history.next(), &mut jobs.memory) else { return String::new() };
    let retried = earlier.is_some_and(|earlier| {
        (earlier.kind, &earlier.config_version, earlier.state) == (job.kind, &job.config_version, JobState::Failed)
    });
    memory.attempts = if retried && !requested { memory.attempts.saturating_add(1) } else { 1 };
    memory.failed_at = None;
    let launches = if job.kind == JobType::Deprovision { &mut memory.wipes } else { &mut memory.provisions };
    launches.retain(|earlier| later(*earlier, LAUNCH_WINDOW) > cx.now);
    launches.push(cx.now);
    job.id = report.id.to_string();
    job.message = job_message(if report.progress.is_active() { &report.explanation } else { "" }, &report.link);
    job.config_version.clone()
}

/// Takes back an intent that made no job.
pub fn withdraw(jobs: &mut Jobs) {
    jobs.history.retain(|job| !job.is_intent());
    if let Some(launch) = &mut jobs.memory.launch {
        launch.no_effect = true;
    }
}

/// A launch that we gave up on may still land. Its job is cancelled, and awaited like any other.
pub fn cancel_duplicates(cx: &Input, jobs: &mut Jobs, schedule: &mut Schedule) -> Flow {
    let cause = jobs.memory.cancel.as_ref().map(|cancel| cancel.cause);
    let cancelling = cause == Some(CancelCause::Duplicate);
    let (mut duplicate, mut unsearched) = (None, false);
    for launch in &jobs.memory.unconfirmed {
        if !cancelling {
            let watched_until = later(launch.at, cx.policy.retry.duplicate_watch);
            if cx.now >= watched_until {
                continue;
            }
            schedule.wake_at(watched_until);
        }
        ask_for_search(launch, cancelling, schedule);
        let result = cx.seen.search(&launch.token);
        unsearched |= result.is_none();
        let known = |id: u64| jobs.history.iter().any(|job| job.number() == Some(id));
        let mut found = result.into_iter().flat_map(|result| &result.jobs);
        duplicate = duplicate.or(found.find(|job| job.progress.is_active() && !known(job.id)).map(|job| job.id));
    }
    let state = State::working(Reason::LaunchUnconfirmed, "A launch reached AAP late. Its job is being cancelled.");
    match duplicate {
        Some(id) if cancelling || cause.is_none() => {
            Break(Outcome::acting(state, jobs::cancel(cx, &mut jobs.memory, id, CancelCause::Duplicate, schedule)?))
        }
        None if cancelling && unsearched => report(cx.previous().state().unwrap_or(state)),
        _ => {
            jobs.memory.cancel.take_if(|_| cancelling);
            Continue(())
        }
    }
}
