//! What differs from one database to the next.

use std::future::poll_fn;
use std::time::Duration;

use brooklet_core::data::{RowError, Text, Value};
use brooklet_table::BoxFuture;
use brooklet_table::dictionary::Outage;
use jiff::tz::TimeZone;
use sqlx::{AssertSqlSafe, Database, Executor, IntoArguments};
use tokio::time::timeout;

use super::failure::Failure;
use super::kind::{Kind, ReadContext};
use super::name::TableName;

/// For the goodbye to a server, which may be gone.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A network that has gone silent gives no error of its own.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
/// A new connection looks at the columns afresh, and finds a file or server that has been replaced.
pub(super) const CONNECTION_LIFETIME: Duration = Duration::from_secs(600);

/// A column of a result, or a parameter of a query.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: Text,
    pub kind: Kind,
    /// What the driver must know besides the kind, to write SQL for the column.
    pub detail: String,
}

pub(super) struct Description {
    pub columns: Vec<Column>,
    pub parameters: Vec<Column>,
}

pub(super) struct Statement {
    pub sql: String,
    pub arguments: Vec<Value>,
}

impl Statement {
    pub fn bare(sql: &str) -> Self {
        Self { sql: sql.to_owned(), arguments: Vec::new() }
    }
}

/// The arguments of a statement that is being written, from left to right.
pub(super) struct Parameters<'a> {
    pub driver: &'a dyn Driver,
    arguments: Vec<Value>,
}

impl<'a> Parameters<'a> {
    pub fn new(driver: &'a dyn Driver) -> Self {
        Self { driver, arguments: Vec::new() }
    }

    /// Takes what [`Driver::stored`] gave, and returns the SQL that stands for it.
    pub fn add(&mut self, column: &Column, sent: Value) -> String {
        let sql = self.driver.typed_placeholder(self.arguments.len(), column, &sent);
        self.arguments.push(sent);
        sql
    }

    pub fn finish(self, sql: String) -> Statement {
        Statement { sql, arguments: self.arguments }
    }
}

/// The cells of one row of a result. One that fails does not stop the others from being read.
pub(super) type Cells<'a> = &'a mut dyn Iterator<Item = Result<Value, RowError>>;
pub(super) type TakeCells<'a> = &'a mut (dyn FnMut(Cells<'_>) -> Result<(), Outage> + Send);

/// Reads the cell at an index of a driver's row.
pub(super) type ReadCell<R> = fn(&R, usize, Kind, &ReadContext<'_>) -> Result<Value, RowError>;

/// In the SQL that these write, the rows are in `t` and the keys in `k`.
pub(super) trait Driver: Send + Sync {
    /// Each step of it has a time limit.
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Session>, Failure>>;

    /// The gateway's zone, in which rows have their local times and days.
    fn zone(&self) -> &TimeZone;

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Reads a column in the form that `Session::run` expects.
    fn select(&self, column: &Column) -> String;

    /// As [`Driver::select`], but in a form that names the same place in the column's order when it is sent back.
    fn select_position(&self, column: &Column) -> String {
        self.select(column)
    }

    /// A probe as it is sent, or `None` where the column cannot hold it.
    fn argument(&self, column: &Column, probe: &Value) -> Option<Value> {
        column.kind.probe(probe, self.zone())
    }

    /// A value as it is sent to be stored in the column.
    fn stored(&self, column: &Column, value: &Value) -> Result<Value, RowError> {
        column.kind.store(value, self.zone())
    }

    /// The parameter of this number, counted from 0, before its type is known.
    fn placeholder(&self, _number: usize) -> String {
        "?".to_owned()
    }

    /// SQL that makes the parameter of this number, which is `_sent`, a value of `_column`.
    fn typed_placeholder(&self, number: usize, _column: &Column, _sent: &Value) -> String {
        self.placeholder(number)
    }

    /// Moves the session to the offset that its zone has now, where the database would otherwise confuse the
    /// instants of the hour that is repeated in autumn.
    fn fix_offset(&self) -> Option<Statement> {
        None
    }

    /// Selects the key that a row matches, as it was sent, and then `select`. Where a database can do
    /// that faster than `join`, for a key of one column.
    fn filter(&self, _select: &str, _from: &str, _key: &Column, _arguments: &[Value]) -> Option<Statement> {
        None
    }

    /// Selects the number of the key that a row matches, and then `select`. `arguments` holds one
    /// key after another.
    fn join(&self, select: &str, from: &str, key: &[&Column], arguments: Vec<Value>) -> Statement;

    /// Selects the name and a column of each unique index, where the database's own upsert saves time.
    fn unique_indexes(&self, _table: &TableName) -> Option<Statement> {
        None
    }

    /// What follows an `INSERT` to make it an upsert. The names are quoted.
    fn on_conflict(&self, key: &[String], others: &[String]) -> String {
        let set = joined(others.iter().map(|name| format!("{name} = excluded.{name}")), ", ");
        format!(" ON CONFLICT ({}) DO UPDATE SET {set}", key.join(", "))
    }
}

/// One connection.
pub(super) trait Session: Send {
    /// `from` is a table's quoted name, or a query in parentheses.
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, Result<Description, Failure>>;

    /// Reads a result, outside any transaction.
    fn run<'a>(&'a mut self, statement: Statement, reader: Reader<'a>) -> BoxFuture<'a, Result<(), Failure>>;

    fn begin(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async { self.change(Statement::bare("BEGIN")).await.map(drop) })
    }

    /// Returns how many rows the statement matched.
    fn change(&mut self, statement: Statement) -> BoxFuture<'_, Result<u64, Failure>>;

    /// In bytes. A server hangs up on a larger one instead of refusing it.
    fn largest_row(&mut self) -> BoxFuture<'_, Result<usize, Failure>> {
        Box::pin(async { Ok(500 << 20) })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()>;
}

pub(super) async fn close(session: Box<dyn Session>) {
    _ = timeout(CLOSE_TIMEOUT, session.close()).await;
}

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    within(STATEMENT_TIMEOUT, work).await
}

pub(super) async fn within<T, E: Into<Failure>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    let late = |_| Outage(format!("no answer within {limit:?}"));
    timeout(limit, work).await.map_err(late)?.map_err(Into::into)
}

/// Takes a result row by row, so that a table is never in memory twice.
pub(super) struct Reader<'a> {
    pub kinds: &'a [Kind],
    pub context: ReadContext<'a>,
    pub take: TakeCells<'a>,
}

impl Reader<'_> {
    pub fn take_row<R>(&mut self, row: &R, cell: ReadCell<R>) -> Result<(), Outage> {
        (self.take)(&mut self.kinds.iter().enumerate().map(|(index, &kind)| cell(row, index, kind, &self.context)))
    }

    /// Runs a query on one of sqlx's connections.
    pub async fn read<'c, DB: Database<Arguments: IntoArguments<DB>>>(
        mut self,
        connection: impl Executor<'c, Database = DB>,
        sql: String,
        arguments: DB::Arguments,
        cell: ReadCell<DB::Row>,
    ) -> Result<(), Failure> {
        let mut rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch(connection);
        while let Some(row) = poll_fn(|context| rows.as_mut().poll_next(context)).await.transpose()? {
            self.take_row(&row, cell)?;
        }
        Ok(())
    }
}

/// Fills up with null keys to a power of two, so that a few prepared statements serve all batches.
/// Returns the number of keys.
pub(super) fn pad(arguments: &mut Vec<Value>, width: usize) -> usize {
    let count = (arguments.len() / width).next_power_of_two();
    arguments.resize(count * width, Value::Null);
    count
}

pub(super) fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}
