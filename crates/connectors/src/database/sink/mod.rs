//! The sql sink. Whatever rows are waiting go to the database in one transaction.
//!
//! Invariant: a row is settled only by a commit, or by a refusal that concerns it alone. Any other
//! failure leaves it waiting, and drops the connection with its open transaction.

mod change;
mod statements;

use std::fmt::Display;
use std::sync::Arc;

use brooklet_connector::rows::{row_in, with_row};
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, ConnectorContext, DeliveryError, DeliveryErrorKind, DeliveryProgress, Sink,
    Transport,
};
use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError};
use brooklet_core::settings::{Props, SettingError};
use brooklet_table::dictionary::Outage;
use foldhash::HashMap;

use self::change::{Change, Misfit, RowActionOptions, Table};
use super::driver::{Session, Statement, close, in_time};
use super::failure::{Failure, FailureKind};
use super::name::TableName;
use super::{Database, Mode};

/// How many tables of a templated name stay described.
const MAX_TABLES: usize = 256;

struct Config {
    database: Database,
    table: String,
    steering: RowActionOptions,
}

struct SqlSink(Arc<Config>);

pub fn sink(props: &mut Props, engine: ConnectorContext<'_>) -> Result<Box<dyn Sink>, SettingError> {
    let database = Database::take(props, engine.roots, engine.zone, Mode::Write)?;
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
    tables: HashMap<String, Arc<Table>>,
}

/// What a row asks of its table, or why the row is refused.
type Planned = Result<Change, RowError>;

/// What is to be done for the rows, up to the first that must wait.
#[derive(Default)]
struct Plan {
    rows: Vec<Planned>,
    /// What the row after those waits for.
    obstacle: Option<Outage>,
}

impl Transport for Writer {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let config = self.config.clone();
            loop {
                let was_idle = self.idle.is_some();
                let mut connection = match self.idle.take() {
                    Some(connection) => connection,
                    None => config.connect().await.map_err(|it| config.waiting(DeliveryErrorKind::Unreachable, it))?,
                };
                match self.write(&mut connection, messages, progress).await {
                    Ok(obstacle) => {
                        self.idle = Some(connection);
                        return obstacle.map_or(Ok(()), |it| Err(config.waiting(DeliveryErrorKind::Failed, it)));
                    }
                    // The server may have restarted, or the table changed, since the connection was last used.
                    Err(_) if was_idle => {}
                    Err(failure) => {
                        let kind = match failure.kind() {
                            FailureKind::Server => DeliveryErrorKind::Busy,
                            // The table could not even be described, so no row is to blame.
                            FailureKind::Table if connection.tables.is_empty() => DeliveryErrorKind::Busy,
                            _ => DeliveryErrorKind::Failed,
                        };
                        return Err(config.waiting(kind, failure));
                    }
                }
            }
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if let Some(connection) = self.idle {
                close(connection.session).await;
            }
        })
    }
}

impl Writer {
    /// Returns what the first row that is left unsettled waits for.
    async fn write(
        &mut self,
        on: &mut Connection,
        messages: &EncodedMessages,
        progress: &mut DeliveryProgress,
    ) -> Result<Option<Outage>, Failure> {
        let config = &*self.config;
        if on.tables.len() > MAX_TABLES {
            on.tables.clear();
        }
        let is_fresh = on.tables.is_empty();
        let mut plan = config.plan(on, messages, progress.settled).await?;
        // A row is never refused or held up by a table that has been altered since it was described.
        if !is_fresh && (plan.obstacle.is_some() || plan.rows.iter().any(Result::is_err)) {
            on.tables.clear();
            plan = config.plan(on, messages, progress.settled).await?;
        }
        // The row that a transaction fails on is found by halving it. The transactions then grow again.
        let mut rest = plan.rows.as_slice();
        let mut span = rest.len();
        while !rest.is_empty() {
            let part = &rest[..span.min(rest.len())];
            match config.commit(on, part).await {
                Ok(()) => {
                    part.iter().for_each(|planned| progress.settle(planned.as_ref().err().cloned()));
                    span = part.len() * 2;
                }
                Err(failure) if matches!(failure.kind(), FailureKind::Server | FailureKind::Link) => {
                    return Err(failure);
                }
                Err(failure) => {
                    roll_back(&mut *on.session).await?;
                    if part.len() > 1 {
                        span = part.len() / 2;
                        continue;
                    }
                    if failure.kind() != FailureKind::Row {
                        return Err(failure);
                    }
                    progress.reject(config.refusal(messages.get(progress.settled), failure));
                }
            }
            rest = &rest[part.len()..];
            self.connectivity.up();
        }
        Ok(plan.obstacle)
    }
}

async fn roll_back(session: &mut dyn Session) -> Result<(), Failure> {
    match in_time(session.change(Statement::bare("ROLLBACK"))).await {
        // SQLite objects where the refusal has ended the transaction already.
        Err(failure) if failure.kind() != FailureKind::Row => Err(failure),
        _ => Ok(()),
    }
}

impl Config {
    fn is_templated(&self) -> bool {
        self.table.contains("{{")
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let mut session = self.database.driver.connect().await?;
        Ok(Connection { largest_row: in_time(session.largest_row()).await?, session, tables: HashMap::default() })
    }

    fn waiting(&self, kind: DeliveryErrorKind, reason: impl Display) -> DeliveryError {
        DeliveryError::new(kind, format_args!("cannot write to `{}`: {reason}", self.table))
    }

    fn refusal(&self, message: EncodedMessage<'_>, reason: impl Display) -> RowError {
        const SHOWN_BYTES: usize = 100;
        let table = if self.is_templated() { message.destination } else { &self.table };
        let table = table[..table.floor_char_boundary(SHOWN_BYTES)].escape_debug();
        with_row(RowError::new(format_args!("the table `{table}` does not take the row: {reason}")), message)
    }

    async fn plan(&self, on: &mut Connection, messages: &EncodedMessages, start: usize) -> Result<Plan, Failure> {
        let mut plan = Plan::default();
        for message in messages.iter().skip(start) {
            let table = self.table_for(on, message.destination).await?;
            match table.and_then(|table| self.change(message, table, on.largest_row)) {
                Ok(change) => plan.rows.push(Ok(change)),
                Err(Misfit::Row(reason)) => plan.rows.push(Err(self.refusal(message, reason))),
                Err(Misfit::Table(obstacle)) => return Ok(Plan { obstacle: Some(obstacle), ..plan }),
            }
        }
        Ok(plan)
    }

    fn change(&self, message: EncodedMessage<'_>, table: Arc<Table>, largest_row: usize) -> Result<Change, Misfit> {
        let change = self.steering.change(&row_in(message)?, table, &*self.database.driver)?;
        if change.bytes >= largest_row {
            return Err(RowError::new(format_args!("it is over the server's {largest_row} bytes")).into());
        }
        Ok(change)
    }

    /// The inner error leaves the connection fit for other tables.
    async fn table_for(&self, on: &mut Connection, rendered: &str) -> Result<Result<Arc<Table>, Misfit>, Failure> {
        if let Some(table) = on.tables.get(rendered) {
            return Ok(Ok(table.clone()));
        }
        let name = match self.is_templated().then(|| TableName::rendered(&self.table, rendered, &self.database)) {
            None => TableName::parse(&self.table, &self.database),
            Some(Ok(name)) => name,
            Some(Err(reason)) => return Ok(Err(reason.into())),
        };
        match in_time(Table::describe(name, &self.steering, &*self.database.driver, &mut *on.session)).await {
            Ok(table) => Ok(Ok(on.tables.entry(rendered.to_owned()).or_insert(Arc::new(table)).clone())),
            Err(failure) => match failure.kind() {
                // The database cannot even hold the name that the row has chosen.
                FailureKind::Row if self.is_templated() => Ok(Err(RowError::new(failure).into())),
                FailureKind::Table if self.is_templated() => Ok(Err(Outage::new(failure).into())),
                _ => Err(failure),
            },
        }
    }

    async fn commit(&self, on: &mut Connection, plan: &[Planned]) -> Result<(), Failure> {
        let changes = Vec::from_iter(plan.iter().flatten());
        if changes.is_empty() {
            return Ok(());
        }
        let driver = &*self.database.driver;
        let session = &mut *on.session;
        if let Some(statement) = driver.fix_offset().filter(|_| on.tables.values().any(|it| it.has_instants())) {
            in_time(session.change(statement)).await?;
        }
        in_time(session.begin()).await?;
        statements::apply(&changes, on.largest_row / 2, driver, session).await?;
        in_time(session.change(Statement::bare("COMMIT"))).await.map(drop)
    }
}
