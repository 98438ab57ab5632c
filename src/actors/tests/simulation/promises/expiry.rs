//! No lease expires before its deadline, or is deleted before its grace has passed.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    actors::tests::simulation::{
        MINUTE,
        clock::{MAX_ERROR, clock, wall_clock},
        terms::{BEYOND_MAX, TYPING_ERRORS},
        world::{GRACE, LATE, World},
    },
    lease::{ConditionType, EXPIRES_ANNOTATION, Lease},
    plan::Previous,
};

/// For how long a daemon watches a host itself, if the grace is longer.
const WATCH: Duration = Duration::from_hours(1);

/// What a daemon is bound to know, since it has written on top of it.
#[derive(Default)]
pub struct Term {
    /// The last good deadline. One that the daemon chose and did not write down is no earlier than this.
    deadline: Option<Timestamp>,
    /// When the lease was last paused, in maintenance, or short of its deadline.
    running: Option<Instant>,
}

impl World {
    fn deadline_in_force(&mut self, lease: &Lease) -> Option<Timestamp> {
        let policy = self.settings.policy.expiry;
        let is_bad = |text: &str| TYPING_ERRORS.contains(&text) || text == BEYOND_MAX && policy.max.is_some();
        let earliest = if self.variant.clock_jumps { clock() - MAX_ERROR } else { clock() };
        let term = &mut self.wishes_of(lease).term;
        term.deadline = match lease.meta.annotations.get(EXPIRES_ANNOTATION) {
            Some(text) if !is_bad(text) => Some(text.parse().unwrap()),
            None if policy.max.is_none() => None,
            _ => term.deadline.or(policy.default.map(|length| earliest + length - GRACE)),
        };
        term.deadline
    }

    /// Judges a status as it is stored.
    pub fn judge_expiry(&mut self, earlier: &Lease, lease: &Lease) {
        if lease.is_deleted() {
            return;
        }
        let deadline = self.deadline_in_force(lease);
        let has_passed = deadline.is_some_and(|deadline| deadline <= self.latest_credible_time());
        let is_paused = [earlier, lease].iter().any(|it| it.status.is_true(ConditionType::Paused));
        if is_paused || lease.is_paused() || deadline.is_none_or(|deadline| deadline > wall_clock()) {
            self.wishes_of(lease).term.running = Some(Instant::now());
        }
        if Previous::of(lease).is_expired() {
            self.require(has_passed, format!("{} expires only at its deadline, {deadline:?}", lease.key));
            let is_trusted = Previous::of(earlier).is_expired() || !self.clock_is_known_to_be_wrong();
            self.require(is_trusted, "nothing expires while the clocks disagree");
        }
    }

    /// Judges a daemon's deletion of a lease as it is stored.
    pub fn judge_deletion(&mut self, daemon: usize, lease: &Lease) {
        let (key, grace) = (&lease.key, self.settings.policy.expiry.delete_after);
        let due = self.deadline_in_force(lease).zip(grace).map(|(deadline, grace)| deadline + grace);
        let is_due = due.is_some_and(|due| due <= self.latest_credible_time()) && !lease.is_paused();
        self.require(is_due, format!("{key} is deleted only once it is due, at {due:?}"));
        self.require(!self.clock_is_known_to_be_wrong(), "nothing is deleted while the clocks disagree");
        if let Some((host, grace)) = self.held_by(lease).zip(grace) {
            self.note("host expired", &host);
            self.judge_grace(daemon, lease, &host, grace);
        }
    }

    fn judge_grace(&mut self, daemon: usize, lease: &Lease, host: &str, grace: Duration) {
        let (key, watch, running) = (&lease.key, grace.min(WATCH), self.wishes_of(lease).term.running);
        let has_lasted = |since: Option<Instant>, length| since.is_none_or(|since| since.elapsed() + GRACE >= length);
        let machine = self.host(host);
        let is_off = machine.rests_at(false) || machine.tampered.is_some_and(|time| time.elapsed() < MINUTE);
        let is_in_hand = machine.ledger.maintenance.is_some_and(|(_, since)| since.elapsed() > LATE);
        let (stored, stirred) = (running.max(machine.switched_off), machine.ledger.stirred);
        self.require(is_off && !is_in_hand, format!("{key} is deleted only with {host} off, and not in maintenance"));

        // A daemon that starts afresh cannot know of a jump before its time, or of what its forerunner did not store.
        let (forgot, jumped) = (self.forgot, self.jumps.last().map(|jump| jump.at));
        let kept = has_lasted(stored, if jumped.min(forgot) > stored { watch } else { grace })
            && has_lasted(stirred, if forgot > stirred { watch } else { grace });
        self.require(kept, format!("{key} is deleted only once {host} has been off for its grace"));
        let has_watched = has_lasted(self.store.led_since[daemon], watch);
        self.require(has_watched, format!("{key} is deleted only by a daemon that has itself watched {host}"));
    }
}
