//! The mqtt type, as the engine sees it.

use brooklet_connector::{
    BrokerAccess, Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source, SourceContext,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_store::StoreError;

use super::filter::Filter;
use super::reading::Reading;
use super::{DefaultBroker, Mqtt, descriptor};
use crate::Setup;

pub fn register(registry: &mut Registry, setup: &Setup) -> Result<(), StoreError> {
    registry.add(Mqtt::new(setup.default_broker.clone(), setup.store.clone(), setup.clock, &setup.limits)?);
    Ok(())
}

/// The topics that a stream with this DATASOURCE reads.
pub(super) fn topics_of(datasource: &str) -> Vec<TopicFilter> {
    Filter::parse_list(datasource).into_iter().flatten().map(|filter| filter.topics).collect()
}

impl Connector for Mqtt {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::MQTT
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let mut reading = Reading::take(context.stream.datasource, context.decoding(props)?, self.clock, props)?;
        // A single node may well have a group's subscription to itself, as it had under eKuiper.
        reading.is_load_shared = reading.is_shared() && !context.engine.assignment.is_whole();
        self.source_for(reading, props)
    }

    fn sink(&self, _: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        self.sink_for(props)
    }

    fn check_connection(&self, props: &mut Props) -> Result<(), SettingError> {
        self.route(props, |_| false).map(drop)
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move { self.reach(&mut props).await })
    }

    fn topics(&self, datasource: &str) -> Vec<TopicFilter> {
        topics_of(datasource)
    }

    fn broker(&self) -> Option<&dyn BrokerAccess> {
        Some(self)
    }

    fn retain_logs(&self, keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        if let DefaultBroker::BuiltIn { broker, .. } = &self.default_broker {
            broker.retain_streams(keep)?;
        }
        self.sessions.retain(keep)
    }
}
