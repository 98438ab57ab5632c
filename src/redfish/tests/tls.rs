use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{
    super::{state::BUSY_TIME, tls::RESUMPTION_TIME},
    *,
};

async fn rig(certificate: &Certificate, trust: Trust) -> Rig {
    Rig::with(Options { tls: Some(certificate.clone()), ..Options::default() })
        .await
        .accessed(|access| access.trust = trust)
}

fn ca_file(pem: &str) -> Trust {
    Trust::Roots([CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()].into())
}

/// Those that BMCs ship with, in TLS 1.3 and 1.2.
fn in_both_versions(change: impl Fn(Certificate) -> Certificate) -> Vec<Certificate> {
    let shipped = [Certificate::self_signed(), Certificate::factory(), Certificate::version_1()];
    shipped.map(|made| change(made.unwrap())).into_iter().flat_map(|it| [it.with_tls_1_2_only().unwrap(), it]).collect()
}

async fn assert_untrusted(rig: Rig, says: &str) {
    let inspection = rig.client.inspect(&rig.host).await;
    assert_fault(&inspection.reading.unwrap_err(), Reason::BmcUntrusted, says);
    assert_eq!((inspection.fingerprint, rig.bmc.counts().requests), (rig.bmc.fingerprint(), 0));
}

#[tokio::test]
async fn a_ca_file_vouches_for_its_own_certificates_under_their_own_names() {
    let ((issued, authority), (_, other_authority)) = (Certificate::issued().unwrap(), Certificate::issued().unwrap());
    rig(&issued, ca_file(&authority)).await.cycle().await;
    assert_untrusted(rig(&issued, ca_file(&other_authority)).await, "not from a trusted authority").await;

    let bmc = sim::Rack::start().await.unwrap().add(Options { tls: Some(issued), ..Options::default() });
    let at_another_address = Rig { host: host_of(&bmc, "h1", ""), client: Client::new(RETRY), bmc };
    assert_untrusted(at_another_address.accessed(|access| access.trust = ca_file(&authority)), "another name").await;
}

#[tokio::test]
async fn a_factory_certificate_is_not_trusted_by_default() {
    for certificate in in_both_versions(|it| it) {
        assert_untrusted(rig(&certificate, Trust::SystemRoots).await, "pin the fingerprint").await;
    }
}

#[tokio::test]
async fn any_certificate_can_be_pinned_or_put_in_a_ca_file_or_ignored() {
    for certificate in in_both_versions(|it| it) {
        let itself = Trust::Roots([certificate.der().to_vec().into()].into());
        for trust in [pinned(&certificate), itself, Trust::Insecure] {
            rig(&certificate, trust).await.cycle().await;
        }
    }
}

#[tokio::test]
async fn a_pin_needs_the_same_certificate_and_its_key() {
    for certificate in in_both_versions(|it| it.with_wrong_key().unwrap()) {
        assert_untrusted(rig(&certificate, pinned(&certificate)).await, "signature does not verify").await;
        let another = pinned(&Certificate::factory().unwrap());
        assert_untrusted(rig(&certificate, another).await, "pinned fingerprint").await;
    }
}

#[tokio::test]
async fn a_changed_pin_applies_to_the_open_connection() {
    let certificate = Certificate::factory().unwrap();
    let rig = rig(&certificate, Trust::Insecure).await;
    rig.power().await;
    let rig = rig.accessed(|access| access.trust = Trust::Pinned([0; 32]));
    assert_fault(&rig.fault().await, Reason::BmcUntrusted, "pinned fingerprint");
}

#[tokio::test]
async fn no_cipher_in_common_is_not_distrust_whether_or_not_the_bmc_says_so() {
    let rig = rig(&Certificate::self_signed().unwrap().with_no_usable_cipher().unwrap(), Trust::Insecure).await;
    assert_fault(&rig.fault().await, Reason::BmcUnsupported, "cipher in common");
    rig.bmc.set_down(true);
    assert_fault(&rig.fault().await, Reason::BmcUnreachable, "cipher in common");
}

#[tokio::test]
async fn plain_http_on_a_tls_address_is_named() {
    let mut rig = Rig::new().await;
    Arc::make_mut(&mut rig.host).address = rig.bmc.url().replace("http", "https").parse().unwrap();
    assert_fault(&rig.fault().await, Reason::BmcUnreachable, "does not speak TLS");
}

fn with_tickets() -> Vec<Certificate> {
    in_both_versions(|it| it).iter().map(|it| it.with_tickets().unwrap()).collect()
}

/// Reads over a new connection, and returns whether that resumed a session.
async fn resumes(rig: &Rig) -> bool {
    skip(BUSY_TIME * 2).await;
    until("the kept connection to close", || rig.bmc.counts().open_connections == 0).await;
    let before = rig.bmc.counts().resumed;
    rig.power().await;
    rig.bmc.counts().resumed > before
}

#[tokio::test]
async fn polls_resume_a_session_for_a_while_and_the_fingerprint_stays_known() {
    for certificate in with_tickets() {
        let rig = rig(&certificate, pinned(&certificate)).await;
        rig.power().await;
        assert!(resumes(&rig).await && resumes(&rig).await);
        assert_eq!(rig.client.inspect(&rig.host).await.fingerprint, rig.bmc.fingerprint());
        rig.power().await;
        skip(RESUMPTION_TIME).await;
        // The first is past its time, and the second follows a read that came too seldom to keep a session.
        assert_eq!([resumes(&rig).await, resumes(&rig).await, resumes(&rig).await], [false, false, true]);
    }
}

#[tokio::test]
async fn the_certificate_is_shown_again_after_a_reload_and_before_a_second_login() {
    for certificate in with_tickets() {
        let rig = rig(&certificate, pinned(&certificate)).await;
        rig.power().await;
        rig.client.reconfigure(&[(rig.host.id.clone(), rig.host.clone())].into(), RETRY).await;
        assert_eq!([resumes(&rig).await, resumes(&rig).await], [false, true]);

        let full_handshakes = || rig.bmc.counts().connections - rig.bmc.counts().resumed;
        let before = full_handshakes();
        rig.bmc.expire_sessions();
        rig.power().await;
        assert_eq!(full_handshakes(), before + 1);
    }
}

#[tokio::test]
async fn no_session_outlives_the_trust_that_it_was_made_under() {
    for certificate in with_tickets() {
        for earlier in [Trust::Insecure, pinned(&certificate)] {
            for later in [Trust::Pinned([0; 32]), Trust::SystemRoots] {
                let rig = rig(&certificate, earlier.clone()).await;
                rig.power().await;
                assert!(resumes(&rig).await);
                let (before, rig) = (rig.bmc.counts(), rig.accessed(|access| access.trust = later));
                let inspection = rig.client.inspect(&rig.host).await;
                assert_eq!(inspection.reading.unwrap_err().reason, Reason::BmcUntrusted);
                assert_eq!(
                    (inspection.fingerprint, rig.bmc.counts().requests),
                    (rig.bmc.fingerprint(), before.requests)
                );
            }
        }
    }
}

#[tokio::test]
async fn a_bmc_that_chokes_on_its_own_ticket_is_read_without_one() {
    let certificate = Certificate::factory().unwrap().with_tickets().unwrap();
    let rig = rig(&certificate, pinned(&certificate)).await;
    rig.bmc.set_quirks(&[Quirk::NeedsShortHello]);
    rig.power().await;
    let before = rig.bmc.counts().connections;
    assert!(!resumes(&rig).await && !resumes(&rig).await);
    assert_eq!(rig.bmc.counts().connections, before + 2);
}
