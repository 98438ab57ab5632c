//! Edits, reads and awaits the leases of a [`Rig`] as JSON documents, in whichever store it has.

use std::fs;

use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    cluster::{Cluster, GROUP, Method, eventually, may_ask_again},
    rig::{Rig, Store},
};

/// Null if the lease has none of that type.
pub fn condition<'a>(lease: &'a Value, name: &str) -> &'a Value {
    let mut conditions = lease["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

/// The job history, under either kind's name for it.
pub fn jobs(lease: &Value) -> &[Value] {
    ["jobs", "provisioningJobs"].iter().find_map(|name| lease["status"][name].as_array()).map_or(&[], Vec::as_slice)
}

impl Rig {
    pub fn namespace(&self) -> &str {
        self.namespaces.as_ref().map_or("default", |namespaces| &namespaces.leases)
    }

    /// The API server's path to the leases.
    pub fn collection(&self) -> String {
        format!("{GROUP}/namespaces/{}/{}s", self.namespace(), self.store.kind().to_lowercase())
    }

    /// A patch that asks for this power state, as the kind spells it.
    pub fn power(&self, on: bool) -> Value {
        match self.store {
            Store::BareMetalInstance => json!({"spec": {"runStrategy": if on { "Always" } else { "Halted" }}}),
            _ => json!({"spec": {"poweredOn": on}}),
        }
    }

    /// A lease that wants `node-{host}` provisioned and on.
    pub fn manifest(&self, name: &str, host: usize) -> Value {
        let mut manifest = json!({
            "apiVersion": "osac.openshift.io/v1alpha1",
            "kind": self.store.kind(),
            "metadata": {"name": name},
            "spec": {"hostType": "fc830", "hostClass": "redfish", "externalHostID": format!("node-{host}"), "templateID": "rhel9"},
        });
        json_patch::merge(&mut manifest, &self.power(true));
        manifest
    }

    /// Creates the lease of [`Self::manifest`], changed by a JSON merge patch.
    pub async fn create(&self, name: &str, host: usize, patch: Value) {
        let mut manifest = self.manifest(name, host);
        json_patch::merge(&mut manifest, &patch);
        match self.store {
            Store::Embedded => self.apply(name, &manifest).await,
            _ => drop(Cluster::shared().await.call(Method::POST, &self.collection(), &manifest).await),
        }
    }

    /// Changes the spec or the metadata, by a JSON merge patch.
    pub async fn patch(&self, name: &str, patch: Value) {
        if self.store == Store::Embedded {
            let mut manifest = serde_json::from_slice(&fs::read(self.path(&format!("{name}.json"))).unwrap()).unwrap();
            json_patch::merge(&mut manifest, &patch);
            return self.apply(name, &manifest).await;
        }
        Cluster::shared().await.call(Method::PATCH, &format!("{}/{name}", self.collection()), &patch).await;
    }

    /// Changes the status as another controller in the cluster would, by a JSON merge patch.
    pub async fn patch_status(&self, name: &str, status: Value) {
        let path = format!("{}/{name}/status", self.collection());
        Cluster::shared().await.call(Method::PATCH, &path, &json!({"status": status})).await;
    }

    async fn apply(&self, name: &str, manifest: &Value) {
        let file = format!("{name}.json");
        self.write(&file, &manifest.to_string());
        self.cli(&["apply", "-f", &file, "--shorten"]).await.success();
    }

    pub async fn delete(&self, name: &str) {
        self.cli(&["delete", name]).await.success();
    }

    /// Null if there is no such lease.
    pub async fn lease(&self, name: &str) -> Value {
        if self.store == Store::Embedded {
            return self
                .rows("hostleases")
                .into_iter()
                .find(|lease| lease["metadata"]["name"] == name)
                .unwrap_or_default();
        }
        let path = format!("{}/{name}", self.collection());
        Cluster::shared().await.try_call(Method::GET, &path, &Value::Null).await.unwrap_or_else(|status| {
            assert_eq!(status["code"], 404, "{status}");
            Value::Null
        })
    }

    /// The body of each host record.
    pub async fn records(&self) -> Vec<Value> {
        let Some(namespaces) = &self.namespaces else { return self.rows("hosts") };
        let path = format!("/api/v1/namespaces/{}/configmaps?labelSelector=hostleased.io/type%3Dhost", namespaces.home);
        let list = Cluster::shared().await.call(Method::GET, &path, &Value::Null).await;
        let bodies = list["items"].as_array().unwrap().iter().map(|map| map["data"]["body"].as_str().unwrap());
        bodies.map(|body| serde_json::from_str(body).unwrap()).collect()
    }

    fn rows(&self, collection: &str) -> Vec<Value> {
        let file = self.path("state/store.db");
        if !file.exists() {
            return Vec::new();
        }
        let database = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE).unwrap();
        let mut query = database.prepare("SELECT body FROM objects WHERE collection = ?").unwrap();
        let bodies = query.query_map([collection], |row| row.get::<_, String>(0)).unwrap();
        bodies.map(|body| serde_json::from_str(&body.unwrap()).unwrap()).collect()
    }

    /// Waits until the lease, or the null of a missing one, satisfies `wanted`.
    pub async fn until(&self, name: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let began = Instant::now();
        loop {
            let mut lease = self.lease(name).await;
            if wanted(&lease) {
                return lease;
            }
            lease["metadata"]["managedFields"].take();
            assert!(may_ask_again(began).await, "{name} never became {what}: {lease}");
        }
    }

    /// Waits until the condition `Ready` gives this reason for the current spec.
    pub async fn reason(&self, name: &str, reason: &str) -> Value {
        self.until(name, reason, |lease| {
            let ready = condition(lease, "Ready");
            ready["reason"] == reason && ready["observedGeneration"] == lease["metadata"]["generation"]
        })
        .await
    }

    pub async fn ready(&self, name: &str) -> Value {
        self.reason(name, "Ready").await
    }

    /// Waits until the lease's latest job is the one with this id.
    pub async fn until_job(&self, name: &str, id: u64) -> Value {
        let id = id.to_string();
        self.until(name, "aware of its job", |lease| jobs(lease).last().is_some_and(|job| job["jobID"] == id)).await
    }

    pub async fn until_no_records(&self) {
        eventually("the host records to go", async || self.records().await.is_empty().then_some(())).await;
    }

    pub async fn gone(&self, name: &str) {
        self.until(name, "gone", Value::is_null).await;
    }
}
