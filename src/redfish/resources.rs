//! What the calls to all BMCs share.

use parking_lot::Mutex;

use super::{sockets::Sockets, tls::Tls};
use crate::config::RetryPolicy;

pub struct Resources {
    pub sockets: Sockets,
    pub tls: Tls,
    pub retry: Mutex<RetryPolicy>,
}

impl Resources {
    pub fn retry(&self) -> RetryPolicy {
        *self.retry.lock()
    }
}
