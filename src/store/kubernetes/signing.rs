//! A person's changes to a lease, signed with their name.
//!
//! config/admission.yaml lets a tenant sign only with the name that the cluster knows them by. So a change that is
//! refused is sent again under that name, and then unsigned. Any other cause of the refusal then shows by itself.

use kube::api::{Patch, PatchParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    KubernetesStore,
    api::{Collection, PERSON_REMEDY, Resource},
};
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
    /// Makes a write under the first name that is not refused.
    async fn signed<'a, T, F>(&'a self, write: impl Fn(Option<&'a str>) -> F) -> StoreResult<T>
    where
        F: Future<Output = StoreResult<T>>,
    {
        match write(self.user.as_deref()).await {
            Err(StoreError::Refused(_)) if self.user.is_some() => {}
            outcome => return outcome,
        }
        if let Some(name) = self.cluster_user.get_or_init(|| self.ask_who_we_are()).await {
            match write(Some(name)).await {
                Err(StoreError::Refused(_)) => {}
                outcome => return outcome,
            }
        }
        write(None).await
    }

    async fn ask_who_we_are(&self) -> Option<String> {
        let reviews = Collection { resource: Resource::IdentityReviews, namespace: None };
        let review: Value = self.api.send(reviews.create(&json!({}))).await.ok()?;
        review["status"]["userInfo"]["username"].as_str().map(str::to_owned)
    }

    pub(super) async fn edit_signed(&self, key: &LeaseKey, patch: Value) -> StoreResult<Lease> {
        let leases = self.leases(&key.namespace);
        self.signed(|user| self.api.send(leases.merge(&key.name, &sign_edit(patch.clone(), user)))).await
    }

    pub(super) async fn apply_signed(&self, key: &LeaseKey, manifest: &Value) -> StoreResult<Lease> {
        let unsigned = unsigned(manifest);
        self.signed(|user| self.apply_as(key, &unsigned, user)).await
    }

    /// Only the API server can say what a manifest changes, since that depends on who set each field.
    async fn apply_as(&self, key: &LeaseKey, manifest: &Value, user: Option<&str>) -> StoreResult<Lease> {
        if user.is_none() {
            return self.send_apply(key, manifest, false).await;
        }
        let (old, new) = match self.api.find(self.leases(&key.namespace).get(&key.name)).await? {
            Some(old) => (old, self.send_apply(key, manifest, true).await?),
            None => (Value::Null, manifest.clone()),
        };
        self.send_apply(key, &merged(manifest, &signatures(&old, &new, user)), false).await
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
        // A field manager of its own has the time of just this signature.
        let options = PatchParams { field_manager: Some("hostleased-delete".into()), ..PatchParams::default() };
        let leases = self.leases(&lease.key.namespace);
        let sign = |user| {
            let mut patch = sign_deletion(user);
            patch["metadata"]["resourceVersion"] = json!(version.to_string());
            self.api
                .send::<Lease>(leases.call(|request| request.patch(&lease.key.name, &options, &Patch::Merge(patch))))
        };
        self.signed(sign).await.map_or(version, |signed| signed.meta.version)
    }
}
