use super::*;

const UUID: &str = "00112233-4455-6677-8899-AABBCCDDEEFF";
const SWAPPED: &str = "33221100-5544-7766-8899-aabbccddeeff";

#[test]
fn placeholders_identify_nothing() {
    for text in ["", "  ", "To Be Filled By O.E.M.", "0000000", "....", "00000000-0000-0000-0000-000000000000"] {
        assert_eq!(Identity::shown(Some(text), Some(text), Some(text)), Identity::default(), "{text:?}");
    }
}

#[test]
fn a_configured_serial_may_be_the_service_tag() {
    let shown = Identity::shown(Some("CN7792 "), Some("7XK2M13"), None);
    assert!(shown.matches_configured(Some("7xk2m13"), None) && shown.matches_configured(Some("CN7792"), None));
    assert!(!shown.matches_configured(Some("other"), None) && !shown.matches_configured(None, Some(UUID)));
}

#[test]
fn a_uuid_matches_in_either_byte_order() {
    let shown = Identity::shown(None, None, Some(UUID));
    assert!(shown.matches_configured(None, Some(SWAPPED)));
    assert!(shown.matches_recorded(&Identity::shown(None, None, Some(SWAPPED))));
}

#[test]
fn a_record_needs_agreement_and_no_difference() {
    let earlier = Identity::shown(Some("A1"), Some("P-100"), Some(UUID));
    assert!(Identity::shown(Some("A1"), None, None).matches_recorded(&earlier));
    let twin_node = Identity::shown(Some("A1"), None, Some("11111111-2222-3333-4444-555555555555"));
    assert!(!twin_node.matches_recorded(&earlier));
    assert!(!Identity::shown(None, Some("P-100"), None).matches_recorded(&earlier));
}
