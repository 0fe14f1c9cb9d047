//! Routes for monitoring: Prometheus's metrics, health and readiness.
//!
//! Nothing is kept for them: a scrape reads the metrics that the engine has anyway.

mod exposition;
mod readings;
mod rules;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use brooklet_broker::Broker;
use brooklet_core::data::Value;
use brooklet_core::tasks;
use brooklet_engine::{Engine, EngineError, QueueMetrics};

use self::exposition::Exposition;
use super::reply::Reply;
use super::routes::{Content, Routes};
use super::{Api, server};

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /metrics", "Metrics, in Prometheus's text format", scrape)
        .ok(Content::TEXT)
        .open("GET /healthz", "Answers while the server runs", || async { "ok\n" })
        .ok(Content::TEXT)
        .open("GET /readyz", "Answers 200 while the server can take work, and otherwise 503", readiness)
        .ok(Content::TEXT)
        .replying(StatusCode::SERVICE_UNAVAILABLE, Content::TEXT)
}

async fn readiness(State(api): State<Api>) -> (StatusCode, String) {
    match api.engine.unreadiness() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
    }
}

async fn scrape(State(api): State<Api>) -> Reply {
    // A failing disk must not take the other metrics with it.
    let queues = api.engine.queues().metrics(None).await.unwrap_or_default();
    let write = move || {
        let mut page = Exposition::default();
        add_server(&api, &mut page);
        rules::add(&api.engine, &mut page);
        add_lookups(&api.engine, &mut page);
        queues.iter().for_each(|queue| add_queue(queue, &mut page));
        api.broker.iter().for_each(|broker| add_broker(broker, &mut page));
        page.into_text()
    };
    let text = tasks::spawn_blocking(write).await.map_err(|panic| EngineError::Panic(panic.to_string()))?;
    Ok(([(CONTENT_TYPE, exposition::CONTENT_TYPE)], text).into_response())
}

fn add_server(api: &Api, page: &mut Exposition) {
    page.add("brooklet_build_info", "Always 1.", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.add("brooklet_uptime_seconds", "How long the server has run.", &[], api.started.elapsed().as_secs());
    if let Some(seconds) = server::cpu_seconds() {
        page.add("process_cpu_seconds_total", "User and system time.", &[], seconds);
    }
    if let Some(size) = server::kibibytes("/proc/self/status", "VmRSS:") {
        page.add("process_resident_memory_bytes", "Resident memory.", &[], size * 1024);
    }
    page.add(
        "brooklet_memory_counted_bytes",
        "What counts against the memory budget.",
        &[],
        api.engine.memory().used(),
    );
    if let Some(budget) = api.engine.limits().memory_bytes {
        page.add("brooklet_memory_budget_bytes", "The memory budget.", &[], budget);
    }
    let problems = api.folder.as_ref().map_or(0, |folder| folder.problems().len());
    page.add("brooklet_rule_file_problems", "What is wrong in the rules folder.", &[], problems);
    let checkpoints = api.engine.checkpoint_health();
    let is_failing = checkpoints.failure.is_some();
    let time = checkpoints.last_commit;
    page.add("brooklet_checkpoint_failing", "1 while checkpoints fail.", &[], u8::from(is_failing));
    page.add("brooklet_last_checkpoint_timestamp_seconds", "When the last was taken.", &[], time as f64 / 1000.0);
}

fn add_lookups(engine: &Engine, page: &mut Exposition) {
    const METRICS: [(&str, &str, &str); 5] = [
        ("held", "held", "Rows that are loaded, or keys that are cached."),
        ("hits", "hits_total", "Keys that were answered from what is held."),
        ("misses", "misses_total", "Keys that were not."),
        ("queries", "queries_total", "Fetches and loads."),
        ("failures", "failures_total", "Fetches and loads that failed."),
    ];
    for (table, rows) in readings::table_sizes(engine) {
        page.add("brooklet_table_rows", "Rows in a keyed table or mutable stream.", &[("table", &table)], rows);
    }
    for row in engine.tables().dictionaries().metrics() {
        let text = |column| row.get(column).and_then(Value::as_str).unwrap_or_default();
        let labels = &[("dictionary", text("name"))];
        let is_down = matches!(text("status"), "down" | "broken");
        page.add("brooklet_dictionary_down", "1 while its source fails.", labels, u8::from(is_down));
        for (column, name, help) in METRICS {
            row.get(column)
                .iter()
                .for_each(|value| page.add(&format!("brooklet_dictionary_{name}"), help, labels, value));
        }
    }
}

fn add_queue(metrics: &QueueMetrics, page: &mut Exposition) {
    let queue = ("queue", metrics.name.as_str());
    page.add("brooklet_queue_rows", "Rows that a queue keeps.", &[queue], metrics.rows);
    page.add("brooklet_queue_bytes", "What they take on disk.", &[queue], metrics.bytes);
    let mut seen = Vec::new();
    for reader in &metrics.readers {
        let rule = ("rule", reader.rule.as_str());
        let stream = ("stream", reader.stream.as_str());
        // A rule that joins a stream with itself reads it twice, at about one place.
        if !seen.contains(&(rule, stream)) {
            page.add(
                "brooklet_queue_lag_rows",
                "Rows that a reader has yet to read.",
                &[queue, rule, stream],
                reader.lag,
            );
            seen.push((rule, stream));
        }
    }
}

fn add_broker(broker: &Broker, page: &mut Exposition) {
    let stats = broker.stats();
    let metrics_snapshot = [
        ("clients", "Connected clients.", stats.clients as u64),
        ("offline_sessions", "Sessions whose clients are away.", stats.offline_sessions as u64),
        ("subscriptions", "Subscriptions.", stats.subscriptions as u64),
        ("retained_messages", "Retained messages.", stats.retained_messages as u64),
        ("retained_bytes", "Their size.", stats.retained_bytes as u64),
        ("queued_bytes", "What waits for clients, or for their acknowledgements.", stats.queued_bytes as u64),
        ("received_messages_total", "Messages from clients and from rules.", stats.received),
        ("sent_messages_total", "Messages to clients, resends included.", stats.sent),
        ("waits_total", "Times that a publisher waited for a stream.", stats.waits),
        ("log_waits_total", "Times that a publisher waited for the disk.", stats.log_waits),
        ("refused_connections_total", "Connections that were refused.", stats.refused_connections),
        ("refused_subscriptions_total", "Subscriptions that were refused.", stats.refused_subscriptions),
        ("protocol_errors_total", "Connections that broke the protocol.", stats.protocol_errors),
        ("takeovers_total", "Connections ended by another with the same client id.", stats.takeovers),
        ("evicted_sessions_total", "Sessions that were dropped to make room.", stats.evicted_sessions),
    ];
    for (name, help, value) in metrics_snapshot {
        page.add(&format!("brooklet_broker_{name}"), help, &[], value);
    }
    // By the names that `GET /broker` has, so that a new reason shows here too.
    for (reason, messages) in serde_json::json!(stats.dropped).as_object().into_iter().flatten() {
        page.add(
            "brooklet_broker_dropped_messages_total",
            "Messages that did not arrive.",
            &[("reason", reason)],
            messages,
        );
    }
}
