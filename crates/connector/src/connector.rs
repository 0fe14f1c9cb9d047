//! The one trait through which the engine reaches an outside system.

use std::sync::Arc;

use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_store::StoreError;
use brooklet_table::dictionary::Outage;

use crate::lookup::{Built, LookupSource, Wanted};
use crate::{
    BoxFuture, BrokerAccess, Bucket, BucketDefinition, ConnectorContext, Descriptor, Role, Sink, SinkContext, Source,
    SourceContext, SourceOffset,
};

/// An attempt to reach a system. An error says why it failed.
pub type Probe<'a> = BoxFuture<'a, Result<(), SettingError>>;

/// One type of source, sink or lookup. It implements the methods of the roles that its descriptor lists.
///
/// The methods that make something only check properties, taking each that they know. They touch no outside system.
pub trait Connector: Send + Sync {
    fn descriptor(&self) -> &'static Descriptor;

    /// False where the program was built without this connector's cargo feature.
    fn is_built_in(&self) -> bool {
        true
    }

    fn source(&self, _context: &mut SourceContext<'_>, _props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        Err(lacks(self.descriptor(), "source"))
    }

    fn sink(&self, _context: &SinkContext<'_>, _props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        Err(lacks(self.descriptor(), "sink"))
    }

    /// The source of one of eKuiper's lookup tables.
    fn lookup(&self, _datasource: &str, _props: &mut Props, _wanted: Wanted<'_>) -> Result<LookupSource, SettingError> {
        Err(lacks(self.descriptor(), "lookup table"))
    }

    /// The source of a dictionary. `kind` is one of the descriptor's, as the user wrote it.
    fn dictionary(&self, _kind: &str, _props: &mut Props, _wanted: Wanted<'_>) -> Built {
        Err(lacks(self.descriptor(), "dictionary"))
    }

    /// The home of a table that several nodes share.
    fn bucket(
        &self,
        _context: ConnectorContext<'_>,
        _definition: &mut BucketDefinition,
    ) -> Result<Arc<dyn Bucket>, SettingError> {
        Err(lacks(self.descriptor(), "shared table"))
    }

    /// Refuses the properties of a named connection that could never be made.
    fn check_connection(&self, props: &mut Props) -> Result<(), SettingError> {
        self.descriptor().properties(Role::Connection).try_for_each(|property| property.check(props))
    }

    /// Tries to reach the system that `props` describe, and to log in.
    fn probe<'a>(&'a self, _context: ConnectorContext<'a>, _props: Props) -> Probe<'a> {
        Box::pin(async { Ok(()) })
    }

    /// Fetches the document at `url`. `None` where this connector does not speak its scheme.
    fn download<'a>(&self, _url: &'a str, _max_bytes: usize) -> Option<BoxFuture<'a, Result<Vec<u8>, Outage>>> {
        None
    }

    /// The topics that a source with this `DATASOURCE` reads, if its medium is a broker.
    fn topics(&self, _datasource: &str) -> Vec<TopicFilter> {
        Vec::new()
    }

    /// The part of a source's saved offset that holds for a new query, which otherwise reads its input afresh.
    fn offset_for_new_query(&self, _offset: &[u8]) -> Option<SourceOffset> {
        None
    }

    /// For the connector through which people watch a broker's topics, and publish on them.
    fn broker(&self) -> Option<&dyn BrokerAccess> {
        None
    }

    /// All the sources and sinks that start together are open, so none can miss a first message.
    fn begin(&self) {}

    /// The engine is about to close its sources one by one, so further input is to be turned away.
    fn stop_taking(&self) {}

    /// Waits for the tasks that outlive the sources and sinks, once those have all closed.
    fn finish(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Deletes what is stored for the durable sources whose names `keep` refuses, which are closed. It blocks.
    fn retain_logs(&self, _keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        Ok(())
    }
}

fn lacks(descriptor: &Descriptor, what: &str) -> SettingError {
    SettingError::new(format!("the type `{}` cannot be a {what}", descriptor.name))
}
