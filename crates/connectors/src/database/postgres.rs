//! PostgreSQL. The keys of a batch travel as one array for each key column.

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::Limits;
use brooklet_table::BoxFuture;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgDatabaseError, PgRow, PgTypeInfo, PgTypeKind};
use sqlx::{
    Arguments, AssertSqlSafe, Column as _, ConnectOptions, Connection, Executor, PgConnection, Row, SqlSafeStr,
    Statement as _, TypeInfo,
};

use super::driver::{Column, Description, Driver, Failure, FailureKind, Reader, Session, Statement, joined};
use super::kind::Kind;
use super::name::TableName;

pub(super) fn driver(options: PgConnectOptions) -> Box<dyn Driver> {
    Box::new(options.application_name("brooklet").statement_cache_capacity(32).disable_statement_logging())
}

/// The detail is the type to which text is cast. Where it is left empty, the server is asked.
fn column(name: &str, info: &PgTypeInfo) -> Column {
    let (kind, detail) = match (info.kind(), info.name()) {
        (PgTypeKind::Domain(base), _) => return column(name, base),
        (PgTypeKind::Array(_) | PgTypeKind::Composite(_), _) | (_, "hstore") => (Kind::Json, ""),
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
            Kind::Json => format!("to_json(t.{name})::text"),
            // A cast to text is not always what the type prints: it adds `/32` to an address.
            Kind::Other => format!("CASE WHEN t.{name} IS NOT NULL THEN concat(t.{name}) END"),
            _ => format!("t.{name}::text"),
        }
    }

    fn argument(&self, column: &Column, probe: &Value) -> Option<Value> {
        column.kind.write(probe).filter(|text| !text.contains('\0')).map(Value::from)
    }

    fn stored(&self, column: &Column, value: &Value) -> Result<Value, RowError> {
        Ok(match (column.kind, value) {
            (Kind::Json, Value::Array(_)) if column.detail.ends_with("[]") => array_literal(value)?.into(),
            (Kind::Json, Value::Str(_)) if !matches!(column.detail.as_str(), "json" | "jsonb") => value.clone(),
            (Kind::Bytes, _) => Kind::Bytes.write(&Kind::Bytes.store(value)?).into(),
            (kind, _) => match kind.store(value)? {
                Value::Int(integer) => integer.to_string().into(),
                text_or_null => text_or_null,
            },
        })
    }

    fn placeholder(&self, number: usize, parameter: Option<&Column>) -> String {
        let bare = format!("${}", number + 1);
        parameter.map_or_else(|| bare.clone(), |parameter| cast(&bare, parameter))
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

    /// A trigger may raise any code, so it is the other kinds that are listed.
    fn failure_kind(&self, error: &dyn DatabaseError) -> FailureKind {
        let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else { return FailureKind::Server };
        match (error.code(), error.code().get(..2).unwrap_or_default()) {
            // A value for a generated column, and a row that a security policy bars.
            ("428C9", _) => FailureKind::Row,
            ("42501", _) if error.routine() == Some("ExecWithCheckOptions") => FailureKind::Row,
            ("55000", _) | (_, "0A" | "3F" | "42") => FailureKind::Table,
            (_, "08" | "25" | "26" | "28" | "3D" | "40" | "53" | "55" | "57" | "58" | "F0" | "HV" | "XX") => {
                FailureKind::Server
            }
            _ => FailureKind::Row,
        }
    }
}

fn array_literal(value: &Value) -> Result<String, RowError> {
    Ok(match value {
        Value::Null => "NULL".to_owned(),
        Value::Array(items) => {
            format!("{{{}}}", items.iter().map(array_literal).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => format!("\"{}\"", Kind::Text.store(value)?.to_string().replace('\\', "\\\\").replace('"', "\\\"")),
    })
}

fn arguments(values: &[Value]) -> sqlx::Result<PgArguments> {
    let mut arguments = PgArguments::default();
    for value in values {
        match value {
            Value::Array(items) => arguments.add(items.iter().map(Value::as_str).collect::<Vec<_>>()),
            single => arguments.add(single.as_str()),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

async fn type_name(connection: &mut PgConnection, info: &PgTypeInfo) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT format_type($1, -1)").bind(info.oid()).fetch_one(connection).await
}

fn cell(row: &PgRow, index: usize, kind: Kind, limits: &Limits) -> Result<Value, RowError> {
    let bytes: Option<&[u8]> = row.try_get_unchecked(index).map_err(RowError::new)?;
    bytes.map_or(Ok(Value::Null), |bytes| kind.read(bytes, limits))
}

impl Session for PgConnection {
    fn describe<'a>(&'a mut self, from: &'a str, _parameters: usize) -> BoxFuture<'a, sqlx::Result<Description>> {
        Box::pin(async move {
            self.clear_cached_statements().await?;
            let prepared = self.prepare(AssertSqlSafe(format!("SELECT * FROM {from} t")).into_sql_str()).await?;
            let mut columns = Vec::new();
            let mut parameters = Vec::new();
            for described in prepared.columns() {
                let mut column = column(described.name(), described.type_info());
                if column.detail.is_empty() {
                    column.detail = type_name(self, described.type_info()).await?;
                }
                columns.push(column);
            }
            for info in prepared.parameters().and_then(|either| either.left()).unwrap_or_default() {
                parameters.push(Column { detail: type_name(self, info).await?, ..column("", info) });
            }
            Ok(Description { columns, parameters })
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
