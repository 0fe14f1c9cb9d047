//! MySQL and MariaDB. The keys of a batch travel as a derived table of parameters.

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::Limits;
use brooklet_table::BoxFuture;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlArguments, MySqlConnectOptions, MySqlDatabaseError, MySqlRow};
use sqlx::{
    Arguments, AssertSqlSafe, Column as _, ConnectOptions, Connection, Executor, MySqlConnection, Row, SqlSafeStr,
    Statement as _, TypeInfo,
};

use super::driver::{Column, Description, Driver, Failure, FailureKind, Reader, Session, Statement, joined, pad};
use super::kind::Kind;
use super::name::TableName;

pub(super) fn driver(options: MySqlConnectOptions) -> Box<dyn Driver> {
    Box::new(options.pipes_as_concat(false).statement_cache_capacity(32).disable_statement_logging())
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn kind_of(type_name: &str) -> Kind {
    match type_name {
        // BOOLEAN is only TINYINT(1), and may hold any small number.
        "BOOLEAN" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "BIGINT" | "YEAR" => Kind::Signed,
        name if name == "BIT" || name.ends_with("UNSIGNED") => Kind::Unsigned,
        "FLOAT" => Kind::Float32,
        "DOUBLE" => Kind::Float64,
        "DECIMAL" => Kind::Decimal,
        "DATE" => Kind::Date,
        "DATETIME" | "TIMESTAMP" => Kind::Timestamp,
        "JSON" => Kind::Json,
        "TIME" | "NULL" => Kind::Other,
        "GEOMETRY" | "VECTOR" => Kind::Bytes,
        _ => Kind::Text,
    }
}

impl Driver for MySqlConnectOptions {
    fn connect(&self) -> BoxFuture<'_, sqlx::Result<Box<dyn Session>>> {
        Box::pin(async { Ok(Box::new(MySqlConnection::connect_with(self).await?) as Box<dyn Session>) })
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn select(&self, column: &Column) -> String {
        let name = quote(&column.name);
        match column.kind {
            Kind::Bytes | Kind::Text => format!("t.{name}"),
            Kind::Unsigned => format!("CAST(CAST(t.{name} AS UNSIGNED) AS CHAR)"),
            // On its own a FLOAT prints six digits, which is fewer than it has.
            Kind::Float32 => format!("CAST(t.{name} + 0e0 AS CHAR)"),
            _ => format!("CAST(t.{name} AS CHAR)"),
        }
    }

    fn placeholder(&self, _number: usize, parameter: Option<&Column>) -> String {
        // As text, it would be compared as a float.
        if parameter.is_some_and(|it| it.kind == Kind::Decimal) { "CAST(? AS DECIMAL(65, 30))" } else { "?" }.to_owned()
    }

    fn join(&self, select: &str, from: &str, key: &[&Column], mut arguments: Vec<Value>) -> Statement {
        // Typed, or else the server would compare as floats, and find 'pump' equal to 0.
        let parameter = |(number, column): (usize, &&Column)| {
            let value = match column.kind {
                Kind::Bool | Kind::Signed => "CAST(? AS SIGNED)",
                Kind::Unsigned => "CAST(? AS UNSIGNED)",
                Kind::Float32 => "CAST(? AS FLOAT)",
                Kind::Float64 => "? + 0e0",
                Kind::Decimal => "CAST(? AS DECIMAL(65, 30))",
                Kind::Date | Kind::Timestamp => "CAST(? AS DATETIME(6))",
                Kind::Bytes => "UNHEX(?)",
                Kind::Text | Kind::Uuid | Kind::Json | Kind::Other => "CONVERT(? USING utf8mb4)",
            };
            format!("{value} k{number}")
        };
        let test = |(number, column): (usize, &&Column)| {
            let name = quote(&column.name);
            let probe = format!("k.k{number}");
            match (column.kind, column.detail.split_once(' ')) {
                // In the column's own collation, so that its index serves. A character that its
                // set lacks turns into `?`, and the second test keeps that from matching.
                (Kind::Text, Some((set, collation))) => format!(
                    "t.{name} = CONVERT({probe} USING {set}) COLLATE {collation} \
                     AND HEX(CONVERT(CONVERT({probe} USING {set}) USING utf8mb4)) = HEX({probe})"
                ),
                (Kind::Json | Kind::Other, _) => format!("HEX(CAST(t.{name} AS CHAR)) = HEX({probe})"),
                _ => format!("t.{name} = {probe}"),
            }
        };
        let parameters = joined(key.iter().enumerate().map(parameter), ", ");
        let keys = (0..pad(&mut arguments, key.len())).map(|number| format!("SELECT {number} n, {parameters}"));
        let keys = joined(keys, " UNION ALL ");
        let tests = joined(key.iter().enumerate().map(test), " AND ");
        Statement {
            sql: format!("SELECT CAST(k.n AS CHAR), {select} FROM ({keys}) k JOIN {from} t ON {tests}"),
            arguments,
        }
    }

    fn unique_indexes(&self, table: &TableName) -> Option<Statement> {
        let sql = "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS \
             WHERE TABLE_NAME = ? AND TABLE_SCHEMA = COALESCE(?, DATABASE()) AND NON_UNIQUE = 0";
        let mut parts = table.parts.iter().rev().map(String::as_str);
        Some(Statement { sql: sql.to_owned(), arguments: vec![parts.next().into(), parts.next().into()] })
    }

    fn on_conflict(&self, _key: &[String], others: &[String]) -> String {
        let set = joined(others.iter().map(|name| format!("{name} = VALUES({name})")), ", ");
        format!(" ON DUPLICATE KEY UPDATE {set}")
    }

    fn failure_kind(&self, error: &dyn DatabaseError) -> FailureKind {
        let Some(error) = error.try_downcast_ref::<MySqlDatabaseError>() else { return FailureKind::Server };
        match (error.number(), error.code().and_then(|state| state.get(..2)).unwrap_or_default()) {
            // Too large; characters that the column lacks; no default; a bad value; a view's or the
            // table's check; no partition; a trigger's signal; a value for a generated column.
            (
                1118 | 1267 | 1300 | 3854 | 3988 | 1364 | 1423 | 1366 | 1411 | 1369 | 3819 | 1526 | 1644 | 1906 | 3105,
                _,
            )
            | (_, "01" | "21" | "22" | "23" | "44" | "45") => FailureKind::Row,
            // Out of a user's quota, which has the state of a bad name.
            (1203 | 1226, _) => FailureKind::Server,
            (1288 | 1471, _) | (_, "42") => FailureKind::Table,
            _ => FailureKind::Server,
        }
    }
}

fn arguments(values: &[Value]) -> sqlx::Result<MySqlArguments> {
    let mut arguments = MySqlArguments::default();
    for value in values {
        match value {
            Value::Int(integer) => arguments.add(integer),
            Value::Bytes(bytes) => arguments.add(&**bytes),
            text_or_null => arguments.add(text_or_null.as_str()),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

fn cell(row: &MySqlRow, index: usize, kind: Kind, limits: &Limits) -> Result<Value, RowError> {
    let bytes: Option<&[u8]> = row.try_get_unchecked(index).map_err(RowError::new)?;
    bytes.map_or(Ok(Value::Null), |bytes| kind.read(bytes, limits))
}

impl Session for MySqlConnection {
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, sqlx::Result<Description>> {
        Box::pin(async move {
            self.clear_cached_statements().await?;
            let prepared = self.prepare(AssertSqlSafe(format!("SELECT * FROM {from} t")).into_sql_str()).await?;
            let column = |name: &str, kind| Column { name: name.into(), kind, detail: String::new() };
            let described = prepared.columns().iter();
            let mut columns: Vec<_> = described.map(|it| column(it.name(), kind_of(it.type_info().name()))).collect();

            // The protocol calls text with a binary collation a blob, so the server is asked.
            let ask = |it: &Column| format!("CONCAT(CHARSET(t.{0}), ' ', COLLATION(t.{0}))", quote(&it.name));
            let asked = joined(columns.iter().map(ask), ", ");
            let sql = format!("SELECT {asked} FROM (SELECT 1) o LEFT JOIN (SELECT * FROM {from} s LIMIT 0) t ON FALSE");
            let query = (0..parameters).fold(sqlx::query(AssertSqlSafe(sql)), |query, _| query.bind(None::<&str>));
            let row = query.fetch_one(&mut *self).await?;
            for (index, column) in columns.iter_mut().enumerate().filter(|(_, column)| column.kind == Kind::Text) {
                column.detail = row.try_get_unchecked(index)?;
                if column.detail.starts_with("binary ") {
                    column.kind = Kind::Bytes;
                }
            }
            Ok(Description { columns, parameters: vec![column("", Kind::Text); parameters] })
        })
    }

    fn run<'a>(&'a mut self, statement: Statement, reader: Reader<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move { reader.read(self, statement.sql, arguments(&statement.arguments)?, cell).await })
    }

    fn change(&mut self, Statement { sql, arguments: values }: Statement) -> BoxFuture<'_, sqlx::Result<u64>> {
        Box::pin(async move {
            let done = match values.is_empty() {
                // MySQL cannot prepare `BEGIN`.
                true => self.execute(AssertSqlSafe(sql)).await,
                false => sqlx::query_with(AssertSqlSafe(sql), arguments(&values)?).execute(self).await,
            };
            Ok(done?.rows_affected())
        })
    }

    fn largest_row(&mut self) -> BoxFuture<'_, sqlx::Result<usize>> {
        Box::pin(async {
            let bytes: i64 = sqlx::query_scalar("SELECT CAST(@@max_allowed_packet AS SIGNED)").fetch_one(self).await?;
            Ok(bytes.try_into().unwrap_or(usize::MAX))
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, sqlx::Result<()>> {
        Box::pin(Connection::close(*self))
    }
}
