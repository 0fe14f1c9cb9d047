//! The simulator type, as the engine sees it.

use brooklet_connector::lookup::{LookupSource, Wanted};
use brooklet_connector::{Connector, Descriptor, Registry, Source, SourceContext};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::descriptor;
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Simulators);
    Ok(())
}

/// The simulator connector.
struct Simulators;

impl Connector for Simulators {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::SIMULATOR
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        super::source(props, context.engine.clock)
    }

    fn lookup(&self, _: &str, props: &mut Props, _: Wanted<'_>) -> Result<LookupSource, SettingError> {
        Ok(LookupSource { source: super::lookup::listed(props)?, query_timeout: None, is_loaded: true })
    }
}
