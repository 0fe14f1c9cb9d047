//! The httppull source: asks a server at each interval, and decodes its reply.
//!
//! Invariant: the position that the next request starts from moves only in the step that hands on the
//! reply's rows. So a poll that fails, or a restart, skips nothing that the server still has.

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::compression::Compression;
use brooklet_codec::{Decoder, Decoding};
use brooklet_core::clock::Clock;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Batch, Envelope, FaultCause, Row, RowError, Timestamp};
use brooklet_core::settings::{Props, SettingError};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use sha2::{Digest, Sha256};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::encoding::Decompression;
use super::query::Query;
use brooklet_connector::{Connectivity, OpenSource, Outlet, Source, SourceContext, SourceOffset, polling};

const USUAL_INTERVAL: Duration = Duration::from_secs(10);
/// Between the tries of a stream that reads only once.
const RETRY: Duration = Duration::from_secs(1);
const PULL_TIME: &str = "PullTime";
const LAST_PULL_TIME: &str = "LastPullTime";

struct PullSource(Arc<Pull>);

struct Pull {
    query: Query,
    decoding: Decoding,
    /// Zero for a stream that ends after one reply.
    interval: Duration,
    skips_repeats: bool,
    first_states: Map<String, Json>,
    clock: Clock,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Position {
    /// The `states` property that this grew from. Editing that starts the stream afresh.
    first_states: Map<String, Json>,
    states: Map<String, Json>,
    last_pull: Option<Timestamp>,
    /// Of the last reply, where repeats are skipped.
    digest: Vec<u8>,
}

pub fn source(context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
    let around = context.engine;
    let own_method = props.peek("decompression").and_then(Json::as_str).and_then(Compression::from_name);
    let decoding = context.decoding(props)?;
    // As the `default` key that eKuiper ships has it.
    let mut query = Query::take(context.stream.datasource, Method::POST, props, around)?;
    if own_method.is_some() && matches!(query.caller.client.decompression, Decompression::AsLabelled) {
        query.caller.client.decompression = Decompression::Never;
    }
    let first_states: Map<String, Json> = props.take_or("states", Map::new())?;
    let is_given = |name: &str| first_states.contains_key(name) || [PULL_TIME, LAST_PULL_TIME].contains(&name);
    if let Some(name) = query.needs().iter().find(|name| !is_given(name)) {
        return Err(SettingError::about(
            "states",
            format!("a template reads `{name}`; give it a first value in `states`"),
        ));
    }
    Ok(Box::new(PullSource(Arc::new(Pull {
        query,
        decoding: decoding.with_payload_limit(around.limits.document_bytes, "limits.document_bytes"),
        interval: props.take_or("interval", USUAL_INTERVAL)?,
        skips_repeats: props.take_or("incremental", false)?,
        first_states,
        clock: around.clock,
    }))))
}

impl Source for PullSource {
    fn is_pushed(&self) -> bool {
        false
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let pull = self.0.clone();
        let first_states = &self.0.first_states;
        let position = offset.and_then(|bytes| serde_json::from_slice::<Position>(&bytes).ok());
        let fresh =
            || Position { first_states: first_states.clone(), states: first_states.clone(), ..Position::default() };
        let position = position.filter(|position| position.first_states == *first_states).unwrap_or_else(fresh);
        polling::spawn(|stop| async move { pull.run(position, &*outlet, &connectivity, stop).await })
    }
}

impl Pull {
    async fn run(
        &self,
        mut position: Position,
        outlet: &dyn Outlet,
        connectivity: &Connectivity,
        stop: CancellationToken,
    ) -> Option<SourceOffset> {
        let mut decoder = self.decoding.decoder();
        let interval = if self.interval.is_zero() { RETRY } else { self.interval };
        let mut ticks = polling::Ticks::new(interval, MissedTickBehavior::Skip, stop.clone());
        while ticks.wait().await {
            let now = self.clock.now();
            let fields = position.fields(now, self.interval);
            match stop.run_until_cancelled(self.query.ask(&fields)).await {
                None => break,
                Some(Ok(body)) => {
                    connectivity.up();
                    if let Some(batch) = self.read(&body, now, &mut decoder, &mut position) {
                        outlet.send_marked(batch, position.offset()).await;
                    }
                    if self.interval.is_zero() {
                        outlet.end(Ok(()));
                        return None;
                    }
                }
                Some(Err(reason)) => {
                    connectivity.down(&reason);
                    let mut faults = Batch::default();
                    faults.push_fault(RowError::caused_by(FaultCause::Outage, format!("the poll failed: {reason}")));
                    outlet.send(faults).await;
                }
            }
            outlet.caught_up();
        }
        Some(position.offset())
    }

    /// Moves `position` past a reply to the request made at `asked`. `None` where it has nothing new.
    fn read(&self, body: &[u8], asked: Timestamp, decoder: &mut Decoder, position: &mut Position) -> Option<Batch> {
        let digest = if self.skips_repeats { Sha256::digest(body).to_vec() } else { Vec::new() };
        let is_repeat = self.skips_repeats && digest == position.digest;
        let mut batch = Batch::default();
        if !is_repeat && !body.is_empty() {
            decoder.decode(body, Envelope::at(self.clock.now()), &mut batch);
        }
        if batch.row_count() > 0 || batch.faults().is_empty() {
            position.last_pull = Some(asked);
            position.digest = digest;
        }
        for (name, state) in &mut position.states {
            let values = batch.events().filter_map(|event| event.row.get(name)).filter(|value| !value.is_null());
            values.last().into_iter().for_each(|value| *state = value.to_json());
        }
        (!batch.is_empty()).then_some(batch)
    }
}

impl Position {
    /// What the templates read.
    fn fields(&mut self, now: Timestamp, interval: Duration) -> Row {
        let last = *self.last_pull.get_or_insert(now.saturating_sub(interval.as_millis() as Timestamp));
        let mut fields = [(PULL_TIME, now.into()), (LAST_PULL_TIME, last.into())].into_iter().collect_members();
        fields.extend(self.states.clone());
        Row::from_json(&fields)
    }

    fn offset(&self) -> SourceOffset {
        serde_json::to_vec(self).unwrap_or_default()
    }
}
