//! The modbus type, as the engine sees it.

use std::sync::Arc;

use brooklet_connector::{Connector, Descriptor, Registry, Sink, SinkContext, Source, SourceContext};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::line::Lines;
use super::{descriptor, sink, source};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Modbus::default());
    Ok(())
}

/// The modbus connector of one engine.
#[derive(Default)]
struct Modbus {
    lines: Arc<Lines>,
}

impl Connector for Modbus {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::MODBUS
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        source::source(&self.lines, context.stream.datasource, props, context.engine)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        sink::sink(&self.lines, props, context.engine)
    }
}
