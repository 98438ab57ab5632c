//! `get`: prints leases as `apply` takes them.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::{ConfigArg, manifest, output, selection::Selection};
use crate::{
    lease::{Lease, REQUEST_ANNOTATION},
    store,
};

/// Print leases as `apply` takes them
///
/// Applying the output again changes nothing. It holds each lease's templateParameters, with any secret that is in them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased get web-1 -o yaml > web-1.yaml
  hostleased get -l hostleased.io/group=web")]
#[command(group = clap::ArgGroup::new("leases").required(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How to print the leases
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Yaml,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let leases = args.selection.find(&*store, &config.policy).await?;
    let manifests = leases.iter().map(exported).collect::<anyhow::Result<Vec<_>>>()?;
    match (args.output, &args.selection.names[..]) {
        (Format::Yaml, _) => output::print(manifest::to_yaml(&manifests)?)?,
        (Format::Json, [_]) => output::print_json(&manifests[0])?,
        (Format::Json, _) => output::print_json(&manifest::to_list(&manifests))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn exported(lease: &Lease) -> anyhow::Result<Value> {
    let key = &lease.key;
    ensure!(!lease.is_host_wipe(), "{key} is the wipe of a host, not a lease; `hostleased explain {key}` shows it");
    if let Some(problem) = &lease.unreadable {
        bail!("{key} cannot be read: {problem}");
    }
    let mut manifest = manifest::tidy(lease.to_document()).map_err(anyhow::Error::msg)?;
    // A request would be carried out again each time that the file is applied.
    let annotations = json!({REQUEST_ANNOTATION: null, "kubectl.kubernetes.io/last-applied-configuration": null});
    let finalizers = Vec::from_iter(lease.meta.finalizers.iter().filter(|name| *name != lease.kind.finalizer()));
    json_patch::merge(&mut manifest, &json!({"metadata": {"annotations": annotations, "finalizers": finalizers}}));
    if let Value::Object(metadata) = &mut manifest["metadata"] {
        metadata.retain(|_, field| *field != json!([]) && *field != json!({}));
    }
    let whole = manifest::as_lease(&manifest).is_ok_and(|copy| copy.spec.config_version == lease.spec.config_version);
    ensure!(whole, "{key} has a field that is too large to print, and applying it without would image its host");
    Ok(manifest)
}
