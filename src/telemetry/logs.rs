//! Logs, on stderr.

use std::io::{self, IsTerminal};

use tracing::{Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::Targets,
    fmt::{self, MakeWriter},
    layer::SubscriberExt,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// `RUST_LOG` overrides `default_level`. Only a process's first call has an effect.
pub fn init(format: LogFormat, default_level: impl Into<LevelFilter>) {
    let filter = EnvFilter::builder().with_default_directive(default_level.into().into()).from_env_lossy();
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let first = tracing::subscriber::set_global_default(subscriber(format, filter, colour, io::stderr)).is_ok();
    if first && format == LogFormat::Json {
        // The daemon outlives a panicked actor, and the standard report would break the stream of JSON.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

pub(super) fn subscriber<W>(
    format: LogFormat,
    filter: EnvFilter,
    colour: bool,
    writer: W,
) -> impl Subscriber + Send + Sync
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Libraries log headers and bodies, and repeat each failure that we report once. No filter can turn them on.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::TRACE);
    let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colour).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).with(ours)
}
