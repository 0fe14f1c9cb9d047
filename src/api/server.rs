//! Routes about the server itself.

use axum::extract::State;
use axum::response::Response;
use brooklet_broker::access::Caller;
use serde_json::json;

use super::Api;
use super::reply::{self, ApiError, Reply};
use super::routes::Routes;

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /", "The server's version, uptime and load", about)
        .read("POST /", "The server's version, uptime and load", about)
        .open("GET /ping", "Answers while the server runs", || async {})
        .read("GET /whoami", "The caller's name and role", |caller: Caller| async move { reply::json(&caller) })
        .read("GET /rulefiles", "The problems of the rule files", rule_files)
        .read("GET /broker", "The built-in broker's figures", broker)
}

async fn about(State(api): State<Api>) -> Response {
    let uptime = api.started.elapsed();
    let cpu_share = cpu_seconds().map(|seconds| format!("{:.2}%", 100.0 * seconds / uptime.as_secs_f64().max(1.0)));
    let bytes = |file, field| kibibytes(file, field).map(|size| (size * 1024).to_string()).unwrap_or_default();
    reply::json(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "os": std::env::consts::OS,
        "arch": std::env::consts::ARCH,
        "upTimeSeconds": uptime.as_secs(),
        "cpuUsage": cpu_share.unwrap_or_default(),
        "memoryUsed": bytes("/proc/self/status", "VmRSS:"),
        "memoryTotal": bytes("/proc/meminfo", "MemTotal:"),
    }))
}

pub fn kibibytes(file: &str, field: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse().ok()
}

pub fn cpu_seconds() -> Option<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(user_and_system.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
}

async fn rule_files(State(api): State<Api>) -> Response {
    reply::json(&json!({"problems": api.folder.map(|folder| folder.problems()).unwrap_or_default()}))
}

async fn broker(State(api): State<Api>) -> Reply {
    let broker = api.broker.ok_or_else(|| ApiError::not_found("this server uses an outside broker".to_owned()))?;
    Ok(reply::json(&broker.stats()))
}
