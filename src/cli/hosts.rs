//! `hosts`.

use std::process::ExitCode;

/// List the hosts
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}
