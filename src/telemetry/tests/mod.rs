//! What reaches the log.

mod gauges;

use tracing_subscriber::EnvFilter;

use super::logs::{LogFormat, subscriber};

fn logged(format: LogFormat, filter: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = subscriber(format, EnvFilter::new(filter), false, file.reopen().unwrap());
    tracing::subscriber::with_default(subscriber, || {
        tracing::info!(lease = "osac/web-1", "launched");
        tracing::debug!("polled");
        tracing::error!(target: "hyper::proto", "authorization: hunter2");
    });
    std::fs::read_to_string(file.path()).unwrap()
}

#[test]
fn a_json_line_has_its_fields_at_the_top() {
    let line: serde_json::Value = serde_json::from_str(&logged(LogFormat::Json, "info")).unwrap();
    assert_eq!([&line["level"], &line["message"], &line["lease"]], ["INFO", "launched", "osac/web-1"]);
}

#[test]
fn a_filter_opens_our_logs_but_never_a_library_s() {
    let text = logged(LogFormat::Text, "trace,hyper=trace");
    assert!(text.contains("polled") && !text.contains("hunter2") && !text.contains('\u{1b}'), "{text}");
}
