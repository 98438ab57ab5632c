use serde_json::{Value, json};

use super::receipt::{Expected, Receipt, judge};
use crate::host::Identity;

const EXPECTED: Expected = Expected { token: Some("t"), host: "r4-u21", serial: None, identity: None, required: false };

fn receipt(changes: Value) -> Receipt {
    let mut value = json!({"token": "t", "host": "r4-u21"});
    json_patch::merge(&mut value, &changes);
    Receipt::parse(&value).unwrap()
}

#[test]
fn only_a_token_and_a_host_are_required() {
    for value in [json!(null), json!("done"), json!([1]), json!({"token": "t"}), json!({"token": "", "host": "h"})] {
        assert_eq!(Receipt::parse(&value), None, "{value}");
    }
    let odd = receipt(json!({"address": {"a": 1}, "user": [], "hostname": " ", "disks": "none", "more": true}));
    assert_eq!(odd, receipt(json!({})));
    assert_eq!((odd.access(), odd.erased()), (None, None));
}

#[test]
fn a_receipt_is_put_into_words() {
    let disks = json!([{"serial": 1234, "bytes": "480", "method": "nvme-format"}, {}]);
    let receipt = receipt(json!({"address": "198.51.100.7", "user": "debian", "hostKey": "SHA256:k", "disks": disks}));
    assert_eq!(receipt.access().unwrap(), "Address: 198.51.100.7; User: debian; Host key: SHA256:k");
    assert_eq!(receipt.erased().unwrap(), "Erased 2 disks: 1234 (480 bytes) by nvme-format, one without a serial.");
}

#[test]
fn its_text_is_plain_and_bounded() {
    let long = format!("a\u{1b}[2J\n{}", "é".repeat(100_000));
    let disks = vec![json!({"serial": "s".repeat(300)}); 1000];
    let receipt = receipt(json!({"address": long, "hostname": long, "user": long, "hostKey": long, "disks": disks}));
    assert!(receipt.address.as_ref().unwrap().len() <= 253 && receipt.disks.len() == 256);
    for text in [receipt.access().unwrap(), receipt.erased().unwrap()] {
        assert!(text.len() <= 1024 && !text.contains(char::is_control), "{text:?}");
    }
}

#[test]
fn any_receipt_for_another_job_fails_it() {
    let good = receipt(json!({}));
    for (changes, says) in [(json!({"token": "x"}), "another launch"), (json!({"host": "r4-u2"}), "another host")] {
        assert!(judge(&[good.clone(), receipt(changes)], &EXPECTED).unwrap_err().contains(says));
    }
    assert!(judge(&[good], &Expected { token: None, ..EXPECTED }).is_err());
}

#[test]
fn a_missing_receipt_fails_a_job_only_where_one_is_required() {
    assert_eq!(judge(&[], &EXPECTED), Ok(None));
    assert!(judge(&[], &Expected { required: true, ..EXPECTED }).unwrap_err().contains("aap.require_receipt"));
}

#[test]
fn serials_are_compared_only_when_both_sides_have_one() {
    let dell = Identity::shown(Some("CN7792"), Some("7XK2M13"), None);
    let product_code = Identity::shown(None, Some("P-100"), None);
    for (claimed, serial, identity, agrees) in [
        ("7xk2m13 ", Some("7XK2M13"), None, true),
        ("7XK2M13", Some("CN7792"), Some(&dell), true),
        ("cn7792", None, Some(&dell), true),
        ("other", None, None, true),
        ("other", None, Some(&product_code), true),
        ("Not Specified", Some("7XK2M13"), None, true),
        ("other", Some("7XK2M13"), None, false),
        ("other", None, Some(&dell), false),
    ] {
        let verdict = judge(&[receipt(json!({"serial": claimed}))], &Expected { serial, identity, ..EXPECTED });
        assert_eq!(verdict.is_ok(), agrees, "{claimed} against {serial:?} and {identity:?}");
    }
}

#[test]
fn the_steps_of_a_workflow_add_up() {
    let steps = [json!({"address": "10.0.0.1", "user": "debian"}), json!({"address": "10.0.0.2"})].map(receipt);
    assert_eq!(judge(&steps, &EXPECTED), Ok(Some(receipt(json!({"address": "10.0.0.2", "user": "debian"})))));
}
