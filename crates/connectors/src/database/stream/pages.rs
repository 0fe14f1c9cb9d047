//! Reads a query's rows in the order of its indexes, a page at a time.
//!
//! Invariant: a page of a table never ends between rows with equal indexes, and a position is the
//! database's own form of the last row's. So "after the position" repeats no row.

use brooklet_core::data::{Row, RowError, StateWriter, Value};
use brooklet_table::dictionary::Outage;
use jiff::tz::TimeZone;
use tokio::time::Instant;

use super::Config;
use super::lookback::{Fingerprint, Span, Tally};
use super::query::{Index, Origin};
use crate::database::Product;
use crate::database::driver::{Cells, Column, Parameters, Reader, Session, Statement, TakeCells, in_time, joined};
use crate::database::failure::Failure;
use crate::database::kind::{Kind, ReadContext};
use crate::database::projection::{Projection, find, row_of};
use crate::database::template::Template;
use crate::database::time::{Moment, instant_value};

/// A value for each index, or for the first few. Empty before the first row.
pub type Position = Vec<Value>;

/// A connection, and what it has found out about the query's columns.
pub struct Pages {
    pub session: Box<dyn Session>,
    pub opened: Instant,
    indexes: Vec<Column>,
    parameters: Vec<Column>,
    projection: Projection,
}

/// The rows that one query gave.
#[derive(Default)]
pub struct Page {
    pub rows: Vec<Result<Row, RowError>>,
    /// Of each row that has all its indexes, in order.
    pub fingerprints: Vec<Fingerprint>,
    pub end: Position,
    /// Whether more rows of a table may follow at once.
    pub is_full: bool,
}

/// How a row's indexes are compared with a position.
#[derive(Clone, Copy)]
enum Bound {
    After,
    Before,
    UpTo,
}

impl Pages {
    pub async fn open(config: &Config) -> Result<Self, Failure> {
        let driver = &*config.database.driver;
        let mut session = driver.connect().await?;
        let description = match &config.query.origin {
            Origin::Table { sql, .. } => in_time(session.describe(sql, 0)).await?,
            Origin::Template(template) => in_time(template.describe(driver, &mut *session)).await?,
        };
        let indexes = config.query.indexes.iter().map(|index| find(&description.columns, &index.name).cloned());
        Ok(Self {
            indexes: indexes.collect::<Result<_, _>>()?,
            projection: Projection::new(driver, &description.columns, &config.schema, false)?,
            parameters: description.parameters,
            opened: Instant::now(),
            session,
        })
    }

    /// Readies the session for comparing instants, as each poll must.
    pub async fn begin_poll(&mut self, config: &Config) -> Result<(), Failure> {
        let has_instant = self.indexes.iter().any(|column| column.kind == Kind::Instant);
        if let Some(statement) = config.database.driver.fix_offset().filter(|_| has_instant) {
            in_time(self.session.change(statement)).await?;
        }
        Ok(())
    }

    /// The position that the `indexValue` properties give.
    pub fn start(&self, config: &Config) -> Position {
        // SQLite compares times as the text or the numbers that it was given.
        let has_times = config.database.product != Product::Sqlite;
        let start = |(index, column): (&Index, &Column)| match (&index.start_time, column.kind) {
            (Some(time), Kind::Date | Kind::Timestamp | Kind::Instant) if has_times => time.clone(),
            _ => index.start.clone().unwrap_or_default(),
        };
        let start = config.query.indexes.iter().zip(&self.indexes).map(start).collect();
        self.with_instants(start, config.database.driver.zone())
    }

    /// Makes instants of the texts for indexes that hold instants. Text without a zone is in `zone`.
    pub fn with_instants(&self, position: Position, zone: &TimeZone) -> Position {
        with_instants(&self.indexes, position, zone)
    }

    /// About `size` rows of a table that has indexes, and otherwise all that the query gives. With an `end`, only
    /// rows up to that.
    pub async fn next(
        &mut self,
        config: &Config,
        after: &[Value],
        end: &[Value],
        size: usize,
    ) -> Result<Page, Failure> {
        let mut parameters = Parameters::new(&*config.database.driver);
        let mut is_full = false;
        let from = match &config.query.origin {
            Origin::Template(template) if end.is_empty() => {
                format!("({}\n) t", self.fill(config, template, after, &mut parameters)?)
            }
            Origin::Template(_) => self.range(config, after, end, &mut parameters)?,
            Origin::Table { sql, limit } if self.indexes.is_empty() => {
                format!("{sql} t{}", limit.map_or_else(String::new, |limit| format!(" LIMIT {limit}")))
            }
            Origin::Table { .. } => {
                let last = self.last_of_page(config, after, end, size).await?;
                is_full = !last.is_empty();
                self.range(config, after, if is_full { &last } else { end }, &mut parameters)?
            }
        };
        let select = joined(self.select_indexes(config).chain([self.projection.select.clone()]), ", ");
        let statement = parameters.finish(format!("SELECT {select} FROM {from}{}", self.order(config)));
        Ok(Page { is_full, ..self.read(config, statement).await? })
    }

    /// Counts the rows that each span has now, with one query.
    pub async fn tallies(&mut self, config: &Config, spans: &[Span]) -> Result<Vec<Tally>, Failure> {
        let driver = &*config.database.driver;
        let mut parameters = Parameters::new(driver);
        let mut queries = Vec::new();
        for (number, Span { after, end, .. }) in spans.iter().enumerate() {
            let is_before_end = self.test(Bound::Before, end, &mut parameters)?.unwrap_or_else(|| "1 = 0".to_owned());
            let range = self.range(config, after, end, &mut parameters)?;
            queries.push(format!(
                "SELECT {number} n, count(*) a, count(CASE WHEN {is_before_end} THEN 1 END) b FROM {range}"
            ));
        }
        let select =
            |name: &str| driver.select(&Column { name: name.into(), kind: Kind::Signed, detail: String::new() });
        let sql =
            format!("SELECT {}, {} FROM ({}) t ORDER BY t.n", select("a"), select("b"), queries.join(" UNION ALL "));
        let mut tallies = Vec::new();
        let take = &mut |cells: Cells<'_>| {
            let mut count = || cells.next().and_then(|cell| cell.ok()?.as_i64()).map_or(0, i64::unsigned_abs);
            tallies.push(Tally { all: count(), before_end: count() });
            Ok(())
        };
        run(&mut *self.session, config, parameters.finish(sql), &[Kind::Signed; 2], take).await?;
        Ok(tallies)
    }

    fn select_indexes<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = String> + 'a {
        self.indexes.iter().map(|column| config.database.driver.select_position(column))
    }

    fn index_kinds(&self) -> Vec<Kind> {
        self.indexes.iter().map(|column| if column.kind == Kind::Bytes { Kind::Bytes } else { Kind::Text }).collect()
    }

    fn order(&self, config: &Config) -> String {
        let names = self.indexes.iter().map(|column| format!("t.{}", config.database.driver.quote(&column.name)));
        if self.indexes.is_empty() { String::new() } else { format!(" ORDER BY {}", joined(names, ", ")) }
    }

    fn fill(
        &self,
        config: &Config,
        template: &Template,
        after: &[Value],
        parameters: &mut Parameters<'_>,
    ) -> Result<String, Outage> {
        let names: Vec<_> = config.query.indexes.iter().map(|index| index.name.clone()).collect();
        let mut placeholders = Vec::new();
        for (value, parameter) in template.arguments(&names, after).zip(&self.parameters) {
            // MySQL does not say what type a parameter has.
            let is_instant = config.database.product == Product::MySql && matches!(value, Value::Time(_));
            let kind = if is_instant { Kind::Instant } else { parameter.kind };
            placeholders.push(bind(&Column { kind, ..parameter.clone() }, &value, parameters)?);
        }
        Ok(template.sql(|number| placeholders.get(number).cloned().unwrap_or_default()))
    }

    /// What follows `FROM` for the rows after one position and up to another.
    fn range(
        &self,
        config: &Config,
        after: &[Value],
        end: &[Value],
        parameters: &mut Parameters<'_>,
    ) -> Result<String, Outage> {
        let from = match &config.query.origin {
            Origin::Table { sql, .. } => sql.clone(),
            Origin::Template(template) => format!("({}\n)", self.fill(config, template, after, parameters)?),
        };
        let is_set = |column: &Column| format!("t.{} IS NOT NULL", config.database.driver.quote(&column.name));
        let mut tests: Vec<_> = self.indexes.iter().map(is_set).collect();
        tests.extend(self.test(Bound::After, after, parameters)?);
        tests.extend(self.test(Bound::UpTo, end, parameters)?);
        Ok(format!("{from} t WHERE {}", tests.join(" AND ")))
    }

    /// `None` for an empty position. The comparison is spelt out, since MySQL uses no index for `(a, b) > (?, ?)`.
    fn test(
        &self,
        bound: Bound,
        position: &[Value],
        parameters: &mut Parameters<'_>,
    ) -> Result<Option<String>, Outage> {
        let (beyond, at_end) = match bound {
            Bound::After => (">", ">"),
            Bound::Before => ("<", "<"),
            Bound::UpTo => ("<", "<="),
        };
        let driver = parameters.driver;
        let name = |column: &Column| format!("t.{}", driver.quote(&column.name));
        let pairs: Vec<_> = self.indexes.iter().zip(position).take_while(|(_, value)| !value.is_null()).collect();
        let Some((&(column, value), leading)) = pairs.split_last() else { return Ok(None) };
        let mut test = String::new();
        for &(column, value) in leading {
            let first = bind(column, value, parameters)?;
            let second = bind(column, value, parameters)?;
            test += &format!("{0} {beyond}= {first} AND ({0} {beyond} {second} OR ", name(column));
        }
        let innermost = bind(column, value, parameters)?;
        Ok(Some(format!("{test}{} {at_end} {innermost}{}", name(column), ")".repeat(leading.len()))))
    }

    /// Empty where fewer than `size` rows are left.
    async fn last_of_page(
        &mut self,
        config: &Config,
        after: &[Value],
        end: &[Value],
        size: usize,
    ) -> Result<Position, Failure> {
        let mut parameters = Parameters::new(&*config.database.driver);
        let range = self.range(config, after, end, &mut parameters)?;
        let select = joined(self.select_indexes(config), ", ");
        let sql = format!("SELECT {select} FROM {range}{} LIMIT 1 OFFSET {}", self.order(config), size - 1);
        let kinds = self.index_kinds();
        let mut last = Position::new();
        let take = &mut |cells: Cells<'_>| {
            last = cells.flatten().collect();
            Ok(())
        };
        run(&mut *self.session, config, parameters.finish(sql), &kinds, take).await?;
        Ok(self.with_instants(last, &TimeZone::UTC))
    }

    async fn read(&mut self, config: &Config, statement: Statement) -> Result<Page, Failure> {
        let width = self.indexes.len();
        let limit = config.limits.table_bytes;
        let kinds = [self.index_kinds(), self.projection.kinds.clone()].concat();
        let mut page = Page::default();
        let mut bytes = 0;
        let mut buffer = StateWriter::default();
        let take = &mut |cells: Cells<'_>| {
            let position: Position = (&mut *cells).take(width).flatten().filter(|it| !it.is_null()).collect();
            let row = row_of(&self.projection.shape, cells);
            if width > 0 && position.len() == width {
                page.end = with_instants(&self.indexes, position, &TimeZone::UTC);
                let cells = row.as_ref().map_or(0, |row| checksum(row.view().values, &mut buffer));
                page.fingerprints.push(Fingerprint { indexes: checksum(&page.end, &mut buffer), cells });
            }
            bytes += row.as_ref().map_or_else(|error| error.reason().len(), |row| row.view().bytes());
            page.rows.push(row);
            match bytes <= limit {
                true => Ok(()),
                false => Err(Outage(format!(
                    "one query gives more than {limit} bytes of rows (limits.table_bytes); give it a limit, \
                     and `indexFields` that tell its rows apart"
                ))),
            }
        };
        run(&mut *self.session, config, statement, &kinds, take).await?;
        Ok(page)
    }
}

async fn run(
    session: &mut dyn Session,
    config: &Config,
    statement: Statement,
    kinds: &[Kind],
    take: TakeCells<'_>,
) -> Result<(), Failure> {
    let context = ReadContext { limits: &config.limits, zone: config.database.driver.zone() };
    in_time(session.run(statement, Reader { kinds, context, take })).await
}

fn with_instants(indexes: &[Column], position: Position, zone: &TimeZone) -> Position {
    let convert = |(column, value): (&Column, Value)| {
        let moment = value.as_str().filter(|_| column.kind == Kind::Instant).and_then(Moment::parse);
        moment.and_then(|moment| moment.instant(zone)).map_or(value, instant_value)
    };
    indexes.iter().zip(position).map(convert).collect()
}

fn checksum(values: &[Value], buffer: &mut StateWriter) -> u32 {
    buffer.clear();
    buffer.put_all(values.iter());
    crc32fast::hash(buffer.as_bytes())
}

fn bind(column: &Column, value: &Value, parameters: &mut Parameters<'_>) -> Result<String, Outage> {
    let sent = parameters.driver.stored(column, value);
    Ok(parameters.add(column, sent.map_err(|reason| Outage(format!("check `indexValue`: {reason}")))?))
}
