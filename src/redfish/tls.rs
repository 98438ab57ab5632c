//! How a BMC's certificate is judged, and for how long that judgement stands.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use rustls::{
    CertificateError::{ApplicationVerificationFailure, BadSignature, UnknownIssuer},
    CipherSuite, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs::kx_group},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};
use tokio::{net::TcpStream, sync::OnceCell, time::Instant};
use tokio_rustls::{TlsConnector, client::TlsStream};
use x509_cert::{
    der::{Decode, Encode, EncodeValue},
    spki::SubjectPublicKeyInfoOwned,
};

use super::resumption::TicketStore;
use crate::config::Trust;

/// A resumed session shows no certificate. So this is how long one that has expired, say, can go unnoticed.
pub const RESUMPTION_TIME: Duration = Duration::from_hours(1);

/// What all connections share.
pub struct Tls {
    /// It trusts nobody. Each connection takes a copy, with its own verifier.
    base: ClientConfig,
    system_roots: OnceCell<Arc<Authorities>>,
    /// By the address of the file's contents, which the value keeps alive. Hashing a bundle would cost too much.
    ca_files: Mutex<HashMap<usize, Arc<Authorities>>>,
}

impl Tls {
    pub fn new() -> Self {
        // No post-quantum key share: it makes the first message longer than some embedded servers can take.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        let mut provider = CryptoProvider { kx_groups, ..crypto::aws_lc_rs::default_provider() };
        // Each poll is a handshake, and processors have instructions for SHA-256 but not for SHA-384.
        let preferred = CipherSuite::TLS13_AES_128_GCM_SHA256;
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != preferred);
        let base = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for each version")
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        Self { base, system_roots: OnceCell::new(), ca_files: Mutex::default() }
    }

    /// The peer in `known`, unless the trust has changed or its time is up. A new one starts without a session.
    pub async fn peer(&self, known: &Mutex<Option<Arc<Peer>>>, trust: &Trust) -> Arc<Peer> {
        let is_current = |peer: &Arc<Peer>| peer.since.elapsed() < RESUMPTION_TIME && peer.trust == *trust;
        if let Some(peer) = known.lock().clone().filter(is_current) {
            return peer;
        }
        let rule = match trust {
            Trust::SystemRoots => Rule::Authorities(self.system_roots.get_or_init(system_roots).await.clone()),
            Trust::Roots(file) => {
                let mut files = self.ca_files.lock();
                let parsed = files.entry(Arc::as_ptr(file).addr()).or_insert_with(|| Authorities::new(file.clone()));
                Rule::Authorities(parsed.clone())
            }
            Trust::Pinned(fingerprint) => Rule::Pinned(*fingerprint),
            Trust::Insecure => Rule::Anyone,
        };
        let algorithms = self.base.crypto_provider().signature_verification_algorithms;
        let verifier = Arc::new(Verifier { rule, shown: Mutex::default(), algorithms });
        let (trust, since, tickets, may_resume) = (trust.clone(), Instant::now(), Arc::default(), true.into());
        known.lock().insert(Arc::new(Peer { trust, since, verifier, tickets, may_resume })).clone()
    }

    pub async fn handshake(
        &self,
        peer: &Peer,
        name: ServerName<'static>,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let mut config = self.base.clone();
        config.dangerous().set_certificate_verifier(peer.verifier.clone());
        let (is_resuming, may_resume) = (peer.is_resumable(), peer.may_resume.load(Ordering::Relaxed));
        config.resumption = if may_resume { Resumption::store(peer.tickets.clone()) } else { Resumption::disabled() };
        // It stays so if the handshake fails or hangs, since a BMC may choke on its own ticket.
        peer.may_resume.fetch_and(!is_resuming, Ordering::Relaxed);
        let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
        peer.may_resume.fetch_or(is_resuming, Ordering::Relaxed);
        Ok(stream)
    }

    pub fn forget_ca_files(&self) {
        self.ca_files.lock().clear();
    }
}

/// One BMC under one trust. Its sessions come only from handshakes that this verifier has passed.
pub struct Peer {
    trust: Trust,
    since: Instant,
    verifier: Arc<Verifier>,
    tickets: Arc<TicketStore>,
    may_resume: AtomicBool,
}

impl Peer {
    /// The SHA-256 of the certificate that it last showed, trusted or not.
    pub fn fingerprint(&self) -> Option<[u8; 32]> {
        *self.verifier.shown.lock()
    }

    pub fn forget_session(&self) {
        self.tickets.clear();
    }

    pub fn is_resumable(&self) -> bool {
        self.may_resume.load(Ordering::Relaxed) && self.tickets.has_ticket()
    }
}

async fn system_roots() -> Arc<Authorities> {
    let loaded = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await.unwrap_or_default();
    for error in &loaded.errors {
        tracing::warn!(%error, "cannot load some of the system's root certificates");
    }
    Authorities::new(loaded.certs.into())
}

#[derive(Debug)]
struct Authorities {
    certificates: Arc<[CertificateDer<'static>]>,
    store: RootCertStore,
}

impl Authorities {
    fn new(certificates: Arc<[CertificateDer<'static>]>) -> Arc<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Arc::new(Self { certificates, store })
    }
}

#[derive(Debug)]
enum Rule {
    Authorities(Arc<Authorities>),
    Pinned([u8; 32]),
    Anyone,
}

#[derive(Debug)]
struct Verifier {
    rule: Rule,
    shown: Mutex<Option<[u8; 32]>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut fingerprint = [0; 32];
        fingerprint.copy_from_slice(digest(&SHA256, leaf).as_ref());
        *self.shown.lock() = Some(fingerprint);
        match &self.rule {
            Rule::Anyone => {}
            Rule::Pinned(pin) if *pin == fingerprint => {}
            Rule::Pinned(_) => return Err(ApplicationVerificationFailure.into()),
            // A CA file that holds the BMC's own certificate pins it. Chain building would refuse most factory ones.
            Rule::Authorities(trusted) if trusted.certificates.iter().any(|known| known == leaf) => {}
            Rule::Authorities(trusted) => {
                let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
                match verify_server_cert_signed_by_trust_anchor(&leaf, &trusted.store, intermediates, now, algorithms) {
                    // Another authority of the same name. `BadSignature` is kept for the handshake's own.
                    Err(Error::InvalidCertificate(BadSignature)) => return Err(UnknownIssuer.into()),
                    outcome => outcome?,
                }
                verify_server_name(&leaf, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if matches!(self.rule, Rule::Anyone) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms).or_else(|error| {
            let is_signed = self.is_signed_by(&public_key(leaf).ok_or(error)?, message, signed);
            is_signed.then(HandshakeSignatureValid::assertion).ok_or(BadSignature.into())
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if matches!(self.rule, Rule::Anyone) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms).or_else(|error| {
            let key = SubjectPublicKeyInfoDer::from(public_key(leaf).and_then(|key| key.to_der().ok()).ok_or(error)?);
            crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// rustls checks a signature against a bare key for TLS 1.3 only.
    fn is_signed_by(&self, key: &SubjectPublicKeyInfoOwned, message: &[u8], signed: &DigitallySignedStruct) -> bool {
        let mut key_type = Vec::new();
        let (Ok(()), Some(key)) = (key.algorithm.encode_value(&mut key_type), key.subject_public_key.as_bytes()) else {
            return false;
        };
        (self.algorithms.mapping.iter())
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .filter(|algorithm| algorithm.public_key_alg_id().as_ref() == key_type)
            .any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok())
    }
}

/// For certificates that rustls cannot parse, such as those of X.509 version 1.
fn public_key(leaf: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoOwned> {
    Some(x509_cert::Certificate::from_der(leaf).ok()?.tbs_certificate.subject_public_key_info)
}
