//! The demo's corner of a real cluster: a namespace of its own, so that it can disturb no lease and no host record.

use std::{
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch},
};
use serde_json::json;

use crate::{
    lease::{API_GROUP, API_VERSION, Kind},
    store,
};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_WRITES: usize = 16;

pub struct Scratch {
    pub kubeconfig: PathBuf,
    pub namespace: String,
    client: Client,
}

impl Scratch {
    pub async fn create(kubeconfig: &Path) -> anyhow::Result<Self> {
        let mut settings = store::client_settings(Some(kubeconfig)).await?;
        (settings.connect_timeout, settings.read_timeout) = (Some(DEADLINE), Some(DEADLINE));
        let client = Client::try_from(settings)?;
        let namespace = format!("hostleased-demo-{:06x}", fastrand::u32(..1 << 24));
        let metadata = ObjectMeta { name: Some(namespace.clone()), ..Default::default() };
        let wanted = Namespace { metadata, ..Default::default() };
        let created = Api::all(client.clone()).create(&Default::default(), &wanted).await;
        created.with_context(|| format!("cannot create a namespace with {}", kubeconfig.display()))?;
        Ok(Self { kubeconfig: path::absolute(kubeconfig)?, namespace, client })
    }

    /// The daemon must have stopped.
    pub async fn remove(self) -> anyhow::Result<()> {
        let removal = async {
            self.drop_finalizers().await?;
            Api::<Namespace>::all(self.client.clone()).delete(&self.namespace, &Default::default()).await
        };
        removal.await.map(drop).with_context(|| format!("cannot remove the namespace {}", self.namespace))
    }

    /// With no daemon to wipe their hosts, the leases would keep the namespace for ever.
    async fn drop_finalizers(&self) -> kube::Result<()> {
        let kind = Kind::default();
        let name = GroupVersionKind::gvk(API_GROUP, API_VERSION, &kind.to_string());
        let resource = ApiResource::from_gvk_with_plural(&name, kind.plural());
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &resource);
        let leases = match api.list_metadata(&Default::default()).await {
            // The cluster lacks the CRD.
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
            listed => listed?,
        };
        let patch = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        stream::iter(leases.into_iter().filter_map(|lease| lease.metadata.name))
            .map(async |name| api.patch_metadata(&name, &Default::default(), &patch).await.map(drop))
            .buffer_unordered(MAX_CONCURRENT_WRITES)
            .try_collect()
            .await
    }
}
