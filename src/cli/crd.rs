//! `crd`: prints the CustomResourceDefinition.

use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::output;
use crate::{lease::Kind, store::crd};

/// Print the CustomResourceDefinition, for a cluster that does not have OSAC's
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased crd | kubectl apply -f -
  hostleased crd --kind BareMetalInstance")]
pub struct Args {
    /// The kind to define
    #[arg(long, default_value_t)]
    #[arg(value_parser = PossibleValuesParser::new(["HostLease", "BareMetalInstance"]).try_map(|name| name.parse::<Kind>()))]
    kind: Kind,
}

pub async fn run(Args { kind }: Args) -> anyhow::Result<ExitCode> {
    output::print(crd::text(kind).trim_end())?;
    Ok(ExitCode::SUCCESS)
}
