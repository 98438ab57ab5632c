//! What one BMC has given us to shorten the next TLS handshake with.

use parking_lot::Mutex;
use rustls::{
    NamedGroup,
    client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue},
    pki_types::ServerName,
};

/// Only the latest ticket. rustls's own store would keep eight for each BMC, each with a copy of the certificates.
#[derive(Debug, Default)]
pub struct TicketStore {
    ticket: Mutex<Option<Ticket>>,
    group: Mutex<Option<NamedGroup>>,
}

#[derive(Debug)]
enum Ticket {
    Tls12(Box<Tls12ClientSessionValue>),
    Tls13(Box<Tls13ClientSessionValue>),
}

impl TicketStore {
    pub fn clear(&self) {
        self.ticket.lock().take();
    }

    pub fn has_ticket(&self) -> bool {
        self.ticket.lock().is_some()
    }
}

impl ClientSessionStore for TicketStore {
    fn set_kx_hint(&self, _: ServerName<'static>, group: NamedGroup) {
        *self.group.lock() = Some(group);
    }

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        *self.group.lock()
    }

    fn set_tls12_session(&self, _: ServerName<'static>, session: Tls12ClientSessionValue) {
        *self.ticket.lock() = Some(Ticket::Tls12(session.into()));
    }

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        if let Some(Ticket::Tls12(session)) = &*self.ticket.lock() { Some((**session).clone()) } else { None }
    }

    fn remove_tls12_session(&self, _: &ServerName<'static>) {
        self.ticket.lock().take_if(|ticket| matches!(ticket, Ticket::Tls12(_)));
    }

    fn insert_tls13_ticket(&self, _: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        *self.ticket.lock() = Some(Ticket::Tls13(ticket.into()));
    }

    fn take_tls13_ticket(&self, _: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let taken = self.ticket.lock().take_if(|ticket| matches!(ticket, Ticket::Tls13(_)));
        if let Some(Ticket::Tls13(ticket)) = taken { Some(*ticket) } else { None }
    }
}
