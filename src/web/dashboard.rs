//! The read-only dashboard: its page, and who may see it.

use std::net::{IpAddr, SocketAddr};

use axum::{
    Router,
    extract::{ConnectInfo, Request, State},
    http::{HeaderName, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{
    Installation, details,
    fleet::{self, FleetCache},
    history::{self, HistoryReader},
};
use crate::telemetry::SharedFleetView;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: [(&str, &str, &str); 15] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/fleet.js", SCRIPT, include_str!("page/fleet.js")),
    ("/focus.js", SCRIPT, include_str!("page/focus.js")),
    ("/host.js", SCRIPT, include_str!("page/host.js")),
    ("/lease.js", SCRIPT, include_str!("page/lease.js")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/map.js", SCRIPT, include_str!("page/map.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/panel.js", SCRIPT, include_str!("page/panel.js")),
    ("/text.js", SCRIPT, include_str!("page/text.js")),
    ("/view.js", SCRIPT, include_str!("page/view.js")),
];

/// Tenants write much of what the page shows. With these, the browser refuses to treat any of it as code.
const PROTECTION: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub(super) fn routes(view: SharedFleetView, installation: Installation) -> Router {
    let mut routes = Router::new()
        .route("/api/fleet", get(fleet::reply).with_state(FleetCache::new(view.clone(), installation.config_option())))
        .route("/api/lease", get(details::lease).with_state(view.clone()))
        .route("/api/host", get(details::host).with_state(view.clone()))
        .route("/api/history", get(history::reply).with_state(HistoryReader::new(view.clone(), installation.store)))
        .route_layer(middleware::from_fn_with_state(view, unless_stopping));
    for (path, media_type, content) in PAGE {
        routes = routes.route(path, get(([(header::CONTENT_TYPE, media_type)], content)));
    }
    routes.route_layer(middleware::from_fn(only_loopback))
}

/// An open page then keeps the last fleet that it has seen, and marks it as stale.
async fn unless_stopping(State(view): State<SharedFleetView>, request: Request, next: Next) -> Response {
    if view.read().is_stopping {
        return (StatusCode::SERVICE_UNAVAILABLE, "The daemon is stopping.\n").into_response();
    }
    next.run(request).await
}

/// There is no login, so the client must be on this machine. So must the name it used: any web site can point a name
/// of its own at 127.0.0.1.
async fn only_loopback(ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    if is_loopback(peer.ip()) && host.is_some_and(names_loopback) {
        return (PROTECTION, next.run(request).await).into_response();
    }
    let advice =
        "The dashboard answers only on localhost. Reach it through a tunnel: ssh -L PORT:localhost:PORT NODE\n";
    (StatusCode::FORBIDDEN, advice).into_response()
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        !host.contains('@') && (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback))
    })
}
