//! The sql source, which polls a table or a query for the rows after its position.

mod lookback;
mod pages;
mod poll;
mod query;

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Schema, StateReader, StateWriter, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use serde_json::{Map, Value as Json};

use self::lookback::Lookback;
use self::pages::Position;
use self::poll::Poll;
use self::query::{Origin, Query};
use super::{Database, Mode};
use brooklet_connector::lookup::Wanted;
use brooklet_connector::{Connectivity, OpenSource, Outlet, Source, SourceOffset, polling};

const USUAL_LOOKBACK: Duration = Duration::from_secs(600);

struct Config {
    database: Database,
    query: Query,
    interval: Duration,
    /// How long a row may take to commit, after later ones have been read.
    lookback: Duration,
    schema: Schema,
    limits: Limits,
    clock: Clock,
}

/// How far a stream has read.
#[derive(Default)]
struct Cursor {
    position: Position,
    /// Whether a user wrote `position`, so that a time without a zone in it is local.
    is_from_user: bool,
    lookback: Lookback,
}

struct SqlSource(Arc<Config>);

pub fn source(
    datasource: &str,
    props: &mut Props,
    wanted: Wanted<'_>,
    clock: Clock,
) -> Result<Box<dyn Source>, SettingError> {
    let database = Database::take(props, wanted.roots, wanted.zone, Mode::Read)?;
    let query = Query::take(datasource, props, &database)?;
    let interval: Duration = props.require("interval")?;
    if interval < Duration::from_millis(1) {
        return Err(SettingError::about("interval", "`interval` must be at least 1 ms"));
    }
    let lookback = props.take_or("lookback", USUAL_LOOKBACK)?;
    props.disregard("lookup", "a stream is polled, and has no cache");
    props.disregard("maxConnections", "a stream reads over one connection");
    let schema = wanted.schema.clone();
    let limits = *wanted.limits;
    Ok(Box::new(SqlSource(Arc::new(Config { database, query, interval, lookback, schema, limits, clock }))))
}

impl Source for SqlSource {
    fn is_pushed(&self) -> bool {
        false
    }

    fn offset_at(&self, described: &Map<String, Json>) -> Result<SourceOffset, SettingError> {
        let names: Vec<_> = self.0.query.indexes.iter().map(|index| index.name.as_str()).collect();
        let value =
            |name: &&str| described.get(*name).filter(|it| it.is_string() || it.is_number()).map(Value::from_json);
        match names.iter().map(value).collect::<Option<Position>>() {
            Some(position) if !position.is_empty() && position.len() == described.len() => {
                Ok(self.0.offset(&Cursor { position, is_from_user: true, ..Cursor::default() }))
            }
            _ => Err(SettingError::about(
                "input",
                format!("`input` must have a value for each of the stream's indexes, {names:?}"),
            )),
        }
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let config = self.0.clone();
        let cursor = offset.and_then(|offset| config.cursor(&offset)).unwrap_or_default();
        polling::spawn(|stop| Poll::new(config, outlet, connectivity, stop, cursor).run())
    }
}

impl Config {
    /// A template that names no index gives the same rows from any position, so none of them is late.
    fn looks_back(&self) -> bool {
        let follows_position = match &self.query.origin {
            Origin::Table { .. } => true,
            Origin::Template(template) => template.keys().next().is_some(),
        };
        follows_position && !self.lookback.is_zero()
    }

    /// `None` for the offset of another table, other indexes or another start.
    fn cursor(&self, offset: &[u8]) -> Option<Cursor> {
        let mut from = StateReader::new(offset);
        if from.get_str().ok()? != self.query.identity {
            return None;
        }
        let mut cursor = Cursor { position: from.get().ok()?, ..Cursor::default() };
        // An offset of format 1 ends with its position.
        if !from.is_finished() {
            cursor.is_from_user = from.get().ok()?;
            // Another query might find rows in a span that the one which read it left out.
            if from.get::<u32>().ok()? == self.query.text_checksum && self.looks_back() {
                cursor.lookback.spans = from.get().ok()?;
            }
        }
        Some(cursor)
    }

    fn offset(&self, cursor: &Cursor) -> SourceOffset {
        let mut into = StateWriter::default();
        into.put_bytes(self.query.identity.as_bytes());
        into.put(&cursor.position);
        into.put(&cursor.is_from_user);
        into.put(&self.query.text_checksum);
        into.put(&cursor.lookback.spans);
        into.into_bytes()
    }
}
