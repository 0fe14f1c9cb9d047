//! The edgex type, as the engine sees it.

use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_connector::{
    Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source, SourceContext,
    StreamDefinition,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_store::StoreError;

use super::bus::{Bus, Carrier, Use};
use super::sink::{EdgexSink, Packaging};
use super::{MessageType, descriptor, reader};
use crate::{Setup, nats};

/// Where EdgeX's application service for rules publishes.
const DEFAULT_TOPIC: &str = "edgex/rules-events";
/// The carrier's topic. As a template, it lets each message have its own.
const ANY_TOPIC: &str = "edgex/{{.topic}}";

/// It must follow mqtt and nats in the registry.
pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    if let Some((mqtt, nats)) = registry.shared("mqtt").zip(registry.shared("nats")) {
        registry.add(Edgex { mqtt, nats });
    }
    Ok(())
}

/// The edgex connector, with those that carry its messages.
struct Edgex {
    mqtt: Arc<dyn Connector>,
    nats: Arc<dyn Connector>,
}

impl Edgex {
    fn connector_of(&self, bus: &Bus) -> &dyn Connector {
        match bus.carrier {
            Carrier::Mqtt => &*self.mqtt,
            Carrier::Nats { .. } => &*self.nats,
        }
    }
}

impl Connector for Edgex {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::EDGEX
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let topic = props.take_or("topic", DEFAULT_TOPIC.to_owned())?;
        // On EdgeX's former Redis bus `#` could stand for any level, and many rules still have it so.
        let topic = topic.replace("#/", "+/");
        TopicFilter::parse(&topic).map_err(|error| SettingError::about("topic", format!("`topic`: {error}")))?;
        if !["", topic.as_str()].contains(&context.stream.datasource) {
            let warning = format!("DATASOURCE has no effect: an edgex stream reads its property `topic`, now {topic}");
            props.warn_about("DATASOURCE", warning);
        }
        if !context.stream.format.eq_ignore_ascii_case("json") {
            props.warn_about("FORMAT", "FORMAT has no effect: EdgeX's messages are read as JSON or CBOR, as they come");
        }
        let message_type = MessageType::take(props)?;
        let Bus { carrier, props: mut carrier_props } = Bus::take(props, Use::Reading)?;

        let datasource = match carrier {
            Carrier::Mqtt => topic,
            Carrier::Nats { .. } => topic.replace('/', "."),
        };
        let stream = StreamDefinition { datasource: &datasource, format: "json", ..context.stream };
        let schemas = Schemas::default();
        let mut context = SourceContext::new(context.engine, stream, &schemas);
        context.read_payloads_with(reader::of(message_type));
        let source = match carrier {
            Carrier::Mqtt => self.mqtt.source(&mut context, &mut carrier_props)?,
            Carrier::Nats { stream, .. } => {
                nats::source(&mut context, stream, nats::Metadata::Headers, &mut carrier_props)?
            }
        };
        props.absorb("optional", carrier_props);
        Ok(source)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        let Bus { carrier, props: mut carrier_props } = Bus::take(props, Use::Writing)?;
        carrier_props.set("topic", ANY_TOPIC.into());
        let (carrier, packaging) = match carrier {
            Carrier::Mqtt => (self.mqtt.sink(context, &mut carrier_props)?, Packaging::Mqtt),
            Carrier::Nats { stream, has_envelope } => {
                let packaging = if has_envelope { Packaging::NatsEnvelope } else { Packaging::NatsHeaders };
                (nats::sink(stream, &mut carrier_props)?, packaging)
            }
        };
        props.absorb("optional", carrier_props);
        Ok(Box::new(EdgexSink::take(context, carrier, packaging, props)?))
    }

    fn check_connection(&self, props: &mut Props) -> Result<(), SettingError> {
        let mut bus = Bus::take(props, Use::Connecting)?;
        self.connector_of(&bus).check_connection(&mut bus.props)
    }

    fn probe<'a>(&'a self, context: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        match Bus::take(&mut props, Use::Connecting) {
            Ok(bus) => self.connector_of(&bus).probe(context, bus.props),
            Err(error) => Box::pin(std::future::ready(Err(error))),
        }
    }
}
