//! Asking for a session, and falling back to Basic where none can be had.

use secrecy::ExposeSecret;
use serde_json::json;
use tokio::time::Instant;

use super::{
    account::{Fallback, Session},
    exchange::Exchange,
    reply::Reply,
    schema::{Cause, Link, ServiceRoot},
    transport::{Credential, HttpRequest, SendError},
};
use crate::{
    bmc::Patience,
    config::Auth,
    fault::{Fault, Reason},
    permit::BodyState,
};

const STANDARD_SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

/// Succeeds with a session, or without one where Basic is to be used instead.
pub async fn log_in(exchange: &mut Exchange, account: usize) -> Result<(), Fault> {
    let root = exchange.public_root().await?.unwrap_or_default();
    if exchange.state.accounts[account].has_had_session {
        // A BMC that has ended our session may have a new certificate too, which a resumed handshake would not show.
        exchange.bmc.forget_tls_session();
    }
    let outcome = post_login(exchange, account, &root).await;
    let (policy, held) = (exchange.resources.retry(), &mut exchange.state.accounts[account]);
    let may_use_basic = exchange.transport.access.auth == Auth::Auto;
    // If Basic was just rejected, it may be switched off, and the last try is better spent on a session.
    let may_stand_in = may_use_basic && !held.budget.was_rejected_lately(&policy);
    // Where a session has been granted before, a failure is the BMC's passing trouble, not the way that it is.
    let may_be_useless = may_stand_in && !held.has_had_session;
    let reply = outcome.inspect_err(|error| {
        if may_be_useless && error.body == BodyState::Sent {
            held.fallback = Fallback::OnTrial;
        }
    })?;
    exchange.has_logged_in = true;
    if let Some(token) = reply.header("X-Auth-Token").filter(|_| reply.status.is_success()) {
        let body: Link = reply.document().unwrap_or_default();
        let path = reply.header("Location").or(body.id.get()).and_then(|location| exchange.transport.path_in(location));
        let (access, opened_at) = (exchange.transport.access.clone(), Instant::now());
        held.session = Some(Session { token: token.into(), path, access, forbidden: Vec::new(), opened_at });
        (held.has_had_session, held.fallback) = (true, Fallback::Off);
        return Ok(());
    }

    let for_now = Fallback::Until(Instant::now() + policy.lockout_window);
    match Refusal::of(&reply) {
        Refusal::Unauthorized if may_be_useless && only_asks_for_basic(&reply, &root) => {
            held.fallback = Fallback::OnTrial;
            held.budget.has_uncounted_login = true;
        }
        Refusal::Unauthorized | Refusal::Unexplained if may_use_basic && !held.has_had_session => {
            held.fallback = Fallback::OnTrial;
            let mut fault = reply.rejection();
            if exchange.patience == Patience::OneTry {
                fault.message += " If they are right, the BMC may take only Basic: set auth to basic.";
            }
            return Err(held.budget.rejected(fault, exchange.patience));
        }
        Refusal::Unexplained => {
            held.fallback = for_now;
            return Err(held.budget.rejected(reply.rejection(), exchange.patience));
        }
        Refusal::Rejected | Refusal::Unauthorized => {
            return Err(held.budget.rejected(reply.rejection(), exchange.patience));
        }
        Refusal::NoSessions if !may_use_basic => {
            return Err(reply.explain(Reason::BmcUnsupported, "offers no sessions", "Set auth to auto or basic"));
        }
        // It may have opened a session that cannot be closed.
        Refusal::NoSessions if reply.status.is_success() && !held.has_had_session => held.fallback = Fallback::OnTrial,
        Refusal::Full if !may_stand_in => {
            let remedy = "Close other sessions on the BMC, or wait for them to expire";
            return Err(reply.explain(Reason::BmcUnreachable, "has no free session", remedy));
        }
        Refusal::Failed if !may_stand_in || reply.retry_after().is_some() => {
            if may_be_useless {
                held.fallback = Fallback::OnTrial;
            }
            return Err(reply.fault());
        }
        Refusal::NoSessions | Refusal::Full | Refusal::Failed => held.fallback = for_now,
    }
    Ok(())
}

/// Tries the advertised path, then the standard one.
async fn post_login(exchange: &mut Exchange, account: usize, root: &ServiceRoot) -> Result<Reply, SendError> {
    let advertised = root.sessions().and_then(|link| exchange.transport.path_in(link));
    let held = &exchange.state.accounts[account];
    let body = json!({"UserName": held.username, "Password": held.password().expose_secret()});
    if let Some(path) = advertised.filter(|path| path.trim_end_matches('/') != STANDARD_SESSIONS) {
        let reply = exchange.transport.send(&HttpRequest::post(&path, &body, None), &Credential::None).await?;
        if reply.status.is_success() || Refusal::of(&reply) != Refusal::NoSessions {
            return Ok(reply);
        }
    }
    exchange.transport.send(&HttpRequest::post(STANDARD_SESSIONS, &body, None), &Credential::None).await
}

/// Why a login gave no session.
#[derive(PartialEq, Eq)]
enum Refusal {
    /// The BMC says that the password is wrong.
    Rejected,
    /// A 401 that does not say why. It counts as a wrong password, but Basic may yet work.
    Unauthorized,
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
            _ if problem.is(Cause::BadCredentials) || problem.is(Cause::PasswordChangeRequired) => Self::Rejected,
            401 => Self::Unauthorized,
            _ if reply.is_busy() => Self::Failed,
            400 | 403 => Self::Unexplained,
            501 => Self::NoSessions,
            500.. => Self::Failed,
            _ => Self::NoSessions,
        }
    }
}

/// A web server that guards every path with Basic turns a login away before anyone has looked at its password.
fn only_asks_for_basic(reply: &Reply, root: &ServiceRoot) -> bool {
    let is_basic = |challenge: &str| challenge.to_ascii_lowercase().starts_with("basic");
    // Firmware that does have sessions sends the same challenge for a wrong password, but with a message of its own.
    let says_nothing_else =
        !root.mentions_sessions() || reply.problem.ids.is_empty() || reply.problem.is(Cause::NoSession);
    reply.header("WWW-Authenticate").is_some_and(is_basic) && says_nothing_else
}
