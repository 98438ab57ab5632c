//! The CustomResourceDefinitions. They accept and keep whatever OSAC's own do, so the doc comments on the types below
//! are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Serialize;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::lease::{API_GROUP, API_VERSION, Kind, Phase};

pub(super) const IMMUTABLE: &str = "self == oldSelf";
pub(super) const SAME_SUBNETS: &str =
    "size(oldSelf) == 0 || (size(self) == size(oldSelf) && oldSelf.all(o, self.exists(n, n.subnetRef == o.subnetRef)))";
pub(super) const ONE_PRIMARY: &str = "size(self) < 2 || self.exists_one(n, has(n.primary) && n.primary)";

pub fn definition(kind: Kind) -> Value {
    let (short_name, power) = match kind {
        Kind::HostLease => ("hl", json!({"name": "Power", "type": "boolean", "jsonPath": ".status.poweredOn"})),
        Kind::BareMetalInstance => {
            ("bmi", json!({"name": "Power", "type": "string", "jsonPath": ".status.runStrategy"}))
        }
    };
    let column = |name, path, priority| json!({"name": name, "type": "string", "jsonPath": path, "priority": priority});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{API_GROUP}", kind.plural())},
        "spec": {
            "group": API_GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "plural": kind.plural(),
                "singular": kind.to_string().to_lowercase(),
                "shortNames": [short_name],
            },
            "versions": [{
                "name": API_VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    column("Phase", ".status.phase", 0),
                    column("Reason", r#".status.conditions[?(@.type=="Ready")].reason"#, 0),
                    power,
                    column("Host", ".spec.externalHostID", 0),
                    column("Template", ".spec.templateID", 0),
                    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                    column("Type", ".spec.hostType", 1),
                    column("Class", ".spec.hostClass", 1),
                    column("Message", r#".status.conditions[?(@.type=="Ready")].message"#, 1),
                ],
                "schema": {"openAPIV3Schema": schema(kind)},
            }],
        },
    })
}

pub(super) fn schema(kind: Kind) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    // An optional field is left out, never null.
    let tidy = RecursiveTransform(|schema: &mut Schema| {
        schema.remove("nullable");
        schema.remove("title");
    });
    let generator = settings.with_transform(tidy).into_generator();
    match kind {
        Kind::HostLease => generator.into_root_schema_for::<Document<LeaseSpec, LeaseStatus>>(),
        Kind::BareMetalInstance => generator.into_root_schema_for::<Document<InstanceSpec, InstanceStatus>>(),
    }
    .to_value()
}

fn immutable(schema: &mut Schema) {
    let rule = json!({"rule": IMMUTABLE, "message": "cannot be changed once it is set"});
    schema.insert("x-kubernetes-validations".into(), json!([rule]));
}

fn run_strategy(schema: &mut Schema) {
    schema.insert("enum".into(), json!(["Always", "Halted"]));
}

fn job_types(schema: &mut Schema, types: Value) {
    if let Some(Value::Object(job_type)) = schema.pointer_mut("/items/properties/type") {
        job_type.insert("enum".into(), types);
    }
}

type Labels = BTreeMap<String, String>;

/// One tenant's claim on one physical server.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Document<Spec, Status> {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Option<Metadata>,
    /// What the tenant wants.
    spec: Option<Spec>,
    /// What the controllers have found and done.
    status: Option<Status>,
}

// The API server supplies the fields, and allows no description here.
#[derive(Serialize, JsonSchema)]
struct Metadata {}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CommonSpec {
    /// The server's `id` in the host list. Leave it out to have one allocated.
    #[serde(rename = "externalHostID", default)]
    external_host_id: String,
    /// A name for the server that other controllers may use. A change provisions it again.
    external_host_name: Option<String>,
    /// Chooses the controller: hostleased acts only when this equals its `host_class`.
    host_class: Option<String>,
    /// Narrows which servers may be allocated.
    #[schemars(transform = immutable)]
    selector: Option<Selector>,
    /// Labels for an inventory to put on the server while it is leased.
    #[schemars(transform = immutable)]
    inventorylabels: Option<Labels>,
    /// Labels for an inventory to leave on the server afterwards.
    #[schemars(transform = immutable)]
    inventorypersistentlabels: Option<Labels>,
    /// What the playbook should install. `noop` runs no job. A change provisions the server again.
    #[serde(rename = "templateID")]
    #[schemars(pattern(r"^[a-zA-Z_][a-zA-Z0-9._]*$"))]
    template_id: String,
    /// A JSON object, as text, for the playbook. A change provisions the server again.
    template_parameters: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Selector {
    /// The server must have each of these labels.
    host_selector: Option<Labels>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct LeaseSpec {
    /// The model of server to allocate, matched against `type` in the host list.
    #[schemars(transform = immutable)]
    host_type: String,
    #[serde(flatten)]
    common: CommonSpec,
    /// Chooses the network controller. hostleased only passes it to the playbook. A change provisions the server again.
    network_class: Option<String>,
    /// Keeps the server on or off. Without it, power is left alone.
    powered_on: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct InstanceSpec {
    /// The model of server to allocate, matched against `type` in the host list. OSAC's newest CRD does not have it.
    #[schemars(transform = immutable)]
    host_type: Option<String>,
    #[serde(flatten)]
    common: CommonSpec,
    /// Networks for the server. hostleased only passes them to the playbook.
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["subnetRef"]))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": SAME_SUBNETS, "message": "the set of subnets cannot be changed once there is one"},
        {"rule": ONE_PRIMARY, "message": "among several attachments, mark just one as primary"},
    ]))]
    network_attachments: Option<Vec<Attachment>>,
    /// Change this number to restart the server once.
    restart_trigger: Option<i64>,
    /// `Always` keeps the server on and `Halted` keeps it off. Without it, power is left alone.
    #[schemars(transform = run_strategy)]
    run_strategy: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    /// The subnet to join.
    #[schemars(length(min = 1, max = 253), transform = immutable)]
    subnet_ref: String,
    /// Which of the server's ports to use.
    #[schemars(transform = immutable)]
    interface: Option<String>,
    /// Marks the main one among several attachments.
    #[schemars(transform = immutable)]
    primary: Option<bool>,
    /// Security groups to apply.
    security_group_refs: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CommonStatus {
    /// The state in one word. The condition `Ready` says why.
    #[schemars(extend("enum" = Phase::iter().collect::<Vec<_>>()))]
    phase: Option<String>,
    /// One entry for each aspect of the state. Several controllers share this list.
    conditions: Option<Vec<Condition>>,
    /// A hash of the parts of the spec whose change calls for a new provision job.
    desired_config_version: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct LeaseStatus {
    #[serde(flatten)]
    common: CommonStatus,
    /// The latest jobs, oldest first.
    #[schemars(transform = |s: &mut Schema| job_types(s, json!(["provision", "deprovision", "attach", "detach"])))]
    jobs: Option<Vec<Job>>,
    /// What the BMC last showed.
    powered_on: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct InstanceStatus {
    #[serde(flatten)]
    common: CommonStatus,
    /// The latest jobs, oldest first.
    #[schemars(transform = |s: &mut Schema| job_types(s, json!(["provision", "deprovision"])))]
    provisioning_jobs: Option<Vec<InstanceJob>>,
    /// Written by other controllers: what the server is made of.
    hardware: Option<Hardware>,
    /// Written by other controllers: how each attachment turned out.
    network_attachment_statuses: Option<Vec<AttachmentStatus>>,
    /// The last `spec.restartTrigger` that has been dealt with.
    restart_trigger: Option<i64>,
    /// What the BMC last showed: `Always` for on, `Halted` for off.
    #[schemars(transform = run_strategy)]
    run_strategy: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Condition {
    /// The aspect that this entry is about.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    #[schemars(pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$"))]
    name: String,
    /// Whether it holds.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    status: String,
    /// The cause, as a word for programs.
    #[schemars(length(min = 1, max = 1024), pattern(r"^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    reason: String,
    /// The cause and what to do about it, for people.
    #[schemars(length(max = 32768))]
    message: String,
    /// When `status` last changed.
    #[schemars(extend("format" = "date-time"))]
    last_transition_time: String,
    /// The entry is out of date if this is below `metadata.generation`.
    #[schemars(range(min = 0))]
    observed_generation: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Job {
    /// The job's id in AAP. It is empty while a launch is unconfirmed.
    #[serde(rename = "jobID")]
    id: String,
    /// What the job is for.
    #[serde(rename = "type")]
    kind: String,
    /// How far it has come.
    #[schemars(extend("enum" = ["Pending", "Waiting", "Running", "Succeeded", "Failed", "Canceled", "Unknown"]))]
    state: String,
    /// When it was launched.
    #[schemars(extend("format" = "date-time"))]
    timestamp: String,
    /// The `desiredConfigVersion` that it was launched for.
    config_version: Option<String>,
    /// How it ended, and where to read more.
    message: Option<String>,
    /// Used by other controllers. hostleased always holds a deletion until its wipe succeeds.
    block_deletion_on_failure: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct InstanceJob {
    #[serde(flatten)]
    job: Job,
    /// Used by other controllers to tell their jobs apart.
    target: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Hardware {
    /// Its network ports.
    nics: Option<Vec<Nic>>,
}

#[derive(Serialize, JsonSchema)]
struct Nic {
    /// In lower case, with colons.
    #[schemars(pattern(r"^[0-9a-f]{2}(:[0-9a-f]{2}){5}$"))]
    mac: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AttachmentStatus {
    /// The subnet that was joined.
    subnet_ref: Option<String>,
    /// The port that was used.
    interface: Option<String>,
    /// The address that it received.
    ip_address: Option<String>,
    /// Whether it is the main attachment.
    primary: Option<bool>,
}
