//! The log type, as the engine sees it.

use brooklet_connector::{Connector, Descriptor, Registry, Sink, SinkContext};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::{Log, descriptor};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Logs);
    Ok(())
}

/// The log connector.
struct Logs;

impl Connector for Logs {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::LOG
    }

    fn sink(&self, context: &SinkContext<'_>, _: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        Ok(Box::new(Log { rule_id: Some(context.rule.into()) }))
    }
}
