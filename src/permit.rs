//! Holds an action back until its last moment, and tells afterwards whether it left.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use futures::stream;
use reqwest::Body;

use crate::fault::Permit;

/// How far the body of a request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyState {
    /// The request ended before its body was asked for.
    NotSent,
    /// Its permit had run out.
    Withheld,
    Sent,
}

/// Settled once, by the body or by [`Self::close`], whichever comes first.
pub struct BodyGate(Arc<OnceLock<BodyState>>);

impl BodyGate {
    /// A body that has not left by now never will, even if its connection has yet to notice that we gave up.
    pub fn close(self) -> BodyState {
        *self.0.get_or_init(|| BodyState::NotSent)
    }
}

/// A body that asks its permit when first polled: once the connection is up, before any of the request is written.
/// It is a stream, so the caller sets `Content-Length`.
pub fn guarded_body(body: Bytes, permit: Option<Permit>) -> (Body, BodyGate) {
    let state = Arc::new(OnceLock::new());
    let gate = BodyGate(state.clone());
    let decide = move || if permit.is_none_or(|permit| permit()) { BodyState::Sent } else { BodyState::Withheld };
    let once = stream::once(async move {
        let may_go = *state.get_or_init(decide) == BodyState::Sent;
        may_go.then_some(body).ok_or_else(|| io::Error::other("the request was withdrawn"))
    });
    (Body::wrap_stream(once), gate)
}
