//! MySQL and MariaDB. The keys of a batch travel as a derived table of parameters.

mod options;

use brooklet_connector::dial;
use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_table::BoxFuture;
use jiff::tz::TimeZone;
use sqlx::mysql::{MySqlArguments, MySqlDatabaseError, MySqlRow};
use sqlx::{
    Arguments, AssertSqlSafe, Column as _, Connection, Executor, MySqlConnection, Row, SqlSafeStr, Statement as _,
    TypeInfo,
};

use self::options::Options;
use super::driver::{Column, Description, Driver, Reader, Session, Statement, joined, pad, within};
use super::failure::{Failure, FailureKind};
use super::kind::{Kind, ReadContext};
use super::name::TableName;
use super::time::utc_text;
use super::url_options::UrlOptions;

/// The variable that keeps the zone with which a session began, since [`Driver::fix_offset`] replaces that.
const ZONE: &str = "@brooklet_zone";

struct MySql {
    options: Options,
    zone: TimeZone,
}

/// `place` is the URL between its scheme and its options.
pub(super) fn driver(
    place: &str,
    options: UrlOptions,
    props: &mut Props,
    zone: &TimeZone,
) -> Result<Box<dyn Driver>, SettingError> {
    Ok(Box::new(MySql { options: Options::take(place, options, props)?, zone: zone.clone() }))
}

impl MySql {
    async fn open(&self) -> Result<MySqlConnection, Failure> {
        let mut login = self.options.login.clone();
        if login.get_socket().is_none() {
            let address = dial::live_address(login.get_host(), login.get_port()).await?;
            login = login.host(&address.ip().to_string());
        }
        let log_in = async {
            let mut connection = MySqlConnection::connect_with(&login).await?;
            for (name, value) in &self.options.settings {
                let set = sqlx::query(AssertSqlSafe(format!("SET SESSION {name} = ?")));
                set.bind(value).execute(&mut connection).await?;
            }
            connection.execute(AssertSqlSafe(format!("SET {ZONE} = @@session.time_zone"))).await?;
            Ok::<_, sqlx::Error>(connection)
        };
        // The driver connects, starts TLS and logs in with one call.
        within(2 * dial::STEP_TIMEOUT, log_in).await
    }
}

/// A parameter for a time column. An instant is sent in UTC, and the server takes a time in the column's own zone.
fn time_parameter(kind: Kind, sent: &Value) -> String {
    match (kind, sent) {
        (Kind::Timestamp, Value::Time(_)) => format!("CONVERT_TZ(CAST(? AS DATETIME(6)), '+00:00', {ZONE})"),
        (_, Value::Time(_)) => "CONVERT_TZ(CAST(? AS DATETIME(6)), '+00:00', @@session.time_zone)".to_owned(),
        _ => "?".to_owned(),
    }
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
        "DATETIME" => Kind::Timestamp,
        "TIMESTAMP" => Kind::Instant,
        "JSON" => Kind::Json,
        "TIME" | "NULL" => Kind::Other,
        "GEOMETRY" | "VECTOR" => Kind::Bytes,
        _ => Kind::Text,
    }
}

impl Driver for MySql {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Session>, Failure>> {
        Box::pin(async { Ok(Box::new(self.open().await?) as Box<dyn Session>) })
    }

    fn zone(&self) -> &TimeZone {
        &self.zone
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
            // A date that is no date, such as zero, cannot be converted.
            Kind::Timestamp => format!("CAST(COALESCE(CONVERT_TZ(t.{name}, {ZONE}, '+00:00'), t.{name}) AS CHAR)"),
            // By way of the session's zone, two instants would read alike in autumn.
            Kind::Instant => format!(
                "CAST(TIMESTAMPADD(MICROSECOND, NULLIF(UNIX_TIMESTAMP(t.{name}), 0) * 1000000, \
                 TIMESTAMP '1970-01-01 00:00:00') AS CHAR)"
            ),
            _ => format!("CAST(t.{name} AS CHAR)"),
        }
    }

    fn select_position(&self, column: &Column) -> String {
        match column.kind {
            Kind::Timestamp => format!("CAST(t.{} AS CHAR)", quote(&column.name)),
            _ => self.select(column),
        }
    }

    fn typed_placeholder(&self, _number: usize, column: &Column, sent: &Value) -> String {
        match column.kind {
            // As text, it would be compared as a float.
            Kind::Decimal => "CAST(? AS DECIMAL(65, 30))".to_owned(),
            kind => time_parameter(kind, sent),
        }
    }

    /// MariaDB takes no offset beyond 13 hours, so such a session stays as it is.
    fn fix_offset(&self) -> Option<Statement> {
        let seconds = format!("TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', {ZONE}))");
        let offset = "CONCAT(IF(s < 0, '-', '+'), TIME_FORMAT(SEC_TO_TIME(ABS(s)), '%H:%i'))";
        let zone = format!("SELECT IF(s > 13 * 3600, NULL, {offset}) FROM (SELECT {seconds} s) o");
        Some(Statement::bare(&format!("SET time_zone = COALESCE(CAST(({zone}) AS BINARY), CAST({ZONE} AS BINARY))")))
    }

    fn join(&self, select: &str, from: &str, key: &[&Column], mut arguments: Vec<Value>) -> Statement {
        // Typed, or else the server would compare as floats, and find 'pump' equal to 0.
        let parameter = |(number, (column, sent)): (usize, (&&Column, &Value))| {
            let value = match column.kind {
                Kind::Bool | Kind::Signed => "CAST(? AS SIGNED)",
                Kind::Unsigned => "CAST(? AS UNSIGNED)",
                Kind::Float32 => "CAST(? AS FLOAT)",
                Kind::Float64 => "? + 0e0",
                Kind::Decimal => "CAST(? AS DECIMAL(65, 30))",
                Kind::Date | Kind::Timestamp | Kind::Instant => {
                    &format!("CAST({} AS DATETIME(6))", time_parameter(column.kind, sent))
                }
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
        pad(&mut arguments, key.len());
        let select_key = |(number, sent): (usize, &[Value])| {
            format!("SELECT {number} n, {}", joined(key.iter().zip(sent).enumerate().map(parameter), ", "))
        };
        let keys = joined(arguments.chunks(key.len()).enumerate().map(select_key), " UNION ALL ");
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
}

pub(super) fn failure_kind(error: &MySqlDatabaseError) -> FailureKind {
    match (error.number(), error.code().and_then(|state| state.get(..2)).unwrap_or_default()) {
        // Too large; characters that the column lacks; no default; a bad value; a view's or the
        // table's check; a trigger's signal; a value for a generated column.
        (1118 | 1267 | 1300 | 3854 | 3988 | 1364 | 1423 | 1366 | 1411 | 1369 | 3819 | 1644 | 1906 | 3105, _)
        | (_, "01" | "21" | "22" | "23" | "44" | "45") => FailureKind::Row,
        // A full disk or table; a failing engine; a user's quota; a lock; read-only; killed.
        (1021 | 1114 | 1030 | 1203 | 1226 | 1205 | 1290 | 1836 | 1927, _) | (_, "08" | "25" | "40" | "70") => {
            FailureKind::Server
        }
        _ => FailureKind::Table,
    }
}

fn arguments(values: &[Value]) -> sqlx::Result<MySqlArguments> {
    let mut arguments = MySqlArguments::default();
    for value in values {
        match value {
            Value::Int(integer) => arguments.add(integer),
            Value::Bytes(bytes) => arguments.add(&**bytes),
            Value::Time(time) => arguments.add(utc_text(*time)),
            text_or_null => arguments.add(text_or_null.as_str()),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

fn cell(row: &MySqlRow, index: usize, kind: Kind, context: &ReadContext<'_>) -> Result<Value, RowError> {
    let bytes: Option<&[u8]> = row.try_get_unchecked(index).map_err(RowError::new)?;
    bytes.map_or(Ok(Value::Null), |bytes| kind.read(bytes, context))
}

impl Session for MySqlConnection {
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, Result<Description, Failure>> {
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

    fn change(&mut self, Statement { sql, arguments: values }: Statement) -> BoxFuture<'_, Result<u64, Failure>> {
        Box::pin(async move {
            let done = match values.is_empty() {
                // MySQL cannot prepare `BEGIN`.
                true => self.execute(AssertSqlSafe(sql)).await,
                false => sqlx::query_with(AssertSqlSafe(sql), arguments(&values)?).execute(self).await,
            };
            Ok(done?.rows_affected())
        })
    }

    fn largest_row(&mut self) -> BoxFuture<'_, Result<usize, Failure>> {
        Box::pin(async {
            let bytes: i64 = sqlx::query_scalar("SELECT CAST(@@max_allowed_packet AS SIGNED)").fetch_one(self).await?;
            Ok(bytes.try_into().unwrap_or(usize::MAX))
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async { _ = Connection::close(*self).await })
    }
}
