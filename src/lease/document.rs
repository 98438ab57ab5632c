//! The translation between a stored document of either kind and a [`Lease`].

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    API_GROUP, API_VERSION, Condition, EXPIRES_ANNOTATION, Edit, Job, Kind, Lease, LeaseKey, Meta, PAUSED_ANNOTATION,
    Phase, REQUEST_ANNOTATION, Spec, Status,
    author::{Authors, Manager},
    version::config_version,
};
use crate::text::sanitize;

/// For each field of a spec.
const MAX_FIELD_BYTES: usize = 256 * 1024;

#[derive(Deserialize)]
struct Document {
    kind: Kind,
    metadata: StoredMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMeta {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    owner_references: Option<Value>,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StoredSpec {
    pub host_type: Option<String>,
    #[serde(rename = "externalHostID")]
    pub external_host_id: String,
    pub external_host_name: String,
    pub host_class: String,
    pub network_class: String,
    pub selector: StoredSelector,
    pub inventorylabels: BTreeMap<String, String>,
    pub inventorypersistentlabels: BTreeMap<String, String>,
    #[serde(rename = "templateID")]
    pub template_id: String,
    pub template_parameters: String,
    powered_on: Option<bool>,
    run_strategy: Option<String>,
    restart_trigger: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StoredSelector {
    pub host_selector: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredStatus {
    phase: Option<Phase>,
    conditions: Vec<Condition>,
    #[serde(alias = "provisioningJobs")]
    jobs: Vec<Job>,
    desired_config_version: String,
    powered_on: Option<bool>,
    run_strategy: Option<String>,
    restart_trigger: Option<i64>,
    #[serde(flatten)]
    foreign: Map<String, Value>,
}

fn power(kind: Kind, powered_on: Option<bool>, run_strategy: Option<&str>) -> Option<bool> {
    match (kind, run_strategy) {
        (Kind::HostLease, _) => powered_on,
        (Kind::BareMetalInstance, Some("Always")) => Some(true),
        (Kind::BareMetalInstance, Some("Halted")) => Some(false),
        (Kind::BareMetalInstance, _) => None,
    }
}

fn parameters_problem(parameters: &str) -> Option<String> {
    if parameters.is_empty() {
        return None;
    }
    // The parser's own words could repeat the text, which may hold a tenant's secrets.
    let error = serde_json::from_str::<BTreeMap<String, IgnoredAny>>(parameters).err()?;
    Some(format!("templateParameters is not a JSON object (line {}, column {})", error.line(), error.column()))
}

fn is_oversized(field: &Value) -> bool {
    field.as_str().map_or_else(|| field.to_string().len(), str::len) > MAX_FIELD_BYTES
}

impl Spec {
    /// Also returns the text to keep. Oversized fields count towards the config version and are then dropped, so that
    /// a few tenants cannot fill the daemon's memory.
    fn parse(kind: Kind, text: &str) -> serde_json::Result<(Self, Arc<str>)> {
        let whole = Self::parse_whole(kind, text)?;
        if text.len() <= MAX_FIELD_BYTES {
            return Ok((whole, text.into()));
        }
        let mut fields: BTreeMap<String, Value> = serde_json::from_str(text)?;
        let dropped = fields.extract_if(.., |_, field| is_oversized(field)).map(|(name, _)| name).last();
        let invalid = dropped.map(|name| format!("{} is larger than the limit of 256 KiB", sanitize(&name)));
        let kept = serde_json::to_string(&fields)?;
        let (config_version, invalid) = (whole.config_version, invalid.or(whole.invalid));
        Ok((Self { config_version, invalid, ..Self::parse_whole(kind, &kept)? }, kept.into()))
    }

    fn parse_whole(kind: Kind, text: &str) -> serde_json::Result<Self> {
        let stored: StoredSpec = serde_json::from_str(text)?;
        Ok(Self {
            config_version: config_version(kind, &stored),
            invalid: parameters_problem(&stored.template_parameters),
            powered_on: power(kind, stored.powered_on, stored.run_strategy.as_deref()),
            restart_trigger: stored.restart_trigger.filter(|_| kind == Kind::BareMetalInstance),
            host_type: stored.host_type,
            host_id: stored.external_host_id,
            host_class: stored.host_class,
            host_selector: stored.selector.host_selector,
            template_id: stored.template_id,
        })
    }
}

impl Status {
    fn parse(kind: Kind, text: &str) -> serde_json::Result<Self> {
        let mut stored: StoredStatus = serde_json::from_str(text)?;
        stored.conditions.shrink_to_fit();
        stored.jobs.shrink_to_fit();
        Ok(Self {
            phase: stored.phase,
            conditions: stored.conditions,
            jobs: stored.jobs,
            desired_config_version: stored.desired_config_version,
            powered_on: power(kind, stored.powered_on, stored.run_strategy.as_deref()),
            restart_trigger: stored.restart_trigger,
            foreign: stored.foreign,
        })
    }

    /// The fields that we own, with null for those that are unset.
    fn owned_fields(&self, kind: Kind) -> Map<String, Value> {
        let jobs = json!((!self.jobs.is_empty()).then_some(&self.jobs));
        let version = Some(&self.desired_config_version).filter(|version| !version.is_empty());
        let mut fields = vec![
            ("phase", json!(self.phase)),
            ("conditions", json!(self.conditions)),
            ("desiredConfigVersion", json!(version)),
        ];
        match kind {
            Kind::HostLease => fields.extend([("jobs", jobs), ("poweredOn", json!(self.powered_on))]),
            Kind::BareMetalInstance => fields.extend([
                ("provisioningJobs", jobs),
                ("runStrategy", json!(self.powered_on.map(|on| if on { "Always" } else { "Halted" }))),
                ("restartTrigger", json!(self.restart_trigger)),
            ]),
        }
        fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

/// Fails only on bad metadata. A bad spec or status gives a lease that is marked unreadable, so that one bad document
/// cannot spoil a list, nor pass for a lease that is gone.
impl<'de> Deserialize<'de> for Lease {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Document { kind, mut metadata, spec, status } = Document::deserialize(deserializer)?;
        let authors = Authors::take(&mut metadata.annotations, &metadata.managed_fields, metadata.deletion_timestamp);
        let spec_json = spec.as_deref().map_or("{}", RawValue::get);
        let spec = Spec::parse(kind, spec_json);
        let status = Status::parse(kind, status.as_deref().map_or("{}", RawValue::get));
        let problems = [("spec", spec.as_ref().err()), ("status", status.as_ref().err())];
        let unreadable = problems.iter().find_map(|(part, error)| Some(sanitize(&format!("{part}: {}", (*error)?))));
        let (spec, spec_json) = spec.unwrap_or_else(|_| (Spec::default(), spec_json.into()));
        Ok(Self {
            kind,
            key: LeaseKey::new(&metadata.namespace, &metadata.name),
            meta: Meta {
                uid: metadata.uid,
                version: metadata.resource_version.parse().unwrap_or_default(),
                generation: metadata.generation,
                created: metadata.creation_timestamp.unwrap_or_default(),
                deleted: metadata.deletion_timestamp,
                labels: metadata.labels,
                // Rebuilt, because a map that has been emptied keeps its memory.
                annotations: metadata.annotations.into_iter().collect(),
                finalizers: metadata.finalizers,
                owner_references: metadata.owner_references,
                authors,
            },
            spec,
            status: status.unwrap_or_default(),
            spec_json,
            unreadable,
        })
    }
}

fn without_nulls(fields: impl IntoIterator<Item = (String, Value)>) -> Value {
    Value::Object(fields.into_iter().filter(|(_, value)| !value.is_null()).collect())
}

impl Lease {
    /// The config version that this spec has with another `hostType`, or with none.
    pub fn config_version_with(&self, host_type: Option<&str>) -> Option<String> {
        let stored: StoredSpec = serde_json::from_str(&self.spec_json).ok().filter(|_| self.spec.invalid.is_none())?;
        Some(config_version(self.kind, &StoredSpec { host_type: host_type.map(str::to_owned), ..stored }))
    }

    /// The whole object, as a playbook receives it.
    pub fn to_document(&self) -> Value {
        let meta = &self.meta;
        let metadata = [
            ("namespace", json!(self.key.namespace)),
            ("name", json!(self.key.name)),
            ("uid", json!(meta.uid)),
            ("resourceVersion", json!(meta.version.to_string())),
            ("generation", json!(meta.generation)),
            ("creationTimestamp", json!(meta.created)),
            ("deletionTimestamp", json!(meta.deleted)),
            ("labels", json!((!meta.labels.is_empty()).then_some(&meta.labels))),
            ("annotations", json!((!meta.annotations.is_empty()).then_some(&meta.annotations))),
            ("finalizers", json!((!meta.finalizers.is_empty()).then_some(&meta.finalizers))),
            ("ownerReferences", json!(meta.owner_references)),
        ];
        json!({
            "apiVersion": format!("{API_GROUP}/{API_VERSION}"),
            "kind": self.kind,
            "metadata": without_nulls(metadata.map(|(name, value)| (name.to_owned(), value))),
            "spec": Value::Object(serde_json::from_str(&self.spec_json).unwrap_or_default()),
            "status": without_nulls(self.status.foreign.clone().into_iter().chain(self.status.owned_fields(self.kind))),
        })
    }

    /// A JSON merge patch for the status subresource, conditional on this version of the lease.
    pub fn status_patch(&self, status: &Status) -> Value {
        let mut patch = json!({"metadata": {"resourceVersion": self.meta.version.to_string()}});
        patch["status"] = Value::Object(status.owned_fields(self.kind));
        patch
    }

    /// A patch like [`Self::status_patch`] that sets only the network ports.
    pub fn nics_patch(&self, macs: &[String]) -> Value {
        let nics: Value = macs.iter().map(|mac| json!({"mac": mac})).collect();
        json!({"metadata": {"resourceVersion": self.meta.version.to_string()}, "status": {"hardware": {"nics": nics}}})
    }

    /// A JSON merge patch for the resource itself, conditional on this version of the lease.
    pub fn edit_patch(&self, edit: &Edit) -> Value {
        let mut patch = json!({"metadata": {"resourceVersion": self.meta.version.to_string()}});
        let others = self.meta.finalizers.iter().map(String::as_str).filter(|name| *name != self.kind.finalizer());
        match edit {
            Edit::AddFinalizer => patch["metadata"]["finalizers"] = others.chain([self.kind.finalizer()]).collect(),
            Edit::SetRequest(request) => patch["metadata"]["annotations"] = json!({REQUEST_ANNOTATION: request}),
            Edit::RemoveRequest => patch["metadata"]["annotations"] = json!({REQUEST_ANNOTATION: null}),
            Edit::SetPaused(paused) => {
                patch["metadata"]["annotations"] = json!({PAUSED_ANNOTATION: paused.then_some("true")});
            }
            Edit::SetDeadline(time) => patch["metadata"]["annotations"] = json!({EXPIRES_ANNOTATION: time}),
            Edit::RemoveDeadline => patch["metadata"]["annotations"] = json!({EXPIRES_ANNOTATION: null}),
            Edit::Assign { host_id, host_class } => {
                patch["spec"] = json!({"externalHostID": host_id, "hostClass": host_class});
            }
            Edit::Release { host_id } => {
                patch["metadata"]["finalizers"] = others.collect();
                patch["spec"] = json!({"externalHostID": host_id, "hostClass": null});
            }
        }
        patch
    }

    /// The lease as a store would hold it after `edit`, apart from its version. For previews and models.
    pub fn edited(&self, edit: &Edit) -> Self {
        let mut document = self.to_document();
        json_patch::merge(&mut document, &self.edit_patch(edit));
        let mut edited: Self = serde_json::from_str(&document.to_string()).expect("our own document");
        if !matches!(edit, Edit::Assign { .. } | Edit::Release { .. }) {
            edited.spec = self.spec.clone();
        }
        edited.spec.invalid.clone_from(&self.spec.invalid);
        edited.meta.authors.clone_from(&self.meta.authors);
        edited.meta.generation += i64::from(edited.spec != self.spec);
        edited
    }
}
