//! The sql source, which polls a table or a query for the rows after its position.
//!
//! Invariant: the position moves in the same step in which a page is sent, and at no other time.

mod pages;
mod query;

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Schema, StateReader, StateWriter, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use serde_json::{Map, Value as Json};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use self::pages::{Page, Pages, Position};
use self::query::{Origin, Query};
use super::driver::{CONNECTION_LIFETIME, Failure};
use super::{Database, Mode};
use brooklet_connector::lookup::Wanted;
use brooklet_connector::{Connectivity, OpenSource, Outlet, Source, SourceOffset, polling};

const PAGE_ROWS: usize = 1024;
/// A poll that failed is tried again after this, if its interval is longer.
const RETRY: Duration = Duration::from_secs(2);

struct Config {
    database: Database,
    query: Query,
    interval: Duration,
    schema: Schema,
    limits: Limits,
    clock: Clock,
}

struct SqlSource(Arc<Config>);

pub fn source(
    datasource: &str,
    props: &mut Props,
    wanted: Wanted<'_>,
    clock: Clock,
) -> Result<Box<dyn Source>, SettingError> {
    let database = Database::take(props, wanted.roots, Mode::Read)?;
    let query = Query::take(datasource, props, &database)?;
    let interval: Duration = props.require("interval")?;
    if interval < Duration::from_millis(1) {
        return Err(SettingError::about("interval", "`interval` must be at least 1 ms"));
    }
    props.disregard("lookup", "a stream is polled, and has no cache");
    props.disregard("maxConnections", "a stream reads over one connection");
    let schema = wanted.schema.clone();
    let limits = *wanted.limits;
    Ok(Box::new(SqlSource(Arc::new(Config { database, query, interval, schema, limits, clock }))))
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
            Some(position) if !position.is_empty() && position.len() == described.len() => Ok(self.0.offset(&position)),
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
        let position = offset.and_then(|offset| config.position(&offset)).unwrap_or_default();
        polling::spawn(|stop| Poll { config, outlet, connectivity, stop, position, idle: None }.run())
    }
}

impl Config {
    /// `None` for the offset of another table, other indexes or another start.
    fn position(&self, offset: &[u8]) -> Option<Position> {
        let mut from = StateReader::new(offset);
        (from.get_str().ok()? == self.query.identity).then(|| from.get().ok())?
    }

    fn offset(&self, position: &Position) -> SourceOffset {
        let mut into = StateWriter::default();
        into.put_bytes(self.query.identity.as_bytes());
        into.put(position);
        into.into_bytes()
    }
}

struct Poll {
    config: Arc<Config>,
    outlet: Arc<dyn Outlet>,
    connectivity: Arc<Connectivity>,
    stop: CancellationToken,
    position: Position,
    idle: Option<Pages>,
}

impl Poll {
    async fn run(mut self) -> Option<SourceOffset> {
        let mut ticks = polling::Ticks::new(self.config.interval, MissedTickBehavior::Delay, self.stop.clone());
        while ticks.wait().await {
            if let Err(failure) = self.send_new_rows().await {
                self.connectivity.down(format_args!("cannot read the database: {failure}"));
                // A fault that lasts must not make a short interval flood the server with logins.
                ticks.retry_after(self.config.interval.clamp(RETRY / 10, RETRY));
            }
            self.outlet.caught_up();
        }
        (!self.position.is_empty()).then(|| self.config.offset(&self.position))
    }

    async fn send_new_rows(&mut self) -> Result<(), Failure> {
        let mut wanted = match self.config.query.origin {
            Origin::Table { limit: Some(limit), .. } => limit,
            _ => usize::MAX,
        };
        let stop = self.stop.clone();
        while wanted > 0
            && let Some(page) = stop.run_until_cancelled(self.next_page(wanted.min(PAGE_ROWS))).await
        {
            let Page { rows, end, is_full } = page?;
            self.connectivity.up();
            wanted = if is_full { wanted.saturating_sub(rows.len().max(1)) } else { 0 };
            if !end.is_empty() {
                self.position = end;
            }
            if !rows.is_empty() {
                self.outlet.send_marked(rows, self.config.offset(&self.position)).await;
            }
        }
        Ok(())
    }

    async fn next_page(&mut self, size: usize) -> Result<Page, Failure> {
        if let Some(old) = self.idle.take_if(|pages| pages.opened.elapsed() > CONNECTION_LIFETIME) {
            _ = old.session.close().await;
        }
        loop {
            let was_idle = self.idle.is_some();
            let mut pages = match self.idle.take() {
                Some(pages) => pages,
                None => Pages::open(&self.config).await?,
            };
            match pages.next(&self.config, &self.position, size).await {
                Ok(page) => {
                    self.idle = Some(pages);
                    return Ok(page);
                }
                // The server may have restarted, or the table changed, since the last poll.
                Err(_) if was_idle => {}
                Err(failure) => return Err(failure),
            }
        }
    }
}
