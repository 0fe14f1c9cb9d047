//! One `SELECT`, run on the caller's thread.
//!
//! Invariant: no result is lost to another row's error. Results that a failing call has made are
//! kept, and the next call that succeeds returns them first.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use brooklet_core::data::{Batch, Envelope, Timestamp, did_you_mean, now};
use brooklet_plan::operator::Halt;
use brooklet_plan::{Pipeline, PlanOptions};
use serde::Serialize;

use super::compile::compile;
use super::rows::{Encoder, to_row};
use super::tuning::Tuning;
use super::{Error, Lookup, Row, Table};

/// The end of the year 9999, which keeps arithmetic on times far from overflowing.
const LATEST: Timestamp = 253_402_300_799_999;

/// A compiled `SELECT` that runs as rows are pushed, with no runtime, thread, server or disk.
///
/// The name after `FROM` is the stream of pushed rows, and every joined name is a table to register.
/// Neither is declared. A selected column that has no value comes out as null.
///
/// ```
/// use brooklet::Query;
/// use serde_json::json;
///
/// let mut query = Query::new("SELECT m.site, temperature FROM stream JOIN meta m ON id = m.id")?;
/// let meta = query.register_table("meta", [json!({"id": "d1", "site": "north"})])?;
///
/// let rows = query.push(json!({"id": "d1", "temperature": 31.5}))?;
/// assert_eq!(json!(rows), json!([{"site": "north", "temperature": 31.5}]));
///
/// meta.delete(json!({"id": "d1"}))?;
/// assert!(query.push(json!({"id": "d1", "temperature": 32.0}))?.is_empty());
/// # Ok::<(), brooklet::Error>(())
/// ```
///
/// # Time
///
/// A query has no timer. A window closes during a later push, or by [`advance_to`](Self::advance_to)
/// or [`flush`](Self::flush).
///
/// # Errors
///
/// A row that fails makes its call fail, and the query goes on. Results that the same call made, such
/// as a window that fell due, come first in the next call that succeeds. A query ends only if its
/// state outgrows the limit `state_bytes`, or more than `query_rows` results wait for such a call. Every
/// later call then fails too.
pub struct Query {
    pipeline: Pipeline,
    /// More than one where the stream is joined with itself.
    inputs: usize,
    tables: Vec<Table>,
    warnings: Vec<String>,
    encoder: Encoder,
    input: Batch,
    output: Batch,
    /// The time of the latest call.
    clock: Timestamp,
    results: Vec<Row>,
    max_results: usize,
    callback: Option<Box<dyn FnMut(Row) + Send>>,
    halt: Option<Halt>,
}

/// Settings and tables for a [`Query`] that is yet to be compiled.
#[derive(Default)]
#[must_use]
pub struct QueryBuilder {
    tuning: Tuning,
    registrations: Vec<Registration>,
}

type Registration = Box<dyn FnOnce(&Query) -> Result<(), Error> + Send>;

impl Query {
    /// Compiles one `SELECT`, in UTC and with the default limits.
    pub fn new(sql: &str) -> Result<Self, Error> {
        Self::builder().compile(sql)
    }

    /// Starts a query that has settings, or whose tables come before its SQL.
    pub fn builder() -> QueryBuilder {
        QueryBuilder::default()
    }

    /// What is valid in the SQL, but probably not what its author meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Gives a joined table its rows, in place of whatever it had.
    ///
    /// Its key is its columns in the equalities of `ON`, and of rows with one key the last wins.
    pub fn register_table(&self, name: &str, rows: impl IntoIterator<Item = impl Serialize>) -> Result<Table, Error> {
        let table = self.table(name)?;
        table.load(None, &table.encode(rows)?).map(|()| table)
    }

    /// As [`register_table`](Self::register_table), with a key of its own. A row can then match several.
    pub fn register_table_with_key(
        &self,
        name: &str,
        key: &[&str],
        rows: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<Table, Error> {
        let table = self.table(name)?;
        table.load(Some(key.iter().map(|&column| column.into()).collect()), &table.encode(rows)?).map(|()| table)
    }

    /// Has `lookup` answer for a joined table, in place of whatever it had.
    pub fn register_lookup(&self, name: &str, lookup: impl Lookup) -> Result<(), Error> {
        self.table(name).map(|table| table.answer_with(Arc::new(lookup)))
    }

    /// A handle on a joined table, by its name and not its alias.
    pub fn table(&self, name: &str) -> Result<Table, Error> {
        self.tables.iter().find(|table| table.name() == name).cloned().ok_or_else(|| {
            let names: Vec<_> = self.tables.iter().map(Table::name).collect();
            let hint = did_you_mean(name, names.iter().copied());
            Error::new(format_args!("the query joins no table `{name}`; its tables are {names:?}{hint}"))
        })
    }

    /// From now on each result goes to `callback`, in order, and calls return no rows. It replaces
    /// an earlier callback.
    pub fn on_result(&mut self, callback: impl FnMut(Row) + Send + 'static) {
        self.callback = Some(Box::new(callback));
    }

    /// Runs the query on a row that arrives now, and returns the results that are then complete.
    pub fn push(&mut self, row: impl Serialize) -> Result<Vec<Row>, Error> {
        self.push_millis(&row, now())
    }

    /// As [`push`](Self::push), for a row that arrives at `time`. For replays and tests.
    pub fn push_at(&mut self, row: impl Serialize, time: SystemTime) -> Result<Vec<Row>, Error> {
        self.push_millis(&row, millis(time)?)
    }

    /// Lets arrival time pass with no row, and returns the windows that have closed by `time`.
    ///
    /// In event time this moves time on only as far as rows that were ahead of their arrival, unless
    /// the query has an `IDLETIMEOUT`.
    pub fn advance_to(&mut self, time: SystemTime) -> Result<Vec<Row>, Error> {
        self.run(millis(time)?, Pipeline::on_deadline)
    }

    /// When [`advance_to`](Self::advance_to) next has work, which may be in the past. Each call can change it.
    pub fn deadline(&self) -> Option<SystemTime> {
        let deadline = self.pipeline.deadline()?;
        UNIX_EPOCH.checked_add(Duration::from_millis(deadline.max(0).unsigned_abs()))
    }

    /// Closes every window that only waits for time to pass, as at the end of the input.
    ///
    /// A count or state window that is not complete stays open. Later rows start new windows.
    pub fn flush(&mut self) -> Result<Vec<Row>, Error> {
        self.run(self.clock, Pipeline::flush)
    }

    fn push_millis(&mut self, row: &impl Serialize, time: Timestamp) -> Result<Vec<Row>, Error> {
        self.tables.iter().try_for_each(Table::check_registered)?;
        let mut batch = std::mem::take(&mut self.input);
        let inputs = self.inputs;
        batch.clear();
        self.encoder.push(row, Envelope::at(time), &mut batch)?;
        let results = self.run(time, |pipeline, time, out| {
            (0..inputs).try_for_each(|input| pipeline.push(input, &batch, time, out))?;
            pipeline.on_deadline(time, out)
        });
        self.input = batch;
        results
    }

    fn run(
        &mut self,
        time: Timestamp,
        step: impl FnOnce(&mut Pipeline, Timestamp, &mut Batch) -> Result<(), Halt>,
    ) -> Result<Vec<Row>, Error> {
        self.output.clear();
        self.output.trim();
        if self.halt.is_none() {
            self.clock = time;
            self.halt = step(&mut self.pipeline, time, &mut self.output).err();
        }
        self.results.extend(self.output.events().map(|event| to_row(event.row)));
        if let Some(callback) = &mut self.callback {
            self.results.drain(..).for_each(callback);
        }
        let faults = self.output.faults();
        if !faults.is_empty() && self.results.len() > self.max_results {
            self.halt.get_or_insert_with(|| {
                Halt("more than limits.query_rows results wait for a call that succeeds; use on_result".to_owned())
            });
        }
        match (&self.halt, faults) {
            (Some(halt), _) => Err(Error::new(format_args!("the query has stopped: {halt}"))),
            (None, []) => Ok(std::mem::take(&mut self.results)),
            (None, [only]) => Err(Error::new(only)),
            (None, [first, ..]) => Err(Error::new(format_args!("{} rows failed; the first: {first}", faults.len()))),
        }
    }
}

fn millis(time: SystemTime) -> Result<Timestamp, Error> {
    let millis = time.duration_since(UNIX_EPOCH).ok().and_then(|since| since.as_millis().try_into().ok());
    millis.filter(|&millis| millis <= LATEST).ok_or_else(|| Error::new("a time must lie in the years 1970 to 9999"))
}

impl QueryBuilder {
    /// The zone of date functions and of window bounds, by its IANA name. The default is UTC.
    pub fn time_zone(mut self, name: &str) -> Self {
        self.tuning.zone = Some(name.to_owned());
        self
    }

    /// Sets a limit by its name in a server's `[limits]`, such as `state_bytes`.
    pub fn limit(mut self, name: &str, value: u64) -> Self {
        self.tuning.limits.insert(name.to_owned(), value.into());
        self
    }

    /// As [`Query::register_table`], once the query is compiled.
    pub fn table(mut self, name: &str, rows: impl IntoIterator<Item = impl Serialize>) -> Self {
        let name = name.to_owned();
        let rows = rows.into_iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>();
        self.registrations.push(Box::new(move |query| {
            let rows = rows.map_err(|error| Error::new(format_args!("a row of `{name}` is not JSON: {error}")))?;
            query.register_table(&name, rows).map(drop)
        }));
        self
    }

    /// As [`Query::register_lookup`], once the query is compiled.
    pub fn lookup(mut self, name: &str, lookup: impl Lookup) -> Self {
        let name = name.to_owned();
        self.registrations.push(Box::new(move |query| query.register_lookup(&name, lookup)));
        self
    }

    /// Compiles one `SELECT`. Also fails if a setting or a table is refused.
    pub fn compile(self, sql: &str) -> Result<Query, Error> {
        let (zone, limits) = self.tuning.resolve()?;
        let options = PlanOptions { zone, limits, started: now(), send_nil_field: true, ..PlanOptions::default() };
        let (plan, tables) = compile(sql, &options)?;
        let query = Query {
            pipeline: plan.pipeline,
            inputs: plan.inputs.len(),
            tables,
            warnings: plan.warnings.iter().map(ToString::to_string).collect(),
            encoder: Encoder::new(&limits),
            input: Batch::default(),
            output: Batch::default(),
            clock: options.started,
            results: Vec::new(),
            max_results: limits.query_rows,
            callback: None,
            halt: None,
        };
        self.registrations.into_iter().try_for_each(|register| register(&query))?;
        Ok(query)
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Query").field("tables", &self.tables).finish_non_exhaustive()
    }
}

impl fmt::Debug for QueryBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("QueryBuilder").finish_non_exhaustive()
    }
}
