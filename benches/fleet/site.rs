//! A lab with a fresh cluster for its store.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::{
    api::Api,
    lab::{Lab, rack},
    support::cluster::{Cluster, Namespaces},
    usage,
};

pub struct Site {
    pub cluster: Cluster,
    pub namespaces: Namespaces,
    /// As the administrator, in the leases' namespace.
    pub api: Api,
    lab: Lab,
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Site {
    /// `settings` are added to the defaults.
    pub async fn start(hosts: usize, speed: u32, mut settings: Value) -> Self {
        let cluster = Cluster::start().await;
        cluster.install_crds().await;
        cluster.install(&["config/rbac.yaml", "config/admission.yaml"]).await;
        let namespaces = cluster.namespaces().await;
        settings["kubernetes"] = json!({"kubeconfig": namespaces.kubeconfig, "namespaces": [namespaces.leases], "home_namespace": namespaces.home});
        let lab = Lab::start(rack(hosts, speed).await, speed, &settings).await;
        let api = Api::new(&cluster, &cluster.admin_token, &namespaces.leases);
        Self { cluster, namespaces, api, lab }
    }

    /// The path of the daemon's own objects.
    pub fn config_maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespaces.home)
    }

    /// Of kube-apiserver and etcd together.
    pub fn server_cpu_seconds(&self) -> f64 {
        self.cluster.pids().map(usage::cpu_seconds).iter().sum()
    }
}
