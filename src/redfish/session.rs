//! Logging in and out, and sending requests with whatever credential the BMC takes.

use http::StatusCode;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::time::Instant;

use super::{
    account::{Account, Session},
    exchange::Exchange,
    faults,
    reply::Reply,
    schema::{Cause, Link, ServiceRoot},
    transport::{Credential, HttpRequest, SendError},
};
use crate::{
    config::Auth,
    fault::{Fault, Reason},
};

const STANDARD_SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

pub async fn get(exchange: &mut Exchange, path: &str) -> Result<Reply, Fault> {
    Ok(send(exchange, &HttpRequest::get(path)).await?)
}

/// Logs in as needed. The reply is never a 401: an expired session is renewed, and a rejection is a failure.
pub async fn send(exchange: &mut Exchange, request: &HttpRequest<'_>) -> Result<Reply, SendError> {
    if Instant::now() > exchange.deadline {
        return Err(faults::no_answer().with_detail("too many slow replies in a row").into());
    }
    let Some(account) = find_account(exchange) else { return send_without_credentials(exchange, request).await };
    exchange.state.accounts[account].budget.begin_request(request.path);
    loop {
        let credential = credential(exchange, account).await?;
        let reply = exchange.transport.send(request, &credential).await?;
        let (policy, held) = (exchange.resources.retry(), &mut exchange.state.accounts[account]);
        let is_basic = matches!(credential, Credential::Basic(_));
        // A bare 403 is how some web servers say that a Basic password is wrong.
        let may_be_wrong = is_basic && !held.budget.was_ever_accepted() && reply.problem.ids.is_empty();
        if reply.status != StatusCode::UNAUTHORIZED && !(reply.status == StatusCode::FORBIDDEN && may_be_wrong) {
            if reply.status.is_success() {
                held.budget.accepted();
                if is_basic || exchange.has_logged_in {
                    held.budget.password_worked_for(request.path);
                }
            }
            return Ok(reply);
        }
        if is_basic || exchange.has_logged_in {
            held.basic_until = None;
            return Err(held.budget.rejected(reply.fault(), exchange.patience).into());
        }
        // The 401 may have been a stray one, so the old session is closed, but only if it can be replaced.
        held.budget.may_try(&policy, exchange.patience)?;
        close_session(exchange, account).await?;
    }
}

async fn send_without_credentials(exchange: &mut Exchange, request: &HttpRequest<'_>) -> Result<Reply, SendError> {
    let reply = exchange.transport.send(request, &Credential::None).await?;
    if reply.status == StatusCode::UNAUTHORIZED {
        let remedy = "Set username and password_file for this host";
        return Err(reply.explain(Reason::BmcAuthFailed, "needs credentials", remedy).into());
    }
    Ok(reply)
}

/// The index of this exchange's account, or `None` if it has no credentials.
fn find_account(exchange: &mut Exchange) -> Option<usize> {
    let (username, password) =
        (exchange.transport.access.username.as_ref()?, exchange.transport.access.password.as_ref()?.current());
    let accounts = &mut exchange.state.accounts;
    Some(accounts.iter().position(|account| account.is(username, &password)).unwrap_or_else(|| {
        accounts.reserve_exact(1);
        accounts.push(Account::new(username.clone(), password));
        accounts.len() - 1
    }))
}

async fn credential(exchange: &mut Exchange, account: usize) -> Result<Credential, Fault> {
    let (auth, held) = (exchange.transport.access.auth, &mut exchange.state.accounts[account]);
    if let Some(token) = held.token(auth) {
        return Ok(token);
    }
    held.budget.may_try(&exchange.resources.retry(), exchange.patience)?;
    let has_fallen_back = held.basic_until.is_some_and(|until| Instant::now() < until);
    if auth == Auth::Session || (auth == Auth::Auto && !has_fallen_back) {
        log_in(exchange, account).await?;
    }
    let held = &exchange.state.accounts[account];
    Ok(held.token(auth).unwrap_or_else(|| held.basic()))
}

/// Succeeds with a session, or without one where Basic is to be used instead.
async fn log_in(exchange: &mut Exchange, account: usize) -> Result<(), Fault> {
    let root = exchange.public_root().await?.unwrap_or_default();
    let reply = post_login(exchange, account, &root).await?;
    exchange.has_logged_in = true;
    let (policy, held) = (exchange.resources.retry(), &mut exchange.state.accounts[account]);
    if let Some(token) = reply.header("X-Auth-Token").filter(|_| reply.status.is_success()) {
        let body: Link = reply.document().unwrap_or_default();
        let path = reply.header("Location").or(body.id.get()).and_then(|location| exchange.transport.path_in(location));
        held.session = Some(Session { token: token.into(), path, access: exchange.transport.access.clone() });
        return Ok(());
    }

    let may_use_basic = exchange.transport.access.auth == Auth::Auto;
    let basic_until = Some(Instant::now() + policy.lockout_window);
    // If Basic was just rejected, it may be switched off, and the last try is better spent on a session.
    let may_stand_in = may_use_basic && !held.budget.was_rejected_lately(&policy);
    match Refusal::of(&reply) {
        Refusal::Rejected if may_stand_in && !root.mentions_sessions() && only_asks_for_basic(&reply) => {
            held.basic_until = basic_until;
            held.budget.has_uncounted_login = true;
        }
        Refusal::Rejected => return Err(held.budget.rejected(reply.rejection(), exchange.patience)),
        Refusal::Unexplained => {
            held.basic_until = basic_until;
            return Err(held.budget.rejected(reply.rejection(), exchange.patience));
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
async fn post_login(exchange: &mut Exchange, account: usize, root: &ServiceRoot) -> Result<Reply, Fault> {
    let advertised = root.sessions().and_then(|link| exchange.transport.path_in(link));
    let held = &exchange.state.accounts[account];
    let body = json!({"UserName": held.username, "Password": held.password.expose_secret()});
    if let Some(path) = advertised.filter(|path| path.trim_end_matches('/') != STANDARD_SESSIONS) {
        let reply = exchange.transport.send(&HttpRequest::post(&path, &body, None), &Credential::None).await?;
        if reply.status.is_success() || Refusal::of(&reply) != Refusal::NoSessions {
            return Ok(reply);
        }
    }
    Ok(exchange.transport.send(&HttpRequest::post(STANDARD_SESSIONS, &body, None), &Credential::None).await?)
}

/// If the BMC cannot be reached or is busy, the session is kept, to be closed later.
async fn close_session(exchange: &mut Exchange, account: usize) -> Result<(), Fault> {
    let Some(session) = exchange.state.accounts[account].session.clone() else { return Ok(()) };
    exchange.bmc.stop_listening();
    if let Some(path) = &session.path {
        // With its own token: after an expiry, the path may be someone else's session.
        let reply = exchange.transport.send(&HttpRequest::delete(path), &Credential::Token(session.token)).await?;
        if reply.is_busy() {
            return Err(reply.fault());
        }
    }
    exchange.state.accounts[account].session = None;
    Ok(())
}

pub async fn close_all_sessions(exchange: &mut Exchange) -> Result<(), Fault> {
    for account in 0..exchange.state.accounts.len() {
        close_session(exchange, account).await?;
    }
    exchange.transport.connection = None;
    Ok(())
}

/// Closes the sessions that no host needs any more, and forgets passwords that have been replaced.
pub async fn tidy_accounts(exchange: &mut Exchange) -> Result<(), Fault> {
    for account in (0..exchange.state.accounts.len()).rev() {
        let (needs_session, is_needed) = needs_for(exchange, &exchange.state.accounts[account]);
        if !needs_session {
            close_session(exchange, account).await?;
        }
        if !is_needed {
            exchange.state.accounts.remove(account);
        }
    }
    Ok(())
}

/// Whether the account's session is needed, and whether the account itself is.
fn needs_for(exchange: &Exchange, account: &Account) -> (bool, bool) {
    let entries = exchange.bmc.entries.lock();
    let users = || entries.iter().map(|entry| &entry.access).filter(|access| account.is_used_by(access));
    let has_new_password = || entries.iter().any(|entry| entry.access.username.as_ref() == Some(&account.username));
    // Rejections outlive their host, so that taking it off the list and back on does not renew them.
    let is_remembered = || account.budget.was_rejected_lately(&exchange.resources.retry()) && !has_new_password();
    (users().any(|access| access.auth != Auth::Basic), users().next().is_some() || is_remembered())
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
