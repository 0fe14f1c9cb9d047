//! The kafka type, as the engine sees it.

use std::sync::Arc;

use brooklet_connector::{
    Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source, SourceContext,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::brokers::Brokers;
use super::cluster::{Cluster, MissingTopics};
use super::{descriptor, sink, source};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Kafka);
    Ok(())
}

/// The kafka connector.
struct Kafka;

impl Connector for Kafka {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::KAFKA
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        source::source(context, props)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        sink::sink(props, context.engine.clock)
    }

    fn check_connection(&self, props: &mut Props) -> Result<(), SettingError> {
        Brokers::take(props).map(drop)
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move {
            let mut cluster = Cluster::new(Arc::new(Brokers::take(&mut props)?));
            cluster.describe(&[], MissingTopics::Leave).await.map(drop).map_err(SettingError::new)
        })
    }
}
