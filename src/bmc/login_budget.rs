//! How often an account's passwords may be shown to one BMC, so that a wrong one cannot lock the account.

use std::{iter, mem, time::Duration};

use tokio::time::Instant;

use crate::{
    config::RetryPolicy,
    fault::{Fault, Reason},
};

/// Within `bmc.lockout_window`. The strictest firmware locks an account, or blocks our address, at the third.
const MAX_REJECTIONS: usize = 2;
/// How long after a success a password is taken to be still right.
const PROOF_LASTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct LoginBudget {
    /// A login was turned away, perhaps for its password. It counts if Basic is then rejected too.
    pub has_uncounted_login: bool,
    last_accepted: Option<Instant>,
    rejections: Vec<Instant>,
    /// The path of the request that met the first of the `rejections`.
    disputed: String,
    rejections_in_a_row: u32,
    last_rejection: Option<Box<Fault>>,
}

impl LoginBudget {
    pub fn was_ever_accepted(&self) -> bool {
        self.last_accepted.is_some()
    }

    pub fn was_just_accepted(&self) -> bool {
        self.rejections_in_a_row == 0 && self.last_accepted.is_some_and(|at| at.elapsed() < PROOF_LASTS)
    }

    pub fn rejections_in_a_row(&self) -> u32 {
        self.rejections_in_a_row
    }

    /// The next try is with another password, which is unproven. The rejections so far still count.
    pub fn change_password(&mut self) {
        self.last_accepted = None;
    }

    pub fn was_rejected_lately(&self, policy: &RetryPolicy) -> bool {
        self.rejections.last().is_some_and(|at| at.elapsed() < policy.lockout_window)
    }

    /// Whether the password may be shown to the BMC now. If not, the last rejection stands.
    pub fn may_try(&mut self, policy: &RetryPolicy, patience: Patience) -> Result<(), Fault> {
        self.rejections.retain(|at| at.elapsed() < policy.lockout_window);
        let Some(last) = self.rejections.last() else { return Ok(()) };
        let is_spent = self.rejections.len() >= MAX_REJECTIONS || patience == Patience::OneTry;
        // A rebooting BMC rejects a right password for a while, so such a password keeps its last try for later.
        let is_too_soon = self.was_ever_accepted()
            && self.rejections_in_a_row > 0
            && last.elapsed() < policy.max.min(policy.lockout_window / 2);
        self.last_rejection
            .as_deref()
            .filter(|_| is_spent || is_too_soon)
            .map_or(Ok(()), |fault| Err(if is_spent { fault.clone() } else { not_yet_final(fault) }))
    }

    pub fn begin_request(&mut self, path: &str) {
        if self.rejections.is_empty() {
            path.clone_into(&mut self.disputed);
        }
    }

    /// A rejection no longer counts once a password gets the same request through. Success elsewhere proves
    /// nothing, since some paths need no password.
    pub fn password_worked_for(&mut self, path: &str) {
        if path == self.disputed {
            self.rejections.clear();
        }
    }

    pub fn accepted(&mut self) {
        self.last_accepted = Some(Instant::now());
        self.rejections_in_a_row = 0;
        self.has_uncounted_login = false;
    }

    /// Counts a rejection, and returns the fault to report for it.
    pub fn rejected(&mut self, fault: Fault, patience: Patience) -> Fault {
        let attempts = 1 + usize::from(mem::take(&mut self.has_uncounted_login));
        self.rejections.extend(iter::repeat_n(Instant::now(), attempts));
        self.rejections_in_a_row = self.rejections_in_a_row.saturating_add(1);
        self.last_rejection = Some(fault.clone().into());
        let has_another_try = patience == Patience::TwoTries && self.rejections.len() < MAX_REJECTIONS;
        if has_another_try && self.rejections_in_a_row == 1 { not_yet_final(&fault) } else { fault }
    }
}

/// How many rejections it takes to conclude that a password is wrong.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    OneTry,
    TwoTries,
}

fn not_yet_final(rejection: &Fault) -> Fault {
    Fault { reason: Reason::BmcUnreachable, ..rejection.clone() }
}
