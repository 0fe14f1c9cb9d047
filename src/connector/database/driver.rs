//! What differs from one database to the next.

use std::future::poll_fn;

use sqlx::{AssertSqlSafe, Database, Executor, IntoArguments};

use super::kind::Kind;
use crate::data::{RowError, Text, Value};
use crate::settings::Limits;
use crate::table::BoxFuture;
use crate::table::dictionary::Outage;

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

impl Failure {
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

    /// The parameter of this number, counted from 0, for a template. Its type is not known at first.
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
}

pub(super) trait Session: Send {
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, sqlx::Result<Description>>;

    fn run<'a>(&'a mut self, statement: Statement, reader: Reader<'a>) -> BoxFuture<'a, Result<(), Failure>>;

    fn close(self: Box<Self>) -> BoxFuture<'static, sqlx::Result<()>>;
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
