//! The config version. It must equal OSAC's to the byte, or a takeover stalls and a rollback re-images the fleet.

use std::{collections::BTreeMap, hash::Hasher};

use serde::Serialize;

use super::{Kind, document::StoredSpec};

type Labels = BTreeMap<String, String>;

/// The struct that OSAC encodes, with its fields in its order.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Hashed<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    host_type: Option<&'a str>,
    #[serde(rename = "ExternalHostID")]
    external_host_id: &'a str,
    external_host_name: &'a str,
    host_class: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    network_class: Option<&'a str>,
    selector: Selector<'a>,
    inventory_labels: Option<&'a Labels>,
    inventory_persistent_labels: Option<&'a Labels>,
    #[serde(rename = "TemplateID")]
    template_id: &'a str,
    template_parameters: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Selector<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    host_selector: Option<&'a Labels>,
}

fn unless_empty(labels: &Labels) -> Option<&Labels> {
    (!labels.is_empty()).then_some(labels)
}

pub(super) fn config_version(kind: Kind, spec: &StoredSpec) -> String {
    let hashed = Hashed {
        // OSAC dropped the field from a BareMetalInstance and from its hash together.
        host_type: spec.host_type.as_deref().or((kind == Kind::HostLease).then_some("")),
        external_host_id: &spec.external_host_id,
        external_host_name: &spec.external_host_name,
        host_class: &spec.host_class,
        network_class: (kind == Kind::HostLease).then_some(&spec.network_class),
        selector: Selector { host_selector: unless_empty(&spec.selector.host_selector) },
        inventory_labels: unless_empty(&spec.inventorylabels),
        inventory_persistent_labels: unless_empty(&spec.inventorypersistentlabels),
        template_id: &spec.template_id,
        template_parameters: &spec.template_parameters,
    };
    let mut hasher = fnv::FnvHasher::default();
    let mut text = serde_json::to_string(&hashed).expect("plain data with string keys");
    // Go escapes these for the sake of HTML; serde_json does not.
    for c in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        text = text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    }
    hasher.write(text.as_bytes());
    format!("{:016x}", hasher.finish())
}
