//! Plans a query that has no catalog.
//!
//! Invariant: the name after `FROM` is a stream and every other source is a table, all without a
//! schema. So nothing need be declared, or registered yet.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_plan::{Catalog, Plan, PlanError, PlanOptions, Relation, RelationKind, plan_select};
use brooklet_sql::{self as sql, Parsed, Statement};
use brooklet_table::Lookup;

use super::{Error, Table};

struct Implied {
    stream: Text,
    tables: Vec<Table>,
}

pub(super) fn compile(text: &str, options: &PlanOptions) -> Result<(Plan, Vec<Table>), Error> {
    let statements = sql::parse(text, &options.limits).map_err(Error::new)?;
    let [Parsed { statement: Statement::Select(select), .. }] = &statements[..] else {
        return Err(Error::new("a query is exactly one SELECT, and needs no DDL; run other statements on an Engine"));
    };
    let sources = select.outside_sources();
    let stream = sources[0].source.name.text.clone();
    if let Some(other) = sources.iter().find(|read| !read.is_joined && read.source.name.text != stream) {
        let message = format!("a Query has one stream, and that is `{stream}`; read several on an Engine");
        return Err(Error::new(PlanError::at(&other.source.name.span, message).located(text)));
    }
    let mut catalog = Implied { stream, tables: Vec::new() };
    for name in sources.iter().map(|read| &read.source.name.text) {
        if *name != catalog.stream && catalog.table(name).is_none() {
            catalog.tables.push(Table::new(name.clone(), options.limits));
        }
    }
    let plan = plan_select(select, &catalog, options).map_err(|error| Error::new(error.located(text)))?;
    Ok((plan, catalog.tables))
}

impl Implied {
    fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name() == name)
    }
}

impl Catalog for Implied {
    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        let kind = match self.table(name) {
            Some(_) => RelationKind::LookupTable,
            None => (name == self.stream).then_some(RelationKind::Stream)?,
        };
        Some(Arc::new(Relation::implied(name, kind)))
    }

    fn names(&self) -> Vec<String> {
        self.tables.iter().map(Table::name).chain([self.stream.as_str()]).map(str::to_owned).collect()
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        self.table(table)
            .map(|table| table.add_join(columns))
            .ok_or_else(|| PlanError::new(format!("`{table}` is not a table")))
    }

    fn snapshot(&self, table: &str, _: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        Err(PlanError::new(format!("a Query has no rows yet for table({table}) to copy"))
            .with_help(format!("write JOIN {table}")))
    }
}
