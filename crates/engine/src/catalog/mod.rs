//! What is defined: streams, tables, rules, schemas, scripts, property sets and the time zone, and what depends on what.
//!
//! Invariant: a [`Catalog`] never changes. An edit makes a new one, which shares all the entries that it leaves
//! alone, so a reader sees the whole of a change or none of it.

mod declaration;

use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;
use brooklet_core::settings::Limits;
use brooklet_expr::Scripts;
use brooklet_plan::{NeverProbed, PlanError, Relation};
use brooklet_sql::Object;
use brooklet_table::{ColumnEdit, KeyedTable, Lookup};
pub use declaration::{Declaration, Declared, Origin, wrong_object};
use jiff::tz::TimeZone;
use parking_lot::RwLock;
use rpds::RedBlackTreeMapSync;

use self::declaration::STATEMENT;
use super::conf_keys::ConfKeys;
use super::dependencies::{Dependencies, Graph};
use super::error::{EngineError, Result};
use super::rule::{AbsentRules, Rule, RuleDefinition};
use super::variables::{Version, Written};

/// Every definition, as they all stood at one moment. Cloning one copies no entry.
///
/// As the planner's catalog it builds no index, so it serves for a plan that will not run.
#[derive(Clone)]
pub struct Catalog {
    relations: RedBlackTreeMapSync<Text, Declared>,
    rules: RedBlackTreeMapSync<Text, Arc<Rule>>,
    absent_rules: Arc<AbsentRules>,
    graph: Graph,
    schemas: Schemas,
    scripts: Scripts,
    conf_keys: ConfKeys,
    zone: TimeZone,
}

/// Whether the new definition of a mutable stream may lack columns of the old one, whose values are then deleted.
#[derive(Clone, Copy)]
pub(crate) enum Dropping {
    Refused,
    /// Only `ALTER … DROP COLUMN` says that this is meant.
    Allowed,
}

/// The catalog that is in force. Its clones all see the same one.
#[derive(Clone)]
pub struct CurrentCatalog(Arc<RwLock<Arc<Catalog>>>);

impl CurrentCatalog {
    pub fn new(catalog: Catalog) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(catalog))))
    }

    pub fn get(&self) -> Arc<Catalog> {
        self.0.read().clone()
    }

    /// Puts an edited copy in force. Only the holder of the transaction may, or another's edit could be lost.
    pub fn publish(&self, edit: impl FnOnce(Catalog) -> Catalog) {
        let edited = Arc::new(edit(Catalog::clone(&self.get())));
        let replaced = std::mem::replace(&mut *self.0.write(), edited);
        // Freeing a table can take long, and so happens outside the lock.
        drop(replaced);
    }
}

impl Catalog {
    /// A catalog without streams, tables or rules.
    pub(crate) fn new(schemas: Schemas, conf_keys: ConfKeys, zone: TimeZone) -> Self {
        Self {
            relations: RedBlackTreeMapSync::new_sync(),
            rules: RedBlackTreeMapSync::new_sync(),
            absent_rules: Arc::default(),
            graph: Graph::default(),
            schemas,
            scripts: Scripts::default(),
            conf_keys,
            zone,
        }
    }

    /// `None` drops the relation.
    pub(crate) fn with_relation(mut self, name: &Text, declared: Option<Declared>) -> Self {
        match declared {
            Some(declared) => self.relations.insert_mut(name.clone(), declared),
            None => _ = self.relations.remove_mut(name),
        }
        self
    }

    /// What a rule of the same id depended on stays, until [`Catalog::with_dependencies`] says otherwise.
    pub(crate) fn with_rule(mut self, rule: Rule) -> Self {
        self.rules.insert_mut(Text::from(&rule.definition.id), Arc::new(rule));
        self
    }

    pub(crate) fn without_rule(mut self, id: &str) -> Self {
        self.rules.remove_mut(id);
        self.graph = self.graph.without(id);
        self
    }

    pub(crate) fn with_dependencies(mut self, id: &str, dependencies: Dependencies) -> Self {
        self.graph = self.graph.with(id, dependencies);
        self
    }

    pub(crate) fn with_absent_rules(self, absent_rules: AbsentRules) -> Self {
        Self { absent_rules: Arc::new(absent_rules), ..self }
    }

    pub(crate) fn with_schemas(self, schemas: Schemas) -> Self {
        Self { schemas, ..self }
    }

    pub(crate) fn with_scripts(self, scripts: Scripts) -> Self {
        Self { scripts, ..self }
    }

    pub(crate) fn with_conf_keys(self, conf_keys: ConfKeys) -> Self {
        Self { conf_keys, ..self }
    }

    pub(crate) fn with_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// What each rule depends on. A stored rule that could not be planned is missing from it.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn schemas(&self) -> Schemas {
        self.schemas.clone()
    }

    pub fn scripts(&self) -> Scripts {
        self.scripts.clone()
    }

    pub fn conf_keys(&self) -> &ConfKeys {
        &self.conf_keys
    }

    /// That of the settings, unless it has been changed since the start.
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// Every stream and table, in the order of their names.
    pub fn relations(&self) -> impl Iterator<Item = &Declared> {
        self.relations.values()
    }

    pub fn find(&self, name: &str) -> Option<&Declared> {
        self.relations.get(name)
    }

    pub fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.find(name).map(|declared| &declared.declaration)
    }

    pub fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.declaration(name).map(|declaration| declaration.relation.clone())
    }

    pub fn names(&self) -> Vec<String> {
        self.relations.keys().map(Text::to_string).collect()
    }

    /// Those of one kind, in the order of their names.
    pub fn declarations(&self, object: Object) -> Vec<Declaration> {
        let is_listed = |it: &Relation| it.object() == object || (object == Object::Link && it.link.is_some());
        let all = self.relations().map(|declared| &declared.declaration);
        all.filter(|it| is_listed(&it.relation)).cloned().collect()
    }

    /// With `object`, a relation of the other kind counts as missing.
    pub fn declared(&self, name: &str, object: Option<Object>) -> Result<Declared> {
        let Some(found) = self.find(name) else {
            let what = object.map_or("The stream or table", Object::title);
            return Err(EngineError::not_found(what, name, &self.names()));
        };
        let relation = &found.declaration.relation;
        if object.is_some_and(|object| !relation.answers_to(object)) {
            return Err(wrong_object(relation));
        }
        Ok(found.clone())
    }

    /// The relation of that name or, for a link, its target.
    pub fn followed(&self, name: &str) -> Result<Declared> {
        let declared = self.declared(name, None)?;
        match &declared.declaration.relation.link {
            Some(target) => self.declared(target, None),
            None => Ok(declared),
        }
    }

    pub fn keyed_table(&self, name: &str) -> Result<Arc<KeyedTable>> {
        self.declared(name, None)?.keyed_table().cloned()
    }

    /// In the order of their ids.
    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.values()
    }

    /// The rules whose files have gone, and whose state is kept in case they return.
    pub fn absent_rules(&self) -> &AbsentRules {
        &self.absent_rules
    }

    pub fn rule_count(&self) -> usize {
        self.rules.size()
    }

    pub fn find_rule(&self, id: &str) -> Option<&Arc<Rule>> {
        self.rules.get(id)
    }

    pub fn rule(&self, id: &str) -> Result<Arc<Rule>> {
        self.find_rule(id).cloned().ok_or_else(|| self.unknown_rule(id))
    }

    pub(crate) fn unknown_rule(&self, id: &str) -> EngineError {
        let known: Vec<_> = self.rules.keys().map(Text::to_string).collect();
        EngineError::not_found("Rule", id, &known)
    }

    /// The rules that have all of `tags`.
    pub fn rules_tagged(&self, tags: &[String]) -> Vec<Text> {
        let has_all = |rule: &Rule| !tags.is_empty() && tags.iter().all(|tag| rule.definition.tags.contains(tag));
        self.rules.iter().filter(|(_, rule)| has_all(rule)).map(|(id, _)| id.clone()).collect()
    }

    /// Reads a rule of a ruleset or a bundle.
    pub fn import_rule(&self, text: &str, id: &str, written: Option<Arc<Written>>) -> Result<RuleDefinition> {
        let old = self.find_rule(id).map(|rule| rule.definition.version()).unwrap_or_default();
        Version { text, written: written.as_deref() }.check_imported(old).map_err(EngineError::invalid)?;
        Ok(RuleDefinition::parse(text, Some(id))?.written_as(written))
    }

    /// As `read_declaration`, for an item of a ruleset or a bundle.
    pub fn import_declaration(
        &self,
        text: &str,
        name: &str,
        written: Option<Arc<Written>>,
        limits: &Limits,
    ) -> Result<Declaration> {
        let old = self.declaration(name).map(Declaration::version).unwrap_or_default();
        Version { text, written: written.as_deref() }.check_imported(old).map_err(EngineError::statement)?;
        self.read_declaration(text, name, written, limits)
    }

    /// Reads a statement for `name` that may have come from a masked export. Its variables are filled
    /// in first, since it may not parse without their values.
    pub(crate) fn read_declaration(
        &self,
        text: &str,
        name: &str,
        written: Option<Arc<Written>>,
        limits: &Limits,
    ) -> Result<Declaration> {
        let old = self.declaration(name).filter(|it| it.written.is_some());
        let new = Version { text, written: written.as_deref() };
        let completed = old.map(|old| STATEMENT.complete(new, old.version())).transpose();
        let parse = |text| Declaration::parse(text, name, Origin::Api, limits);
        match &completed.map_err(EngineError::statement)?.flatten() {
            Some(completed) => Ok(parse(&completed.text)?.written_as(completed.written.clone())),
            None => Ok(parse(text)?.written_as(written)),
        }
    }

    /// The definition of the table `name`, if it has rows that would go with it.
    pub fn table_with_rows(&self, name: &str) -> Option<Arc<Relation>> {
        let Declared { declaration, table } = self.find(name)?;
        let (_, table) = table.as_ref()?;
        // The rows of a shared table are its bucket's.
        (!table.is_empty() && declaration.relation.bucket.is_none()).then(|| declaration.relation.clone())
    }

    /// Refuses a definition under which rows or values of the mutable stream of that name would be lost.
    pub(crate) fn check_rows_survive(&self, new: &Relation, dropping: Dropping) -> Result<()> {
        let name = &new.name;
        let Some(old) = self.declaration(name).and_then(|old| old.relation.mutable.as_ref()) else { return Ok(()) };
        if new.mutable.as_ref().is_some_and(|new| new.identity() == old.identity()) {
            return Ok(());
        }
        let Some(ColumnEdit { dropped, .. }) = new.mutable.as_ref().and_then(|new| old.edit_to(new)) else {
            let what = if old.is_shared { "columns" } else { "columns' types" };
            return Err(EngineError::statement(format!(
                "`{name}` is a mutable stream, which cannot change its {what}, key, indexes or storage, or gain or lose a \
                 TTL; drop it first, or fill another and switch a link to that"
            )));
        };
        if dropped.is_empty() || matches!(dropping, Dropping::Allowed) {
            return Ok(());
        }
        let lost = Vec::from_iter(dropped.iter().map(|column| format!("`{column}`"))).join(", ");
        let drops = Vec::from_iter(dropped.iter().map(|column| format!("DROP COLUMN `{column}`"))).join(", ");
        Err(EngineError::statement(format!(
            "this would delete the values of {lost} in `{name}`; if that is meant, run this with `brooklet sql`: \
             ALTER STREAM `{name}` {drops}"
        )))
    }

    /// Refuses an imported definition under which the table of that name would lose its rows.
    pub(crate) fn check_import_keeps_rows(&self, new: &Relation) -> Result<()> {
        self.check_rows_survive(new, Dropping::Refused)?;
        let Some(old) = self.table_with_rows(&new.name).filter(|old| old.mutable.is_none()) else { return Ok(()) };
        let key_of = |relation: &Relation| relation.options.key.iter().cloned().collect_set();
        let is_plain = new.kind == old.kind && new.mutable.is_none() && new.bucket.is_none() && new.link.is_none();
        let has_same_source =
            new.options.source_type == old.options.source_type && new.options.datasource == old.options.datasource;
        if is_plain && has_same_source && key_of(new) == key_of(&old) {
            return Ok(());
        }
        Err(EngineError::statement(format!(
            "`{0}` has rows, which it would lose with another TYPE, DATASOURCE or KEY; export them, and DROP TABLE {0} first",
            new.name
        )))
    }
}

impl brooklet_plan::Catalog for Catalog {
    fn schemas(&self) -> Schemas {
        self.schemas()
    }

    fn scripts(&self) -> Scripts {
        self.scripts()
    }

    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.relation(name)
    }

    fn names(&self) -> Vec<String> {
        self.names()
    }

    fn lookup(&self, _table: &str, _columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        Ok(Arc::new(NeverProbed))
    }
}
