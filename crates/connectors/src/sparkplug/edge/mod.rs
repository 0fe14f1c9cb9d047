//! The sink: an edge node whose metrics are the columns of the rows that it is given.
//!
//! Invariant: a row counts as delivered only once the broker has answered a ping that was sent after it.

mod metrics;
mod node;
mod nodes;
mod publisher;
mod recent;

use std::sync::Arc;

use brooklet_connector::rows::with_row;
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, ConnectorContext, DeliveryError, DeliveryProgress, Sink, Transport, row_in,
};
use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError, Timestamp, Value};
use brooklet_core::settings::{Props, SettingError};
use serde_json::Value as Json;

pub(super) use self::nodes::Nodes;
use self::nodes::{Membership, NodeSettings};
use self::publisher::Update;
use super::state::HostState;
use super::topic::{Kind, Topic, check_id, filter, take_id};
use crate::mqtt::client::Endpoint;

/// The attribute in which a message carries the time at which it was made, through any wait.
const MADE_ATTRIBUTE: &str = "made";
/// Gives the engine's time in milliseconds.
const NOW_TEMPLATE: &str = r#"{{prop "et"}}"#;
/// A delivery takes no further row once it is this large, so that a slow link makes progress between its failures.
const DELIVERY_BYTES: usize = 64 << 10;

/// A checked sparkplug action.
struct EdgeSink(Arc<Settings>);

struct Settings {
    nodes: Arc<Nodes>,
    node: Arc<NodeSettings>,
    /// As the user wrote it, so perhaps a template. Without one, rows are the node's own.
    device: Option<String>,
    time_column: Option<String>,
    clock: Clock,
}

/// An open sink.
struct Delivery {
    settings: Arc<Settings>,
    membership: Membership,
}

pub fn sink(
    endpoint: Endpoint,
    nodes: &Arc<Nodes>,
    props: &mut Props,
    engine: ConnectorContext<'_>,
) -> Result<Box<dyn Sink>, SettingError> {
    let mut required = |name: &'static str| {
        let missing =
            || SettingError::about(name, format!("`{name}` is missing; an edge node needs a group and an id"));
        take_id(props, name)?.ok_or_else(missing)
    };
    let group = required("group")?;
    let id = required("node")?;
    let device = props.take::<String>("device")?;
    if let Some(fixed) = device.as_ref().filter(|device| !device.contains("{{")) {
        check_id(fixed).map_err(|error| SettingError::about("device", format!("`device`: {error}")))?;
    }
    let primary_host = take_id(props, "primaryHost")?;
    let mut filters = vec![filter(Topic { group: &group, kind: Kind::Command, node: &id, device: None })?];
    if let Some(host_id) = &primary_host {
        filters.push(filter(HostState::topic(host_id))?);
    }
    let node = NodeSettings { endpoint, group, id, primary_host, filters, payload_limit: engine.limits.payload_bytes };
    let time_column = props.take::<String>("tsFieldName")?;
    brooklet_connector::rows::let_through(props, &time_column)?;
    let settings = Settings { nodes: nodes.clone(), node: Arc::new(node), device, time_column, clock: engine.clock };
    Ok(Box::new(EdgeSink(Arc::new(settings))))
}

impl Sink for EdgeSink {
    fn addressing(&self) -> Addressing {
        Addressing {
            destination: self.0.device.clone(),
            attributes: vec![(MADE_ATTRIBUTE.to_owned(), NOW_TEMPLATE.to_owned())],
        }
    }

    fn is_local(&self) -> bool {
        false
    }

    fn stores_rows(&self) -> bool {
        true
    }

    fn check(&self, message: EncodedMessage<'_>) -> Result<(), RowError> {
        self.0.update(message, 0).map(drop)
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        let membership = self.0.nodes.join(&self.0.node, self.0.clock, connectivity);
        Box::new(Delivery { settings: self.0.clone(), membership })
    }
}

impl Transport for Delivery {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let mut updates = Vec::new();
            let mut bytes = 0;
            for message in messages.iter().skip(progress.settled) {
                updates.push(self.settings.update(message, messages.hops));
                bytes += message.payload.len();
                if bytes >= DELIVERY_BYTES {
                    break;
                }
            }
            for rejection in self.membership.publish(updates).await? {
                let message = messages.get(progress.settled);
                progress.settle(rejection.map(|reason| with_row(reason, message)));
            }
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(self.membership.leave())
    }
}

impl Settings {
    fn update(&self, message: EncodedMessage<'_>, hops: u8) -> Result<Update, RowError> {
        let row = row_in(message)?;
        let device = match self.device.as_deref() {
            Some(written) if written.contains("{{") || !message.destination.is_empty() => Some(message.destination),
            fixed => fixed,
        };
        device.map_or(Ok(()), check_id).map_err(|error| RowError::new(format!("`device`: {error}")))?;
        let made = made_at(message).unwrap_or_else(|| self.clock.now());
        let timestamp = match &self.time_column {
            Some(column) => time_in(column, row.get(column).unwrap_or(&Value::Null))?,
            None => made.max(0).cast_unsigned(),
        };
        let columns = row.view().iter().filter(|(name, _)| Some(*name) != self.time_column.as_deref());
        let values = metrics::flatten(columns)?;
        Ok(Update { device: device.map(Into::into), values, timestamp, made, hops })
    }
}

fn time_in(column: &str, value: &Value) -> Result<u64, RowError> {
    let millis = if let Value::Time(time) = value { Some(time.millis()) } else { value.as_i64() };
    millis.and_then(|millis| millis.try_into().ok()).ok_or_else(|| {
        RowError::new(format!("`{column}` is {}; a time is a datetime, or milliseconds since 1970", value.describe()))
    })
}

fn made_at(message: EncodedMessage<'_>) -> Option<Timestamp> {
    let attributes: Json = serde_json::from_str(message.attributes).ok()?;
    attributes.get(MADE_ATTRIBUTE)?.as_str()?.parse().ok()
}
