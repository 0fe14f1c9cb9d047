//! Messages that a person publishes, on a memory or MQTT topic.

use std::time::Duration;

use brooklet_codec::Decoding;
use brooklet_connector::DeliveryProgress;
use brooklet_core::data::{Batch, EncodedMessage, EncodedMessages, Envelope, Schema, Text};
use brooklet_core::settings::Props;
use brooklet_core::topic::{TopicFilter, check_topic};
use brooklet_engine::{Engine, EngineError, Result, blocking};
use schemars::JsonSchema;
use serde::Serialize;

use super::TopicKind;
use super::live::is_private;
use super::observer::{observer, readers_of};

/// How long a broker may take over the messages of one request.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct PublishRequest {
    pub topic: String,
    /// Without one, it is that of the streams which read the topic, or else MQTT.
    pub kind: Option<TopicKind>,
    pub payloads: Vec<Vec<u8>>,
    pub qos: Option<u8>,
    pub retain: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct PublishOutcome {
    kind: TopicKind,
    published: usize,
    /// The streams and tables that are defined on the topic.
    streams: Vec<Text>,
}

/// A payload that is refused publishes none.
pub async fn post(engine: &Engine, posting: PublishRequest) -> Result<PublishOutcome> {
    let topic = &posting.topic;
    let limit = engine.limits().payload_bytes;
    check_topic(topic).map_err(EngineError::invalid)?;
    if let Some(size) = posting.payloads.iter().map(Vec::len).find(|size| *size > limit) {
        return Err(EngineError::invalid(brooklet_broker::PublishError::TooLarge { size, limit }));
    }
    let filter = TopicFilter::parse(topic).map_err(EngineError::invalid)?;
    let readers =
        |kind| readers_of(engine.planner(), &filter, kind).iter().map(|it| it.name.clone()).collect::<Vec<_>>();
    let kind = match (posting.kind, &readers(TopicKind::Memory)[..], &readers(TopicKind::Mqtt)[..]) {
        (Some(kind), ..) => kind,
        (None, [], _) => TopicKind::Mqtt,
        (None, _, []) => TopicKind::Memory,
        (None, [memory, ..], [mqtt, ..]) => {
            return Err(EngineError::invalid(format!(
                "`{memory}` reads {topic:?} as a memory topic, and `{mqtt}` as an MQTT topic; say which `kind`, or give `--memory` or `--mqtt` to the command"
            )));
        }
    };
    let streams = match kind {
        TopicKind::Memory => post_rows(engine, &posting, &filter).await.map(|()| readers(kind))?,
        TopicKind::Mqtt => {
            let observer = observer(engine.planner(), &filter).map_err(EngineError::invalid)?;
            post_messages(engine, &posting, observer.props).await.map(|()| observer.streams)?
        }
    };
    Ok(PublishOutcome { kind, published: posting.payloads.len(), streams })
}

async fn post_rows(
    engine: &Engine,
    PublishRequest { topic, payloads, qos, retain, .. }: &PublishRequest,
    filter: &TopicFilter,
) -> Result<()> {
    if qos.is_some() || *retain {
        let reason = format!("{topic:?} is a memory topic, which has no `qos` or `retain`; leave them out");
        return Err(EngineError::invalid(reason));
    }
    if is_private(topic) {
        return Err(EngineError::invalid(format!("{topic} is the server's own; publish on another topic")));
    }
    let json = Decoding::new("json", None, &Schema::default(), &mut Props::default(), engine.limits());
    let mut decoder = json.map_err(EngineError::invalid)?.decoder();
    let mut batches = Vec::new();
    for some in payloads.chunks(brooklet_core::data::BATCH_ROWS) {
        let mut batch = Batch::default();
        for payload in some {
            decoder.decode(payload, Envelope::default(), &mut batch);
            if let Some(fault) = batch.faults().first() {
                return Err(EngineError::invalid(format!("a memory topic takes JSON objects: {fault}")));
            }
        }
        batches.push(batch);
    }
    let mut outcome = Ok(());
    for batch in batches {
        outcome = outcome.and(engine.publish_batch(topic, batch).await);
    }
    engine.make_write_durable(filter).await.and(outcome)
}

async fn post_messages(
    engine: &Engine,
    PublishRequest { topic, payloads, qos, retain, .. }: &PublishRequest,
    mut props: Props,
) -> Result<()> {
    props.set("topic", topic.as_str().into());
    props.set("qos", qos.unwrap_or(1).into());
    props.set("retained", (*retain).into());
    let (_, broker) = engine.planner().connectors().broker().map_err(EngineError::invalid)?;
    let mut transport = broker.publisher(&mut props).map_err(EngineError::invalid)?.open(Default::default());
    let mut messages = EncodedMessages::default();
    let mut progress = DeliveryProgress::default();
    payloads.iter().for_each(|payload| messages.push(EncodedMessage { destination: topic, attributes: "", payload }));
    let delivered = tokio::time::timeout(TIMEOUT, transport.deliver(&messages, &mut progress)).await;
    let participant = transport.participant().filter(|_| *qos != Some(0));
    transport.close().await;
    let failure = match delivered {
        Ok(delivered) => {
            delivered.err().map(|error| error.reason).or_else(|| progress.rejected.first().map(ToString::to_string))
        }
        Err(_) => Some("the broker, or a rule that reads the topic, is holding them up".to_owned()),
    };
    if let Some(failure) = failure {
        let done = progress.settled.saturating_sub(progress.rejected.len());
        let all = messages.len();
        return Err(EngineError::invalid(format!("only {done} of {all} messages were published: {failure}")));
    }
    let Some(participant) = participant else { return Ok(()) };
    blocking(move || participant.sync().map_err(EngineError::invalid)).await
}
