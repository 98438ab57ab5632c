//! Finds what a daemon would lack in a cluster, with reads, access reviews and dry runs.

use kube::api::{ListParams, PostParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    KubernetesStore,
    api::{Call, Collection, EXPIRY_REMEDY, RBAC_REMEDY, Resource},
    crd_check,
};
use crate::store::{StoreError, StoreResult};

/// Verbs that the daemon uses on a collection or on its subresource. config/rbac.yaml grants just these.
struct Permission<'a> {
    collection: Collection<'a>,
    subresource: &'static str,
    verbs: &'static [&'static str],
}

impl KubernetesStore {
    /// Fails if the API server cannot be asked at all.
    pub(super) async fn find_problems(&self) -> StoreResult<Vec<String>> {
        let mut problems = Vec::new();
        for permission in self.permissions() {
            problems.extend(self.denial(&permission, RBAC_REMEDY).await?);
        }
        // Without its permissions, each probe would only be refused for the lack of them.
        if !problems.is_empty() {
            return Ok(problems);
        }
        let mut probes = vec![dry_run(self.elections(), json!({"metadata": {"generateName": "check-"}}))];
        probes.extend(
            self.watched().take(1).map(|leases| leases.call(|request| request.list(&ListParams::default().limit(1)))),
        );
        for namespace in &self.settings.namespaces {
            let event = json!({"metadata": {"generateName": "check-"}, "involvedObject": {"namespace": namespace}});
            probes.push(dry_run(Resource::Events.within(namespace), event));
        }
        for probe in probes {
            match self.api.send::<IgnoredAny>(probe).await {
                Err(StoreError::Refused(problem)) => problems.push(problem),
                outcome => drop(outcome?),
            }
        }
        // A cluster that does not show its schemas may still have a sound CRD.
        if let Ok(openapi) = self.api.send(Call::openapi(self.settings.kind)).await {
            problems.extend(crd_check::problem(self.settings.kind, &openapi));
        }
        Ok(problems)
    }

    pub(super) async fn find_deletion_problems(&self) -> StoreResult<Vec<String>> {
        let mut problems = Vec::new();
        for collection in self.watched() {
            let permission = Permission { collection, subresource: "", verbs: &["delete"] };
            problems.extend(self.denial(&permission, EXPIRY_REMEDY).await?);
        }
        Ok(problems)
    }

    fn permissions(&self) -> Vec<Permission<'_>> {
        let permission = |collection, subresource, verbs| Permission { collection, subresource, verbs };
        let mut permissions = vec![
            permission(self.elections(), "", &["get", "create", "patch"]),
            permission(self.config_maps(), "", &["get", "list", "watch", "create", "patch", "delete"]),
        ];
        for leases in self.watched() {
            permissions.push(permission(leases, "", &["get", "list", "watch", "patch"]));
            permissions.push(permission(leases, "status", &["patch"]));
            permissions.push(permission(Collection { resource: Resource::Events, ..leases }, "", &["create"]));
        }
        permissions
    }

    async fn denial(&self, permission: &Permission<'_>, remedy: &str) -> StoreResult<Option<String>> {
        let Permission { collection: Collection { resource, namespace }, subresource, verbs } = *permission;
        let (group, _, plural) = resource.names();
        let mut denied = Vec::new();
        for verb in verbs {
            let asked = json!({"group": group, "resource": plural, "subresource": subresource, "namespace": namespace, "verb": verb});
            let reviews = Collection { resource: Resource::AccessReviews, namespace: None };
            let review: Value = self.api.send(reviews.create(&json!({"spec": {"resourceAttributes": asked}}))).await?;
            if review["status"]["allowed"] != true {
                denied.push(*verb);
            }
        }
        let object = if subresource.is_empty() { plural.to_owned() } else { format!("{plural}/{subresource}") };
        let place = namespace.map_or_else(|| "all namespaces".into(), |name| format!("the namespace {name}"));
        Ok((!denied.is_empty())
            .then(|| format!("no permission to {} {object} in {place}: {remedy}", denied.join(", "))))
    }
}

fn dry_run(collection: Collection, object: Value) -> Call {
    let options = PostParams { dry_run: true, ..PostParams::default() };
    collection.call(|request| request.create(&options, object.to_string().into()))
}
