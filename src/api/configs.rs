//! `PATCH /configs`: the settings that can change while the server runs, until it stops.

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use brooklet_core::settings::{LogControl, Props, SettingError, level_name, time_zone};
use brooklet_engine::EngineError;
use serde_json::{Map, Value as Json};
use tracing::level_filters::LevelFilter;

use super::Api;
use super::reply::{ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};

pub fn routes() -> Routes {
    Routes::default()
        .write("PATCH /configs", "Change the log level or the time zone, until the server stops", change)
        .replying(StatusCode::NO_CONTENT, Content::EMPTY)
}

/// The level that is asked for, where `None` within is the configured one.
fn read_log(props: &mut Props) -> Result<Option<Option<LevelFilter>>, SettingError> {
    props.refuse("fileLog", "the log goes to standard output, for the service manager to keep")?;
    if props.take("consoleLog")? == Some(false) {
        return Err(SettingError::about(
            "consoleLog",
            "`consoleLog` cannot be switched off; set `logLevel` to \"off\"",
        ));
    }
    let mut dump = Props::new(&props.take_or("metricsDumpConfig", Map::new())?);
    dump.refuse("enable", "there is no metrics dump; scrape /metrics")?;
    let parse = |name: String| {
        let unknown = || format!("`logLevel` must be off, error, warn, info, debug or trace, not {name:?}");
        level_name(&name).parse().map_err(|_| SettingError::new(unknown()))
    };
    Ok(match (props.take("logLevel")?.map(parse).transpose()?, props.take("debug")?) {
        (_, Some(true)) => Some(Some(LevelFilter::DEBUG)),
        (None, None) => None,
        (level, _) => Some(level),
    })
}

async fn change(
    State(api): State<Api>,
    log: Option<Extension<LogControl>>,
    JsonBody(members): JsonBody<Map<String, Json>>,
) -> Reply {
    let mut props = Props::new(&members);
    let level = read_log(&mut props).map_err(EngineError::invalid)?;
    let zone = props.take::<String>("timezone").and_then(|name| name.as_deref().map(time_zone).transpose());
    let zone = zone.map_err(EngineError::invalid)?;
    let review = props.review();
    review.check().map_err(EngineError::invalid)?;
    if level.is_some() && log.is_none() {
        return Err(ApiError::bad("the log belongs to the program that embeds this engine; set it there".to_owned()));
    }
    if let Some(zone) = zone {
        api.engine.set_zone(zone).await?;
    }
    if let Some((Extension(log), level)) = log.zip(level) {
        (log.set)(level.unwrap_or(log.configured));
    }
    Ok((StatusCode::NO_CONTENT, super::rules::diagnostics(&review.messages())).into_response())
}
