//! Server certificates, sound ones and those that BMCs ship with.

use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, SigningKey, date_time_ymd};
use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::{CryptoProvider, aws_lc_rs as provider},
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::{Decode, Encode, asn1::BitString};

/// A certificate with its key and the TLS settings that it is served with.
#[derive(Clone)]
pub struct Certificate {
    identity: Arc<CertifiedKey>,
    config: Arc<ServerConfig>,
}

impl Certificate {
    /// Self-signed, and valid for 127.0.0.1.
    pub fn self_signed() -> Result<Self> {
        let key = new_key()?;
        Self::new(for_loopback()?.self_signed(&key)?.into(), &key)
    }

    /// Valid for 127.0.0.1, with the PEM of the new authority that issued it.
    pub fn issued() -> Result<(Self, String)> {
        let (key, authority_key) = (new_key()?, new_key()?);
        let authority = nameless_authority();
        let pem = authority.self_signed(&authority_key)?.pem();
        let leaf = for_loopback()?.signed_by(&key, &Issuer::new(authority, authority_key))?;
        Ok((Self::new(leaf.into(), &key)?, pem))
    }

    /// Self-signed, expired, for no name, and flagged as an authority.
    pub fn factory() -> Result<Self> {
        let (key, mut params) = (new_key()?, nameless_authority());
        params.not_after = date_time_ymd(1979, 12, 31);
        Self::new(params.self_signed(&key)?.into(), &key)
    }

    /// Self-signed, in the X.509 version 1 format.
    pub fn version_1() -> Result<Self> {
        let key = new_key()?;
        let mut parsed = x509_cert::Certificate::from_der(for_loopback()?.self_signed(&key)?.der())?;
        parsed.tbs_certificate.version = x509_cert::Version::V1;
        parsed.tbs_certificate.extensions = None;
        parsed.signature = BitString::from_bytes(&key.sign(&parsed.tbs_certificate.to_der()?)?)?;
        Self::new(parsed.to_der()?.into(), &key)
    }

    /// The same certificate, served by someone who does not have its key.
    pub fn with_wrong_key(&self) -> Result<Self> {
        Self::new(self.der().to_vec().into(), &new_key()?)
    }

    pub fn with_tls_1_2_only(&self) -> Result<Self> {
        Self::serving(self.identity.clone(), &[provider::cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256])
    }

    /// Issues two tickets with each handshake, as OpenSSL does by default.
    pub fn with_tickets(&self) -> Result<Self> {
        let mut config = (*self.config).clone();
        (config.ticketer, config.send_tls13_tickets) = (provider::Ticketer::new()?, 2);
        Ok(Self { identity: self.identity.clone(), config: config.into() })
    }

    /// Every handshake fails for want of a cipher suite, since the only one on offer does not suit the key.
    pub fn with_no_usable_cipher(&self) -> Result<Self> {
        Self::serving(self.identity.clone(), &[provider::cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256])
    }

    pub fn der(&self) -> &[u8] {
        &self.identity.cert[0]
    }

    /// `sha256:…`, as the host list takes it.
    pub fn fingerprint(&self) -> String {
        format!("sha256:{}", hex::encode(digest(&SHA256, self.der())))
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.clone().into()
    }

    fn new(certificate: CertificateDer<'static>, key: &KeyPair) -> Result<Self> {
        let key = provider::sign::any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        Self::serving(Arc::new(CertifiedKey::new(vec![certificate], key)), provider::DEFAULT_CIPHER_SUITES)
    }

    fn serving(identity: Arc<CertifiedKey>, suites: &[SupportedCipherSuite]) -> Result<Self> {
        // As OpenSSL has them. With rustls's own order, each handshake would start over for another group.
        let kx_groups = vec![provider::kx_group::X25519, provider::kx_group::SECP256R1];
        let provider = CryptoProvider { cipher_suites: suites.into(), kx_groups, ..provider::default_provider() };
        let has_tls_1_3 = suites.iter().any(|suite| suite.tls13().is_some());
        let versions = if has_tls_1_3 { rustls::ALL_VERSIONS } else { &[&rustls::version::TLS12][..] };
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone())));
        config.send_tls13_tickets = 0;
        Ok(Self { identity, config: config.into() })
    }
}

fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn for_loopback() -> Result<CertificateParams> {
    Ok(CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?)
}

fn nameless_authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "simulated authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}
