//! One connection to PostgreSQL.
//!
//! Invariant: nothing that a statement relies on outlasts its transaction, but for the settings that PgBouncer
//! carries over. So a pooler may give each transaction to another of the server's connections.

use std::borrow::Cow;
use std::pin::pin;

use brooklet_connector::dial::{self, DialError};
use brooklet_core::data::{RowError, Value};
use brooklet_table::BoxFuture;
use brooklet_table::dictionary::Outage;
use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, NoTls, Row, SimpleQueryMessage};

use super::column;
use super::options::Options;
use crate::database::driver::{Column, Description, Reader, Session, Statement, joined, within};
use crate::database::failure::Failure;
use crate::database::kind::{Kind, ReadContext};
use crate::database::time::utc_text;
use crate::database::tls::TlsMode;

/// The packet that asks a server whether it speaks TLS: its length, and the code 1234.5679.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// Values cross as text, so their form must not depend on the server's defaults.
const TEXT_FORMS: &str = "SET DateStyle = 'ISO, MDY'; SET extra_float_digits = 2";

const COLUMNS_OF_TABLE: &str = "SELECT attname::text, atttypid::text FROM pg_attribute \
     WHERE attrelid = CAST($1 AS regclass) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// For each type's number: the name, category and SQL of that type, or of the base of a domain.
const BASE_TYPES: &str = "WITH RECURSIVE chain AS (\
     SELECT n, id::oid FROM unnest($1) WITH ORDINALITY u(id, n) \
     UNION ALL SELECT n, typbasetype FROM chain JOIN pg_type t ON t.oid = id WHERE typtype = 'd') \
     SELECT typname::text, typcategory::text, format_type(t.oid, -1) \
     FROM chain JOIN pg_type t ON t.oid = id WHERE typtype <> 'd' ORDER BY n";

pub struct PostgresSession {
    client: Client,
    /// Holds the task that owns the socket, and ends it when it is dropped.
    socket_task: JoinSet<Result<(), tokio_postgres::Error>>,
    /// SQL that gives a transaction the URL's settings, if it has any.
    settings: Option<String>,
}

/// The names of a relation's columns, and the numbers of the types of its columns and parameters.
#[derive(Default)]
struct Outline {
    names: Vec<String>,
    column_types: Vec<String>,
    parameter_types: Vec<String>,
}

impl PostgresSession {
    pub async fn open(options: &Options) -> Result<Self, Failure> {
        #[cfg(unix)]
        if options.host.starts_with('/') {
            let path = format!("{}/.s.PGSQL.{}", options.host, options.port);
            let socket = tokio::net::UnixStream::connect(path).await.map_err(DialError::Connect)?;
            return Self::log_in(socket, options).await;
        }
        let mut socket = dial::connect(options.address.as_ref().unwrap_or(&options.host), options.port).await?;
        if options.tls_mode != TlsMode::Disabled && within(dial::STEP_TIMEOUT, offers_tls(&mut socket)).await? {
            return Self::log_in(dial::secure(socket, &options.host, &options.tls).await?, options).await;
        }
        if options.tls_mode > TlsMode::Preferred {
            return Err(Outage::new("the server does not offer TLS; switch it on there").into());
        }
        Self::log_in(socket, options).await
    }

    async fn log_in<S>(socket: S, options: &Options) -> Result<Self, Failure>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (client, connection) = within(dial::STEP_TIMEOUT, options.login.connect_raw(socket, NoTls)).await?;
        let mut socket_task = JoinSet::new();
        socket_task.spawn(connection);
        let set = |(name, value): &(String, String)| format!("set_config({}, {}, true)", literal(name), literal(value));
        let calls = joined(options.settings.iter().map(set), ", ");
        let settings = (!calls.is_empty()).then(|| format!("SELECT {calls}"));
        // The settings are tried here, so that a bad one is never taken for the fault of a row.
        let setup = format!("{TEXT_FORMS}; {}", settings.as_deref().unwrap_or_default());
        within(dial::STEP_TIMEOUT, client.batch_execute(&setup)).await?;
        Ok(Self { client, socket_task, settings })
    }

    async fn start_transaction(&self) -> Result<(), Failure> {
        Ok(self.client.batch_execute(&format!("BEGIN; {}", self.settings.as_deref().unwrap_or_default())).await?)
    }

    /// Gives `reading` a transaction of its own, if there are settings for it.
    async fn with_settings<T>(&self, reading: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        if self.settings.is_none() {
            return reading.await;
        }
        self.start_transaction().await?;
        let outcome = reading.await;
        // After any other failure the session is dropped, which spares reading the rest of a result.
        if matches!(outcome, Ok(_) | Err(Failure::Postgres(_))) {
            let ended = self.client.batch_execute("COMMIT").await;
            return outcome.and_then(|value| Ok(ended.map(|()| value)?));
        }
        outcome
    }

    /// From the catalog, which also serves a user who may only insert.
    async fn outline_table(&self, table: &str) -> Result<Outline, Failure> {
        let mut outline = Outline::default();
        for row in self.client.query_typed(COLUMNS_OF_TABLE, &[(&table, Type::TEXT)]).await? {
            outline.names.push(row.try_get(0)?);
            outline.column_types.push(row.try_get(1)?);
        }
        Ok(outline)
    }

    /// In SQL, because the driver's own `prepare` leaves named statements behind on the server's connection.
    async fn outline_query(&self, query: &str, parameters: usize) -> Result<Outline, Failure> {
        let no_rows = format!("SELECT * FROM {query} s LIMIT 0");
        let name = format!("brooklet_{:016x}", fastrand::u64(..));
        let nulls = if parameters == 0 { String::new() } else { format!("({})", vec!["NULL"; parameters].join(", ")) };
        let script = format!(
            "PREPARE {name} AS {no_rows}; EXECUTE {name}{nulls}; \
             SELECT unnest(parameter_types)::oid FROM pg_prepared_statements WHERE name = '{name}'; DEALLOCATE {name}"
        );
        let mut outline = Outline::default();
        for message in self.client.simple_query(&script).await? {
            match message {
                SimpleQueryMessage::RowDescription(columns) if outline.names.is_empty() => {
                    outline.names.extend(columns.iter().map(|column| column.name().to_owned()));
                }
                SimpleQueryMessage::Row(row) => outline.parameter_types.extend(row.try_get(0)?.map(str::to_owned)),
                _ => {}
            }
        }
        let places = 0..outline.names.len();
        let types = joined(places.clone().map(|place| format!("pg_typeof(t.c{place})::oid::text")), ", ");
        let aliases = joined(places.map(|place| format!("c{place}")), ", ");
        let sql = format!("SELECT ARRAY[{types}] FROM (SELECT 1) o LEFT JOIN ({no_rows}) t({aliases}) ON false");
        let null: &(dyn ToSql + Sync) = &None::<&str>;
        let nulls = vec![(null, Type::UNKNOWN); parameters];
        outline.column_types = self.client.query_typed_one(&sql, &nulls).await?.try_get(0)?;
        Ok(outline)
    }

    async fn description(&self, from: &str, parameters: usize) -> Result<Description, Failure> {
        let is_query = from.starts_with('(');
        let outline =
            if is_query { self.outline_query(from, parameters).await? } else { self.outline_table(from).await? };
        let types = [outline.column_types, outline.parameter_types].concat();
        let mut names = outline.names.iter();
        let mut columns = Vec::<Column>::new();
        for row in self.client.query_typed(BASE_TYPES, &[(&types, Type::TEXT_ARRAY)]).await? {
            let name = names.next().map_or("", String::as_str);
            columns.push(column(name, row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
        }
        let parameters = columns.split_off(outline.names.len().min(columns.len()));
        Ok(Description { columns, parameters })
    }

    async fn read(&self, statement: Statement, mut reader: Reader<'_>) -> Result<(), Failure> {
        let arguments = Vec::from_iter(statement.arguments.iter().map(argument));
        let mut rows = pin!(self.client.query_typed_raw(&statement.sql, arguments).await?);
        while let Some(row) = rows.try_next().await? {
            reader.take_row(&row, cell)?;
        }
        Ok(())
    }
}

impl Session for PostgresSession {
    fn describe<'a>(&'a mut self, from: &'a str, parameters: usize) -> BoxFuture<'a, Result<Description, Failure>> {
        Box::pin(self.with_settings(self.description(from, parameters)))
    }

    fn run<'a>(&'a mut self, statement: Statement, reader: Reader<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(self.with_settings(self.read(statement, reader)))
    }

    fn begin(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(self.start_transaction())
    }

    fn change(&mut self, statement: Statement) -> BoxFuture<'_, Result<u64, Failure>> {
        Box::pin(async move {
            let arguments = Vec::from_iter(statement.arguments.iter().map(argument));
            let mut rows = pin!(self.client.query_typed_raw(&statement.sql, arguments).await?);
            while rows.try_next().await?.is_some() {}
            Ok(rows.rows_affected().unwrap_or(0))
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        let Self { client, mut socket_task, .. } = *self;
        // The task says goodbye to the server once it has no client.
        drop(client);
        Box::pin(async move { _ = socket_task.join_next().await })
    }
}

async fn offers_tls(socket: &mut TcpStream) -> Result<bool, DialError> {
    socket.write_all(&TLS_REQUEST).await.map_err(DialError::Connect)?;
    Ok(socket.read_u8().await.map_err(DialError::Connect)? == b'S')
}

fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Every argument is text, or an array of texts, which the SQL casts.
fn argument(value: &Value) -> (Box<dyn ToSql + Send + Sync + '_>, Type) {
    match value {
        Value::Array(items) => (Box::new(Vec::from_iter(items.iter().map(text))), Type::TEXT_ARRAY),
        single => (Box::new(text(single)), Type::TEXT),
    }
}

fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Time(time) => Some(format!("{}+00", utc_text(*time)).into()),
        text_or_null => text_or_null.as_str().map(Cow::Borrowed),
    }
}

fn cell(row: &Row, index: usize, kind: Kind, context: &ReadContext<'_>) -> Result<Value, RowError> {
    let bytes = match kind {
        Kind::Bytes => row.try_get(index),
        _ => row.try_get(index).map(|text: Option<&str>| text.map(str::as_bytes)),
    };
    bytes.map_err(RowError::new)?.map_or(Ok(Value::Null), |bytes| kind.read(bytes, context))
}
