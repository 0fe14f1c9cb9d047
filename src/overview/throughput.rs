//! A rule's rates over the last minutes.

use brooklet_core::data::{Text, Timestamp};
use brooklet_engine::{Engine, EngineError, RatePoint, Result, Role, blocking};
use schemars::JsonSchema;
use serde::Serialize;

/// The rates of the sources and sinks of a rule's latest run.
#[derive(Serialize, JsonSchema)]
pub struct RuleThroughput {
    /// The server's clock.
    time: Timestamp,
    /// In rows a second.
    sources: Vec<NodeRates>,
    /// In messages a second that the receiver has taken.
    sinks: Vec<NodeRates>,
}

/// The rates of one source or sink.
#[derive(Serialize, JsonSchema)]
struct NodeRates {
    /// The stream, or the type of sink.
    kind: Text,
    /// The mean over the last ten seconds.
    rate: f64,
    points: Vec<RatePoint>,
}

pub async fn throughput(engine: &Engine, id: String) -> Result<RuleThroughput> {
    let rule = engine.catalog().rule(&id)?;
    let time = engine.settings().clock.now();
    blocking(move || {
        let metrics_source = rule.status.state().metrics_source.clone();
        let run = metrics_source.metrics_snapshot().unwrap_or_default();
        let throughput = rule.status.throughput();
        let rates_of = |role| {
            let rates = run.of(role).map(|node| NodeRates {
                kind: node.kind.clone(),
                rate: throughput.rate(role, &node.name),
                points: throughput.points(role, &node.name),
            });
            rates.collect()
        };
        Ok::<_, EngineError>(RuleThroughput { time, sources: rates_of(Role::Source), sinks: rates_of(Role::Sink) })
    })
    .await
}
