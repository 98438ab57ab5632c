//! Logging in and out, and sending requests with whatever credential the BMC takes.

use http::StatusCode;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::time::Instant;

use super::{
    account::{Account, Session},
    bmc::locked,
    faults,
    line::{Credential, Failure, Request},
    reply::Reply,
    schema::{Cause, Link, ServiceRoot},
    turn::Turn,
};
use crate::{
    config::Auth,
    fault::{Fault, Reason},
};

const STANDARD_SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

impl Turn {
    pub async fn get(&mut self, path: &str) -> Result<Reply, Fault> {
        Ok(self.send(&Request::get(path)).await?)
    }

    /// Logs in as needed. The reply is never a 401: an expired session is renewed, and a rejection is a failure.
    pub async fn send(&mut self, request: &Request<'_>) -> Result<Reply, Failure> {
        if Instant::now() > self.deadline {
            return Err(faults::no_answer().with_detail("too many slow replies in a row").into());
        }
        let Some(account) = self.account() else { return self.send_without_credentials(request).await };
        self.memory.accounts[account].begin_request(request.path);
        loop {
            let credential = self.credential(account).await?;
            let reply = self.line.send(request, &credential).await?;
            let (policy, held) = (self.shared.retry(), &mut self.memory.accounts[account]);
            let is_basic = matches!(credential, Credential::Basic(_));
            // A bare 403 is how some web servers say that a Basic password is wrong.
            let may_be_wrong = is_basic && !held.was_ever_accepted() && reply.problem.ids.is_empty();
            if reply.status != StatusCode::UNAUTHORIZED && !(reply.status == StatusCode::FORBIDDEN && may_be_wrong) {
                if reply.status.is_success() {
                    held.accepted();
                    if is_basic || self.has_logged_in {
                        held.password_worked_for(request.path);
                    }
                }
                return Ok(reply);
            }
            if is_basic || self.has_logged_in {
                held.basic_until = None;
                return Err(held.rejected(reply.fault(), self.patience).into());
            }
            // The 401 may have been a stray one, so the old session is closed, but only if it can be replaced.
            held.may_try(&policy, self.patience)?;
            self.close_session(account).await?;
        }
    }

    async fn send_without_credentials(&mut self, request: &Request<'_>) -> Result<Reply, Failure> {
        let reply = self.line.send(request, &Credential::None).await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            let remedy = "Set username and password_file for this host";
            return Err(reply.explain(Reason::BmcAuthFailed, "needs credentials", remedy).into());
        }
        Ok(reply)
    }

    /// The index of this turn's account, or `None` if it has no credentials.
    fn account(&mut self) -> Option<usize> {
        let (username, password) = (self.line.access.username.as_ref()?, self.line.access.password.as_ref()?.current());
        let accounts = &mut self.memory.accounts;
        Some(accounts.iter().position(|account| account.is(username, &password)).unwrap_or_else(|| {
            accounts.reserve_exact(1);
            accounts.push(Account::new(username.clone(), password));
            accounts.len() - 1
        }))
    }

    async fn credential(&mut self, account: usize) -> Result<Credential, Fault> {
        let (auth, held) = (self.line.access.auth, &mut self.memory.accounts[account]);
        if let Some(token) = held.token(auth) {
            return Ok(token);
        }
        held.may_try(&self.shared.retry(), self.patience)?;
        let has_fallen_back = held.basic_until.is_some_and(|until| Instant::now() < until);
        if auth == Auth::Session || (auth == Auth::Auto && !has_fallen_back) {
            self.log_in(account).await?;
        }
        let held = &self.memory.accounts[account];
        Ok(held.token(auth).unwrap_or_else(|| held.basic()))
    }

    /// Succeeds with a session, or without one where Basic is to be used instead.
    async fn log_in(&mut self, account: usize) -> Result<(), Fault> {
        let root = self.public_root().await?.unwrap_or_default();
        let reply = self.post_login(account, &root).await?;
        self.has_logged_in = true;
        let (policy, held) = (self.shared.retry(), &mut self.memory.accounts[account]);
        if let Some(token) = reply.header("X-Auth-Token").filter(|_| reply.status.is_success()) {
            let body: Link = reply.document().unwrap_or_default();
            let path = reply.header("Location").or(body.id.get()).and_then(|location| self.line.path_in(location));
            held.session = Some(Session { token: token.into(), path, access: self.line.access.clone() });
            return Ok(());
        }

        let may_use_basic = self.line.access.auth == Auth::Auto;
        let basic_until = Some(Instant::now() + policy.lockout_window);
        // If Basic was just rejected, it may be switched off, and the last try is better spent on a session.
        let may_stand_in = may_use_basic && !held.was_rejected_lately(&policy);
        match Refusal::of(&reply) {
            Refusal::Rejected if may_stand_in && !root.mentions_sessions() && only_asks_for_basic(&reply) => {
                held.basic_until = basic_until;
                held.has_uncounted_login = true;
            }
            Refusal::Rejected => return Err(held.rejected(reply.rejection(), self.patience)),
            Refusal::Unexplained => {
                held.basic_until = basic_until;
                return Err(held.rejected(reply.rejection(), self.patience));
            }
            Refusal::NoSessions if !may_use_basic => {
                return Err(reply.explain(Reason::BmcUnsupported, "offers no sessions", "Set auth to auto or basic"));
            }
            Refusal::Full if !may_stand_in => {
                let remedy = "Close other sessions on the BMC, or wait for them to expire";
                return Err(reply.explain(Reason::BmcUnreachable, "has no free session", remedy));
            }
            Refusal::Failed if !may_stand_in || reply.retry_after().is_some() => return Err(reply.fault()),
            Refusal::NoSessions | Refusal::Full | Refusal::Failed => held.basic_until = basic_until,
        }
        Ok(())
    }

    /// Tries the advertised path, then the standard one.
    async fn post_login(&mut self, account: usize, root: &ServiceRoot) -> Result<Reply, Fault> {
        let advertised = root.sessions().and_then(|link| self.line.path_in(link));
        let held = &self.memory.accounts[account];
        let body = json!({"UserName": held.username, "Password": held.password.expose_secret()});
        if let Some(path) = advertised.filter(|path| path.trim_end_matches('/') != STANDARD_SESSIONS) {
            let reply = self.line.send(&Request::post(&path, &body, None), &Credential::None).await?;
            if reply.status.is_success() || Refusal::of(&reply) != Refusal::NoSessions {
                return Ok(reply);
            }
        }
        Ok(self.line.send(&Request::post(STANDARD_SESSIONS, &body, None), &Credential::None).await?)
    }

    /// If the BMC cannot be reached or is busy, the session is kept, to be closed later.
    async fn close_session(&mut self, account: usize) -> Result<(), Fault> {
        let Some(session) = self.memory.accounts[account].session.clone() else { return Ok(()) };
        self.bmc.stop_listening();
        if let Some(path) = &session.path {
            // With its own token: after an expiry, the path may be someone else's session.
            let reply = self.line.send(&Request::delete(path), &Credential::Token(session.token)).await?;
            if reply.is_busy() {
                return Err(reply.fault());
            }
        }
        self.memory.accounts[account].session = None;
        Ok(())
    }

    pub async fn close_all_sessions(&mut self) -> Result<(), Fault> {
        for account in 0..self.memory.accounts.len() {
            self.close_session(account).await?;
        }
        self.line.connection = None;
        Ok(())
    }

    /// Closes the sessions that no host needs any more, and forgets passwords that have been replaced.
    pub async fn tidy_accounts(&mut self) -> Result<(), Fault> {
        for account in (0..self.memory.accounts.len()).rev() {
            let (needs_session, is_needed) = self.needs_for(&self.memory.accounts[account]);
            if !needs_session {
                self.close_session(account).await?;
            }
            if !is_needed {
                self.memory.accounts.remove(account);
            }
        }
        Ok(())
    }

    /// Whether the account's session is needed, and whether the account itself is.
    fn needs_for(&self, account: &Account) -> (bool, bool) {
        let entries = locked(&self.bmc.entries);
        let users = || entries.iter().map(|entry| &entry.access).filter(|access| account.is_used_by(access));
        let has_new_password = || entries.iter().any(|entry| entry.access.username.as_ref() == Some(&account.username));
        // Rejections outlive their host, so that taking it off the list and back on does not renew them.
        let is_remembered = || account.was_rejected_lately(&self.shared.retry()) && !has_new_password();
        (users().any(|access| access.auth != Auth::Basic), users().next().is_some() || is_remembered())
    }
}

/// Why a login gave no session.
#[derive(PartialEq, Eq)]
enum Refusal {
    Rejected,
    /// A wrong password on some firmware, sessions switched off on other. It counts, and the next try is by Basic.
    Unexplained,
    NoSessions,
    Full,
    Failed,
}

impl Refusal {
    fn of(reply: &Reply) -> Self {
        let problem = &reply.problem;
        match reply.status.as_u16() {
            _ if problem.is(Cause::NoFreeSession) => Self::Full,
            401 => Self::Rejected,
            _ if problem.is(Cause::BadCredentials) || problem.is(Cause::PasswordChangeRequired) => Self::Rejected,
            _ if reply.is_busy() => Self::Failed,
            400 | 403 => Self::Unexplained,
            501 => Self::NoSessions,
            500.. => Self::Failed,
            _ => Self::NoSessions,
        }
    }
}

/// A web server that guards every path with Basic turns a login away before anyone has looked at its password.
fn only_asks_for_basic(reply: &Reply) -> bool {
    let is_basic = |challenge: &str| challenge.to_ascii_lowercase().starts_with("basic");
    reply.header("WWW-Authenticate").is_some_and(is_basic) && !reply.problem.is(Cause::BadCredentials)
}
