//! A table or query as a dictionary's source, over a small pool of connections.
//!
//! Invariant: names are quoted and keys are parameters, so neither can change what a query means.
//! A connection goes back to the pool only after a query has run to its end.

use std::sync::Arc;

use brooklet_core::data::{Key, RowError, Schema, Shape, Text, Value};
use brooklet_core::settings::{Limits, SettingError};
use brooklet_table::dictionary::{Outage, Reading, RemoteSource, Replies, Reply, Rows, TakeRow};
use compact_str::ToCompactString;
use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::driver::{
    CONNECTION_LIFETIME, Cells, Column, Description, Driver, Reader, Session, Statement, close, joined,
};
use super::failure::Failure;
use super::kind::{Kind, ReadContext};
use super::projection::{Projection, find, row_of};
use super::template::Template;

/// A template is repeated for each key, and SQLite joins at most 500 queries into one.
const KEYS_PER_TEMPLATE: usize = 256;

pub(super) enum Relation {
    /// SQL that can follow `FROM`.
    Fixed(String),
    Template(Template),
}

pub(super) struct DatabaseSource {
    pub driver: Box<dyn Driver>,
    pub relation: Relation,
    pub schema: Schema,
    /// Whether a declared column that has no default must exist.
    pub needs_all_columns: bool,
    pub limits: Limits,
    pub pool: Pool,
}

pub(super) struct Pool {
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

impl Pool {
    pub fn new(connections: usize) -> Self {
        Self { idle: Mutex::default(), permits: Semaphore::new(connections.clamp(1, 1024)) }
    }
}

struct Connection {
    session: Box<dyn Session>,
    opened: Instant,
    description: Description,
    select: String,
    /// Of the label, and then of each selected column.
    kinds: Vec<Kind>,
    shape: Arc<Shape>,
}

/// For the first cell of a result's row, the keys that the row answers.
type Labels = HashMap<Text, SmallVec<[usize; 2]>>;

impl DatabaseSource {
    fn context(&self) -> ReadContext<'_> {
        ReadContext { limits: &self.limits, zone: self.driver.zone() }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let mut session = self.driver.connect().await?;
        let description = match &self.relation {
            Relation::Fixed(from) => session.describe(from, 0).await?,
            Relation::Template(template) => template.describe(&*self.driver, &mut *session).await?,
        };
        let Projection { select, mut kinds, shape } =
            Projection::new(&*self.driver, &description.columns, &self.schema, self.needs_all_columns)?;
        kinds.insert(0, Kind::Text);
        Ok(Connection { session, opened: Instant::now(), description, select, kinds, shape })
    }

    /// A query for those of `keys` that could match.
    fn statement(&self, on: &Connection, columns: &[Text], keys: &[Key]) -> Result<(Statement, Labels), Outage> {
        let Connection { description, select, .. } = on;
        let targets: Vec<&Column> = match &self.relation {
            Relation::Fixed(_) => columns.iter().map(|it| find(&description.columns, it)).collect::<Result<_, _>>()?,
            Relation::Template(_) => description.parameters.iter().collect(),
        };
        let mut arguments = Vec::with_capacity(keys.len() * targets.len());
        let mut positions = Vec::new();
        for (position, key) in keys.iter().enumerate() {
            // MySQL would take 'pump' for 0, and a template does not say what a key is compared with.
            let is_no_number = |(name, probe): (&Text, &Value)| {
                let is_integer = |column: &&Column| matches!(column.kind, Kind::Signed | Kind::Unsigned);
                let column = description.columns.iter().find(|column| column.name == name).filter(is_integer);
                column.is_some_and(|column| column.kind.write(probe).is_none())
            };
            let probes: Key = match &self.relation {
                Relation::Fixed(_) => key.clone(),
                Relation::Template(_) if columns.iter().zip(key).any(is_no_number) => continue,
                Relation::Template(template) => template.arguments(columns, key).collect(),
            };
            let sent = targets.iter().zip(&probes).map(|(column, probe)| self.driver.argument(column, probe));
            if let Some(sent) = sent.collect::<Option<Key>>() {
                arguments.extend(sent);
                positions.push(position);
            }
        }
        let mut labels = Labels::with_capacity_and_hasher(positions.len(), Default::default());
        if let (Relation::Fixed(from), [key]) = (&self.relation, targets.as_slice())
            && let Some(statement) = self.driver.filter(select, from, key, &arguments)
        {
            for (sent, position) in arguments.iter().filter_map(Value::as_str).zip(positions) {
                labels.entry(sent.into()).or_default().push(position);
            }
            return Ok((statement, labels));
        }
        labels.extend(positions.iter().enumerate().map(|(number, &at)| (number.to_compact_string(), [at][..].into())));
        let statement = match &self.relation {
            Relation::Fixed(from) => self.driver.join(select, from, &targets, arguments),
            Relation::Template(template) => {
                let query = |key: usize| {
                    let placeholder = |at: usize| {
                        let number = key * targets.len() + at;
                        match targets.get(at).zip(arguments.get(number)) {
                            Some((column, sent)) => self.driver.typed_placeholder(number, column, sent),
                            None => self.driver.placeholder(number),
                        }
                    };
                    format!("SELECT '{key}', {select} FROM ({}\n) t", template.sql(placeholder))
                };
                Statement { sql: joined((0..positions.len()).map(query), " UNION ALL "), arguments }
            }
        };
        Ok((statement, labels))
    }

    async fn query(&self, on: &mut Connection, columns: &[Text], keys: &[Key]) -> Result<Vec<Reply>, Failure> {
        let (statement, labels) = self.statement(on, columns, keys)?;
        let mut replies = vec![Ok(Rows::new()); keys.len()];
        if labels.is_empty() {
            return Ok(replies);
        }
        let mut bytes = 0;
        let limit = self.limits.table_bytes;
        let take = &mut |cells: Cells<'_>| {
            let label = cells.next().and_then(Result::ok).unwrap_or_default();
            let positions = label.as_str().and_then(|label| labels.get(label)).map_or(&[][..], SmallVec::as_slice);
            let row = row_of(&on.shape, cells);
            bytes += row.as_ref().map_or(0, |row| row.view().bytes());
            for (&position, row) in positions.iter().zip(std::iter::repeat_n(row, positions.len())) {
                match (row, &mut replies[position]) {
                    (Ok(row), Ok(rows)) => rows.push(row),
                    (Err(error), reply) => *reply = Err(error),
                    (Ok(_), Err(_)) => {}
                }
            }
            match bytes <= limit {
                true => Ok(()),
                false => Err(Outage(format!("one batch matches more than {limit} bytes of rows (limits.table_bytes)"))),
            }
        };
        on.session.run(statement, Reader { kinds: &on.kinds, context: self.context(), take }).await?;
        Ok(replies)
    }

    /// One key that upsets the query must not hold up the rest for ever, so it is found by halving.
    async fn query_all(&self, on: &mut Connection, columns: &[Text], keys: &[Key]) -> Result<Vec<Reply>, Failure> {
        let most = if matches!(self.relation, Relation::Template(_)) { KEYS_PER_TEMPLATE } else { usize::MAX };
        let (mut parts, mut replies): (Vec<_>, _) = (keys.chunks(most).rev().collect(), Vec::new());
        while let Some(part) = parts.pop() {
            match self.query(on, columns, part).await {
                Ok(some) => replies.extend(some),
                Err(failure) => match (failure.data_exception().as_deref(), part.split_at(part.len() / 2)) {
                    (None, _) => return Err(failure),
                    // A character that the database's encoding lacks.
                    (Some("22P05"), ([], _)) => replies.push(Ok(Rows::new())),
                    (Some(_), ([], _)) => replies.push(Err(RowError::new(failure))),
                    (Some(_), (first, second)) => parts.extend([second, first]),
                },
            }
        }
        Ok(replies)
    }

    async fn fetch_keys(&self, columns: &[Text], keys: &[Key]) -> Result<Vec<Reply>, Failure> {
        let _permit = self.pool.permits.acquire().await;
        let mut idle = self.pool.idle.lock().pop();
        if let Some(old) = idle.take_if(|connection| connection.opened.elapsed() > CONNECTION_LIFETIME) {
            close(old.session).await;
        }
        loop {
            let was_idle = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            match self.query_all(&mut connection, columns, keys).await {
                Ok(replies) => {
                    self.pool.idle.lock().push(connection);
                    return Ok(replies);
                }
                // The server may have restarted, or the table changed, since it was last used.
                Err(_) if was_idle => self.pool.idle.lock().clear(),
                Err(failure) => return Err(failure),
            }
        }
    }

    async fn load_all(&self, take: TakeRow<'_>) -> Result<(), Failure> {
        let Relation::Fixed(from) = &self.relation else {
            return Err(Outage::new("a `templateSql` can be run only for the keys of a join").into());
        };
        let Connection { mut session, select, kinds, shape, .. } = self.connect().await?;
        let statement = Statement { sql: format!("SELECT {select} FROM {from} t"), arguments: Vec::new() };
        let take = &mut |cells: Cells<'_>| take(row_of(&shape, cells).map_err(Outage::new)?);
        session.run(statement, Reader { kinds: &kinds[1..], context: self.context(), take }).await?;
        close(session).await;
        Ok(())
    }
}

impl RemoteSource for DatabaseSource {
    fn check_key(&self, columns: &[Text]) -> Result<(), SettingError> {
        let Relation::Template(template) = &self.relation else { return Ok(()) };
        match template.keys().find(|key| !columns.contains(key)) {
            Some(key) => Err(SettingError::new(format!("its `templateSql` needs `{key}`; join on that column too"))),
            None => Ok(()),
        }
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async { self.load_all(take).await.map_err(Outage::new) })
    }

    fn fetch<'a>(&'a self, columns: &'a [Text], keys: &'a [Key]) -> Option<Replies<'a>> {
        Some(Box::pin(async { self.fetch_keys(columns, keys).await.map_err(Outage::new) }))
    }
}
