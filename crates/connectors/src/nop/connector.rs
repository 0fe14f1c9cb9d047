//! The nop type, as the engine sees it.

use brooklet_connector::{Connector, Descriptor, Registry, Sink, SinkContext};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::descriptor;
use crate::Setup;
use crate::log::Log;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Nop);
    Ok(())
}

/// The nop connector.
struct Nop;

impl Connector for Nop {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::NOP
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        let is_logged = props.take_or("log", false)?;
        Ok(Box::new(Log { rule_id: is_logged.then(|| context.rule.into()) }))
    }
}
