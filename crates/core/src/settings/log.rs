//! The level of the process's log.

use std::sync::Arc;

use tracing::level_filters::LevelFilter;

/// Sets that level. Whoever owns the log adds this to the REST router, as an extension.
#[derive(Clone)]
pub struct LogControl {
    pub configured: LevelFilter,
    pub set: Arc<dyn Fn(LevelFilter) + Send + Sync>,
}

/// Our name for one of eKuiper's log levels.
pub fn level_name(level: &str) -> String {
    match level.to_lowercase().as_str() {
        "fatal" | "panic" => "error".to_owned(),
        "warning" => "warn".to_owned(),
        other => other.to_owned(),
    }
}
