//! Which deadline is in force, and whether it has passed.

use std::{ops::ControlFlow::Continue, time::Duration};

use jiff::Timestamp;

use super::{
    claim,
    draft::{Draft, Expiry, StoredMemory},
    outcome::Flow,
};
use crate::{
    fault::Reason,
    lease::{EXPIRES_ANNOTATION, Edit, ExpiryMemory, InvalidDeadline, RefusedDeadline},
    plan::{
        decision::{Fact, Input, Write},
        observations::CheckKey,
        schedule::later,
    },
    text::spoken,
};

/// Clocks that differ by more than this expire nothing.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_mins(5);
const SKEW_RECHECK: Duration = Duration::from_secs(10);
const EXPIRED_RECHECK: Duration = Duration::from_mins(10);

/// Takes in the annotation and the time. It writes nothing, so it serves a paused lease too.
pub fn judge(cx: &Input, draft: &mut Draft) {
    let earlier = draft.expiry.deadline;
    draft.expiry.deadline_owed |= is_new(cx, draft);
    let problem = take_annotation(cx, &mut draft.expiry).err();
    let Draft { expiry: memory, schedule, news, .. } = draft;
    memory.grace_seconds = memory.deadline.and(cx.policy.expiry.delete_after).map(|grace| grace.as_secs());
    let trusted = cx.seen.clock_skew.is_none();
    memory.expired = memory.deadline.is_some_and(|deadline| {
        if trusted { cx.now >= deadline } else { memory.expired && earlier == memory.deadline }
    });
    let has_jumped = memory.off_since.is_some_and(|since| has_jumped_since(cx, since));
    if !memory.expired || !trusted || earlier != memory.deadline || has_jumped {
        restart_grace(memory);
    }
    let ignored = problem.as_ref().and(cx.lease.meta.annotations.get(EXPIRES_ANNOTATION));
    let ignored = ignored.map(|text| format!("{:x}", CheckKey::of(text))).unwrap_or_default();
    if std::mem::replace(&mut memory.ignored_deadline, ignored) != memory.ignored_deadline
        && let Some(message) = problem.clone()
    {
        // Someone has tried to keep the lease, and needs the time to see that it failed.
        restart_grace(memory);
        news.push(Fact::Warning { reason: Reason::InvalidDeadline, message });
    }
    let Some(deadline) = memory.deadline else {
        memory.warned_of = None;
        draft.findings.expiry = Some(problem.map_or(Expiry::NoDeadline, Expiry::Invalid));
        return;
    };
    let warn_at = deadline.checked_sub(cx.policy.expiry.warn).unwrap_or(Timestamp::MIN);
    schedule.wake_at(warn_at);
    schedule.wake_at(deadline);
    if memory.expired || !trusted {
        // Nothing else says when a wrong clock has been put right.
        schedule.wake_at(later(cx.now, if trusted { EXPIRED_RECHECK } else { SKEW_RECHECK }));
    }
    let ends = format!("The lease ends at {deadline}.");
    let standing = if memory.expired {
        Expiry::Past(expired_message(cx, memory))
    } else if !trusted {
        Expiry::Distant(format!("{ends} Nothing expires while the daemon's clock differs from the API server's."))
    } else if cx.now >= warn_at {
        let message = format!("{ends} Its host is then powered off. To keep it, move {EXPIRES_ANNOTATION}.");
        if memory.warned_of.replace(deadline) != Some(deadline) {
            news.push(Fact::Warning { reason: Reason::Expiring, message: message.clone() });
        }
        Expiry::Near(message)
    } else {
        Expiry::Distant(ends)
    };
    let still = |problem| Expiry::Invalid(format!("{problem} The deadline is still {deadline}."));
    draft.findings.expiry = Some(problem.map_or(standing, still));
}

fn has_jumped_since(cx: &Input, time: Timestamp) -> bool {
    time > latest_time(cx) || cx.seen.clock_jumped_at.is_some_and(|jump| time < jump)
}

pub fn restart_grace(memory: &mut ExpiryMemory) {
    (memory.off_since, memory.grace_over) = (None, false);
}

pub fn expired_message(cx: &Input, memory: &ExpiryMemory) -> String {
    let deadline = memory.deadline.unwrap_or_default();
    let then = match (cx.policy.expiry.delete_after, memory.off_since) {
        (None, _) if cx.record().is_none() => "It has no host.".to_owned(),
        (Some(_), _) if cx.record().is_none() => "It has no host, and is deleted after the grace period.".to_owned(),
        (None, _) => "Its disks are kept.".to_owned(),
        (Some(grace), Some(since)) => format!("From {:.0} it is deleted, and its host wiped.", later(since, grace)),
        (Some(grace), None) => {
            format!("Once its host has been off for {}, it is deleted and wiped.", spoken(grace))
        }
    };
    format!("The lease ended at {deadline}. {then} To go on with it, move {EXPIRES_ANNOTATION}.")
}

/// The creation time plays no part: a restore or a takeover makes an old lease look young.
fn is_new(cx: &Input, draft: &Draft) -> bool {
    draft.stored == StoredMemory::Absent
        && draft.jobs.history.is_empty()
        && !cx.lease.has_finalizer()
        && cx.lease.request() != Some("adopt")
}

/// Fails with why the annotation is ignored.
fn take_annotation(cx: &Input, memory: &mut ExpiryMemory) -> Result<(), String> {
    let (policy, refused) = (&cx.policy.expiry, memory.refused_deadline.take());
    let problem = match cx.lease.asked_deadline() {
        None => {
            memory.deadline_owed &= policy.default.or(policy.max).is_some();
            memory.deadline = memory.deadline.filter(|_| policy.max.is_some());
            return Ok(());
        }
        Some(Err(InvalidDeadline)) => InvalidDeadline.to_string(),
        Some(Ok(deadline)) => {
            let refused = refused.filter(|it| it.deadline == deadline && !has_jumped_since(cx, it.read_at));
            let read_at = refused.map_or(latest_time(cx), |it| it.read_at);
            // The clock of whoever asked for exactly the most may be a little ahead.
            let is_beyond = |max: &Duration| deadline > later(later(read_at, *max), MAX_CLOCK_SKEW.min(*max / 100));
            let Some(max) = policy.max.filter(is_beyond).filter(|_| memory.deadline != Some(deadline)) else {
                (memory.deadline, memory.deadline_owed) = (Some(deadline), false);
                return Ok(());
            };
            memory.refused_deadline = Some(RefusedDeadline { deadline, read_at });
            format!("it may be at most {} ahead, such as {:.0}", spoken(max), later(read_at, max))
        }
    };
    // What the tenant typed stays for them to correct.
    if std::mem::take(&mut memory.deadline_owed) && policy.max.is_some() {
        memory.deadline = first_deadline(cx);
    }
    Err(format!("{EXPIRES_ANNOTATION} is ignored: {problem}."))
}

/// Of two clocks that disagree, the later one never makes a lease too short.
fn latest_time(cx: &Input) -> Timestamp {
    cx.now.checked_add(cx.seen.clock_skew.unwrap_or_default()).unwrap_or(cx.now).max(cx.now)
}

fn first_deadline(cx: &Input) -> Option<Timestamp> {
    let length = cx.policy.expiry.default.or(cx.policy.expiry.max)?;
    Timestamp::from_second(later(latest_time(cx), length).as_second()).ok()
}

/// Goes on once a new lease has the deadline that it is owed.
pub fn write_default(cx: &Input, draft: &mut Draft) -> Flow {
    match first_deadline(cx).filter(|_| draft.expiry.deadline_owed) {
        Some(deadline) => claim::write_only(cx, Write::Edit(Edit::SetDeadline(deadline)), &mut draft.schedule),
        None => Continue(()),
    }
}
