//! One user and password at one BMC, and its session.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::transport::Credential;
use crate::{
    bmc::LoginBudget,
    config::{Auth, BmcAccess, Secret},
};

pub struct Account {
    pub username: String,
    /// The current one, by which the account is known.
    password: SecretString,
    /// The previous password, while that is the one to show.
    previous: Option<SecretString>,
    pub session: Option<Session>,
    pub has_had_session: bool,
    /// Whether a token has ever fetched a document.
    pub has_read_by_session: bool,
    pub fallback: Fallback,
    /// Set when the BMC takes Basic for everything but events.
    pub basic_fails_for_events: bool,
    pub budget: LoginBudget,
}

/// Whether `auth = "auto"` uses Basic without asking for a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    Off,
    /// Sessions are missing or busy, and it costs nothing to ask again.
    Until(Instant),
    /// Asking again could count as a wrong password or leak a session, so Basic is used until it is rejected.
    OnTrial,
    /// Likewise, and Basic has worked. It survives one rejection, which may be a stray one.
    Proven,
}

impl Fallback {
    pub fn is_active(self) -> bool {
        match self {
            Self::Off => false,
            Self::Until(end) => Instant::now() < end,
            Self::OnTrial | Self::Proven => true,
        }
    }

    pub fn basic_accepted(&mut self) {
        if *self == Self::OnTrial {
            *self = Self::Proven;
        }
    }

    pub fn basic_rejected(&mut self) {
        *self = if *self == Self::Proven { Self::OnTrial } else { Self::Off };
    }
}

#[derive(Clone)]
pub struct Session {
    pub token: SecretString,
    /// Where to log out, if the BMC said.
    pub path: Option<String>,
    /// How to reach the BMC for that, even when no host is left to say.
    pub access: Arc<BmcAccess>,
    /// The paths that were forbidden to it while it was new, so that a 403 there does not mean that it has ended.
    pub forbidden: Vec<String>,
    pub opened_at: Instant,
}

impl Account {
    pub fn new(username: String, password: SecretString) -> Self {
        Self {
            username,
            password,
            previous: None,
            session: None,
            has_had_session: false,
            has_read_by_session: false,
            fallback: Fallback::Off,
            basic_fails_for_events: false,
            budget: LoginBudget::default(),
        }
    }

    pub fn is(&self, username: &str, password: &SecretString) -> bool {
        self.username == username && self.password.expose_secret() == password.expose_secret()
    }

    pub fn is_used_by(&self, access: &BmcAccess) -> bool {
        let credentials = access.username.as_ref().zip(access.password.as_ref());
        credentials.is_some_and(|(username, password)| self.is(username, &password.current()))
    }

    /// The one to show to the BMC.
    pub fn password(&self) -> &SecretString {
        self.previous.as_ref().unwrap_or(&self.password)
    }

    pub fn uses_previous_password(&self) -> bool {
        self.previous.is_some()
    }

    /// Goes back to the current password if the previous one is no longer configured.
    pub fn drop_stale_password(&mut self, access: &BmcAccess) {
        let configured = || access.previous_password.as_ref().map(Secret::current);
        let is_stale =
            |used: &mut SecretString| configured().is_none_or(|now| now.expose_secret() != used.expose_secret());
        if self.previous.take_if(is_stale).is_some() {
            self.budget.change_password();
        }
    }

    /// After a rejection, turns to the other password. Returns whether there is one to try.
    pub fn switch_password(&mut self, access: &BmcAccess) -> bool {
        // Where the current one has worked, a restarting BMC is likelier than a change back. It keeps its second try.
        let may_be_stray = self.budget.was_ever_accepted() && self.budget.rejections_in_a_row() < 2;
        if self.previous.take().is_none() {
            let previous = access.previous_password.as_ref().map(Secret::current);
            self.previous =
                previous.filter(|other| !may_be_stray && other.expose_secret() != self.password.expose_secret());
            if self.previous.is_none() {
                return false;
            }
        }
        self.budget.change_password();
        true
    }

    pub fn token(&self, auth: Auth) -> Option<Credential> {
        self.session.as_ref().filter(|_| auth != Auth::Basic).map(|session| Credential::Token(session.token.clone()))
    }

    pub fn basic(&self) -> Credential {
        Credential::basic(&self.username, self.password())
    }
}
