//! `apply`: creates or updates leases from a file.

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::Context;
use serde_json::{Value, json};

use super::{
    ConfigArg, UsageError, conflict, fleet, manifest, output, request,
    wait::{Goal, WaitArgs},
};
use crate::{
    config::Policy,
    lease::{Edit, Lease, LeaseKey, PAUSED_ANNOTATION, REQUEST_ANNOTATION, Request},
    plan::{self, HostBinding},
    store::{self, DEFAULT_NAMESPACE, LeaseStore, Snapshot, schema},
    text::sanitize,
};

/// Create or update leases from a YAML or JSON file
///
/// Nothing is written unless every lease in the file is valid. With --wait, it exits with 0 once they are all Ready.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased apply -f lease.yaml --wait
  hostleased apply -f running-servers.yaml --adopt
  ./make-leases | hostleased apply -f -")]
pub struct Args {
    /// The leases, or - for the standard input
    #[arg(short, long, value_name = "FILE", alias = "filename")]
    file: PathBuf,
    /// Take each new lease's host as already provisioned, instead of imaging it
    #[arg(long)]
    adopt: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let mistake = |problem: String| UsageError(format!("{}: {problem}", args.file.display()));
    let manifests = manifest::read(&args.file).map_err(mistake)?;
    let store = store::open(&config).await?;

    let mut keys = BTreeSet::new();
    let mut checked = Vec::new();
    for (index, mut manifest) in manifests.into_iter().enumerate() {
        let key =
            place(&*store, &mut manifest).map_err(|problem| mistake(format!("lease {}: {problem}", index + 1)))?;
        if !keys.insert(key.clone()) {
            return Err(mistake(format!("{key} is there twice")).into());
        }
        let stored = store.get(&key).await?;
        Update::of(&manifest, stored.as_ref(), args.adopt).map_err(|problem| mistake(format!("{key}: {problem}")))?;
        checked.push((key, manifest, stored.map(|lease| lease.meta)));
    }

    let index = fleet::index(&config, &*store, Snapshot::default());
    let mut applied = Vec::new();
    for (key, manifest, before) in checked {
        let lease = write(&*store, &key, &manifest, args.adopt).await.with_context(|| format!("cannot apply {key}"))?;
        let now = &lease.meta;
        let outcome = match before {
            None => "created",
            Some(was)
                if (was.generation, &was.labels, &was.annotations, &was.finalizers)
                    == (now.generation, &now.labels, &now.annotations, &now.finalizers) =>
            {
                "unchanged"
            }
            Some(_) => "configured",
        };
        output::print(format_args!("{key} {outcome}"))?;
        if let Some(remark) = remark(&lease, &index.binding(&lease), &config.policy) {
            output::note(format_args!("{key}: {remark}"));
        }
        applied.push(lease);
    }
    args.wait.until(Goal::Ready, &*store, applied).await
}

/// Why the daemon will not do what the file says.
fn remark(lease: &Lease, binding: &HostBinding, policy: &Policy) -> Option<String> {
    if lease.is_deleted() {
        Some(format!("it is being deleted, so only {PAUSED_ANNOTATION} was applied"))
    } else if lease.spec.host_class != policy.host_class && !plan::ownership(lease, binding, policy).is_ours() {
        Some(format!("this daemon acts on it only once spec.hostClass is {}", policy.host_class))
    } else {
        lease.is_paused().then(|| format!("it is paused until it is applied with {PAUSED_ANNOTATION}: \"false\""))
    }
}

/// Gives the manifest its namespace, and checks it.
fn place(store: &dyn LeaseStore, manifest: &mut Value) -> Result<LeaseKey, String> {
    let watched = store.namespaces();
    if manifest["metadata"]["namespace"].is_null() {
        manifest["metadata"]["namespace"] = json!(if let [only] = watched { only } else { DEFAULT_NAMESPACE });
    }
    schema::validate(store.kind(), manifest, None)?;
    if manifest["spec"].is_null() {
        return Err("spec: is required".into());
    }
    // OSAC's own CRD has no default for it.
    if manifest["spec"]["externalHostID"].is_null() {
        manifest["spec"]["externalHostID"] = json!("");
    }
    let [namespace, name] = ["namespace", "name"].map(|field| manifest["metadata"][field].as_str().unwrap_or_default());
    if !watched.is_empty() && !watched.iter().any(|watched| watched == namespace) {
        return Err(format!(
            "metadata.namespace: must be one of kubernetes.namespaces ({})",
            sanitize(&watched.join(", "))
        ));
    }
    Ok(LeaseKey::new(namespace, name))
}

/// What is written for one manifest.
enum Update<'a> {
    Apply(Value),
    /// A deletion can be paused or let go on, and nothing else about it changed.
    SetPaused(&'a Lease, bool),
}

impl<'a> Update<'a> {
    fn of(manifest: &Value, stored: Option<&'a Lease>, adopt: bool) -> Result<Self, String> {
        let mut manifest = manifest.clone();
        if let Some(stored) = stored.filter(|stored| stored.is_deleted()) {
            if adopt || manifest["metadata"]["annotations"].get(PAUSED_ANNOTATION).is_none() {
                return Err("it is being deleted; apply it once it is gone".into());
            }
            return Ok(Self::SetPaused(stored, as_lease(&manifest)?.is_paused()));
        }
        if let Some(problem) = as_lease(&manifest)?.spec.invalid {
            return Err(format!("spec.{problem}"));
        }
        if let Some(stored) = stored {
            let asked = as_lease(&manifest)?.request().and_then(|text| text.parse().ok());
            if let Some(pending) = asked.and_then(|asked| request::displaced_by(asked, stored)) {
                return Err(request::still_pending(pending));
            }
            keep_what_others_set(&mut manifest, stored);
            schema::validate(stored.kind, &manifest, Some(&stored.to_document()))?;
        }
        if adopt {
            request_adoption(&mut manifest, stored)?;
        }
        Ok(Self::Apply(manifest))
    }
}

fn as_lease(manifest: &Value) -> Result<Lease, String> {
    serde_json::from_str(&manifest.to_string()).map_err(|error| error.to_string())
}

/// Applying a file again must not take away an allocated host, a pause, or a request that is still to be taken up.
fn keep_what_others_set(manifest: &mut Value, stored: &Lease) {
    manifest["metadata"]["resourceVersion"] = json!(stored.meta.version.to_string());
    let spec = &mut manifest["spec"];
    if spec["externalHostID"] == "" && !stored.is_unplaced() {
        spec["externalHostID"] = json!(stored.spec.host_id);
        if spec["hostClass"].as_str().is_none_or(str::is_empty) {
            spec["hostClass"] = json!(stored.spec.host_class);
        }
    }
    for name in [PAUSED_ANNOTATION, REQUEST_ANNOTATION] {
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

async fn write(store: &dyn LeaseStore, key: &LeaseKey, manifest: &Value, adopt: bool) -> anyhow::Result<Lease> {
    conflict::retry(async || {
        let stored = store.get(key).await?;
        Ok(match Update::of(manifest, stored.as_ref(), adopt).map_err(anyhow::Error::msg)? {
            Update::Apply(manifest) => store.apply(&manifest).await?,
            Update::SetPaused(lease, paused) => store.edit(lease, &Edit::SetPaused(paused)).await?,
        })
    })
    .await
}
