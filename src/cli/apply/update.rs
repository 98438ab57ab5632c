//! What is written for one manifest, given the lease that is stored.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cli::{manifest::as_lease, request, when},
    config::ExpiryPolicy,
    lease::{
        EXPIRES_ANNOTATION, GROUP_SIZE_ANNOTATION, LOCKED_ANNOTATION, Lease, PAUSED_ANNOTATION, REQUEST_ANNOTATION,
        Request,
    },
    plan::{self, MAX_GROUP_SIZE},
    store::schema,
};

/// What a file leaves as it is by not mentioning it.
const KEPT: [&str; 4] = [EXPIRES_ANNOTATION, LOCKED_ANNOTATION, PAUSED_ANNOTATION, REQUEST_ANNOTATION];

pub enum Update {
    Apply {
        manifest: Value,
        /// The file has an empty deadline. Leaving it out would not remove one that someone else has set.
        removes_deadline: bool,
        /// The file's deadline, if it is left out because it would end the lease sooner.
        passed_over: Option<Timestamp>,
    },
    /// A deletion can be paused or let go on, and nothing else about it changed.
    SetPaused(bool),
}

/// What bears on every manifest of one `apply`.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub adopt: bool,
    pub shorten: bool,
    pub policy: &'a ExpiryPolicy,
    pub now: Timestamp,
}

impl Update {
    pub fn of(manifest: &Value, stored: Option<&Lease>, options: Options) -> Result<Self, String> {
        let Options { adopt, policy, now, .. } = options;
        let (mut manifest, wanted) = (manifest.clone(), as_lease(manifest)?);
        if stored.is_some_and(Lease::is_deleted) {
            if adopt || !wanted.meta.annotations.contains_key(PAUSED_ANNOTATION) {
                return Err("it is being deleted; apply it once it is gone".into());
            }
            return Ok(Self::SetPaused(wanted.is_paused()));
        }
        if let Some(problem) = &wanted.spec.invalid {
            return Err(format!("spec.{problem}"));
        }
        check_terms(&wanted, stored, policy, now)?;
        let passed_over = keep_later_deadline(&mut manifest, &wanted, stored, options)?;
        if stored.is_none() {
            plan::check_selector(&wanted.spec.host_selector)?;
        }
        if let Some(stored) = stored {
            let asked = wanted.request().and_then(|text| text.parse().ok());
            if let Some(pending) = asked.and_then(|asked| request::displaced_by(asked, stored)) {
                return Err(request::still_pending(pending));
            }
            keep_what_others_set(&mut manifest, stored);
            schema::validate(stored.kind, &manifest, Some(&stored.to_document()))?;
        }
        if adopt {
            request_adoption(&mut manifest, stored)?;
        }
        let removes_deadline = wanted.meta.annotations.get(EXPIRES_ANNOTATION).is_some_and(String::is_empty);
        if removes_deadline {
            json_patch::merge(&mut manifest, &json!({"metadata": {"annotations": {EXPIRES_ANNOTATION: null}}}));
        }
        Ok(Self::Apply { manifest, removes_deadline, passed_over })
    }
}

/// Refuses what the daemon would ignore. What is already stored passes, so that an export can be applied again.
fn check_terms(wanted: &Lease, stored: Option<&Lease>, policy: &ExpiryPolicy, now: Timestamp) -> Result<(), String> {
    let is_stored = |name: &str, value: &String| stored.is_some_and(|it| it.meta.annotations.get(name) == Some(value));
    for (name, value) in wanted.meta.annotations.iter().filter(|(name, value)| !is_stored(name, value)) {
        let checked = match name.as_str() {
            EXPIRES_ANNOTATION if value.is_empty() && policy.max.is_some() && stored.is_some() => {
                Err("cannot be removed while expiry.max is set; `hostleased extend` moves it".into())
            }
            EXPIRES_ANNOTATION if value.is_empty() => Ok(()),
            EXPIRES_ANNOTATION => when::time(value).and_then(|time| when::check_max(time, policy, now)),
            LOCKED_ANNOTATION if !["true", "false"].contains(&value.trim().to_lowercase().as_str()) => {
                Err("must be \"true\" or \"false\"".into())
            }
            GROUP_SIZE_ANNOTATION if !value.trim().parse().is_ok_and(|size| (1..=MAX_GROUP_SIZE).contains(&size)) => {
                Err(format!("must be a whole number from 1 to {MAX_GROUP_SIZE}, such as \"8\""))
            }
            _ => Ok(()),
        };
        checked.map_err(|problem: String| format!("metadata.annotations.{name}: {problem}"))?;
    }
    Ok(())
}

/// An old file must not undo an extension, or have a host that is in use switched off and wiped. Returns the deadline
/// that it has taken out of the manifest.
fn keep_later_deadline(
    manifest: &mut Value,
    wanted: &Lease,
    stored: Option<&Lease>,
    Options { adopt, shorten, policy, now }: Options,
) -> Result<Option<Timestamp>, String> {
    let Some(Ok(asked)) = wanted.asked_deadline().filter(|_| !shorten) else { return Ok(None) };
    let Some(stored) = stored else {
        // Any other new lease that has expired takes no host.
        return match asked <= now && (adopt || wanted.request() == Some("adopt")) {
            true => Err(format!(
                "its deadline, {asked}, has passed, so the host that it adopts would be powered off, and wiped after \
                 any grace period; move the deadline, or add --shorten"
            )),
            false => Ok(None),
        };
    };
    let current = when::in_force(stored, policy, now);
    if current.map_or(asked > now, |current| asked >= current) {
        return Ok(None);
    }
    // A stored annotation is put back with the others that the file does not mention.
    json_patch::merge(manifest, &json!({"metadata": {"annotations": {EXPIRES_ANNOTATION: null}}}));
    Ok(Some(asked))
}

/// Applying a file again must not take away an allocated host, or any of [`KEPT`]. They are repeated, since a store
/// removes what the last manifest had and this one lacks.
fn keep_what_others_set(manifest: &mut Value, stored: &Lease) {
    manifest["metadata"]["resourceVersion"] = json!(stored.meta.version.to_string());
    let spec = &mut manifest["spec"];
    if spec["externalHostID"] == "" && !stored.is_unplaced() {
        spec["externalHostID"] = json!(stored.spec.host_id);
        if spec["hostClass"].as_str().is_none_or(str::is_empty) {
            spec["hostClass"] = json!(stored.spec.host_class);
        }
    }
    for name in KEPT {
        if let Some(value) = stored.meta.annotations.get(name)
            && manifest["metadata"]["annotations"].get(name).is_none()
        {
            manifest["metadata"]["annotations"][name] = json!(value);
        }
    }
}

/// The request is there from the lease's first moment, so no daemon can see the lease without it and image the host.
fn request_adoption(manifest: &mut Value, stored: Option<&Lease>) -> Result<(), String> {
    let wanted = as_lease(manifest)?.spec;
    if wanted.host_id.is_empty() || wanted.host_class.is_empty() {
        return Err("--adopt needs spec.externalHostID and spec.hostClass, to say which running host is meant".into());
    }
    match stored.filter(|stored| stored.status.latest_job().is_some()) {
        None => manifest["metadata"]["annotations"][REQUEST_ANNOTATION] = json!(Request::Adopt),
        Some(stored) if stored.spec.config_version == wanted.config_version => {}
        Some(_) => {
            return Err(
                "it is managed already, and this change would image its host; if that is meant, leave out --adopt"
                    .into(),
            );
        }
    }
    Ok(())
}
