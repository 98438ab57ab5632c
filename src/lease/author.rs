//! Who last changed each part of a lease. A command signs its change with an annotation, and Kubernetes names the
//! field manager of any other.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use strum::{EnumIter, IntoEnumIterator};

use super::{EXPIRES_ANNOTATION, REQUEST_ANNOTATION};

/// The field manager of our merge patches. Our other managers' names begin with it.
const OUR_MANAGER: &str = "hostleased";
/// A signature any further from the deletion is that of an attempt that failed.
const DELETION_WINDOW: SignedDuration = SignedDuration::from_secs(15);

/// A part of a lease whose change makes the daemon act.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter)]
pub enum Topic {
    /// All of the spec but the power.
    Spec,
    Power,
    Request,
    Deadline,
    Deletion,
}

impl Topic {
    /// The annotation that names the user. config/admission.yaml knows these by their ending.
    pub fn signature(self) -> &'static str {
        match self {
            Self::Spec => "hostleased.io/spec-by",
            Self::Power => "hostleased.io/power-by",
            Self::Request => "hostleased.io/request-by",
            Self::Deadline => "hostleased.io/expires-by",
            Self::Deletion => "hostleased.io/deleted-by",
        }
    }

    fn of_spec(field: &str) -> Self {
        if matches!(field, "poweredOn" | "runStrategy" | "restartTrigger") { Self::Power } else { Self::Spec }
    }

    fn of_annotation(name: &str) -> Option<Self> {
        match name {
            REQUEST_ANNOTATION => Some(Self::Request),
            EXPIRES_ANNOTATION => Some(Self::Deadline),
            _ => None,
        }
    }

    /// Its fields in a document. An empty one counts as absent, since a CRD may fill it in.
    fn fields(self, document: &Value) -> Vec<(&String, &Value)> {
        let spec = document["spec"].as_object().into_iter().flatten();
        let annotations = document["metadata"]["annotations"].as_object().into_iter().flatten();
        spec.filter(|(name, value)| Self::of_spec(name) == self && **value != "")
            .chain(annotations.filter(|(name, _)| Self::of_annotation(name) == Some(self)))
            .collect()
    }
}

/// An entry of `metadata.managedFields`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manager {
    manager: String,
    /// When it last changed any of its fields.
    time: Option<Timestamp>,
    #[serde(rename = "fieldsV1")]
    fields: ManagedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields {
    #[serde(rename = "f:spec")]
    spec: BTreeMap<String, IgnoredAny>,
    #[serde(rename = "f:metadata")]
    metadata: ManagedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedMetadata {
    #[serde(rename = "f:annotations")]
    annotations: BTreeMap<String, IgnoredAny>,
}

fn names(fields: &BTreeMap<String, IgnoredAny>) -> impl Iterator<Item = &str> {
    fields.keys().filter_map(|key| key.strip_prefix("f:"))
}

impl Manager {
    fn is_ours(&self) -> bool {
        self.manager.starts_with(OUR_MANAGER)
    }

    fn owns(&self, topic: Topic) -> bool {
        // The daemon changes a spec only to place the lease, on behalf of whoever asked for that.
        self.manager != OUR_MANAGER && names(&self.fields.spec).any(|field| Topic::of_spec(field) == topic)
            || names(&self.fields.metadata.annotations).any(|name| Topic::of_annotation(name) == Some(topic))
    }

    /// The last to set `topic`. Times are in seconds, and a tie must not go to a signature that may be stale.
    fn latest(managers: &[Self], topic: Topic) -> Option<&Self> {
        managers.iter().filter(|manager| manager.owns(topic)).max_by_key(|manager| (manager.time, !manager.is_ours()))
    }

    fn signed_deletion(&self, deleted: Timestamp) -> bool {
        names(&self.fields.metadata.annotations).any(|name| name == Topic::Deletion.signature())
            && self.time.is_some_and(|signed| deleted.duration_since(signed).abs() <= DELETION_WINDOW)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Authors(Box<[(Topic, Box<str>)]>);

impl Authors {
    /// Takes the signatures out of `annotations`, so that they reach no playbook and no manifest. The embedded store has
    /// no `managers`, and only our commands write to it.
    pub(super) fn take(
        annotations: &mut BTreeMap<String, String>,
        managers: &[Manager],
        deleted: Option<Timestamp>,
    ) -> Self {
        let authors = Topic::iter().filter_map(|topic| {
            let signature = annotations.remove(topic.signature());
            let name = if managers.is_empty() {
                signature?
            } else if topic == Topic::Deletion {
                let deleted = deleted?;
                signature.filter(|_| managers.iter().any(|manager| manager.signed_deletion(deleted)))?
            } else {
                let latest = Manager::latest(managers, topic)?;
                signature.filter(|_| latest.is_ours()).unwrap_or_else(|| latest.manager.clone())
            };
            Some((topic, crate::text::sanitize(&name).into()))
        });
        Self(authors.collect())
    }

    pub fn of(&self, topic: Topic) -> Option<&str> {
        self.0.iter().find(|(its_topic, _)| *its_topic == topic).map(|(_, name)| &**name)
    }
}

/// Signs a merge patch for the annotations that it sets, and takes away the signature of any that it removes.
pub fn sign_edit(mut patch: Value, user: Option<&str>) -> Value {
    let edited = patch["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    for (name, value) in edited {
        if let Some(topic) = Topic::of_annotation(&name) {
            patch["metadata"]["annotations"][topic.signature()] = json!(user.filter(|_| !value.is_null()));
        }
    }
    patch
}

/// A merge patch with the signatures that a lease should have once `user` has changed it from `old` to `new`.
pub fn signatures(old: &Value, new: &Value, user: Option<&str>) -> Value {
    let managers = Vec::<Manager>::deserialize(&old["metadata"]["managedFields"]).unwrap_or_default();
    let signatures = Topic::iter().map(|topic| {
        let signature = if topic.fields(old) == topic.fields(new) {
            let stands = Manager::latest(&managers, topic).is_none_or(Manager::is_ours);
            old["metadata"]["annotations"][topic.signature()].as_str().filter(|_| stands)
        } else {
            user
        };
        (topic.signature(), json!(signature))
    });
    json!({"metadata": {"annotations": Value::from_iter(signatures)}})
}

/// A merge patch that signs a deletion.
pub fn sign_deletion(user: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {Topic::Deletion.signature(): user}}})
}
