//! The CustomResourceDefinitions, which are the files in `config/`. They accept and keep whatever OSAC's own do.

use serde_json::Value;

use crate::lease::Kind;

// The CEL rules in those files, which the embedded store applies by hand.
pub(super) const IMMUTABLE: &str = "self == oldSelf";
pub(super) const SAME_SUBNETS: &str =
    "size(oldSelf) == 0 || (size(self) == size(oldSelf) && oldSelf.all(o, self.exists(n, n.subnetRef == o.subnetRef)))";
pub(super) const ONE_PRIMARY: &str = "size(self) < 2 || self.exists_one(n, has(n.primary) && n.primary)";

pub fn text(kind: Kind) -> &'static str {
    match kind {
        Kind::HostLease => include_str!("../../config/crd-hostlease.yaml"),
        Kind::BareMetalInstance => include_str!("../../config/crd-baremetalinstance.yaml"),
    }
}

pub fn definition(kind: Kind) -> Value {
    serde_saphyr::from_str(text(kind)).expect("our own file")
}

pub(super) fn schema(kind: Kind) -> Value {
    definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}
