//! The influx and influx2 types, as the engine sees them.

use brooklet_connector::{Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::server::{self, Version};
use super::{descriptor, sink};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Influx(Version::One));
    registry.add(Influx(Version::Two));
    Ok(())
}

/// The connector for one version of InfluxDB's API.
struct Influx(Version);

impl Connector for Influx {
    fn descriptor(&self) -> &'static Descriptor {
        match self.0 {
            Version::One => &descriptor::INFLUX,
            Version::Two => &descriptor::INFLUX2,
        }
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        sink::sink(self.0, props, context.engine)
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move { server::ping(&mut props).await })
    }
}
