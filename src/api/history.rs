//! `/history`: how far history reaches, and its deletion.

use axum::extract::{Path, State};
use brooklet_core::data::Timestamp;
use brooklet_engine::history::{Coverage, Selection, Series, duration_text, is_of_published_rows, published_series};
use schemars::JsonSchema;
use serde::Serialize;

use super::Api;
use super::reply::{self, ApiError, Reply};
use super::routes::{Content, Routes};

/// What history holds.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct HistoryOverview {
    /// Whether a stream is recorded without a `HISTORY` of its own.
    enabled: bool,
    retention: String,
    bytes: u64,
    max_bytes: u64,
    /// Files of history that were found damaged. Their other rows can still be read.
    damaged_segments: usize,
    streams: Vec<HistoryExtent>,
    /// The results of each rule.
    rules: Vec<HistoryExtent>,
}

/// What history holds of one stream, or of the results of one rule. Times are in milliseconds.
#[derive(Serialize, JsonSchema)]
struct HistoryExtent {
    name: String,
    recording: bool,
    retention: String,
    rows: u64,
    bytes: u64,
    /// How far back history reaches.
    since: Timestamp,
    /// The times of the oldest and the newest row.
    first: Option<Timestamp>,
    last: Option<Timestamp>,
    gaps: Vec<HistoryGap>,
}

/// A span of time of which history may lack rows.
#[derive(Serialize, JsonSchema)]
struct HistoryGap {
    since: Timestamp,
    until: Timestamp,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /history", "How far history reaches", describe)
        .ok(Content::json::<HistoryOverview>())
        .write("DELETE /history", "Delete all history", delete_all)
        .ok(Content::TEXT)
        .write("DELETE /history/streams/{name}", "Delete a stream's history", delete_stream)
        .ok(Content::TEXT)
        .write("DELETE /history/rules/{id}", "Delete the history of a rule's results", delete_results)
        .ok(Content::TEXT)
}

impl HistoryExtent {
    /// `None` for a series that has just been deleted.
    fn new(name: &str, coverage: Coverage) -> Option<Self> {
        Some(Self {
            name: name.to_owned(),
            recording: coverage.is_recording,
            retention: duration_text(coverage.retention),
            rows: coverage.rows,
            bytes: coverage.bytes,
            since: coverage.since?,
            first: coverage.first,
            last: coverage.last,
            gaps: coverage.gaps.iter().map(|gap| HistoryGap { since: gap.since, until: gap.until }).collect(),
        })
    }
}

async fn describe(State(api): State<Api>) -> Reply {
    let history = api.engine.history();
    let usage = history.usage();
    let mut overview = HistoryOverview {
        enabled: history.settings().enabled,
        retention: duration_text(history.settings().retention),
        bytes: usage.bytes,
        max_bytes: usage.max_bytes,
        damaged_segments: usage.damaged_segments,
        streams: Vec::new(),
        rules: Vec::new(),
    };
    for series in history.series() {
        let extent = HistoryExtent::new(series.name(), history.coverage(&series, Selection::default()));
        // Most memory streams are fed by rules alone.
        let extent = extent.filter(|extent| extent.rows > 0 || !is_of_published_rows(&series));
        match series {
            Series::Stream(_) => overview.streams.extend(extent),
            Series::Results(_) => overview.rules.extend(extent),
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(reply::json(&overview))
}

async fn delete_all(State(api): State<Api>) -> Reply<&'static str> {
    api.engine.delete_history(api.engine.history().series()).await?;
    Ok("All history is deleted.")
}

async fn delete_stream(State(api): State<Api>, Path(name): Path<String>) -> Reply<String> {
    delete(&api, Series::Stream(name.into())).await
}

async fn delete_results(State(api): State<Api>, Path(id): Path<String>) -> Reply<String> {
    delete(&api, Series::Results(id.into())).await
}

async fn delete(api: &Api, series: Series) -> Reply<String> {
    let all = api.engine.history().series();
    let has_published_rows = matches!(&series, Series::Stream(name) if all.contains(&published_series(name)));
    if !(all.contains(&series) || has_published_rows) {
        return Err(ApiError::not_found(format!("there is no history of {series}; `brooklet history` lists it all")));
    }
    api.engine.delete_history(vec![series.clone()]).await?;
    Ok(format!("The history of {series} is deleted."))
}
