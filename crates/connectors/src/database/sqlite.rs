//! SQLite. A value has a type of its own here, whatever its column's is.

use std::path::Path;

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_table::BoxFuture;
use jiff::tz::TimeZone;
use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteRow};
use sqlx::{
    Arguments, AssertSqlSafe, Column as _, ConnectOptions, Connection, Executor, Row, SqlSafeStr, SqliteConnection,
    Statement as _, TypeInfo, ValueRef,
};

use super::Mode;
use super::driver::{Column, Description, Driver, Reader, Session, Statement, in_time, joined, pad};
use super::failure::{Failure, FailureKind};
use super::kind::{Kind, ReadContext};
use super::time::utc_text;
use super::url_options::{UrlOptions, refuse};

/// Those that a URL may set. Some others would reach outside the file roots.
const PRAGMAS: [&str; 4] = ["busy_timeout", "foreign_keys", "journal_mode", "synchronous"];

struct Sqlite {
    options: SqliteConnectOptions,
    zone: TimeZone,
}

pub(super) fn driver(
    path: &Path,
    mode: Mode,
    mut written: UrlOptions,
    props: &mut Props,
    zone: &TimeZone,
) -> Result<Box<dyn Driver>, SettingError> {
    let options = SqliteConnectOptions::new().filename(path).read_only(mode == Mode::Read).row_buffer_size(1024);
    let mut options = options.statement_cache_capacity(32).disable_statement_logging();
    // Go's two drivers write `_pragma=name(value)` and `_name=value`.
    for (option, text) in written.take_all(|name| name.starts_with('_')) {
        let (name, value) = match option.as_str() {
            "_pragma" => text.trim_end_matches(')').split_once(['(', '=']).unwrap_or_default(),
            _ => (&option[1..], text.as_str()),
        };
        let is_word = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric());
        match PRAGMAS.into_iter().find(|pragma| is_word && pragma.eq_ignore_ascii_case(name)) {
            // These concern writes, and a reader may not change the journal.
            Some("journal_mode" | "synchronous") if mode == Mode::Read => {}
            Some(pragma) => options = options.pragma(pragma, value.to_owned()),
            None => refuse(props, &option, &format!("only {} can be set; remove it", PRAGMAS.join(", "))),
        }
    }
    written.accept("mode", if mode == Mode::Read { &["ro", "rw", "rwc"] } else { &["rw", "rwc"] });
    written.accept("cache", &["shared", "private"]);
    written.refuse_rest("remove it", props)?;
    Ok(Box::new(Sqlite { options, zone: zone.clone() }))
}

impl Driver for Sqlite {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Session>, Failure>> {
        Box::pin(in_time(async {
            Ok(Box::new(SqliteConnection::connect_with(&self.options).await?) as Box<dyn Session>)
        }))
    }

    fn zone(&self) -> &TimeZone {
        &self.zone
    }

    fn select(&self, column: &Column) -> String {
        format!("t.{}", self.quote(&column.name))
    }

    fn argument(&self, column: &Column, probe: &Value) -> Option<Value> {
        match (column.kind, probe) {
            (Kind::Date | Kind::Timestamp, _) => column.kind.probe(probe, &self.zone),
            (_, Value::Null | Value::Array(_) | Value::Object(_)) => None,
            (_, Value::Big(_) | Value::Time(_)) => Some(probe.to_string().into()),
            (_, Value::Bool(flag)) => Some(Value::Int((*flag).into())),
            _ => Some(probe.as_i64().map_or_else(|| probe.clone(), Value::Int)),
        }
    }

    fn stored(&self, column: &Column, value: &Value) -> Result<Value, RowError> {
        match value {
            Value::Int(integer) | Value::Whole(integer) => Ok(Value::Int(*integer)),
            Value::Bool(flag) => Ok(Value::Int((*flag).into())),
            Value::Float(_) | Value::Bytes(_) => Ok(value.clone()),
            Value::Time(_) if column.kind == Kind::Date => Kind::Date.store(value, &self.zone),
            Value::Time(_) => Ok(value.clone()),
            _ => Kind::Text.store(value, &self.zone),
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
}

pub(super) fn failure_kind(error: &dyn DatabaseError) -> FailureKind {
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

fn arguments(values: &[Value]) -> sqlx::Result<SqliteArguments> {
    let mut arguments = SqliteArguments::default();
    for value in values {
        match value {
            Value::Int(integer) => arguments.add(integer),
            Value::Float(float) => arguments.add(float),
            Value::Bytes(bytes) => arguments.add(&**bytes),
            Value::Time(time) => arguments.add(utc_text(*time)),
            text_or_null => arguments.add(text_or_null.as_str()),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

fn cell(row: &SqliteRow, index: usize, kind: Kind, context: &ReadContext<'_>) -> Result<Value, RowError> {
    let read = || -> sqlx::Result<_> {
        let raw = row.try_get_raw(index)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Ok(Value::Null),
            "INTEGER" if kind == Kind::Bool => Ok(Value::Bool(row.try_get_unchecked(index)?)),
            "INTEGER" => Ok(Value::Int(row.try_get_unchecked(index)?)),
            "REAL" => Ok(Some(row.try_get_unchecked::<f64, _>(index)?).filter(|it| it.is_finite()).into()),
            "BLOB" => Kind::Bytes.read(row.try_get_unchecked(index)?, context),
            _ => kind.read(row.try_get_unchecked(index)?, context),
        })
    };
    read().map_err(RowError::new)?
}

impl Session for SqliteConnection {
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, Result<Description, Failure>> {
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

    fn change(&mut self, statement: Statement) -> BoxFuture<'_, Result<u64, Failure>> {
        Box::pin(async move {
            let query = sqlx::query_with(AssertSqlSafe(statement.sql), arguments(&statement.arguments)?);
            Ok(query.execute(self).await?.rows_affected())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async { _ = Connection::close(*self).await })
    }
}
