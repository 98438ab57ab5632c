//! A person's changes to a lease, signed with their name.
//!
//! config/admission.yaml lets a tenant sign only with the name that the cluster knows them by. So a change that is
//! refused is sent again unsigned, and any other cause of the refusal then shows by itself.

use kube::api::{Patch, PatchParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{KubernetesStore, api::PERSON_REMEDY};
use crate::{
    lease::{
        Lease, LeaseKey, Version,
        author::{sign_deletion, sign_edit, signatures},
    },
    store::{StoreError, StoreResult},
};

fn merged(manifest: &Value, signatures: &Value) -> Value {
    let mut merged = manifest.clone();
    json_patch::merge(&mut merged, signatures);
    // To the API server, an empty map is a change each time that it is applied.
    if merged["metadata"]["annotations"] == json!({}) {
        json_patch::merge(&mut merged, &json!({"metadata": {"annotations": null}}));
    }
    merged
}

/// A manifest may be a copy of a signed lease.
pub fn unsigned(manifest: &Value) -> Value {
    merged(manifest, &signatures(&Value::Null, &Value::Null, None))
}

impl KubernetesStore {
    pub(super) async fn edit_signed(&self, key: &LeaseKey, patch: Value) -> StoreResult<Lease> {
        let leases = self.leases(&key.namespace);
        let (signed, unsigned) = (sign_edit(patch.clone(), self.user.as_deref()), sign_edit(patch, None));
        match self.api.send(leases.merge(&key.name, &signed)).await {
            Err(StoreError::Refused(_)) if signed != unsigned => {
                self.api.send(leases.merge(&key.name, &unsigned)).await
            }
            outcome => outcome,
        }
    }

    pub(super) async fn apply_signed(&self, key: &LeaseKey, manifest: &Value) -> StoreResult<Lease> {
        let unsigned = unsigned(manifest);
        if self.user.is_some() {
            match self.try_signed_apply(key, &unsigned).await {
                Err(StoreError::Refused(_)) => {}
                outcome => return outcome,
            }
        }
        self.send_apply(key, &unsigned, false).await
    }

    /// Only the API server can say what a manifest changes, since that depends on who set each field.
    async fn try_signed_apply(&self, key: &LeaseKey, manifest: &Value) -> StoreResult<Lease> {
        let (old, new) = match self.api.find(self.leases(&key.namespace).get(&key.name)).await? {
            Some(old) => (old, self.send_apply(key, manifest, true).await?),
            None => (Value::Null, manifest.clone()),
        };
        self.send_apply(key, &merged(manifest, &signatures(&old, &new, self.user.as_deref())), false).await
    }

    pub(super) async fn send_apply<T: DeserializeOwned>(
        &self,
        key: &LeaseKey,
        manifest: &Value,
        dry_run: bool,
    ) -> StoreResult<T> {
        let options = PatchParams { dry_run, ..PatchParams::apply("hostleased-apply").force() };
        let call =
            self.leases(&key.namespace).call(|request| request.patch(&key.name, &options, &Patch::Apply(manifest)));
        self.api.send(call.remedy(PERSON_REMEDY)).await
    }

    /// Signs a lease that is about to be deleted, if it can, and returns the version that the lease then has.
    pub(super) async fn sign_deletion(&self, lease: &Lease) -> Version {
        let version = lease.meta.version;
        if self.user.is_none() || lease.is_deleted() || lease.meta.finalizers.is_empty() {
            return version;
        }
        let mut patch = sign_deletion(self.user.as_deref());
        patch["metadata"]["resourceVersion"] = json!(version.to_string());
        // A field manager of its own has the time of just this signature.
        let options = PatchParams { field_manager: Some("hostleased-delete".into()), ..PatchParams::default() };
        let leases = self.leases(&lease.key.namespace);
        let call = leases.call(|request| request.patch(&lease.key.name, &options, &Patch::Merge(patch)));
        self.api.send::<Lease>(call).await.map_or(version, |signed| signed.meta.version)
    }
}
