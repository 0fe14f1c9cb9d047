//! PostgreSQL. The keys of a batch travel as one array for each key column.

use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow, PgTypeInfo, PgTypeKind};
use sqlx::{
    Arguments, AssertSqlSafe, Column as _, ConnectOptions, Connection, Executor, PgConnection, Row, SqlSafeStr,
    Statement as _, TypeInfo,
};

use super::driver::{Column, Description, Driver, Failure, Reader, Session, Statement, joined};
use super::kind::Kind;
use crate::data::{RowError, Value};
use crate::settings::Limits;
use crate::table::BoxFuture;

/// As a column's detail: it has no text form that is JSON, but can be turned into one.
const NESTED: &str = "nested";

pub(super) fn driver(url: &str) -> sqlx::Result<Box<dyn Driver>> {
    let options: PgConnectOptions = url.parse()?;
    Ok(Box::new(options.application_name("brooklet").statement_cache_capacity(32).disable_statement_logging()))
}

/// The detail is the type to which a probe is cast, where that cannot fail.
fn column(name: &str, info: &PgTypeInfo) -> Column {
    let (kind, detail) = match (info.kind(), info.name()) {
        (PgTypeKind::Domain(base), _) => return column(name, base),
        (PgTypeKind::Array(_) | PgTypeKind::Composite(_), _) | (_, "hstore") => (Kind::Json, NESTED),
        (_, "BOOL") => (Kind::Bool, "bool"),
        (_, "INT2" | "INT4" | "INT8") => (Kind::Signed, "int8"),
        (_, "FLOAT4") => (Kind::Float32, "float4"),
        (_, "FLOAT8") => (Kind::Float64, "float8"),
        (_, "NUMERIC") => (Kind::Decimal, "numeric"),
        (_, "TEXT" | "VARCHAR" | "NAME") => (Kind::Text, "text"),
        (_, "CHAR") => (Kind::Text, "bpchar"),
        (_, "citext") => (Kind::Text, "citext"),
        (_, "BYTEA") => (Kind::Bytes, "bytea"),
        (_, "DATE") => (Kind::Date, "timestamp"),
        (_, "TIMESTAMP") => (Kind::Timestamp, "timestamp"),
        (_, "TIMESTAMPTZ") => (Kind::Timestamp, "timestamptz"),
        (_, "UUID") => (Kind::Uuid, "uuid"),
        (_, "JSON" | "JSONB") => (Kind::Json, ""),
        _ => (Kind::Other, ""),
    };
    Column { name: name.into(), kind, detail: detail.to_owned() }
}

fn cast(text: &str, to: &Column) -> String {
    match to.kind {
        Kind::Bytes => format!("decode({text}, 'hex')"),
        _ => format!("CAST({text} AS {})", to.detail),
    }
}

impl Driver for PgConnectOptions {
    fn connect(&self) -> BoxFuture<'_, sqlx::Result<Box<dyn Session>>> {
        Box::pin(async { Ok(Box::new(PgConnection::connect_with(self).await?) as Box<dyn Session>) })
    }

    fn select(&self, column: &Column) -> String {
        let name = self.quote(&column.name);
        match column.kind {
            Kind::Bytes => format!("t.{name}"),
            Kind::Json if column.detail == NESTED => format!("to_json(t.{name})::text"),
            // A cast to text is not always what the type prints: it adds `/32` to an address.
            Kind::Other => format!("CASE WHEN t.{name} IS NOT NULL THEN concat(t.{name}) END"),
            _ => format!("t.{name}::text"),
        }
    }

    fn argument(&self, column: &Column, probe: &Value) -> Option<Value> {
        column.kind.write(probe).filter(|text| !text.contains('\0')).map(Value::from)
    }

    fn placeholder(&self, number: usize, parameter: Option<&Column>) -> String {
        let bare = format!("${}", number + 1);
        parameter.map_or_else(|| bare.clone(), |parameter| cast(&bare, parameter))
    }

    /// One pass through the index. For a join, the planner would often sooner hash the whole table.
    fn filter(&self, select: &str, from: &str, key: &Column, arguments: &[Value]) -> Option<Statement> {
        let (name, cast) = (self.quote(&key.name), &key.detail);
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
}

fn cell(row: &PgRow, index: usize, kind: Kind, limits: &Limits) -> Result<Value, RowError> {
    let bytes: Option<&[u8]> = row.try_get_unchecked(index).map_err(RowError::new)?;
    bytes.map_or(Ok(Value::Null), |bytes| kind.read(bytes, limits))
}

impl Session for PgConnection {
    fn describe<'a>(&'a mut self, from: &'a str, _parameters: usize) -> BoxFuture<'a, sqlx::Result<Description>> {
        Box::pin(async move {
            let prepared = self.prepare(AssertSqlSafe(format!("SELECT * FROM {from} t")).into_sql_str()).await?;
            let columns = prepared.columns().iter().map(|it| column(it.name(), it.type_info())).collect();
            let mut parameters = Vec::new();
            for info in prepared.parameters().and_then(|either| either.left()).unwrap_or_default() {
                let name = sqlx::query_scalar("SELECT format_type($1, -1)").bind(info.oid());
                parameters.push(Column { detail: name.fetch_one(&mut *self).await?, ..column("", info) });
            }
            Ok(Description { columns, parameters })
        })
    }

    fn run<'a>(&'a mut self, statement: Statement, reader: Reader<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let mut arguments = PgArguments::default();
            for argument in &statement.arguments {
                match argument {
                    Value::Array(items) => arguments.add(items.iter().map(Value::as_str).collect::<Vec<_>>()),
                    single => arguments.add(single.as_str()),
                }
                .map_err(sqlx::Error::Encode)?;
            }
            reader.read(self, statement.sql, arguments, cell).await
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, sqlx::Result<()>> {
        Box::pin(Connection::close(*self))
    }
}
