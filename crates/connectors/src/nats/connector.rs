//! The nats type, as the engine sees it.

use std::sync::Arc;

use brooklet_connector::{
    Bucket, BucketDefinition, Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source,
    SourceContext,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::connection::Server;
use super::reading::{Metadata, Reading};
use super::{StreamChoice, bucket, descriptor, sink, stream, subject, subscription, take_name, take_stream};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Nats);
    Ok(())
}

/// The nats connector.
struct Nats;

impl Connector for Nats {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::NATS
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        source(context, take_stream(props)?, Metadata::Position, props)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        let Some(name) = props.take::<String>("table")? else { return sink::sink(take_stream(props)?, props) };
        let Some(mut table) = (context.shared_table)(&name)? else {
            return Err(SettingError::about(
                "table",
                format!("`{name}` is not a shared table; create it with TYPE=\"nats\" and a KEY"),
            ));
        };
        bucket::table_sink((&table.name, table.form), &mut table.props, props, context.engine.limits)
    }

    fn bucket(
        &self,
        context: ConnectorContext<'_>,
        definition: &mut BucketDefinition,
    ) -> Result<Arc<dyn Bucket>, SettingError> {
        bucket::bucket(&definition.name, definition.form.clone(), &mut definition.props, context.limits)
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move { Server::take(&mut props)?.connect().await.map(drop).map_err(SettingError::new) })
    }
}

/// Without a `stream`, it reads core NATS.
pub fn source(
    context: &mut SourceContext<'_>,
    stream: Option<StreamChoice>,
    metadata: Metadata,
    props: &mut Props,
) -> Result<Box<dyn Source>, SettingError> {
    let decoding = context.decoding(props)?;
    let server = Server::take(props)?;
    let filter = subject::filter(context.stream.datasource, context.engine.assignment)?;
    let group = take_name(props, "group")?;
    let reading = Reading { server, filter, decoding, metadata, group, clock: context.engine.clock };
    match stream {
        Some(stream) => stream::source(reading, stream, props),
        None => Ok(subscription::source(reading, props)),
    }
}
