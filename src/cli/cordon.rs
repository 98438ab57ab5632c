//! `cordon`.

use std::process::ExitCode;

/// Withdraw hosts
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}

/// Return hosts
#[derive(clap::Args)]
pub struct UncordonArgs {}

pub async fn uncordon(_: UncordonArgs) -> anyhow::Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}
