use std::{fs, sync::Arc};

use secrecy::ExposeSecret;

use super::{AAP, SECRET, Site, assert_refused};
use crate::config::{Config, Trust, load::load_from};

const TWO_HOSTS: &str = "hosts = [{id = 'a', address = 'a'}, {id = 'b', address = 'b', password_file = 'other'}]
[bmc]
password_file = 'secret'
";

fn token(config: &Config) -> String {
    config.aap.as_ref().unwrap().token.current().expose_secret().into()
}

fn password(config: &Config, host: &str) -> String {
    config.hosts[host].access.password.as_ref().unwrap().current().expose_secret().into()
}

#[test]
fn only_the_line_end_and_byte_order_mark_are_taken_off() {
    let site = Site::new();
    for contents in
        [&b" a b "[..], b" a b \n", b" a b \r\n", b"\xef\xbb\xbf a b \n", b"\xff\xfe \0a\0 \0b\0 \0\r\0\n\0"]
    {
        site.write("secret", contents);
        assert_eq!(token(&site.load(AAP).unwrap()), " a b ", "{contents:?}");
    }
}

#[test]
fn an_unusable_secret_is_refused_unseen() {
    let site = Site::new();
    assert_refused(site.load("bmc.password_file = '/nonexistent/bmc'"), &["bmc.password_file", "/nonexistent/bmc"]);
    assert_refused(site.load("bmc.password_file = 'hunter2'"), &["bmc.password_file", "cannot find"]);
    assert_refused(site.load("bmc.password_file = '.'"), &["not a regular file"]);
    for (contents, cause) in [("\n", "empty"), ("root\nhunter2\n", "several lines")] {
        site.write("secret", contents);
        assert_refused(site.load(AAP), &["aap.token_file", cause]);
    }
}

#[test]
fn a_rotation_is_taken_up_and_a_gap_in_it_is_not() {
    let site = Site::new();
    site.write("other", "first");
    let config = site.load(&format!("{TWO_HOSTS}{AAP}")).unwrap();
    assert!(!config.refresh_secrets() && !format!("{config:?}").contains(SECRET));

    site.write("secret", "");
    fs::remove_file(site.path("other")).unwrap();
    assert!(!config.refresh_secrets());
    assert_eq!([token(&config), password(&config, "b")], [SECRET, "first"]);

    site.write("secret", "new\n");
    site.write("other", "second");
    assert!(config.refresh_secrets());
    assert_eq!([token(&config), password(&config, "a"), password(&config, "b")], ["new", "new", "second"]);
}

#[test]
fn a_secret_held_from_before_a_reload_still_rotates() {
    let site = Site::new();
    let (before, after) = (site.load(AAP).unwrap(), site.load(AAP).unwrap());
    site.write("secret", "new");
    assert!(after.refresh_secrets());
    assert_eq!(token(&before), "new");
}

#[test]
fn a_systemd_credential_comes_before_the_file_beside_the_config() {
    let site = Site::new();
    site.write("credentials/other", "from systemd");
    site.write("other", "beside");
    let folder = site.path("credentials");
    let config = site.load_with("c.toml", TWO_HOSTS, &[("CREDENTIALS_DIRECTORY", folder.to_str().unwrap())]).unwrap();
    assert_eq!([password(&config, "a"), password(&config, "b")], [SECRET, "from systemd"]);
}

#[test]
fn the_store_can_be_found_without_reading_secrets() {
    let site = Site::new();
    let file = site.write("config.toml", format!("{TWO_HOSTS}{AAP}ca_file = 'missing.pem'"));
    let config = load_from(&file, &Default::default(), false).unwrap();
    assert_eq!((token(&config).as_str(), config.hosts.len()), ("", 2));
}

#[test]
fn a_hosts_trust_replaces_the_default() {
    let site = Site::new();
    let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert;
    site.write("ca.pem", certificate.pem().replace('\n', "\r\n"));
    site.write("ca.cer", certificate.der());
    let openssl = format!("sha256 Fingerprint={}", ["AB"; 32].join(":"));
    let rows = format!("id,address,ca_file,fingerprint,insecure\na,a,,,\nb,b,,,FALSE\nc,c,,{openssl},\n");
    site.write("hosts.csv", rows + "d,d,ca.pem,,\ne,e,ca.pem,,\nf,f,ca.cer,,");
    let config = site.load("hosts_file = 'hosts.csv'\nbmc.insecure = true").unwrap();

    let trusts: Vec<_> = config.hosts.values().map(|host| host.access.trust.clone()).collect();
    assert_eq!(trusts[..3], [Trust::Insecure, Trust::SystemRoots, Trust::Pinned([0xab; 32])]);
    let [Trust::Roots(d), Trust::Roots(e), Trust::Roots(f)] = &trusts[3..] else { panic!("{trusts:?}") };
    assert!(Arc::ptr_eq(d, e) && d == f && d[0] == *certificate.der());

    assert_refused(site.load("[bmc]\nca_file = 'ca.pem'\ninsecure = true"), &["bmc.insecure", "ca_file", "keep one"]);
    assert_refused(site.load("[bmc]\nca_file = 'secret'"), &["bmc.ca_file", "no usable certificate"]);
}

#[test]
fn the_previous_password_is_inherited_overridden_and_rotated() {
    let site = Site::new();
    site.write("hosts.csv", "id,address,auth,previous_password_file\na,a,,\nb,b,basic,\nc,c,,own");
    let write = |old: &str, own: &str| (site.write("old", old), site.write("own", own));
    write("old-1\r\n", "own-1");
    let config = site.load("hosts_file = 'hosts.csv'\nbmc.previous_password_file = 'old'").unwrap();
    let previous = || {
        ["a", "b", "c"]
            .map(|id| config.hosts[id].access.previous_password.as_ref().unwrap().current().expose_secret().to_owned())
    };
    assert_eq!(previous(), ["old-1", "old-1", "own-1"]);
    write("old-2", "own-2");
    assert!(config.refresh_secrets());
    assert_eq!(previous(), ["old-2", "old-2", "own-2"]);
}
