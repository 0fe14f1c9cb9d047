//! The streams and tables that rules are planned against: the server's, under those of an edit.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_core::data::{Envelope, Row, Text, Value};
use brooklet_expr::Scripts;
use brooklet_plan::{Catalog, PlanError, Relation};
use brooklet_table::dictionary::Dictionary;
use brooklet_table::{Fetch, KeyedTable, Lookup, Matches};
use parking_lot::Mutex;

use super::{Edit, scan_tables};
use crate::Engine;
use crate::error::Result;

/// How many of one table's rows are noted.
const MAX_NOTED_ROWS: usize = 1000;

/// Rows of tables, by the tables' names.
pub type TableRows = BTreeMap<Text, Vec<Row>>;

/// A table, and the columns by which its rows are found.
type LookupKey = (Text, Vec<Text>);

/// A catalog for planning, whose tables are read as they are now.
pub struct Definitions {
    engine: Engine,
    relations: BTreeMap<Text, Arc<Relation>>,
    schemas: Option<Schemas>,
    scripts: Option<Scripts>,
    new_rows: TableRows,
    /// Kept so that an index is built once, however often a rule is planned.
    lookups: Mutex<BTreeMap<LookupKey, Arc<dyn Lookup>>>,
    scan_tables: Mutex<BTreeMap<Text, Arc<[Row]>>>,
    /// Set where the rows that lookups find are to be noted.
    found: Option<Arc<Mutex<TableRows>>>,
}

impl Definitions {
    pub fn of_server(engine: &Engine) -> Self {
        Self::edited(engine, &Edit::default())
    }

    pub fn edited(engine: &Engine, edit: &Edit) -> Self {
        Self {
            engine: engine.clone(),
            relations: edit.relations.clone(),
            schemas: edit.schemas.clone(),
            scripts: edit.scripts.clone(),
            new_rows: edit.new_rows.clone(),
            lookups: Mutex::default(),
            scan_tables: Mutex::default(),
            found: None,
        }
    }

    /// Has its lookups note the rows that they find, for [`Definitions::found_rows`].
    pub fn noting_rows(self) -> Self {
        Self { found: Some(Arc::default()), ..self }
    }

    pub fn found_rows(&self) -> TableRows {
        self.found.as_ref().map(|found| found.lock().clone()).unwrap_or_default()
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Blocking. The rows that a scan table has now.
    pub fn scan_table(&self, table: &Relation) -> Result<Arc<[Row]>> {
        if let Some(rows) = self.scan_tables.lock().get(&table.name) {
            return Ok(rows.clone());
        }
        let rows: Arc<[Row]> = scan_tables::rows_now(&self.engine, table, &self.schemas())?.into();
        self.scan_tables.lock().insert(table.name.clone(), rows.clone());
        Ok(rows)
    }

    fn open(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        let planner = self.engine.planner();
        let Some(edited) = self.relations.get(table) else { return self.open_existing(table, columns) };
        if let Some(target) = &edited.link {
            let is_table = self.relation(target).is_some_and(|target| target.link.is_none());
            let refusal =
                || PlanError::new(format!("the link `{table}` must point to a table, and `{target}` is none"));
            return if is_table { self.open(target, columns) } else { Err(refusal()) };
        }
        if edited.is_remote() {
            let config = planner.configure(edited, planner.check_remote(edited, self)?)?;
            let dictionary = Dictionary::new(config).map_err(PlanError::new)?;
            return dictionary.lookup(columns).map_err(PlanError::new);
        }
        if planner.catalog().keyed_table(table).is_ok() {
            return self.open_existing(table, columns);
        }
        let new_table = KeyedTable::unsaved(&edited.options.key, self.engine.limits().table_bytes);
        new_table.insert_all(self.new_rows.get(table).map_or(&[][..], Vec::as_slice)).map_err(PlanError::new)?;
        Ok(new_table.lookup(columns))
    }

    /// One of the server's tables, or a copy of it if the edit inserts rows.
    fn open_existing(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        let Some((name, new_rows)) = self.new_rows_of(table) else {
            return self.engine.planner().lookup(table, columns);
        };
        if name.as_str() != table {
            return self.open(name, columns);
        }
        let existing = self.engine.catalog().keyed_table(table).map_err(|error| PlanError::new(error.to_string()))?;
        let copy = KeyedTable::unsaved(existing.key(), self.engine.limits().table_bytes);
        let mut errors = Vec::new();
        let scanned = existing.scan(&[], Envelope::default(), |piece| {
            copy.apply(piece, None, &mut errors);
            errors.is_empty()
        });
        let copied = scanned.and(errors.pop().map_or(Ok(()), Err)).and_then(|()| copy.insert_all(new_rows));
        copied
            .map_err(|error| PlanError::new(format!("the INSERT cannot be tried on a copy of `{table}`: {error}")))?;
        Ok(copy.lookup(columns))
    }

    /// The rows that the edit inserts into this table, or into the one that it links to, with that table's name.
    pub fn new_rows_of(&self, table: &str) -> Option<(&Text, &Vec<Row>)> {
        let target = self.relation(table).and_then(|relation| relation.link.clone());
        self.new_rows.get_key_value(target.as_deref().unwrap_or(table))
    }
}

impl Catalog for Definitions {
    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.relations.get(name).cloned().or_else(|| self.engine.catalog().relation(name))
    }

    fn names(&self) -> Vec<String> {
        let mut names = self.engine.catalog().names();
        names.extend(self.relations.keys().map(Text::to_string));
        names
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        let key = (Text::from(table), columns.to_vec());
        if let Some(lookup) = self.lookups.lock().get(&key) {
            return Ok(lookup.clone());
        }
        let mut lookup = self.open(table, columns)?;
        if let Some(found) = self.found.clone() {
            lookup = Arc::new(Noting { table: table.into(), lookup, found });
        }
        self.lookups.lock().insert(key, lookup.clone());
        Ok(lookup)
    }

    fn scripts(&self) -> Scripts {
        self.scripts.clone().unwrap_or_else(|| self.engine.catalog().scripts())
    }

    fn schemas(&self) -> Schemas {
        self.schemas.clone().unwrap_or_else(|| self.engine.catalog().schemas())
    }
}

/// A lookup that notes the rows which it finds.
struct Noting {
    table: Text,
    lookup: Arc<dyn Lookup>,
    found: Arc<Mutex<TableRows>>,
}

impl Noting {
    fn note(&self, matches: Matches<'_>) {
        let mut found = self.found.lock();
        let known = found.entry(self.table.clone()).or_default();
        let Matches::Found(rows) = matches else { return };
        for row in rows.iter().map(|row| row.to_row()) {
            if known.len() < MAX_NOTED_ROWS && !known.contains(&row) {
                known.push(row);
            }
        }
    }

    /// The answers of a fetch come as a lookup of their own.
    fn note_answers(&self, fetch: Fetch) -> Fetch {
        let table = self.table.clone();
        let found = self.found.clone();
        let Fetch { answers, source, outage } = fetch;
        let answers = async move {
            let lookup = answers.await?.into();
            Some(Box::new(Self { table, lookup, found }) as Box<dyn Lookup>)
        };
        Fetch { answers: Box::pin(answers), source, outage }
    }
}

impl Lookup for Noting {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        self.lookup.probe(keys, &mut |matches| {
            self.note(matches);
            answer(matches);
        });
    }

    fn probe_or_fetch(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) -> Option<Fetch> {
        let fetch = self.lookup.probe_or_fetch(keys, &mut |matches| {
            self.note(matches);
            answer(matches);
        });
        fetch.map(|fetch| self.note_answers(fetch))
    }
}
