use std::net::{Ipv4Addr, Ipv6Addr};

use proptest::{prelude::*, test_runner::RngSeed};

use super::SECRET;
use crate::config::Address;

#[test]
fn spellings_are_normalised() {
    for (written, normal) in [
        ("192.0.2.1", "https://192.0.2.1"),
        ("192.0.2.1:8443", "https://192.0.2.1:8443"),
        ("192.0.2.1/24", "https://192.0.2.1"),
        ("HTTPS://BMC.Example.com:443/", "https://bmc.example.com"),
        ("http://bmc_1:80/redfish/v1/", "http://bmc_1"),
        ("bmc/redfish/v1/Systems", "https://bmc"),
        ("2001:DB8:0::1", "https://[2001:db8::1]"),
        ("[2001:db8::1]:8443", "https://[2001:db8::1]:8443"),
        ("redfish://bmc/redfish/v1", "https://bmc"),
        ("redfish+http://bmc:8000/redfish/v1/Systems/1/", "http://bmc:8000/redfish/v1/Systems/1/"),
        ("redfish+https://bmc", "https://bmc"),
        ("redfish-virtualmedia+http://bmc", "http://bmc"),
        ("redfish-uefihttp://bmc", "https://bmc"),
        (
            "idrac-redfish://bmc/redfish/v1/Systems/System.Embedded.1",
            "https://bmc/redfish/v1/Systems/System.Embedded.1",
        ),
        ("idrac-virtualmedia://bmc", "https://bmc"),
        ("ilo5-redfish://bmc", "https://bmc"),
        ("ilo5-virtualmedia://bmc", "https://bmc"),
    ] {
        assert_eq!(written.parse::<Address>().map(|address| address.to_string()).as_deref(), Ok(normal));
    }
}

#[test]
fn what_could_reach_another_machine_or_is_not_redfish_is_refused() {
    for (written, cause) in [
        ("ipmi://192.0.2.1", "ipmi:// is not Redfish"),
        ("ilo5://bmc", "not Redfish"),
        ("irmc+https://bmc", "not Redfish"),
        ("redfish+ftp://bmc", "not Redfish"),
        ("192.0.2.010", "leading zeros"),
        ("192.0.2", "four decimal numbers"),
        ("12", "four decimal numbers"),
        ("0x7f.0.0.1", "four decimal numbers"),
        ("192.0.2.256", "invalid IPv4"),
        ("192.0.2.1/33", "path outside"),
        ("192,0,2,1", "not a host name"),
        ("-", "not a host name"),
        ("https:///bmc", "incomplete"),
        ("https:/bmc", "incomplete"),
        ("bmc:0", "port"),
        ("bmc:65536", "port"),
        ("bmc/login.html", "path outside"),
        ("bmc/redfish/v1/../../admin", "path outside"),
        ("bmc?password=hunter2", "must not hold"),
        ("https://root:hunter2@bmc", "password_file"),
        ("root:hunter2", "port"),
    ] {
        let problem = written.parse::<Address>().unwrap_err();
        assert!(problem.contains(cause) && !problem.contains(SECRET), "{written}: {problem}");
    }
}

fn address_like() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        4 => prop::sample::select(vec![
            "redfish+http://", "https://", "://", "/redfish/v1", "/Systems/1", "/", ".", "..", ":", "::", "[", "]",
            "192.0.2.1", "443", "0", "bmc", "%2e", "%", "é", "xn--",
        ]).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 0..7).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_refused_or_reads_back_the_same(text in address_like()) {
        if let Ok(address) = text.parse::<Address>() {
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }
    }

    #[test]
    fn an_ip_address_and_port_are_kept(v4 in any::<u32>(), v6 in any::<u128>(), port in 444..=u16::MAX) {
        let (v4, v6) = (Ipv4Addr::from(v4), Ipv6Addr::from(v6));
        for (written, host) in [(v4.to_string(), url::Host::<&str>::Ipv4(v4)), (format!("[{v6}]"), url::Host::Ipv6(v6))] {
            let address: Address = format!("redfish://{written}:{port}").parse().unwrap();
            prop_assert_eq!(address.origin, format!("https://{host}:{port}"));
        }
    }

    #[test]
    fn credentials_are_refused_unseen(before in address_like(), after in address_like()) {
        let refusal = format!("{before}root:{SECRET}@{after}").parse::<Address>();
        prop_assert!(refusal.is_err_and(|problem| !problem.contains(SECRET)));
    }
}
