//! `history`.

use std::process::ExitCode;

/// Show what was done
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}
