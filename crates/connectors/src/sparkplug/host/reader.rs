//! Turns the messages of nodes into rows, and decides which nodes to ask for a rebirth. It does no I/O.
//!
//! Invariant: each metric that is read becomes a column of a row, or is counted in a fault.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, Envelope, Meta, Row, RowError, Shape, ShapeCache, Text, Timestamp, Value};
use compact_str::format_compact;
use foldhash::HashSet;
use prost::Message;
use tokio::time::Instant;

use super::births::{Births, Declared, Full, Node};
use super::scope::Scope;
use super::values::resolve;
use crate::sparkplug::BD_SEQ;
use crate::sparkplug::descriptor::METADATA_KEYS;
use crate::sparkplug::payload::{Datum, Metric, Payload};
use crate::sparkplug::topic::{Kind, Topic};

const MAX_METRICS: usize = 100_000;
/// For all nodes together, so that a restart does not have a whole plant send its births at once.
const MAX_REBIRTHS_PER_SECOND: u32 = 50;

/// What a stream reads.
#[derive(Clone)]
pub struct Reading {
    pub scope: Scope,
    pub gives_births: bool,
    pub gives_deaths: bool,
    pub time_column: Option<Text>,
    /// `None` where no node is ever asked.
    pub rebirth_interval: Option<Duration>,
}

/// The state of one stream.
pub struct Reader {
    pub births: Births,
    reading: Reading,
    shapes: ShapeCache,
    meta_shape: Arc<Shape>,
    /// When the current second of requests began, and how many it has had.
    second_began: Instant,
    rebirths_asked: u32,
}

/// What follows from a message, besides its rows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Aftermath {
    /// The topic on which to ask the node for a rebirth.
    pub rebirth_topic: Option<String>,
    /// How many of the node's messages its `seq` has skipped.
    pub missed: u8,
}

/// Why a whole message gives no row.
#[derive(Debug, thiserror::Error)]
enum MessageError {
    #[error("it is not Sparkplug B: {0}")]
    Malformed(#[from] prost::DecodeError),
    #[error("its topic is not Sparkplug's")]
    Topic,
    #[error("it has more than {MAX_METRICS} metrics")]
    TooLarge,
    #[error(transparent)]
    Full(#[from] Full),
}

/// One metric that has been read.
struct Sample {
    name: Text,
    value: Value,
    timestamp: Timestamp,
    is_historical: bool,
}

impl Reader {
    pub fn new(reading: Reading, births: Births) -> Self {
        Self {
            births,
            reading,
            shapes: ShapeCache::default(),
            meta_shape: Shape::of(METADATA_KEYS.iter().copied()),
            second_began: Instant::now(),
            rebirths_asked: 0,
        }
    }

    /// Adds the rows and faults of a message that arrived at `now` to `out`.
    pub fn read(&mut self, topic: &str, payload: &[u8], now: Timestamp, out: &mut Batch) -> Aftermath {
        let fault = |reason: &dyn std::fmt::Display| {
            let message = Row::from_pairs([("topic", Value::from(topic)), ("payload", payload.to_vec().into())]);
            RowError::new(format!("a message on {topic:?}: {reason}")).of(message.view())
        };
        self.try_read(topic, payload, now, &fault, out).unwrap_or_else(|error| {
            out.push_fault(fault(&error));
            Aftermath::default()
        })
    }

    fn try_read(
        &mut self,
        topic_text: &str,
        payload: &[u8],
        now: Timestamp,
        fault: &dyn Fn(&dyn std::fmt::Display) -> RowError,
        out: &mut Batch,
    ) -> Result<Aftermath, MessageError> {
        let topic = Topic::parse(topic_text).filter(|it| it.device != Some("")).ok_or(MessageError::Topic)?;
        let key = format_compact!("{}/{}", topic.group, topic.node);
        let payload = match decode(payload) {
            Ok(payload) => payload,
            Err(error) => {
                // The birth that cannot be read may have given the aliases other meanings.
                if topic.kind == Kind::Birth {
                    self.births.declare(&key, topic.device, Declared::default())?;
                }
                return Err(error);
            }
        };
        let is_taken = self.reading.scope.takes(&topic);
        if topic.kind == Kind::Birth && (is_taken || topic.device.is_none()) {
            self.births.declare(&key, topic.device, Declared::of(&payload.metrics))?;
        }
        let node = self.births.node(&key)?;
        let Some(missed) = follow(node, &topic, &payload) else { return Ok(Aftermath::default()) };

        let is_wanted = match topic.kind {
            Kind::Birth => self.reading.gives_births,
            Kind::Death => self.reading.gives_deaths,
            Kind::Data | Kind::Command => true,
        };
        if is_taken && is_wanted {
            let sent = payload.timestamp.and_then(|time| time.try_into().ok()).unwrap_or(now);
            let declared = node.declared(topic.device);
            let is_unborn = topic.kind == Kind::Data && declared.is_none();
            let mut samples = Vec::new();
            let mut errors = Vec::new();
            for metric in payload.metrics.into_iter().filter(|metric| !is_definition(metric)) {
                let timestamp = metric.timestamp.and_then(|time| time.try_into().ok()).unwrap_or(sent);
                let is_historical = metric.is_historical();
                match resolve(metric, declared) {
                    Ok((name, value)) => samples.push(Sample { name, value, timestamp, is_historical }),
                    Err(error) => errors.push(error),
                }
            }
            node.needs_rebirth |= is_unborn || (topic.kind == Kind::Data && !errors.is_empty());
            if !samples.is_empty() || errors.is_empty() {
                let seq = payload.seq.map(Value::unsigned).unwrap_or_default();
                for row in into_rows(samples) {
                    self.push_row(row, &Origin { topic, topic_text, seq: &seq, sent, arrived: now }, out);
                }
            }
            match errors.as_slice() {
                [] => {}
                [only] => out.push_fault(fault(only)),
                [first, others @ ..] => {
                    out.push_fault(fault(&format_args!("{first}, and {} more metrics cannot be read", others.len())));
                }
            }
        }
        let command = Topic { kind: Kind::Command, device: None, ..topic };
        Ok(Aftermath { rebirth_topic: self.take_rebirth(&key).then(|| command.to_string()), missed })
    }

    fn take_rebirth(&mut self, key: &str) -> bool {
        let Some(interval) = self.reading.rebirth_interval else { return false };
        let Some(node) = self.births.node(key).ok().filter(|node| node.needs_rebirth) else { return false };
        let now = Instant::now();
        if now - self.second_began >= Duration::from_secs(1) {
            self.second_began = now;
            self.rebirths_asked = 0;
        }
        let is_due = self.rebirths_asked < MAX_REBIRTHS_PER_SECOND && node.take_rebirth(interval, now);
        self.rebirths_asked += u32::from(is_due);
        is_due
    }

    fn push_row(&mut self, mut samples: Vec<Sample>, origin: &Origin<'_>, out: &mut Batch) {
        let timestamp = samples.iter().map(|sample| sample.timestamp).max().unwrap_or(origin.sent);
        let is_historical = samples.first().is_some_and(|sample| sample.is_historical);
        if let Some(name) = &self.reading.time_column {
            samples.retain(|sample| sample.name != *name);
            samples.push(Sample { name: name.clone(), value: Value::Int(timestamp), timestamp, is_historical });
        }
        let topic = origin.topic;
        let keys: [Value; METADATA_KEYS.len()] = [
            topic.group.into(),
            topic.node.into(),
            topic.device.into(),
            topic.message_type().into(),
            origin.seq.clone(),
            is_historical.into(),
            Value::Int(timestamp),
            origin.topic_text.into(),
        ];
        let meta = Arc::new(Meta::Fields(Row::new(self.meta_shape.clone(), keys)));
        let shape = self.shapes.get(samples.iter().map(|sample| sample.name.as_str()));
        out.begin_result();
        samples.into_iter().for_each(|sample| out.stage(sample.value));
        out.commit(shape, Envelope { meta: Some(&meta), ..Envelope::at(origin.arrived) });
    }
}

/// What the rows of one message have in common.
struct Origin<'a> {
    topic: Topic<'a>,
    topic_text: &'a str,
    seq: &'a Value,
    sent: Timestamp,
    arrived: Timestamp,
}

fn decode(payload: &[u8]) -> Result<Payload, MessageError> {
    let payload = Payload::decode(payload)?;
    if payload.metrics.len() > MAX_METRICS { Err(MessageError::TooLarge) } else { Ok(payload) }
}

fn is_definition(metric: &Metric) -> bool {
    matches!(&metric.value, Some(Datum::Template(template)) if template.is_definition())
}

/// Moves a node on by one message, and returns how many were missed before it. `None` for the will of a connection
/// that the node has already replaced.
fn follow(node: &mut Node, topic: &Topic<'_>, payload: &Payload) -> Option<u8> {
    let bd_seq = || match payload.metrics.iter().find(|metric| metric.name() == BD_SEQ)?.value {
        Some(Datum::Long(number)) => Some(number),
        Some(Datum::Int(number)) => Some(number.into()),
        _ => None,
    };
    let seq = payload.seq.map(|seq| seq as u8);
    let mut missed = 0;
    match (topic.kind, topic.device) {
        (Kind::Death, None) => {
            if bd_seq().zip(node.bd_seq).is_some_and(|(of_death, of_birth)| of_death != of_birth) {
                return None;
            }
            node.is_dead = true;
            node.next_seq = None;
            node.needs_rebirth = false;
            return Some(0);
        }
        (Kind::Birth, None) => {
            node.bd_seq = bd_seq();
            node.needs_rebirth = false;
        }
        _ => match (seq, node.next_seq) {
            (Some(seq), Some(expected)) => {
                node.needs_rebirth |= seq != expected;
                // A number that is just behind is a repeat, or came out of order.
                missed = u8::try_from(seq.wrapping_sub(expected).cast_signed()).unwrap_or(0);
            }
            (Some(_), None) => node.needs_rebirth = true,
            (None, _) => {}
        },
    }
    node.is_dead = false;
    node.next_seq = seq.map(|seq| seq.wrapping_add(1));
    Some(missed)
}

/// One row, unless that would lose a value or its being historical. Then there is one for each time.
fn into_rows(mut samples: Vec<Sample>) -> Vec<Vec<Sample>> {
    let mut names = HashSet::default();
    if samples.iter().all(|it| it.is_historical == samples[0].is_historical && names.insert(it.name.clone())) {
        return vec![samples];
    }
    let moment = |sample: &Sample| (!sample.is_historical, sample.timestamp);
    #[expect(clippy::disallowed_methods, reason = "it runs for every message")]
    samples.sort_by_key(moment);
    let mut rows: Vec<Vec<Sample>> = Vec::new();
    for sample in samples {
        match rows.last_mut() {
            Some(row) if moment(&row[0]) == moment(&sample) && names.insert(sample.name.clone()) => row.push(sample),
            _ => {
                names = HashSet::from_iter([sample.name.clone()]);
                rows.push(vec![sample]);
            }
        }
    }
    rows
}
