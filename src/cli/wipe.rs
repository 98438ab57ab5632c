//! `wipe`.

use std::process::ExitCode;

/// Wipe hosts
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}
