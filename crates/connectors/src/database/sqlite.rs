//! SQLite. A value has a type of its own here, whatever its column's is.

use std::path::Path;

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::Limits;
use brooklet_table::BoxFuture;
use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteRow};
use sqlx::{
    Arguments, AssertSqlSafe, Column as _, ConnectOptions, Connection, Executor, Row, SqlSafeStr, SqliteConnection,
    Statement as _, TypeInfo, ValueRef,
};

use super::Mode;
use super::driver::{Column, Description, Driver, Failure, FailureKind, Reader, Session, Statement, joined, pad};
use super::kind::Kind;

pub(super) fn driver(path: &Path, mode: Mode) -> Box<dyn Driver> {
    let options = SqliteConnectOptions::new().filename(path).read_only(mode == Mode::Read).row_buffer_size(1024);
    Box::new(options.statement_cache_capacity(32).disable_statement_logging())
}

impl Driver for SqliteConnectOptions {
    fn connect(&self) -> BoxFuture<'_, sqlx::Result<Box<dyn Session>>> {
        Box::pin(async { Ok(Box::new(SqliteConnection::connect_with(self).await?) as Box<dyn Session>) })
    }

    fn select(&self, column: &Column) -> String {
        format!("t.{}", self.quote(&column.name))
    }

    fn argument(&self, column: &Column, probe: &Value) -> Option<Value> {
        match (column.kind, probe) {
            (Kind::Date | Kind::Timestamp, _) => column.kind.write(probe).map(Value::from),
            (_, Value::Null | Value::Array(_) | Value::Object(_)) => None,
            (_, Value::Big(_) | Value::Time(_)) => Some(probe.to_string().into()),
            (_, Value::Bool(flag)) => Some(Value::Int((*flag).into())),
            _ => Some(probe.as_i64().map_or_else(|| probe.clone(), Value::Int)),
        }
    }

    fn stored(&self, _column: &Column, value: &Value) -> Result<Value, RowError> {
        match value {
            Value::Int(integer) | Value::Whole(integer) => Ok(Value::Int(*integer)),
            Value::Bool(flag) => Ok(Value::Int((*flag).into())),
            Value::Float(_) | Value::Bytes(_) => Ok(value.clone()),
            Value::Time(_) => Kind::Timestamp.store(value),
            _ => Kind::Text.store(value),
        }
    }

    fn join(&self, select: &str, from: &str, key: &[&Column], mut arguments: Vec<Value>) -> Statement {
        // The `+` lets the column's affinity convert the probe, as it would a literal.
        let test = |(number, column): (usize, &&Column)| match column.kind {
            Kind::Date | Kind::Timestamp => format!("julianday({}) = julianday(k.column{number})", self.select(column)),
            _ => format!("{} = +k.column{number}", self.select(column)),
        };
        let parameters = ", ?".repeat(key.len());
        let keys = joined((0..pad(&mut arguments, key.len())).map(|number| format!("('{number}'{parameters})")), ", ");
        let tests = joined((2..).zip(key).map(test), " AND ");
        Statement {
            sql: format!("SELECT k.column1, {select} FROM (VALUES {keys}) k JOIN {from} t ON {tests}"),
            arguments,
        }
    }

    fn failure_kind(&self, error: &dyn DatabaseError) -> FailureKind {
        const ERROR: u32 = 1;
        const TOO_BIG: u32 = 18;
        const CONSTRAINT: u32 = 19;
        const MISMATCH: u32 = 20;
        let is_about_table = ["no such", "no column", "cannot modify", "may not be modified", "foreign key mismatch"];
        match error.code().and_then(|code| code.parse::<u32>().ok()).map(|extended| extended & 0xff) {
            Some(ERROR) if is_about_table.iter().any(|words| error.message().contains(words)) => FailureKind::Table,
            Some(ERROR | TOO_BIG | CONSTRAINT | MISMATCH) => FailureKind::Row,
            _ => FailureKind::Server,
        }
    }
}

fn arguments(values: &[Value]) -> sqlx::Result<SqliteArguments> {
    let mut arguments = SqliteArguments::default();
    for value in values {
        match value {
            Value::Int(integer) => arguments.add(integer),
            Value::Float(float) => arguments.add(float),
            Value::Bytes(bytes) => arguments.add(&**bytes),
            text_or_null => arguments.add(text_or_null.as_str()),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

fn cell(row: &SqliteRow, index: usize, kind: Kind, limits: &Limits) -> Result<Value, RowError> {
    let read = || -> sqlx::Result<_> {
        let raw = row.try_get_raw(index)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Ok(Value::Null),
            "INTEGER" if kind == Kind::Bool => Ok(Value::Bool(row.try_get_unchecked(index)?)),
            "INTEGER" => Ok(Value::Int(row.try_get_unchecked(index)?)),
            "REAL" => Ok(Some(row.try_get_unchecked::<f64, _>(index)?).filter(|it| it.is_finite()).into()),
            "BLOB" => Kind::Bytes.read(row.try_get_unchecked(index)?, limits),
            _ => kind.read(row.try_get_unchecked(index)?, limits),
        })
    };
    read().map_err(RowError::new)?
}

impl Session for SqliteConnection {
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, sqlx::Result<Description>> {
        Box::pin(async move {
            // A connection learns of another's `ALTER TABLE` only by running something.
            self.clear_cached_statements().await?;
            self.execute("SELECT 1 FROM sqlite_master LIMIT 1").await?;
            let prepared = self.prepare(AssertSqlSafe(format!("SELECT * FROM {from} t")).into_sql_str()).await?;
            let column = |name: &str, type_name: &str| {
                let kind = match type_name {
                    "BOOLEAN" => Kind::Bool,
                    "DATE" => Kind::Date,
                    "DATETIME" => Kind::Timestamp,
                    _ => Kind::Text,
                };
                Column { name: name.into(), kind, detail: String::new() }
            };
            let columns = prepared.columns().iter().map(|it| column(it.name(), it.type_info().name())).collect();
            Ok(Description { columns, parameters: vec![column("", ""); parameters] })
        })
    }

    fn run<'a>(&'a mut self, statement: Statement, reader: Reader<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move { reader.read(self, statement.sql, arguments(&statement.arguments)?, cell).await })
    }

    fn change(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>> {
        Box::pin(async move {
            let query = sqlx::query_with(AssertSqlSafe(statement.sql), arguments(&statement.arguments)?);
            Ok(query.execute(self).await?.rows_affected())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, sqlx::Result<()>> {
        Box::pin(Connection::close(*self))
    }
}
