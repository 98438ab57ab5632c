//! What a command that changes hosts did to each of them.

use std::process::ExitCode;

use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use crate::{
    activity::{Activity, ActivityKind, Cause},
    cli::output::{self, Format},
    store::{LeaseStore, history},
    text::sanitize,
};

const MAX_CONCURRENT_HOSTS: usize = 16;

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub id: String,
    pub ok: bool,
    /// False if it was already as asked.
    pub changed: bool,
    /// What was done, or why not.
    pub message: String,
    pub warnings: Vec<String>,
}

impl Outcome {
    pub fn changed(message: impl Into<String>) -> Self {
        Self { changed: true, ..Self::unchanged(message) }
    }

    pub fn unchanged(message: impl Into<String>) -> Self {
        Self { ok: true, message: message.into(), ..Self::default() }
    }
}

/// Runs `change` for a few hosts at a time, and keeps their order. One host's failure stops no other.
pub async fn for_each<T>(
    doing: &'static str,
    hosts: &[T],
    id: impl Fn(&T) -> &str,
    change: impl AsyncFn(&T) -> anyhow::Result<Outcome>,
) -> Vec<Outcome> {
    let progress = output::progress(doing, hosts.len());
    let outcomes = stream::iter(hosts).map(async |host| {
        let outcome =
            change(host).await.unwrap_or_else(|error| Outcome { message: format!("{error:#}"), ..Outcome::default() });
        progress.inc(1);
        Outcome { id: id(host).to_owned(), ..outcome }
    });
    outcomes.buffered(MAX_CONCURRENT_HOSTS).collect().await
}

/// The change has been made by now, so a history that cannot be written is only a warning.
pub async fn record(store: &dyn LeaseStore, hosts: &[String], kind: ActivityKind) {
    if !hosts.is_empty()
        && let Err(error) = history::append(store, hosts, Activity::new(kind, Cause::Operator)).await
    {
        output::note(format_args!("warning: this is missing from the history: {}", sanitize(&error.to_string())));
    }
}

pub fn print(format: Format, outcomes: &[Outcome]) -> anyhow::Result<ExitCode> {
    for Outcome { id, ok, message, warnings, .. } in outcomes {
        let (id, message) = (sanitize(id), sanitize(message));
        match format {
            _ if !ok => output::note(format_args!("error: {id}: {message}")),
            // A reader that has gone must not cost the warnings.
            Format::Text => drop(output::print(format_args!("{id}: {message}"))),
            Format::Json => {}
        }
        warnings.iter().for_each(|warning| output::note(format_args!("warning: {id}: {}", sanitize(warning))));
    }
    if format == Format::Json {
        output::print_json(&json!({"hosts": outcomes}))?;
    }
    Ok(if outcomes.iter().all(|outcome| outcome.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
