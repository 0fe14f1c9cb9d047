//! Routes about the server itself.

use axum::extract::State;
use axum::response::Response;
use brooklet_broker::BrokerStats;
use brooklet_broker::access::Caller;
use schemars::JsonSchema;
use serde::Serialize;

use super::Api;
use super::reply::{self, ApiError, Reply};
use super::routes::{Content, Routes};
use crate::rule_files::FileProblem;

/// The server's version, uptime and load.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct About {
    arch: &'static str,
    /// The mean since the start, as in `1.25%`. It is empty where the system does not say.
    cpu_usage: String,
    /// In bytes, or empty.
    memory_total: String,
    /// In bytes, or empty.
    memory_used: String,
    os: &'static str,
    up_time_seconds: u64,
    version: &'static str,
}

/// What was wrong with the rule files when they were last loaded.
#[derive(Serialize, JsonSchema)]
struct RuleFileProblems {
    problems: Vec<FileProblem>,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /", "The server's version, uptime and load", about)
        .ok(Content::json::<About>())
        .read("POST /", "The server's version, uptime and load", about)
        .ok(Content::json::<About>())
        .open("GET /ping", "Answers while the server runs", || async {})
        .read("GET /whoami", "The caller's name and role", |caller: Caller| async move { reply::json(&caller) })
        .ok(Content::json::<Caller>())
        .read("GET /rulefiles", "The problems of the rule files", rule_files)
        .ok(Content::json::<RuleFileProblems>())
        .read("GET /broker", "The built-in broker's figures", broker)
        .ok(Content::json::<BrokerStats>())
}

async fn about(State(api): State<Api>) -> Response {
    let uptime = api.started.elapsed();
    let cpu_share = cpu_seconds().map(|seconds| format!("{:.2}%", 100.0 * seconds / uptime.as_secs_f64().max(1.0)));
    let bytes = |file, field| kibibytes(file, field).map(|size| (size * 1024).to_string()).unwrap_or_default();
    reply::json(&About {
        arch: std::env::consts::ARCH,
        cpu_usage: cpu_share.unwrap_or_default(),
        memory_total: bytes("/proc/meminfo", "MemTotal:"),
        memory_used: bytes("/proc/self/status", "VmRSS:"),
        os: std::env::consts::OS,
        up_time_seconds: uptime.as_secs(),
        version: env!("CARGO_PKG_VERSION"),
    })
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
    reply::json(&RuleFileProblems { problems: api.folder.map(|folder| folder.problems()).unwrap_or_default() })
}

async fn broker(State(api): State<Api>) -> Reply {
    let broker = api.broker.ok_or_else(|| ApiError::not_found("this server uses an outside broker".to_owned()))?;
    Ok(reply::json(&broker.stats()))
}
