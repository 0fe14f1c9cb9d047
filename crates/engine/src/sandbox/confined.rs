//! The wrapper that keeps a connector away from the outside.
//!
//! Invariant: every source, sink and dictionary is checked as on a server and then swapped for a stand-in, unless
//! its descriptor says that it stays on this machine. So a new connector is confined without being named here.

use std::sync::Arc;

use brooklet_connector::lookup::{Built, LookupSource, Wanted};
use brooklet_connector::{
    Bucket, BucketDefinition, Connector, ConnectorContext, Descriptor, Medium, Sink, SinkContext, Source,
    SourceContext, SourceOffset,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_table::dictionary::RemoteSource;
use serde_json::Value as Json;

use super::Sandbox;
use super::capture::CapturingSink;

/// A connector in a sandbox. It passes on nothing that would connect, such as a probe or a download.
pub struct Confined {
    pub real: Arc<dyn Connector>,
    pub sandbox: Arc<Sandbox>,
}

impl Confined {
    /// Whether the table `name` may take its rows from where its definition says.
    fn may_read_table(&self, name: &str) -> bool {
        self.descriptor().medium == Medium::Local && !self.sandbox.given.contains(name)
    }

    fn confine_table(&self, name: &str, real: Arc<dyn RemoteSource>) -> Arc<dyn RemoteSource> {
        if self.may_read_table(name) {
            return real;
        }
        self.sandbox.dictionaries.lock().entry(name.into()).or_default().in_place_of(real)
    }
}

impl Connector for Confined {
    fn descriptor(&self) -> &'static Descriptor {
        self.real.descriptor()
    }

    fn is_built_in(&self) -> bool {
        self.real.is_built_in()
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let Descriptor { medium, intrusive_properties, .. } = *self.descriptor();
        if self.sandbox.runs_rules && medium == Medium::Local {
            // A file that a test reads must not be moved or deleted.
            intrusive_properties.iter().for_each(|name| props.set(name, Json::Null));
        }
        let real = self.real.source(context, props)?;
        let stream = context.stream;
        if medium == Medium::Broker || (stream.is_table && self.may_read_table(stream.name)) {
            return Ok(real);
        }
        Ok(self.sandbox.outlets.lock().entry(stream.name.into()).or_default().in_place_of(real))
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        let real = self.real.sink(context, props)?;
        let sink_type = self.descriptor().name;
        Ok(Box::new(CapturingSink::new(&self.sandbox.capture, context.rule, sink_type, real, context.engine.clock)))
    }

    fn lookup(&self, datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Result<LookupSource, SettingError> {
        let real = self.real.lookup(datasource, props, wanted)?;
        Ok(LookupSource { source: self.confine_table(wanted.name, real.source), ..real })
    }

    fn dictionary(&self, kind: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
        Ok(self.confine_table(wanted.name, self.real.dictionary(kind, props, wanted)?))
    }

    /// It is only checked: an engine in a sandbox follows no bucket.
    fn bucket(
        &self,
        context: ConnectorContext<'_>,
        definition: &mut BucketDefinition,
    ) -> Result<Arc<dyn Bucket>, SettingError> {
        self.real.bucket(context, definition)
    }

    fn check_connection(&self, props: &mut Props) -> Result<(), SettingError> {
        self.real.check_connection(props)
    }

    fn offset_for_new_query(&self, offset: &[u8]) -> Option<SourceOffset> {
        self.real.offset_for_new_query(offset)
    }

    fn topics(&self, datasource: &str) -> Vec<TopicFilter> {
        self.real.topics(datasource)
    }
}
