use kube::core::SelectorExt;

use crate::cli::selector::parse;

#[test]
fn selectors_match_as_in_kubectl() {
    let labels = [("rack", "r4"), ("example.com/gpu", "")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
    for text in ["rack=r4", " rack == r4 ", "tier!=db", "rack in (r3, r4),!tier", "example.com/gpu=", "a notin (b)"] {
        assert!(parse(text).unwrap().matches(&labels), "{text}");
    }
    for text in ["rack=r5", "rack!=r4", "rack notin (r3,r4)", "rack=r4,tier", "!example.com/gpu"] {
        assert!(!parse(text).unwrap().matches(&labels), "{text}");
    }
}

#[test]
fn a_doubtful_selector_is_refused() {
    for text in ["", " ", ",", "rack=r4,", "=r4", "rack r4", "rack in r4", "rack in (r4", "a=b=c", "rack=r4 tier=db"] {
        assert!(parse(text).is_err(), "{text:?}");
    }
}
