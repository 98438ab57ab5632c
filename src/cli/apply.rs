//! `apply`: creates or updates leases from a file.

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::{
    ConfigArg, UsageError, manifest, output,
    wait::{Goal, WaitArgs},
};
use crate::{
    lease::{Lease, LeaseKey},
    store::{self, DEFAULT_NAMESPACE, LeaseStore, StoreError, schema},
    text::sanitize,
};

/// The daemon may be writing the same lease.
const ATTEMPTS: usize = 10;

/// Create or update leases from a YAML or JSON file
///
/// Nothing is written unless every lease in the file is valid. With --wait, it exits with 0 once they are all Ready.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased apply -f lease.yaml --wait
  ./make-leases | hostleased apply -f -")]
pub struct Args {
    /// The leases, or - for the standard input
    #[arg(short, long, value_name = "FILE", alias = "filename")]
    file: PathBuf,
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
        if let Some(stored) = &stored {
            check_update(&manifest, stored).map_err(|problem| mistake(format!("{key}: {problem}")))?;
        }
        checked.push((key, manifest, stored.map(|lease| lease.meta)));
    }

    let mut applied = Vec::new();
    for (key, manifest, before) in checked {
        let lease = write(&*store, &key, manifest).await.with_context(|| format!("cannot apply {key}"))?;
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
        let policy = &config.policy;
        if lease.spec.host_class != policy.host_class && !(policy.allocate && lease.is_unplaced()) {
            output::note(format_args!(
                "{key}: this daemon acts on it only once spec.hostClass is {}",
                policy.host_class
            ));
        }
        applied.push(lease);
    }
    args.wait.until(Goal::Ready, &*store, applied).await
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
    let [namespace, name] = ["namespace", "name"].map(|field| manifest["metadata"][field].as_str().unwrap_or_default());
    if !watched.is_empty() && !watched.iter().any(|watched| watched == namespace) {
        return Err(format!(
            "metadata.namespace: must be one of kubernetes.namespaces ({})",
            sanitize(&watched.join(", "))
        ));
    }
    Ok(LeaseKey::new(namespace, name))
}

fn check_update(manifest: &Value, stored: &Lease) -> Result<(), String> {
    if stored.is_deleted() {
        return Err("it is being deleted; apply it once it is gone".into());
    }
    schema::validate(stored.kind, manifest, Some(&stored.to_document()))
}

/// A manifest that asks for any host must not, when applied again, take away one that was allocated even a moment ago.
async fn write(store: &dyn LeaseStore, key: &LeaseKey, manifest: Value) -> anyhow::Result<Lease> {
    let spec = &manifest["spec"];
    if spec["externalHostID"] != "" || spec["hostClass"].as_str().is_some_and(|class| !class.is_empty()) {
        return Ok(store.apply(&manifest).await?);
    }
    for _ in 0..ATTEMPTS {
        let mut manifest = manifest.clone();
        if let Some(stored) = store.get(key).await? {
            manifest["metadata"]["resourceVersion"] = json!(stored.meta.version.to_string());
            if !stored.is_unplaced() {
                manifest["spec"]["externalHostID"] = json!(stored.spec.host_id);
                manifest["spec"]["hostClass"] = json!(stored.spec.host_class);
            }
        }
        match store.apply(&manifest).await {
            Err(StoreError::Conflict) => {}
            outcome => return Ok(outcome?),
        }
    }
    bail!("it keeps changing; try again")
}
