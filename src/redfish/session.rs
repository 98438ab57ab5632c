//! Sending requests with whatever credential the BMC takes, and closing sessions.

use std::mem;

use http::StatusCode;
use tokio::time::Instant;

use super::{
    account::{Account, Fallback},
    exchange::Exchange,
    faults,
    login::log_in,
    reply::Reply,
    schema::Cause,
    transport::{Credential, HttpRequest, SendError},
};
use crate::{
    bmc::Patience,
    config::Auth,
    fault::{Fault, Reason},
};

pub async fn get(exchange: &mut Exchange, path: &str) -> Result<Reply, Fault> {
    Ok(send(exchange, &HttpRequest::get(path)).await?)
}

/// For a resource that may be refused for reasons of its own, such as a licence. That neither ends an open session nor
/// counts as a rejection, so the reply can be a 401.
pub async fn get_in_session(exchange: &mut Exchange, path: &str) -> Result<Reply, Fault> {
    let auth = exchange.transport.access.auth;
    match find_account(exchange).and_then(|account| exchange.state.accounts[account].token(auth)) {
        Some(token) => Ok(exchange.transport.send(&HttpRequest::get(path), &token).await?),
        None => get(exchange, path).await,
    }
}

/// Logs in as needed. The reply is never a 401: an expired session is renewed, and a rejection is a failure.
pub async fn send(exchange: &mut Exchange, request: &HttpRequest<'_>) -> Result<Reply, SendError> {
    if Instant::now() > exchange.deadline {
        return Err(faults::no_answer().with_detail("too many slow replies in a row").into());
    }
    let Some(account) = find_account(exchange) else { return send_without_credentials(exchange, request).await };
    let fallback = exchange.state.accounts[account].fallback;
    let (outcome, has_switched) = send_or_switch(exchange, account, request).await;
    let (policy, held) = (exchange.resources.retry(), &mut exchange.state.accounts[account]);
    if !has_switched || held.budget.may_try(&policy, Patience::TwoTries).is_err() {
        return outcome;
    }
    // The other password gets the same way in, and the last try.
    (held.fallback, exchange.has_logged_in) = (fallback, false);
    let patience = mem::replace(&mut exchange.patience, Patience::TwoTries);
    let (outcome, _) = send_or_switch(exchange, account, request).await;
    exchange.patience = patience;
    if outcome.is_ok() && exchange.state.accounts[account].uses_previous_password() {
        tracing::info!(bmc = &*exchange.bmc.origin, "the BMC still has the previous password");
    }
    outcome
}

/// Also returns whether the password was rejected, and the account has turned to its other one.
async fn send_or_switch(
    exchange: &mut Exchange,
    account: usize,
    request: &HttpRequest<'_>,
) -> (Result<Reply, SendError>, bool) {
    let rejections = exchange.state.accounts[account].budget.rejections_in_a_row();
    let outcome = send_as(exchange, account, request).await;
    let held = &mut exchange.state.accounts[account];
    // A login that gave a session has shown that the password is right.
    let is_rejected = outcome.is_err() && held.session.is_none() && held.budget.rejections_in_a_row() > rejections;
    (outcome, is_rejected && held.switch_password(&exchange.transport.access))
}

async fn send_as(exchange: &mut Exchange, account: usize, request: &HttpRequest<'_>) -> Result<Reply, SendError> {
    exchange.state.accounts[account].budget.begin_request(request.path);
    loop {
        let credential = credential(exchange, account).await?;
        let outcome = exchange.transport.send(request, &credential).await;
        if matches!(credential, Credential::Basic(_)) {
            return Ok(judge_basic(exchange, account, request, outcome?)?);
        }
        if let Some(reply) = read_by_basic_instead(exchange, account, request, outcome.as_ref().ok()).await {
            return Ok(judge_basic(exchange, account, request, reply)?);
        }
        let reply = outcome?;
        let (policy, held) = (exchange.resources.retry(), &mut exchange.state.accounts[account]);
        if reply.status.is_success() {
            held.budget.accepted();
            if exchange.has_logged_in {
                held.budget.password_worked_for(request.path);
            }
        }
        if !reply.is_unauthenticated() && reply.status != StatusCode::FORBIDDEN {
            return Ok(reply);
        }
        if exchange.has_logged_in {
            return new_session_refused(exchange, account, request, reply).await;
        }
        // Some firmware ends a session with a 403 like any other. Only a new login can tell the two apart.
        let is_known_refusal = held.session.as_ref().is_some_and(|session| {
            session.forbidden.iter().any(|path| path == request.path)
                && session.opened_at.elapsed() < policy.lockout_window
        });
        let may_log_in = held.budget.may_try(&policy, exchange.patience);
        if !reply.is_unauthenticated()
            && (is_known_refusal || may_log_in.is_err() || reply.problem.is(Cause::PasswordChangeRequired))
        {
            return Ok(reply);
        }
        // The refusal may have been a stray one, so the old session is closed, but only if it can be replaced.
        may_log_in?;
        close_session(exchange, account).await?;
    }
}

fn judge_basic(exchange: &mut Exchange, account: usize, request: &HttpRequest, reply: Reply) -> Result<Reply, Fault> {
    let held = &mut exchange.state.accounts[account];
    // A bare 403 is how some web servers say that a Basic password is wrong.
    let is_bare_403 = reply.status == StatusCode::FORBIDDEN && reply.problem.ids.is_empty();
    if reply.is_unauthenticated() || (is_bare_403 && !held.budget.was_ever_accepted()) {
        held.fallback.basic_rejected();
        return Err(held.budget.rejected(reply.fault(), exchange.patience));
    }
    if reply.status.is_success() {
        held.budget.accepted();
        held.budget.password_worked_for(request.path);
        held.fallback.basic_accepted();
    }
    Ok(reply)
}

/// The login has just shown that the password is right, so either the request is forbidden or sessions are useless.
/// One try by Basic tells which.
async fn new_session_refused(
    exchange: &mut Exchange,
    account: usize,
    request: &HttpRequest<'_>,
    refusal: Reply,
) -> Result<Reply, SendError> {
    let (policy, held) = (exchange.resources.retry(), &mut exchange.state.accounts[account]);
    if let Some(session) = &mut held.session {
        session.forbidden.push(request.path.into());
    }
    let may_use_basic = exchange.transport.access.auth == Auth::Auto && !held.budget.was_rejected_lately(&policy);
    let mut is_rejected = refusal.is_unauthenticated();
    if may_use_basic && !refusal.problem.is(Cause::PasswordChangeRequired) {
        let basic = held.basic();
        let reply = exchange.transport.send(request, &basic).await?;
        if reply.status.is_success() {
            give_up_sessions(exchange, account).await;
            return Ok(judge_basic(exchange, account, request, reply)?);
        }
        if !reply.is_unauthenticated() && reply.status != StatusCode::FORBIDDEN {
            return Ok(judge_basic(exchange, account, request, reply)?);
        }
        is_rejected |= reply.is_unauthenticated();
    }
    if is_rejected {
        let fault = held.budget.rejected(refusal.fault(), exchange.patience);
        if refusal.is_unauthenticated() {
            return Err(fault.into());
        }
    }
    Ok(refusal)
}

/// Until a token has fetched a document, an error, a login page or a redirect loop may mean that tokens are useless.
/// Gives the document if Basic gets it. A reset is never tried this way: one that failed may have been carried out.
async fn read_by_basic_instead(
    exchange: &mut Exchange,
    account: usize,
    request: &HttpRequest<'_>,
    by_token: Option<&Reply>,
) -> Option<Reply> {
    let (policy, held) = (exchange.resources.retry(), &mut exchange.state.accounts[account]);
    held.has_read_by_session = held.has_read_by_session || by_token.is_some_and(Reply::is_document);
    let has_other_cause = by_token.map_or(exchange.transport.timed_out, |reply| {
        let is_refused = reply.is_unauthenticated() || reply.status == StatusCode::FORBIDDEN;
        is_refused || reply.is_busy() || (reply.is_missing() && reply.path == request.path)
    });
    let may_use_basic = exchange.transport.access.auth == Auth::Auto && !held.budget.was_rejected_lately(&policy);
    if held.has_read_by_session || has_other_cause || !may_use_basic || !request.is_read() {
        return None;
    }
    let reply = exchange.transport.send(request, &held.basic()).await.ok()?;
    if reply.is_unauthenticated() {
        held.budget.rejected(reply.fault(), exchange.patience);
    }
    if !reply.is_document() {
        return None;
    }
    give_up_sessions(exchange, account).await;
    Some(reply)
}

/// For when Basic has just done what the session could not.
async fn give_up_sessions(exchange: &mut Exchange, account: usize) {
    let held = &mut exchange.state.accounts[account];
    held.fallback = Fallback::OnTrial;
    exchange.bmc.stop_listening();
    // Its token may be of no use for a logout either. But the path of an older session may be someone else's by now.
    let Some(session) = held.session.take() else { return };
    let credential = if exchange.has_logged_in { held.basic() } else { Credential::Token(session.token) };
    if let Some(path) = session.path {
        exchange.transport.send(&HttpRequest::delete(&path), &credential).await.ok();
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
    let account = accounts.iter().position(|account| account.is(username, &password)).unwrap_or_else(|| {
        accounts.reserve_exact(1);
        accounts.push(Account::new(username.clone(), password));
        accounts.len() - 1
    });
    accounts[account].drop_stale_password(&exchange.transport.access);
    Some(account)
}

async fn credential(exchange: &mut Exchange, account: usize) -> Result<Credential, Fault> {
    let (auth, held) = (exchange.transport.access.auth, &mut exchange.state.accounts[account]);
    if let Some(token) = held.token(auth) {
        return Ok(token);
    }
    held.budget.may_try(&exchange.resources.retry(), exchange.patience)?;
    if auth == Auth::Session || (auth == Auth::Auto && !held.fallback.is_active()) {
        log_in(exchange, account).await?;
    }
    let held = &exchange.state.accounts[account];
    Ok(held.token(auth).unwrap_or_else(|| held.basic()))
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
