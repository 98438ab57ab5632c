//! The true time, and the wall clock that the daemons share, which can jump.

use std::cell::Cell;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::world::{GRACE, World};

pub const MAX_ERROR: SignedDuration = SignedDuration::from_hours(3);
/// How far from the API server's a clock may be, and still expire a lease.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static ERROR: Cell<SignedDuration> = const { Cell::new(SignedDuration::ZERO) };
}

pub struct Jump {
    pub at: Instant,
    error_before: SignedDuration,
}

pub fn start() {
    BEGAN.set(Some(Instant::now()));
    ERROR.set(SignedDuration::ZERO);
}

pub fn clock() -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + BEGAN.get().unwrap().elapsed()
}

pub fn wall_clock() -> Timestamp {
    clock() + ERROR.get()
}

impl World {
    pub fn jump_clock(&mut self) {
        let minutes = match self.random.u8(..6) {
            0..4 if !ERROR.get().is_zero() => 0,
            0 => self.random.i64(-4..=4),
            _ => self.random.i64(-MAX_ERROR.as_mins()..=MAX_ERROR.as_mins()),
        };
        self.set_clock_error(SignedDuration::from_mins(minutes));
    }

    /// A daemon trusts its clock to time a launch or a reset that is on its way, so it does not jump forward then.
    pub fn set_clock_error(&mut self, error: SignedDuration) -> bool {
        let (error_before, acting) = (ERROR.get(), self.acting_until > Some(Instant::now()));
        if error < error_before || error > error_before && !acting {
            self.note(if error < error_before { "jump back" } else { "jump forward" }, format!("to {error:#} off"));
            self.note_in_a_grace("jump");
            self.jumps.push(Jump { at: Instant::now(), error_before });
            ERROR.set(error);
        }
        ERROR.get() == error
    }

    /// The errors that the clock may have had when a write that arrives now was decided.
    fn recent_errors(&self) -> impl Iterator<Item = SignedDuration> {
        let recent = self.jumps.iter().rev().take_while(|jump| jump.at.elapsed() < GRACE);
        recent.map(|jump| jump.error_before).chain([ERROR.get()])
    }

    /// The earliest and the latest that a daemon may have recorded between two true times.
    pub fn wall_times(&self, from: Timestamp, to: Timestamp) -> [Timestamp; 2] {
        let later_jumps = self.jumps.iter().filter(|jump| clock() - jump.at.elapsed() >= from);
        let (within, after): (Vec<_>, Vec<_>) = later_jumps.partition(|jump| clock() - jump.at.elapsed() <= to);
        let at_the_end = after.first().map_or(ERROR.get(), |jump| jump.error_before);
        let errors = || within.iter().map(|jump| jump.error_before).chain([at_the_end]);
        let (least, most) = (errors().min().unwrap(), errors().max().unwrap());
        if self.variant.server_time {
            // The API server's time overrules a clock that is further off.
            let zero = SignedDuration::ZERO;
            return [from + least.clamp(-TOLERANCE, zero), to + most.clamp(zero, TOLERANCE)];
        }
        [from + least, to + most]
    }

    /// The latest that a daemon has any excuse to think it is.
    pub fn latest_credible_time(&self) -> Timestamp {
        let error = self.recent_errors().max().unwrap();
        clock() + if self.variant.server_time && !self.jumps.is_empty() { TOLERANCE } else { error }
    }

    pub fn clock_is_known_to_be_wrong(&self) -> bool {
        self.variant.server_time && self.recent_errors().all(|error| error.abs() > TOLERANCE)
    }
}
