//! The redis, redisSub and redisPub types, as the engine sees them.

use brooklet_connector::lookup::{self, Built, LookupSource, Wanted};
use brooklet_connector::{
    Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source, SourceContext,
};
use brooklet_core::data::Schema;
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::lookup::{dictionary, table};
use super::{descriptor, publish, sink, subscribe};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Keys);
    registry.add(Subscriber);
    registry.add(Publisher);
    Ok(())
}

async fn probe(context: ConnectorContext<'_>, mut props: Props) -> Result<(), SettingError> {
    let database = props.take::<String>("datasource").ok().flatten().filter(|it| it.parse::<u8>().is_ok());
    let source = table(database.as_deref().unwrap_or("0"), &mut props, context.wanted("", &Schema::default(), &[]))?;
    lookup::probe(source).await
}

/// The redis connector, which reads and sets keys.
struct Keys;

impl Connector for Keys {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::KEYS
    }

    fn sink(&self, _: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        sink::sink(props)
    }

    fn lookup(&self, datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Result<LookupSource, SettingError> {
        table(datasource, props, wanted).map(LookupSource::fetching)
    }

    fn dictionary(&self, _: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
        dictionary(props, wanted)
    }

    fn probe<'a>(&'a self, context: ConnectorContext<'a>, props: Props) -> Probe<'a> {
        Box::pin(probe(context, props))
    }
}

/// The redisSub connector.
struct Subscriber;

impl Connector for Subscriber {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::SUBSCRIBER
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let ConnectorContext { clock, limits, .. } = context.engine;
        subscribe::subscriber(context.stream.datasource, context.decoding(props)?, props, clock, limits)
    }

    fn probe<'a>(&'a self, context: ConnectorContext<'a>, props: Props) -> Probe<'a> {
        Box::pin(probe(context, props))
    }
}

/// The redisPub connector.
struct Publisher;

impl Connector for Publisher {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::PUBLISHER
    }

    fn sink(&self, _: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        publish::publisher(props)
    }

    fn probe<'a>(&'a self, context: ConnectorContext<'a>, props: Props) -> Probe<'a> {
        Box::pin(probe(context, props))
    }
}
