//! The sql sink. Whatever rows are waiting go to the database in one transaction.
//!
//! Invariant: a row is settled only by a commit, or by a refusal that concerns it alone. Any other
//! failure leaves it waiting, and drops the connection with its open transaction.

mod change;
mod statements;

use std::sync::Arc;

use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError};
use brooklet_core::settings::{Props, SettingError};
use foldhash::HashMap;

use self::change::{Change, RowActionOptions, Table};
use super::driver::{Failure, FailureKind, Session, Statement, connect, in_time};
use super::name::TableName;
use super::{Database, Mode};
use brooklet_connector::file::FileRoots;
use brooklet_connector::rows::{row_in, with_row};
use brooklet_connector::{Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport};

/// How many tables of a templated name stay described.
const MAX_TABLES: usize = 256;

struct Config {
    database: Database,
    table: String,
    steering: RowActionOptions,
}

struct SqlSink(Arc<Config>);

pub fn sink(props: &mut Props, roots: &FileRoots) -> Result<Box<dyn Sink>, SettingError> {
    let database = Database::take(props, roots, Mode::Write)?;
    props.disregard("maxConnections", "a sink writes in order, over one connection");
    Ok(Box::new(SqlSink(Arc::new(Config {
        database,
        table: props.require("table")?,
        steering: RowActionOptions::take(props)?,
    }))))
}

impl Sink for SqlSink {
    fn addressing(&self) -> Addressing {
        Addressing { destination: Some(self.0.table.clone()), ..Addressing::default() }
    }

    fn is_local(&self) -> bool {
        false
    }

    fn stores_rows(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        Box::new(Writer { config: self.0.clone(), connectivity, idle: None })
    }
}

struct Writer {
    config: Arc<Config>,
    connectivity: Arc<Connectivity>,
    idle: Option<Connection>,
}

struct Connection {
    session: Box<dyn Session>,
    largest_row: usize,
    /// By the encoded messages' destination.
    tables: HashMap<String, Result<Arc<Table>, RowError>>,
}

type Planned = Result<Change, RowError>;

impl Transport for Writer {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            // The server may have restarted, or the table changed, since the connection was last used.
            if self.idle.is_some() && self.write(messages, progress).await.is_ok() {
                return Ok(());
            }
            let outcome = self.write(messages, progress).await;
            outcome.map_err(|failure| {
                DeliveryError::unreachable(format!("cannot write to `{}`: {failure}", self.config.table))
            })
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if let Some(connection) = self.idle {
                _ = connection.session.close().await;
            }
        })
    }
}

impl Writer {
    async fn write(&mut self, messages: &EncodedMessages, progress: &mut DeliveryProgress) -> Result<(), Failure> {
        let config = &*self.config;
        let mut on = match self.idle.take() {
            Some(connection) => connection,
            None => {
                let mut session = connect(&*config.database.driver).await?;
                Connection { largest_row: in_time(session.largest_row()).await?, session, tables: HashMap::default() }
            }
        };
        let mut is_fresh = on.tables.is_empty();
        let mut plan = config.plan(&mut on, messages, progress.settled).await?;
        // A row is never refused for want of a column or a table that has been added since.
        if !is_fresh && plan.iter().any(Result::is_err) {
            on.tables.clear();
            plan = config.plan(&mut on, messages, progress.settled).await?;
            is_fresh = true;
        }
        // A refused row is found by halving the transaction, which then grows again.
        let mut rest = plan.as_slice();
        let mut span = plan.len();
        while !rest.is_empty() {
            let part = &rest[..span.min(rest.len())];
            match config.commit(&mut on, part).await {
                Ok(()) => {
                    part.iter().for_each(|planned| progress.settle(planned.as_ref().err().cloned()));
                    span = part.len() * 2;
                }
                Err(failure) if config.is_refusal(&failure, is_fresh) => {
                    match in_time(on.session.change(Statement::bare("ROLLBACK"))).await {
                        // SQLite objects where the refusal has ended the transaction already.
                        Err(failure) if !config.is_refusal(&failure, false) => return Err(failure),
                        _ => {}
                    }
                    if part.len() > 1 {
                        span = part.len() / 2;
                        continue;
                    }
                    progress.reject(config.refusal(messages.get(progress.settled), failure));
                }
                Err(failure) => return Err(failure),
            }
            rest = &rest[part.len()..];
            self.connectivity.up();
        }
        if on.tables.len() > MAX_TABLES {
            on.tables.clear();
        }
        self.idle = Some(on);
        Ok(())
    }
}

impl Config {
    fn is_templated(&self) -> bool {
        self.table.contains("{{")
    }

    /// One row's table must not hold up the others. A fixed table can only be waited for.
    fn is_refusal(&self, failure: &Failure, is_fresh: bool) -> bool {
        match failure.failure_kind(&*self.database.driver) {
            FailureKind::Row => true,
            FailureKind::Table => is_fresh && self.is_templated(),
            FailureKind::Server => false,
        }
    }

    fn refusal(&self, message: EncodedMessage<'_>, reason: impl std::fmt::Display) -> RowError {
        const SHOWN_BYTES: usize = 100;
        let table = if self.is_templated() { message.destination } else { &self.table };
        let table = table[..table.floor_char_boundary(SHOWN_BYTES)].escape_debug();
        with_row(RowError::new(format_args!("the table `{table}` does not take the row: {reason}")), message)
    }

    async fn plan(
        &self,
        on: &mut Connection,
        messages: &EncodedMessages,
        start: usize,
    ) -> Result<Vec<Planned>, Failure> {
        let mut plan = Vec::with_capacity(messages.len() - start);
        for index in start..messages.len() {
            let message = messages.get(index);
            if !on.tables.contains_key(message.destination) {
                let table = self.describe(&mut *on.session, message.destination).await?;
                on.tables.insert(message.destination.to_owned(), table);
            }
            let change = on.tables[message.destination].clone().and_then(|table| {
                let change = self.steering.change(&row_in(message)?, table, &*self.database.driver)?;
                match change.bytes < on.largest_row {
                    true => Ok(change),
                    false => Err(RowError::new(format_args!("it is over the server's {} bytes", on.largest_row))),
                }
            });
            plan.push(change.map_err(|reason| self.refusal(message, reason)));
        }
        Ok(plan)
    }

    async fn describe(
        &self,
        session: &mut dyn Session,
        rendered: &str,
    ) -> Result<Result<Arc<Table>, RowError>, Failure> {
        let name = match self.is_templated().then(|| TableName::rendered(&self.table, rendered, &self.database)) {
            None => TableName::parse(&self.table, &self.database),
            Some(Ok(name)) => name,
            Some(Err(reason)) => return Ok(Err(RowError::new(reason))),
        };
        match in_time(Table::describe(name, &self.steering, &*self.database.driver, session)).await {
            Ok(table) => Ok(Ok(Arc::new(table))),
            Err(failure) if self.is_templated() && self.is_refusal(&failure, true) => Ok(Err(RowError::new(failure))),
            Err(failure) => Err(failure),
        }
    }

    async fn commit(&self, on: &mut Connection, plan: &[Planned]) -> Result<(), Failure> {
        let changes = Vec::from_iter(plan.iter().flatten());
        let session = &mut *on.session;
        if !changes.is_empty() {
            in_time(session.change(Statement::bare("BEGIN"))).await?;
            statements::apply(&changes, on.largest_row / 2, &*self.database.driver, session).await?;
            in_time(session.change(Statement::bare("COMMIT"))).await?;
        }
        Ok(())
    }
}
