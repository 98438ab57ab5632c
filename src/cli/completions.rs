//! `completions` and `man`: what shells and `man` know about us, generated from the definitions of the commands.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::CommandFactory;

use super::{Cli, output};

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(hostleased completions bash)
  hostleased completions fish > ~/.config/fish/completions/hostleased.fish")]
pub struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "hostleased", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// Print the manual page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased man | man -l -
  hostleased man --dir ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Write all the pages into this folder
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub async fn man(args: ManArgs) -> anyhow::Result<ExitCode> {
    let command = Cli::command().disable_help_subcommand(true);
    if let Some(folder) = args.dir {
        fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| format!("cannot write the manual pages into {}", folder.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        output::print(String::from_utf8_lossy(&page).trim_end())?;
    }
    Ok(ExitCode::SUCCESS)
}
