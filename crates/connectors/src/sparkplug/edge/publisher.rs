//! The messages of an edge node: its births, data and its devices' deaths, each with its `seq`. It does no I/O.
//!
//! Invariant: data names only metrics that the last birth of its node or device has declared, with their types.

use std::collections::BTreeMap;

use brooklet_broker::Message;
use brooklet_core::data::{RowError, Text, Timestamp, Value};
use prost::Message as _;

use super::metrics::encode;
use crate::mqtt::client::Client;
use crate::sparkplug::payload::{DataType, Datum, Metric, Payload};
use crate::sparkplug::topic::{Kind, Topic};
use crate::sparkplug::{BD_SEQ, REBIRTH};

/// For the names and last values of one node's metrics.
const MAX_BYTES: usize = 32 << 20;
/// Roughly what a metric or a device costs, besides its text.
const ENTRY_BYTES: usize = 160;

/// One row, as the node is to publish it.
#[derive(Clone)]
pub struct Update {
    pub device: Option<Text>,
    pub values: Vec<(Text, Value)>,
    pub timestamp: u64,
    /// When the rule gave it.
    pub made: Timestamp,
    pub hops: u8,
}

/// What a node has published, which it keeps from one connection to the next.
pub struct Publisher {
    group: String,
    node: String,
    pub bd_seq: u8,
    next_seq: u8,
    /// The node's own metrics are under `None`.
    devices: BTreeMap<Option<Text>, Device>,
    bytes: usize,
}

/// The metrics of a device, or of the node itself.
#[derive(Clone, Default)]
struct Device {
    metrics: BTreeMap<Text, Current>,
    /// The sinks that have written to it. It dies when the last has left.
    writers: Vec<u64>,
}

/// A metric's type, and the last value that is known.
#[derive(Clone)]
struct Current {
    data_type: DataType,
    value: Option<Datum>,
    timestamp: u64,
    /// Set while the value has been sent only as history, which no host shows as the present one.
    is_unannounced: bool,
}

/// Where messages go, and the time at which they do.
pub struct Wire<'a> {
    pub client: &'a mut Client,
    pub now: Timestamp,
}

impl Current {
    fn metric(&self, name: &str) -> Metric {
        Metric::named(name, self.data_type, self.value.clone(), self.timestamp)
    }

    fn bytes(&self, name: &str) -> usize {
        let value_bytes = match &self.value {
            Some(Datum::Text(text)) => text.len(),
            Some(Datum::Bytes(bytes)) => bytes.len(),
            _ => 0,
        };
        ENTRY_BYTES + name.len() + value_bytes
    }
}

impl Device {
    fn bytes(&self) -> usize {
        self.metrics.iter().map(|(name, current)| current.bytes(name)).sum()
    }
}

impl Publisher {
    pub fn new(group: &str, node: &str) -> Self {
        let devices = BTreeMap::from([(None, Device::default())]);
        Self { group: group.to_owned(), node: node.to_owned(), bd_seq: 0, next_seq: 0, devices, bytes: 0 }
    }

    pub fn topic(&self, kind: Kind, device: Option<&str>) -> String {
        Topic { group: &self.group, kind, node: &self.node, device }.to_string()
    }

    /// The payload of the node's death, which has no `seq`.
    pub fn death(&self, now: Timestamp) -> Vec<u8> {
        let timestamp = now.cast_unsigned();
        Payload { timestamp: Some(timestamp), metrics: vec![self.bd_seq_metric(timestamp)], seq: None }.encode_to_vec()
    }

    fn bd_seq_metric(&self, timestamp: u64) -> Metric {
        Metric::named(BD_SEQ, DataType::Int64, Some(Datum::Long(self.bd_seq.into())), timestamp)
    }

    /// Sends the node's birth, and then those of its devices. One that has outgrown a message starts afresh.
    pub fn births(&mut self, wire: &mut Wire<'_>) {
        for device in Vec::from_iter(self.devices.keys().cloned()) {
            self.birth_or_forget(&device, wire);
        }
    }

    fn birth_or_forget(&mut self, device: &Option<Text>, wire: &mut Wire<'_>) {
        let Err(error) = self.birth(device, wire) else { return };
        tracing::warn!("a Sparkplug birth of {}/{} cannot be sent whole: {error}", self.group, self.node);
        self.forget(device);
        if device.is_none() {
            self.birth(&None, wire).ok();
        }
    }

    fn forget(&mut self, device: &Option<Text>) {
        self.bytes -= self.devices.remove(device).map_or(0, |it| it.bytes());
        self.devices.entry(None).or_default();
    }

    fn birth(&mut self, device: &Option<Text>, wire: &mut Wire<'_>) -> Result<(), RowError> {
        let mut metrics = Vec::new();
        let former_seq = self.next_seq;
        if device.is_none() {
            let now = wire.now.cast_unsigned();
            metrics.push(self.bd_seq_metric(now));
            metrics.push(Metric::named(REBIRTH, DataType::Boolean, Some(Datum::Boolean(false)), now));
            self.next_seq = 0;
        }
        let known = self.devices.get(device).into_iter().flat_map(|it| &it.metrics);
        metrics.extend(known.map(|(name, current)| current.metric(name)));
        #[expect(clippy::disallowed_methods, reason = "it runs for every message")]
        metrics.sort_by_key(|metric| metric.timestamp);
        self.send(Kind::Birth, device, metrics, 0, wire).inspect_err(|_| self.next_seq = former_seq)
    }

    fn send(
        &mut self,
        kind: Kind,
        device: &Option<Text>,
        metrics: Vec<Metric>,
        hops: u8,
        wire: &mut Wire<'_>,
    ) -> Result<(), RowError> {
        let timestamp = Some(wire.now.cast_unsigned());
        let payload = Payload { timestamp, metrics, seq: Some(self.next_seq.into()) }.encode_to_vec();
        let topic = self.topic(kind, device.as_deref());
        wire.client.publish(Message { topic: &topic, payload: &payload, hops, ..Message::default() })?;
        self.next_seq = self.next_seq.wrapping_add(1);
        Ok(())
    }

    /// Sends a row of the sink `writer` as data, after a birth if it has a new metric or changes one's type.
    pub fn update(&mut self, update: Update, writer: u64, age: Age, wire: &mut Wire<'_>) -> Result<(), RowError> {
        let Update { device, values, timestamp, hops, .. } = update;
        let known = self.devices.get(&device).map(|it| &it.metrics);
        let current_of = |name: &str| known.and_then(|metrics| metrics.get(name));
        let mut changes = BTreeMap::new();
        for (name, value) in values {
            // A rule that reads one node and writes another passes these on, and they are each node's own.
            if device.is_none() && (name == BD_SEQ || name == REBIRTH) {
                continue;
            }
            let declared = current_of(&name).map(|current| current.data_type);
            let (data_type, value) = match (encode(&value, declared), declared) {
                (Some((data_type, datum)), _) => (data_type, Some(datum)),
                (None, Some(declared)) => (declared, None),
                (None, None) => continue,
            };
            changes.insert(name, Current { data_type, value, timestamp, is_unannounced: age == Age::Historical });
        }
        if changes.is_empty() {
            return Ok(());
        }
        let added: usize = changes.iter().map(|(name, change)| change.bytes(name)).sum();
        let replaced: usize = changes.keys().filter_map(|name| Some(current_of(name)?.bytes(name))).sum();
        if self.bytes + added > MAX_BYTES + replaced {
            let most = MAX_BYTES >> 20;
            return Err(RowError::new(format!("the node's metrics take over {most} MiB; divide them among nodes")));
        }
        let is_undeclared = |(name, change): &(&Text, &Current)| {
            current_of(name).is_none_or(|current| current.data_type != change.data_type)
        };
        let undeclared = Vec::from_iter(changes.iter().filter(is_undeclared));
        if !undeclared.is_empty() {
            self.declare(&device, undeclared, wire)?;
        }
        let writers = &mut self.devices.entry(device.clone()).or_default().writers;
        if !writers.contains(&writer) {
            writers.push(writer);
        }

        let is_historical = (age == Age::Historical).then_some(true);
        let metrics = changes.iter().map(|(name, change)| Metric { is_historical, ..change.metric(name) });
        self.send(Kind::Data, &device, metrics.collect(), hops, wire)?;
        for (name, change) in changes {
            self.remember(&device, name, change);
        }
        Ok(())
    }

    /// History does not replace a later value.
    fn remember(&mut self, device: &Option<Text>, name: Text, change: Current) {
        let Some(current) = self.devices.get_mut(device).and_then(|it| it.metrics.get_mut(&name)) else { return };
        if !change.is_unannounced || change.timestamp >= current.timestamp {
            self.bytes = self.bytes + change.bytes(&name) - current.bytes(&name);
            *current = change;
        }
    }

    /// Adds metrics to a device, and sends its birth. It changes nothing if that birth cannot be sent.
    fn declare(
        &mut self,
        device: &Option<Text>,
        metrics: Vec<(&Text, &Current)>,
        wire: &mut Wire<'_>,
    ) -> Result<(), RowError> {
        let former = self.devices.get(device).cloned();
        let mut grown = former.clone().unwrap_or_default();
        for (name, change) in metrics {
            // A birth has present values, and one that comes as history is not known to be that.
            let value = change.value.clone().filter(|_| !change.is_unannounced);
            grown.metrics.insert(name.clone(), Current { value, is_unannounced: false, ..*change });
        }
        self.replace(device, Some(grown));
        self.birth(device, wire).inspect_err(|_| self.replace(device, former))?;
        if device.is_none() {
            for other in Vec::from_iter(self.devices.keys().skip(1).cloned()) {
                self.birth_or_forget(&other, wire);
            }
        }
        Ok(())
    }

    fn replace(&mut self, name: &Option<Text>, device: Option<Device>) {
        self.forget(name);
        if let Some(device) = device {
            self.bytes += device.bytes();
            self.devices.insert(name.clone(), device);
        }
    }

    /// Sends as present values those that came last in a backlog. Behind a dead band, no newer may come for long.
    pub fn announce_latest(&mut self, wire: &mut Wire<'_>) {
        let mut messages = Vec::new();
        for (device, known) in &mut self.devices {
            let mut metrics = Vec::new();
            for (name, current) in &mut known.metrics {
                if std::mem::take(&mut current.is_unannounced) {
                    metrics.push(current.metric(name));
                }
            }
            #[expect(clippy::disallowed_methods, reason = "it runs for every message")]
            metrics.sort_by_key(|metric| metric.timestamp);
            messages.extend((!metrics.is_empty()).then(|| (device.clone(), metrics)));
        }
        for (device, metrics) in messages {
            self.send(Kind::Data, &device, metrics, 0, wire).ok();
        }
    }

    /// Ends the devices that only the sink `writer` wrote to. Without a wire, no host knows of them.
    pub fn leave(&mut self, writer: u64, mut wire: Option<Wire<'_>>) {
        let mut ended = Vec::new();
        for (device, known) in self.devices.iter_mut().skip(1) {
            known.writers.retain(|&other| other != writer);
            ended.extend(known.writers.is_empty().then(|| device.clone()));
        }
        for device in ended {
            self.forget(&device);
            if let Some(wire) = &mut wire {
                self.send(Kind::Death, &device, Vec::new(), 0, wire).ok();
            }
        }
    }
}

/// Whether a row has waited for the node to be online.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Live,
    Historical,
}
