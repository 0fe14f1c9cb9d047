//! One page of the rows that match a search.
//!
//! A page is the answer to a query, so it reads whatever SQL reads: keyed tables, mutable streams, links and dictionaries.

use brooklet_core::data::{Row, Value};
use brooklet_engine::{Engine, EngineError, Result, blocking};
use brooklet_sql::{self as sql, Parsed, Statement};
use serde::Deserialize;

const MAX_PAGE_ROWS: usize = 1000;
/// The query holds the rows before the page too.
const MAX_OFFSET: usize = 100_000;

/// Which rows are wanted, and in what order.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageRequest {
    /// Words, each of which some cell of a row must contain, in any case.
    search: String,
    /// A condition in SQL.
    #[serde(rename = "where")]
    condition: String,
    /// The column to go by, before the key.
    sort: Option<String>,
    descending: bool,
    offset: usize,
    limit: usize,
}

impl Default for PageRequest {
    fn default() -> Self {
        Self { search: String::new(), condition: String::new(), sort: None, descending: false, offset: 0, limit: 100 }
    }
}

/// Some of the matching rows.
pub struct Page {
    pub rows: Vec<Row>,
    /// How many rows match.
    pub total: usize,
}

/// The SQL that finds a page.
pub struct PageQuery {
    /// Gives the page, after the rows before it.
    pub select: String,
    count: String,
    offset: usize,
    limit: usize,
}

impl PageQuery {
    pub fn new(engine: &Engine, table: &str, request: &PageRequest) -> Result<Self> {
        let PageRequest { offset, limit, .. } = *request;
        if !(1..=MAX_PAGE_ROWS).contains(&limit) {
            return Err(EngineError::statement(format!("`limit` must be from 1 to {MAX_PAGE_ROWS}")));
        }
        if offset > MAX_OFFSET {
            return Err(EngineError::statement(format!(
                "a page starts within the first {MAX_OFFSET} rows; narrow them with a search, or sort the other way"
            )));
        }
        let condition = request.condition.trim();
        if !condition.is_empty() {
            // Parsed alone, it cannot reach into the rest of the query, and an error points into what was typed.
            sql::parse(&format!("SELECT * FROM t WHERE\n{condition}"), engine.limits())
                .map_err(EngineError::statement)?;
        }
        let relation = engine.catalog().followed(table)?.declaration.relation;
        let matching = format!("FROM {}{}", identifier(table)?, request.where_clause());
        let order = request.order_clause(relation.options.key.iter().map(|name| name.as_str()))?;
        let select = format!("SELECT * {matching}{order}\nLIMIT {}", offset + limit);
        Ok(Self { select, count: format!("SELECT count(*) AS total {matching}"), offset, limit })
    }

    pub async fn run(self, engine: &Engine) -> Result<Page> {
        let engine = engine.clone();
        blocking(move || {
            let mut rows = query(&engine, &self.select)?;
            let mut total = rows.len();
            if total == self.offset + self.limit {
                let counted = query(&engine, &self.count)?;
                let count = counted.first().and_then(|row| row.get("total")).and_then(Value::as_i64);
                total = count.and_then(|count| usize::try_from(count).ok()).unwrap_or(total);
            }
            rows.drain(..self.offset.min(rows.len()));
            Ok::<_, EngineError>(Page { rows, total })
        })
        .await
    }
}

impl PageRequest {
    /// The condition has a line to itself, so that an error quotes nothing else, and a comment ends with it.
    fn where_clause(&self) -> String {
        let condition = Some(self.condition.trim()).filter(|text| !text.is_empty()).map(|text| format!("(\n{text}\n)"));
        let contains = |word| format!("indexof(lower(array_join(values(*), ' ')), lower({})) >= 0", literal(word));
        let terms: Vec<_> = condition.into_iter().chain(self.search.split_whitespace().map(contains)).collect();
        if terms.is_empty() { String::new() } else { format!(" WHERE {}", terms.join(" AND ")) }
    }

    fn order_clause<'a>(&'a self, key: impl Iterator<Item = &'a str>) -> Result<String> {
        let direction = if self.descending { " DESC" } else { "" };
        let sort = self.sort.as_deref();
        let columns = sort.into_iter().chain(key.filter(|&name| Some(name) != sort));
        let terms = columns.map(|name| Ok(identifier(name)? + direction)).collect::<Result<Vec<_>>>()?;
        Ok(if terms.is_empty() { String::new() } else { format!("\nORDER BY {}", terms.join(", ")) })
    }
}

fn identifier(name: &str) -> Result<String> {
    if name.contains('`') {
        return Err(EngineError::statement(format!("SQL cannot name {name:?}, since it holds a backtick")));
    }
    Ok(format!("`{name}`"))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Blocking.
fn query(engine: &Engine, text: &str) -> Result<Vec<Row>> {
    match sql::parse(text, engine.limits()).map_err(EngineError::statement)?.as_slice() {
        [Parsed { statement: Statement::Select(select), .. }] => engine.planner().query(select, text),
        _ => Err(EngineError::statement("`where` must be one condition, such as site = 'hall-a'")),
    }
}
