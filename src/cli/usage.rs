//! `usage`.

use std::process::ExitCode;

/// Show the time held
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}
