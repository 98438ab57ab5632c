//! A host's latest history, which is read from the store each time that it is asked for.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;
use tokio::{sync::Mutex, time::timeout};

use super::details::{WantedHost, no_such_host};
use crate::{
    store::{
        LeaseStore,
        history::{self, Entry},
    },
    telemetry::SharedFleetView,
};

const MAX_ENTRIES: usize = 30;
/// With the wait for other readers.
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct HistoryReader {
    view: SharedFleetView,
    /// One read at a time, however many dashboards are open.
    store: Arc<Mutex<Arc<dyn LeaseStore>>>,
}

impl HistoryReader {
    pub(super) fn new(view: SharedFleetView, store: Arc<dyn LeaseStore>) -> Self {
        Self { view, store: Arc::new(Mutex::new(store)) }
    }
}

pub(super) async fn reply(State(reader): State<HistoryReader>, Query(wanted): Query<WantedHost>) -> Response {
    let host = wanted.find(&reader.view.read()).map(|host| host.entry.id.clone());
    let Some(host) = host else { return no_such_host() };
    let reading = async {
        let store = reader.store.lock().await;
        history::latest(&**store, &host, MAX_ENTRIES).await
    };
    let Ok(Ok(entries)) = timeout(TIME_LIMIT, reading).await else {
        return (StatusCode::SERVICE_UNAVAILABLE, "The history cannot be read from the store.\n").into_response();
    };
    // Who did it is for those who may read the store.
    let entries: Vec<_> = entries.into_iter().map(|entry| Entry { by: None, ..entry }).collect();
    Json(json!({"history": entries})).into_response()
}
