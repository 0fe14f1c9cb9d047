//! What differs from one database to the next.

use std::future::poll_fn;
use std::time::Duration;

use brooklet_core::data::{RowError, Text, Value};
use brooklet_core::settings::Limits;
use brooklet_table::BoxFuture;
use brooklet_table::dictionary::Outage;
use sqlx::error::DatabaseError;
use sqlx::{AssertSqlSafe, Database, Executor, IntoArguments};
use tokio::time::timeout;

use super::kind::Kind;
use super::name::TableName;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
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
        self.arguments.push(sent);
        self.driver.placeholder(self.arguments.len() - 1, Some(column))
    }

    pub fn finish(self, sql: String) -> Statement {
        Statement { sql, arguments: self.arguments }
    }
}

/// The cells of one row of a result. One that fails does not stop the others from being read.
pub(super) type Cells<'a> = &'a mut dyn Iterator<Item = Result<Value, RowError>>;
pub(super) type TakeCells<'a> = &'a mut (dyn FnMut(Cells<'_>) -> Result<(), Outage> + Send);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{}", reason(.0))]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Other(#[from] Outage),
}

fn reason(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}

/// What would have to change for a statement to succeed.
pub(super) enum FailureKind {
    Row,
    /// It is missing, barred, or not as it was described.
    Table,
    Server,
}

impl Failure {
    pub fn failure_kind(&self, driver: &dyn Driver) -> FailureKind {
        if let Self::Database(sqlx::Error::Database(error)) = self {
            driver.failure_kind(&**error)
        } else {
            FailureKind::Server
        }
    }

    /// The SQLSTATE, if the fault lies in a value and not in the query or the server.
    pub fn data_exception(&self) -> Option<String> {
        let Self::Database(sqlx::Error::Database(error)) = self else { return None };
        error.code().filter(|code| code.len() == 5 && code.starts_with("22")).map(Into::into)
    }
}

/// In the SQL that these write, the rows are in `t` and the keys in `k`.
pub(super) trait Driver: Send + Sync {
    fn connect(&self) -> BoxFuture<'_, sqlx::Result<Box<dyn Session>>>;

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Reads a column in the form that `Session::run` expects.
    fn select(&self, column: &Column) -> String;

    /// A probe as it is sent, or `None` where the column cannot hold it.
    fn argument(&self, column: &Column, probe: &Value) -> Option<Value> {
        column.kind.write(probe).map(Value::from)
    }

    /// A value as it is sent to be stored in the column.
    fn stored(&self, column: &Column, value: &Value) -> Result<Value, RowError> {
        column.kind.store(value)
    }

    /// The parameter of this number, counted from 0. A template's has no known type at first.
    fn placeholder(&self, _number: usize, _parameter: Option<&Column>) -> String {
        "?".to_owned()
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

    fn failure_kind(&self, error: &dyn DatabaseError) -> FailureKind;
}

pub(super) trait Session: Send {
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, sqlx::Result<Description>>;

    fn run<'a>(&'a mut self, statement: Statement, reader: Reader<'a>) -> BoxFuture<'a, Result<(), Failure>>;

    /// Returns how many rows the statement matched.
    fn change(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>>;

    /// In bytes. A server hangs up on a larger one instead of refusing it.
    fn largest_row(&mut self) -> BoxFuture<'_, sqlx::Result<usize>> {
        Box::pin(async { Ok(500 << 20) })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, sqlx::Result<()>>;
}

pub(super) async fn connect(driver: &dyn Driver) -> Result<Box<dyn Session>, Failure> {
    let late = |_| Outage(format!("no connection within {CONNECT_TIMEOUT:?}"));
    Ok(timeout(CONNECT_TIMEOUT, driver.connect()).await.map_err(late)??)
}

pub(super) async fn in_time<T, E: Into<Failure>>(work: impl Future<Output = Result<T, E>>) -> Result<T, Failure> {
    let late = |_| Outage(format!("no answer within {STATEMENT_TIMEOUT:?}"));
    timeout(STATEMENT_TIMEOUT, work).await.map_err(late)?.map_err(Into::into)
}

pub(super) struct Reader<'a> {
    pub kinds: &'a [Kind],
    pub limits: &'a Limits,
    pub take: TakeCells<'a>,
}

impl Reader<'_> {
    /// Streams the result, so that a table is never in memory twice.
    pub async fn read<'c, DB: Database<Arguments: IntoArguments<DB>>>(
        self,
        connection: impl Executor<'c, Database = DB>,
        sql: String,
        arguments: DB::Arguments,
        cell: fn(&DB::Row, usize, Kind, &Limits) -> Result<Value, RowError>,
    ) -> Result<(), Failure> {
        let mut rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch(connection);
        while let Some(row) = poll_fn(|context| rows.as_mut().poll_next(context)).await.transpose()? {
            (self.take)(&mut self.kinds.iter().enumerate().map(|(index, &kind)| cell(&row, index, kind, self.limits)))?;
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
