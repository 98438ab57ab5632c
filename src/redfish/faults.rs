//! Failures below HTTP, classified and put into words for tenants.

use std::{
    error::Error,
    io::{self, ErrorKind},
};

use rustix::io::Errno;
use rustls::{AlertDescription, CertificateError};

use crate::{
    fault::{Fault, Reason},
    text::{cause_chain, causes},
};

const CHECK: &str = "`hostleased check`";

pub fn transient(message: impl Into<String>) -> Fault {
    Fault::new(Reason::BmcUnreachable, message)
}

pub fn unsupported(message: impl Into<String>) -> Fault {
    Fault::new(Reason::BmcUnsupported, message)
}

/// One message for refusals, resets and silence, because a rebooting BMC goes through them all.
pub fn no_answer() -> Fault {
    transient("The BMC does not answer. If that lasts, check its power, its network and its address in the host list.")
}

pub fn unreadable() -> Fault {
    transient("The BMC's reply is not the Redfish document that was asked for. If that lasts, restart the BMC.")
}

pub fn out_of_descriptors() -> Fault {
    transient("hostleased has too few file descriptors to reach the BMC. Raise LimitNOFILE for its service.")
}

pub fn from_transport(error: &(dyn Error + 'static)) -> Fault {
    let is_out_of_descriptors = |cause: &(dyn Error + 'static)| {
        matches!(cause.downcast_ref().and_then(Errno::from_io_error), Some(Errno::MFILE | Errno::NFILE))
    };
    let fault = match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(tls) => from_tls(tls),
        None if causes(error).any(is_out_of_descriptors) => out_of_descriptors(),
        None => no_answer(),
    };
    fault.with_detail(cause_chain(error))
}

/// Not every server sends an alert first. A BMC that is restarting does the same, so this is no lasting fault.
pub fn from_handshake(error: &io::Error) -> Fault {
    if !matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) {
        return from_transport(error);
    }
    let message = "The BMC hangs up during the TLS handshake. If that lasts, it may have no TLS version or cipher in \
                   common with hostleased: update its firmware or its TLS settings.";
    transient(message).with_detail(cause_chain(error))
}

fn from_tls(error: &rustls::Error) -> Fault {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use rustls::{Error::*, InvalidMessage::InvalidContentType};
    match error {
        InvalidCertificate(error) => Fault::new(Reason::BmcUntrusted, distrust(error)),
        PeerIncompatible(_) | AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) => unsupported(
            "The BMC has no TLS version or cipher in common with hostleased, which needs TLS 1.2 or later with ECDHE \
             and AES-GCM or ChaCha20. Update its firmware or its TLS settings, or put a proxy in front of it.",
        ),
        InvalidMessage(InvalidContentType) => {
            transient("The BMC does not speak TLS on that port. Check the scheme and the port in the host list.")
        }
        _ => no_answer(),
    }
}

fn distrust(error: &CertificateError) -> String {
    use CertificateError::*;
    let what = match error {
        ApplicationVerificationFailure => "does not have the pinned fingerprint",
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => "is out of date",
        NotValidForName | NotValidForNameContext { .. } => "is for another name",
        BadSignature => {
            return "The BMC's TLS signature does not verify. Its key may be shorter than 2048 bits, or someone else \
                    may be answering. Give the BMC a new certificate."
                .into();
        }
        _ => "is not from a trusted authority",
    };
    format!("The BMC's certificate {what}. Set ca_file, or verify and pin the fingerprint that {CHECK} prints.")
}
