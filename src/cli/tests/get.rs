use serde_json::json;

use super::fixtures::*;
use crate::cli::{get::exported, manifest};

#[test]
fn awkward_text_comes_back_from_yaml_as_it_was() {
    let long = "word ".repeat(60);
    let texts = [
        "0123",
        "1e3",
        "on",
        "null",
        "~",
        "",
        " a ",
        "a: b #c",
        "a\n\n",
        "a\r\nb",
        "\u{1b}[2J\u{85}",
        "a\n---\nb",
        &long,
    ];
    for text in texts {
        let parameters = format!("{:#}\n", json!({"userData": text}));
        let spec = json!({"spec": {"templateParameters": parameters, "externalHostName": text}});
        let manifests = vec![exported(&lease(both(annotated("note", text), spec))).unwrap(); 2];
        let printed = format!("{}\n", manifest::to_yaml(&manifests).unwrap());
        assert_eq!(manifest::parse(&printed).unwrap(), manifests, "{printed}");
        assert!(!printed.contains(['\u{1b}', '\r']), "{printed:?}");
    }
}

#[test]
fn an_export_holds_nothing_that_would_act_again() {
    let finalizers = json!({"metadata": {"uid": "u", "finalizers": ["osac.openshift.io/host-management"]}});
    let manifest = exported(&lease(both(annotated("request", "reprovision"), finalizers))).unwrap();
    assert_eq!(manifest["metadata"], json!({"namespace": "osac", "name": "web"}));
    assert!(manifest["status"].is_null());
    let oversized = json!({"spec": {"templateParameters": "x".repeat(300_000)}});
    assert!(exported(&lease(oversized)).unwrap_err().to_string().contains("too large"));
}
