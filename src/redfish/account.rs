//! One user and password at one BMC, and its session.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::transport::Credential;
use crate::{
    bmc::LoginBudget,
    config::{Auth, BmcAccess},
};

pub struct Account {
    pub username: String,
    pub password: SecretString,
    pub session: Option<Session>,
    /// Until when `auth = "auto"` uses Basic without asking for a session.
    pub basic_until: Option<Instant>,
    /// Set when the BMC takes Basic for everything but events.
    pub basic_fails_for_events: bool,
    pub budget: LoginBudget,
}

#[derive(Clone)]
pub struct Session {
    pub token: SecretString,
    /// Where to log out, if the BMC said.
    pub path: Option<String>,
    /// How to reach the BMC for that, even when no host is left to say.
    pub access: Arc<BmcAccess>,
}

impl Account {
    pub fn new(username: String, password: SecretString) -> Self {
        Self {
            username,
            password,
            session: None,
            basic_until: None,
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

    pub fn token(&self, auth: Auth) -> Option<Credential> {
        self.session.as_ref().filter(|_| auth != Auth::Basic).map(|session| Credential::Token(session.token.clone()))
    }

    pub fn basic(&self) -> Credential {
        Credential::basic(&self.username, &self.password)
    }
}
