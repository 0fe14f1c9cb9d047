//! The file type, as the engine sees it.

use brooklet_connector::lookup::{Built, Wanted};
use brooklet_connector::{
    Connector, ConnectorContext, Descriptor, Registry, Sink, SinkContext, Source, SourceContext, SourceOffset,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::row_check::RowCheck;
use super::source::Stream;
use super::{descriptor, dictionary, progress, sink, source};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Files);
    Ok(())
}

/// The file connector.
struct Files;

impl Connector for Files {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::FILE
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let ConnectorContext { roots, clock, limits, zone, .. } = context.engine;
        let defined = context.stream;
        let stream = Stream {
            has_time_format: defined.timestamp_format.is_some() || defined.has_timestamp_unit,
            is_whole_table: defined.is_whole_table,
            row_check: RowCheck::new(defined.schema, defined.is_strict, defined.timestamp_format, zone),
        };
        source::source(defined.datasource, context.decoding(props)?, stream, props, roots, clock, limits)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        sink::sink(props, context.engine.roots, context.engine.clock)
    }

    fn offset_for_new_query(&self, offset: &[u8]) -> Option<SourceOffset> {
        progress::followed_files(offset)
    }

    fn dictionary(&self, _: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
        dictionary::source(props, wanted)
    }
}
