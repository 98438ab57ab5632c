//! Health, metrics and the dashboard.

mod connections;
mod dashboard;
mod details;
mod fleet;
mod history;
#[cfg(test)]
mod tests;

use std::{
    path::{self, PathBuf},
    sync::Arc,
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

use crate::{
    store::LeaseStore,
    telemetry::{Metrics, MetricsFormat, Role, SharedFleetView},
};

/// What the dashboard needs besides the view of the fleet.
pub struct Installation {
    /// Read for a host's history.
    pub store: Arc<dyn LeaseStore>,
    /// `None` if it is the one that commands use by default.
    pub config_file: Option<PathBuf>,
}

impl Installation {
    /// What a suggested command needs to reach the same store, from any folder.
    fn config_option(&self) -> String {
        let Some(file) = &self.config_file else { return String::new() };
        let file = path::absolute(file).unwrap_or_else(|_| file.clone());
        format!("-c {}", shlex::try_quote(&file.to_string_lossy()).unwrap_or("FILE".into()))
    }
}

/// Answers until it is dropped.
pub async fn serve(listener: TcpListener, view: SharedFleetView, metrics: Metrics, installation: Installation) {
    connections::accept(listener, routes(view, metrics, installation)).await;
}

fn routes(view: SharedFleetView, metrics: Metrics, installation: Installation) -> Router {
    dashboard::routes(view.clone(), installation)
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(view.clone()))
        .route("/metrics", get(scrape).with_state((view, metrics)))
}

async fn readiness(State(view): State<SharedFleetView>) -> impl IntoResponse {
    let role = view.read().role;
    let status = if role == Role::Connecting { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{role}\n"))
}

async fn scrape(State((view, metrics)): State<(SharedFleetView, Metrics)>, headers: HeaderMap) -> impl IntoResponse {
    let only_text = accepts(&headers, "text/plain") && !accepts(&headers, "application/openmetrics-text");
    let format = if only_text { MetricsFormat::Text } else { MetricsFormat::OpenMetrics };
    let head = [(header::CONTENT_TYPE, format.content_type()), (header::VARY, "accept")];
    let page = metrics.render(&view.read(), format);
    page.map(|page| (head, page)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// Whether `Accept` names this very type, and not only to refuse it.
fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    let lists = headers.get_all(header::ACCEPT).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|range| {
        let mut parts = range.split(';').map(str::trim);
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case(media_type))
            && !parts.any(|part| part.strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0)))
    })
}
