//! Health, metrics and the dashboard.

mod connections;
mod dashboard;
mod fleet;
#[cfg(test)]
mod tests;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

use crate::telemetry::{Metrics, Role, SharedFleetView};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers until it is dropped.
pub async fn serve(listener: TcpListener, view: SharedFleetView, metrics: Metrics) {
    connections::accept(listener, routes(view, metrics)).await;
}

fn routes(view: SharedFleetView, metrics: Metrics) -> Router {
    dashboard::routes(view.clone())
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(view.clone()))
        .route("/metrics", get(scrape).with_state((view, metrics)))
}

async fn readiness(State(view): State<SharedFleetView>) -> impl IntoResponse {
    let role = view.read().role;
    let status = if role == Role::Connecting { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{role}\n"))
}

async fn scrape(State((view, metrics)): State<(SharedFleetView, Metrics)>) -> impl IntoResponse {
    let page = metrics.render(&view.read());
    page.map(|page| ([(header::CONTENT_TYPE, OPEN_METRICS)], page)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
