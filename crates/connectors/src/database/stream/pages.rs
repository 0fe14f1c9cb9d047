//! Reads a query's rows in the order of its indexes, a page at a time.
//!
//! Invariant: a page of a table never ends between rows with equal indexes, and a position is the
//! database's own form of the last row's. So "after the position" misses no row and repeats none.

use brooklet_core::data::{Batch, Envelope, EventRef, Value};
use brooklet_table::dictionary::Outage;
use tokio::time::Instant;

use super::Config;
use super::query::{Index, Origin};
use crate::database::Product;
use crate::database::driver::{
    Cells, Column, Failure, Parameters, Reader, Session, Statement, connect, in_time, joined,
};
use crate::database::kind::Kind;
use crate::database::projection::{Projection, find, row_of};
use crate::database::template::Template;

/// A value for each index, or for the first few. Empty before the first row.
pub type Position = Vec<Value>;

pub struct Pages {
    pub session: Box<dyn Session>,
    pub opened: Instant,
    indexes: Vec<Column>,
    parameters: Vec<Column>,
    projection: Projection,
}

pub struct Page {
    pub rows: Batch,
    pub end: Position,
    /// Whether more rows may follow at once.
    pub is_full: bool,
}

impl Pages {
    pub async fn open(config: &Config) -> Result<Self, Failure> {
        let driver = &*config.database.driver;
        let mut session = connect(driver).await?;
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

    /// About `size` rows of a table that has indexes, and otherwise all that the query gives.
    pub async fn next(&mut self, config: &Config, after: &[Value], size: usize) -> Result<Page, Failure> {
        let after = if after.is_empty() { self.start(config) } else { after.to_vec() };
        let mut parameters = Parameters::new(&*config.database.driver);
        let (from, is_full) = match &config.query.origin {
            Origin::Template(template) => (
                format!("({}\n) t{}", self.fill(config, template, &after, &mut parameters)?, self.order(config)),
                false,
            ),
            Origin::Table { sql, limit } if self.indexes.is_empty() => {
                (format!("{sql} t{}", limit.map_or_else(String::new, |limit| format!(" LIMIT {limit}"))), false)
            }
            Origin::Table { sql, .. } => {
                let last = self.last_of_page(config, sql, &after, size).await?;
                (self.range(config, sql, [&after, &last], &mut parameters)?, !last.is_empty())
            }
        };
        let select = joined(self.select_indexes(config).chain([self.projection.select.clone()]), ", ");
        let (rows, end) = self.read(config, parameters.finish(format!("SELECT {select} FROM {from}"))).await?;
        Ok(Page { rows, end, is_full })
    }

    fn start(&self, config: &Config) -> Position {
        // SQLite compares times as the text or the numbers that it was given.
        let has_times = config.database.product != Product::Sqlite;
        let start = |(index, column): (&Index, &Column)| match (index.start_time, column.kind) {
            (Some(time), Kind::Date | Kind::Timestamp) if has_times => time.into(),
            _ => index.start.clone().unwrap_or_default(),
        };
        config.query.indexes.iter().zip(&self.indexes).map(start).collect()
    }

    fn select_indexes<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = String> + 'a {
        self.indexes.iter().map(|column| config.database.driver.select(column))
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
        let arguments = template.arguments(&names, after).zip(&self.parameters);
        let placeholders: Vec<_> =
            arguments.map(|(value, column)| bind(column, &value, parameters)).collect::<Result<_, _>>()?;
        Ok(template.sql(|number| placeholders.get(number).cloned().unwrap_or_default()))
    }

    /// The rows after one position and up to another, in order.
    fn range(
        &self,
        config: &Config,
        table: &str,
        [after, last]: [&[Value]; 2],
        parameters: &mut Parameters<'_>,
    ) -> Result<String, Outage> {
        let name = |column: &Column| format!("t.{}", config.database.driver.quote(&column.name));
        let mut tests: Vec<_> = self.indexes.iter().map(|column| format!("{} IS NOT NULL", name(column))).collect();
        for (bound, beyond, at_end) in [(after, ">", ">"), (last, "<", "<=")] {
            // Spelt out, since MySQL uses no index for `(a, b) > (?, ?)`.
            let pairs: Vec<_> = self.indexes.iter().zip(bound).take_while(|(_, value)| !value.is_null()).collect();
            let Some((&(column, value), leading)) = pairs.split_last() else { continue };
            let mut test = String::new();
            for &(column, value) in leading {
                let first = bind(column, value, parameters)?;
                let second = bind(column, value, parameters)?;
                test += &format!("{0} {beyond}= {first} AND ({0} {beyond} {second} OR ", name(column));
            }
            let innermost = bind(column, value, parameters)?;
            tests.push(format!("{test}{} {at_end} {innermost}{}", name(column), ")".repeat(leading.len())));
        }
        Ok(format!("{table} t WHERE {}{}", tests.join(" AND "), self.order(config)))
    }

    /// Empty where fewer than `size` rows are left.
    async fn last_of_page(
        &mut self,
        config: &Config,
        table: &str,
        after: &[Value],
        size: usize,
    ) -> Result<Position, Failure> {
        let mut parameters = Parameters::new(&*config.database.driver);
        let range = self.range(config, table, [after, &[]], &mut parameters)?;
        let select = joined(self.select_indexes(config), ", ");
        let statement = parameters.finish(format!("SELECT {select} FROM {range} LIMIT 1 OFFSET {}", size - 1));
        let kinds = self.index_kinds();
        let mut last = Position::new();
        let take = &mut |cells: Cells<'_>| {
            last = cells.flatten().collect();
            Ok(())
        };
        in_time(self.session.run(statement, Reader { kinds: &kinds, limits: &config.limits, take })).await?;
        Ok(last)
    }

    async fn read(&mut self, config: &Config, statement: Statement) -> Result<(Batch, Position), Failure> {
        let width = self.indexes.len();
        let limit = config.limits.table_bytes;
        let kinds = [self.index_kinds(), self.projection.kinds.clone()].concat();
        let mut rows = Batch::default();
        let mut end = Position::new();
        let mut bytes = 0;
        let shape = &self.projection.shape;
        let envelope = Envelope::at(config.clock.now());
        let take = &mut |cells: Cells<'_>| {
            let position: Position = (&mut *cells).take(width).flatten().filter(|it| !it.is_null()).collect();
            if position.len() == width {
                end = position;
            }
            match row_of(shape, cells) {
                Ok(row) => {
                    bytes += row.view().bytes();
                    rows.begin_result();
                    rows.push(EventRef { row: row.view(), envelope });
                }
                Err(error) => {
                    bytes += error.reason().len();
                    rows.push_fault(error);
                }
            }
            match bytes <= limit {
                true => Ok(()),
                false => Err(Outage(format!(
                    "one query gives more than {limit} bytes of rows (limits.table_bytes); give it a limit, \
                     and `indexFields` that tell its rows apart"
                ))),
            }
        };
        in_time(self.session.run(statement, Reader { kinds: &kinds, limits: &config.limits, take })).await?;
        Ok((rows, end))
    }
}

fn bind(column: &Column, value: &Value, parameters: &mut Parameters<'_>) -> Result<String, Outage> {
    let sent = parameters.driver.stored(column, value);
    Ok(parameters.add(column, sent.map_err(|reason| Outage(format!("check `indexValue`: {reason}")))?))
}
