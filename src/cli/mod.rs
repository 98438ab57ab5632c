//! The command line: a file per command.

mod apply;
mod check;
mod clear;
mod completions;
mod conflict;
mod cordon;
mod crd;
mod delete;
mod demo;
mod explain;
mod extend;
mod fleet;
mod get;
mod history;
mod hosts;
mod lease;
mod listing;
mod manifest;
mod names;
mod outcomes;
mod output;
mod pause;
mod plan;
mod request;
mod run;
mod selection;
mod selector;
mod status;
#[cfg(test)]
mod tests;
mod usage;
mod verdicts;
mod wait;
mod when;
mod wipe;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    config::{self, Config, ConfigError},
    store::{LeaseStore, Presence},
};

const DEFAULT_CONFIG: &str = "/etc/hostleased/config.toml";
const AFTER_HELP: &str = "\
Exit codes: 0 fine, 1 something was found or failed, 2 bad usage or configuration.

Examples:
  hostleased demo      Watch the daemon work on a simulated rack
  hostleased check     Try the configuration, every BMC, AAP and the cluster
  hostleased hosts     Show every host, and whether it is free
  hostleased lease web --type fc830 --template debian12 --ssh-key ~/.ssh/id_ed25519.pub --for 14d --wait
  hostleased status    Show every lease";

/// Provisions and powers leased bare-metal hosts through Ansible Automation Platform and Redfish
#[derive(Parser)]
#[command(name = "hostleased", version, after_help = AFTER_HELP, arg = config_before_the_command())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// It has the id of [`ConfigArg::path`], which is global and so takes its value.
fn config_before_the_command() -> clap::Arg {
    let arg = clap::Arg::new("path").long("config").short('c').value_name("FILE");
    arg.value_parser(clap::value_parser!(PathBuf)).help("The configuration, for any command that reads one")
}

/// A command's help is the comment on its `Args`.
#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Demo(demo::Args),
    Check(check::Args),
    Plan(plan::Args),
    Status(status::Args),
    Explain(explain::Args),
    Lease(lease::Args),
    Extend(extend::Args),
    Get(get::Args),
    Apply(apply::Args),
    Delete(delete::Args),
    Pause(pause::PauseArgs),
    Resume(pause::ResumeArgs),
    Request(request::Args),
    Hosts(hosts::Args),
    Cordon(cordon::Args),
    Uncordon(cordon::UncordonArgs),
    Wipe(wipe::Args),
    History(history::Args),
    Usage(usage::Args),
    Clear(clear::Args),
    Crd(crd::Args),
    Completions(completions::Args),
    Man(completions::ManArgs),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(args).await,
            Self::Demo(args) => demo::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Lease(args) => lease::run(args).await,
            Self::Extend(args) => extend::run(args).await,
            Self::Get(args) => get::run(args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Delete(args) => delete::run(args).await,
            Self::Pause(args) => pause::pause(args).await,
            Self::Resume(args) => pause::resume(args).await,
            Self::Request(args) => request::run(args).await,
            Self::Hosts(args) => hosts::run(args).await,
            Self::Cordon(args) => cordon::run(args).await,
            Self::Uncordon(args) => cordon::uncordon(args).await,
            Self::Wipe(args) => wipe::run(args).await,
            Self::History(args) => history::run(args).await,
            Self::Usage(args) => usage::run(args).await,
            Self::Clear(args) => clear::run(args).await,
            Self::Crd(args) => crd::run(args).await,
            Self::Completions(args) => completions::run(args).await,
            Self::Man(args) => completions::man(args).await,
        }
    }
}

// The `--config` option, for `#[command(flatten)]`. A doc comment here would become each command's help.
#[derive(Clone, Debug, clap::Args)]
struct ConfigArg {
    /// The configuration, in TOML or YAML
    #[arg(long = "config", short = 'c', value_name = "FILE", default_value = DEFAULT_CONFIG, global = true)]
    path: PathBuf,
}

impl ConfigArg {
    fn load(&self) -> Result<Config, ConfigError> {
        config::load(&self.path)
    }

    /// A command that we suggest must reach the same store when it is pasted.
    fn added_to(&self, command: String) -> String {
        if self.path == *DEFAULT_CONFIG || !command.starts_with("hostleased ") {
            return command;
        }
        format!("{command} -c {}", output::shell_word(&self.path))
    }

    /// For commands that only use the store, whose user may not be allowed to read the secrets.
    fn load_without_secrets(&self) -> Result<Config, ConfigError> {
        config::load_without_secrets(&self.path)
    }
}

/// `None` if the store does not tell us.
async fn is_daemon_running(store: &dyn LeaseStore) -> Option<bool> {
    let presence = store.daemon_presence().await;
    (presence != Presence::Unknown).then_some(presence == Presence::Running)
}

/// A mistake in the arguments, or in a file that they name, which clap cannot see. It exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    // This fails only if a provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    raise_open_file_limit();
    actix::System::new().block_on(command.run()).unwrap_or_else(|error| report(&error))
}

/// Each BMC takes a socket or two, and the usual soft limit is 1,024. If this fails, the old limit stays.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn report(error: &anyhow::Error) -> ExitCode {
    if !error.is::<output::StdoutClosed>() {
        output::note(format_args!("error: {error:#}"));
    }
    let misused = error.chain().any(|cause| cause.is::<ConfigError>() || cause.is::<UsageError>());
    ExitCode::from(if misused { 2 } else { 1 })
}
