//! The sparkplug type, as the engine sees it.

use std::sync::Arc;

use brooklet_connector::{Connector, Descriptor, Registry, Sink, SinkContext, Source, SourceContext};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::descriptor;
use super::edge::{self, Nodes};
use super::host::{self, Storage};
use crate::Setup;
use crate::mqtt::DefaultBroker;
use crate::mqtt::client::Endpoint;

pub fn register(registry: &mut Registry, setup: &Setup) -> Result<(), StoreError> {
    registry.add(Sparkplug {
        default_broker: setup.default_broker.clone(),
        storage: Arc::new(Storage::new(setup.store.clone(), setup.limits.log_bytes)),
        nodes: Arc::new(Nodes::new(setup.store.clone())),
    });
    Ok(())
}

/// The sparkplug connector of one engine.
struct Sparkplug {
    default_broker: DefaultBroker,
    storage: Arc<Storage>,
    nodes: Arc<Nodes>,
}

impl Connector for Sparkplug {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::SPARKPLUG
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let endpoint = Endpoint::take(&self.default_broker, props)?;
        host::source(endpoint, &self.storage, context.stream.datasource, props, context.engine)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        let endpoint = Endpoint::take(&self.default_broker, props)?;
        edge::sink(endpoint, &self.nodes, props, context.engine)
    }

    fn retain_logs(&self, keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        self.storage.retain(keep)
    }
}
