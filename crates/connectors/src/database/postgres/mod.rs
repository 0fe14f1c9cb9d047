//! PostgreSQL. The keys of a batch travel as one array for each key column.

mod options;
mod session;

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_table::BoxFuture;
use jiff::tz::TimeZone;
use tokio_postgres::error::DbError;

use self::options::Options;
use self::session::PostgresSession;
use super::driver::{Column, Driver, Session, Statement, joined};
use super::failure::{Failure, FailureKind};
use super::kind::Kind;
use super::name::TableName;
use super::url_options::UrlOptions;

struct Postgres {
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
    Ok(Box::new(Postgres { options: Options::take(place, options, props)?, zone: zone.clone() }))
}

/// Takes a type's name, category and SQL as the catalog has them. The detail is the type to which text is cast.
fn column(name: &str, type_name: &str, category: &str, type_sql: &str) -> Column {
    const ARRAY: &str = "A";
    const COMPOSITE: &str = "C";
    let (kind, detail) = match (category, type_name) {
        (ARRAY | COMPOSITE, _) | (_, "hstore" | "json" | "jsonb") => (Kind::Json, type_sql),
        (_, "bool") => (Kind::Bool, type_name),
        (_, "int2" | "int4" | "int8") => (Kind::Signed, "int8"),
        (_, "float4") => (Kind::Float32, type_name),
        (_, "float8") => (Kind::Float64, type_name),
        (_, "numeric") => (Kind::Decimal, type_name),
        (_, "text" | "varchar" | "name") => (Kind::Text, "text"),
        (_, "bpchar" | "citext") => (Kind::Text, type_sql),
        (_, "bytea") => (Kind::Bytes, type_name),
        (_, "date") => (Kind::Date, "timestamp"),
        (_, "timestamp") => (Kind::Timestamp, type_name),
        (_, "timestamptz") => (Kind::Instant, type_name),
        (_, "uuid") => (Kind::Uuid, type_name),
        _ => (Kind::Other, type_sql),
    };
    Column { name: name.into(), kind, detail: detail.to_owned() }
}

fn cast(text: &str, to: &Column) -> String {
    match to.kind {
        Kind::Bytes => format!("decode({text}, 'hex')"),
        // A plain cast would drop the offset of an instant, instead of moving it to the session's zone.
        Kind::Timestamp => format!("CAST(CAST({text} AS timestamptz) AS timestamp)"),
        _ => format!("CAST({text} AS {})", to.detail),
    }
}

impl Driver for Postgres {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Session>, Failure>> {
        Box::pin(async { Ok(Box::new(PostgresSession::open(&self.options).await?) as Box<dyn Session>) })
    }

    fn zone(&self) -> &TimeZone {
        &self.zone
    }

    fn select(&self, column: &Column) -> String {
        let name = self.quote(&column.name);
        match column.kind {
            Kind::Bytes => format!("t.{name}"),
            Kind::Json => format!("to_json(t.{name})::text"),
            // A cast to text is not always what the type prints: it adds `/32` to an address.
            Kind::Other => format!("CASE WHEN t.{name} IS NOT NULL THEN concat(t.{name}) END"),
            Kind::Timestamp => format!("t.{name}::timestamptz::text"),
            _ => format!("t.{name}::text"),
        }
    }

    fn select_position(&self, column: &Column) -> String {
        match column.kind {
            Kind::Timestamp => format!("t.{}::text", self.quote(&column.name)),
            _ => self.select(column),
        }
    }

    fn argument(&self, column: &Column, probe: &Value) -> Option<Value> {
        column.kind.probe(probe, &self.zone).filter(|sent| sent.as_str().is_none_or(|text| !text.contains('\0')))
    }

    fn stored(&self, column: &Column, value: &Value) -> Result<Value, RowError> {
        Ok(match (column.kind, value) {
            (Kind::Json, Value::Array(_)) if column.detail.ends_with("[]") => array_literal(value)?.into(),
            (Kind::Json, Value::Str(_)) if !matches!(column.detail.as_str(), "json" | "jsonb") => value.clone(),
            (Kind::Bytes, _) => Kind::Bytes.write(&Kind::Bytes.store(value, &self.zone)?).into(),
            (kind, _) => match kind.store(value, &self.zone)? {
                Value::Int(integer) => integer.to_string().into(),
                other => other,
            },
        })
    }

    fn placeholder(&self, number: usize) -> String {
        format!("${}", number + 1)
    }

    fn typed_placeholder(&self, number: usize, column: &Column, sent: &Value) -> String {
        let bare = self.placeholder(number);
        match (column.kind, sent) {
            // A local time stays as it is written, even one that the session's zone skips in spring.
            (Kind::Timestamp, Value::Str(_)) => format!("CAST({bare} AS timestamp)"),
            _ => cast(&bare, column),
        }
    }

    /// One pass through the index. For a join, the planner would often sooner hash the whole table.
    fn filter(&self, select: &str, from: &str, key: &Column, arguments: &[Value]) -> Option<Statement> {
        let name = self.quote(&key.name);
        let cast = &key.detail;
        matches!(cast.as_str(), "int8" | "text" | "uuid").then(|| Statement {
            sql: format!("SELECT t.{name}::text, {select} FROM {from} t WHERE t.{name} = ANY(CAST($1 AS {cast}[]))"),
            arguments: vec![Value::Array(arguments.into())],
        })
    }

    fn join(&self, select: &str, from: &str, key: &[&Column], arguments: Vec<Value>) -> Statement {
        let arrays = joined((1..=key.len()).map(|number| format!("${number}")), ", ");
        let names = joined((0..key.len()).map(|number| format!("k{number}")), ", ");
        let test = |(number, column): (usize, &&Column)| match column.kind {
            Kind::Json | Kind::Other => format!("{} = k.k{number}", self.select(column)),
            _ => format!("t.{} = {}", self.quote(&column.name), cast(&format!("k.k{number}"), column)),
        };
        let tests = joined(key.iter().enumerate().map(test), " AND ");
        let array = |first| Value::Array(arguments.iter().skip(first).step_by(key.len()).cloned().collect());
        Statement {
            sql: format!(
                "SELECT (k.n - 1)::text, {select} FROM unnest({arrays}) WITH ORDINALITY k({names}, n) \
                 JOIN {from} t ON {tests}"
            ),
            arguments: (0..key.len()).map(array).collect(),
        }
    }

    fn unique_indexes(&self, table: &TableName) -> Option<Statement> {
        let sql = "SELECT i.indexrelid::text, a.attname::text FROM pg_index i \
             JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey[:i.indnkeyatts - 1]) \
             WHERE i.indrelid = CAST($1 AS regclass) AND i.indisunique AND i.indimmediate AND i.indisvalid \
             AND i.indpred IS NULL AND i.indexprs IS NULL";
        Some(Statement { sql: sql.to_owned(), arguments: vec![table.sql.as_str().into()] })
    }
}

/// A trigger may raise any code, so it is the other kinds that are listed.
pub(super) fn failure_kind(error: &DbError) -> FailureKind {
    let state = error.code().code();
    let is_in_trigger = error.where_().is_some();
    match (state, state.get(..2).unwrap_or_default()) {
        // A value for a generated column, and a row that a security policy bars.
        ("428C9", _) => FailureKind::Row,
        ("42501", _) if error.routine() == Some("ExecWithCheckOptions") => FailureKind::Row,
        // Types such as ltree, tsquery and jsonpath call a bad value a syntax error, or a bad name.
        ("42601" | "42602" | "42622", _) if !is_in_trigger => FailureKind::Row,
        // A missing partition is a missing table.
        ("23514", _) if error.routine() == Some("ExecFindPartition") => FailureKind::Table,
        ("55000", _) | (_, "0A" | "3F" | "42" | "XX") => FailureKind::Table,
        (_, "08" | "25" | "26" | "28" | "3D" | "40" | "53" | "55" | "57" | "58" | "F0" | "HV") => FailureKind::Server,
        _ => FailureKind::Row,
    }
}

fn array_literal(value: &Value) -> Result<String, RowError> {
    Ok(match value {
        Value::Null => "NULL".to_owned(),
        Value::Array(items) => {
            format!("{{{}}}", items.iter().map(array_literal).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => {
            let text = Kind::Text.store(value, &TimeZone::UTC)?.to_string();
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
    })
}
