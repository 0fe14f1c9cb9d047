//! What the engine tells a connector, besides the properties.

use brooklet_codec::{Decoding, NewPayloadReader, Schemas};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Assignment, Schema, Text};
use brooklet_core::settings::{Limits, Props, SettingError};
use jiff::tz::TimeZone;

use crate::BucketDefinition;
use crate::file::FileRoots;
use crate::lookup::Wanted;

/// The engine's settings that any connector may need.
#[derive(Clone, Copy)]
pub struct ConnectorContext<'a> {
    pub limits: &'a Limits,
    pub zone: &'a TimeZone,
    pub clock: Clock,
    pub roots: &'a FileRoots,
    /// This node's part of each stream that has a `PARTITION_KEY`.
    pub assignment: Assignment,
}

impl<'a> ConnectorContext<'a> {
    /// Asks for the rows of the relation `name`.
    pub fn wanted(self, name: &'a str, schema: &'a Schema, primary_key: &'a [Text]) -> Wanted<'a> {
        Wanted { name, schema, primary_key, roots: self.roots, limits: self.limits, zone: self.zone }
    }
}

/// What the `CREATE` statement of a stream or a scan table says.
#[derive(Clone, Copy)]
pub struct StreamDefinition<'a> {
    pub name: &'a str,
    pub schema: &'a Schema,
    pub datasource: &'a str,
    pub format: &'a str,
    pub delimiter: Option<&'a str>,
    pub timestamp_format: Option<&'a str>,
    pub has_timestamp_unit: bool,
    /// `STRICT_VALIDATION`.
    pub is_strict: bool,
    /// `SHARED`.
    pub is_shared: bool,
    pub is_table: bool,
    /// Whether it is a table that keeps all its rows, and not only the last few.
    pub is_whole_table: bool,
}

/// What a source is made for.
pub struct SourceContext<'a> {
    pub engine: ConnectorContext<'a>,
    pub stream: StreamDefinition<'a>,
    schemas: &'a Schemas,
    /// Cleared once the source has asked for a decoding that gives the same rows whatever columns are declared.
    depends_on_columns: bool,
    reader: Option<NewPayloadReader>,
}

impl<'a> SourceContext<'a> {
    pub fn new(engine: ConnectorContext<'a>, stream: StreamDefinition<'a>, schemas: &'a Schemas) -> Self {
        Self { engine, stream, schemas, depends_on_columns: true, reader: None }
    }

    /// For a connector that has another carry its messages: makes that one's decoding use `new_reader`.
    pub fn read_payloads_with(&mut self, new_reader: NewPayloadReader) {
        self.reader = Some(new_reader);
    }

    /// How the stream's payloads become rows. It takes the properties of the format.
    pub fn decoding(&mut self, props: &mut Props) -> Result<Decoding, SettingError> {
        let StreamDefinition { format, delimiter, schema, .. } = self.stream;
        let decoding = Decoding::with_schemas(format, delimiter, schema, props, self.engine.limits, self.schemas)?;
        self.depends_on_columns = decoding.depends_on_columns();
        Ok(match self.reader {
            Some(new_reader) => decoding.with_reader(new_reader),
            None => decoding,
        })
    }

    pub(crate) fn depends_on_columns(&self) -> bool {
        self.depends_on_columns
    }

    pub(crate) fn schemas(&self) -> &Schemas {
        self.schemas
    }
}

/// What a sink is made for.
pub struct SinkContext<'a> {
    pub engine: ConnectorContext<'a>,
    pub rule: &'a str,
    /// `enableCache`, which matters only to a sink that would otherwise be a live feed.
    pub is_cache_asked_for: bool,
    /// Finds a shared table by its name. `None` where there is no such shared table.
    pub shared_table: &'a dyn Fn(&str) -> Result<Option<BucketDefinition>, SettingError>,
}
