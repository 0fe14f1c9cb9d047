//! The streams and tables that exist, and who owns each definition.

use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_core::data::{Text, Value};
use brooklet_core::secrets::{KnownSecrets, Secrets};
use brooklet_core::settings::Limits;
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Catalog, Relation, RelationKind};
use brooklet_sql::{self as sql, Create, Object, Statement};
use brooklet_table::{KeyedTable, Lookup, Matches};
use serde::{Deserialize, Serialize};

use super::error::{EngineError, Result};
use super::variables::{Form, Syntax, Version, Written};
use super::{Core, Engine};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Api,
    /// By its name in the rules folder.
    File(Text),
}

#[derive(Clone)]
pub struct Declaration {
    pub relation: Arc<Relation>,
    /// The CREATE statement.
    pub sql: Arc<str>,
    /// The statement before its variables were filled in, if it has any.
    pub written: Option<Arc<Written>>,
    pub origin: Origin,
}

const STATEMENT: Form = Form { syntax: Syntax::Sql, hide: sql::hide_in_definition, restore: sql::restore_definition };

#[derive(Clone)]
pub struct Declared {
    pub declaration: Declaration,
    /// The rows of a keyed table.
    pub table: Option<(TopicFilter, Arc<KeyedTable>)>,
}

impl Origin {
    /// Refuses a change by anyone but the file that owns the definition. A file may take over one
    /// that was made through REST.
    pub fn admit(&self, changer: &Self, name: &str) -> Result<(), String> {
        match self {
            Self::File(file) if self != changer => {
                Err(format!("`{name}` is declared in the rule file {file}; change it there"))
            }
            _ => Ok(()),
        }
    }
}

impl Declaration {
    /// `create` was parsed from `span` of `text`.
    pub fn new(create: &Create, text: &str, span: sql::Span, origin: Origin) -> Result<Self> {
        let relation = Relation::define(create).map_err(|error| EngineError::InvalidStatement(error.located(text)))?;
        Ok(Self { relation: Arc::new(relation), sql: text[span].into(), written: None, origin })
    }

    /// From text that must be one CREATE statement, for `name`.
    pub fn parse(text: &str, name: &str, origin: Origin, limits: &Limits) -> Result<Self> {
        match sql::parse(text, limits).map_err(EngineError::InvalidStatement)?.as_slice() {
            [sql::Parsed { statement: Statement::Create(create), span }] if create.name.text == name => {
                Self::new(create, text, span.clone(), origin)
            }
            _ => Err(EngineError::Statement(format!("expected one CREATE statement for `{name}`"))),
        }
    }

    pub fn written_as(self, written: Option<Arc<Written>>) -> Self {
        Self { written, ..self }
    }

    pub(super) fn version(&self) -> Version<'_> {
        Version { text: &self.sql, written: self.written.as_deref() }
    }

    pub(super) fn has_text_of(&self, other: &Self) -> bool {
        self.sql == other.sql && self.written == other.written
    }

    /// The statement as it was written, without its secrets.
    pub fn shown(&self) -> String {
        sql::hide_in_definition(self.version().as_written())
    }

    /// The relation with the options that [`Declaration::shown`] has. It is only for describing.
    pub fn shown_relation(&self) -> Arc<Relation> {
        let shown = self.shown();
        if shown == *self.sql { self.relation.clone() } else { Arc::new(self.relation.with_options_of(&shown)) }
    }

    pub(super) fn add_secrets_to(&self, known: &KnownSecrets) {
        self.written.iter().for_each(|written| written.add_to(known));
        sql::learn_secrets(&self.sql, known);
    }

    pub fn text(&self, secrets: Secrets) -> String {
        if secrets == Secrets::Shown { self.sql.to_string() } else { self.shown() }
    }

    /// With each mask and variable replaced by what it stands for in the declaration that this one replaces.
    pub(super) fn with_secrets_of(self, old: Option<&Self>, limits: &Limits) -> Result<Self> {
        let completed = STATEMENT.complete(self.version(), old.map(Self::version).unwrap_or_default());
        let Some(completed) = completed.map_err(EngineError::Statement)? else { return Ok(self) };
        Ok(Self::parse(&completed.text, &self.relation.name, self.origin, limits)?.written_as(completed.written))
    }

    /// The topic of a table whose rows are kept here.
    pub fn keyed_topic(&self) -> Result<Option<TopicFilter>> {
        let Relation { kind, options, .. } = &*self.relation;
        let is_keyed = *kind == RelationKind::LookupTable && options.source_type == "memory";
        is_keyed.then(|| TopicFilter::parse(&options.datasource)).transpose().map_err(EngineError::statement)
    }
}

impl Catalog for Core {
    fn schemas(&self) -> Schemas {
        self.schemas.lock().clone()
    }

    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.relations.get(name).map(|declared| declared.declaration.relation.clone())
    }

    fn names(&self) -> Vec<String> {
        self.relations.iter().map(|entry| entry.key().to_string()).collect()
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, String> {
        self.lookup_by_name(table, columns).map_err(|error| error.to_string())
    }

    fn snapshot(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, String> {
        self.snapshot_by_name(table, columns).map_err(|error| error.to_string())
    }
}

impl Core {
    /// As [`Core::read_declaration`], for an item of a ruleset or a bundle.
    pub(super) fn import_declaration(
        &self,
        text: &str,
        name: &str,
        written: Option<Arc<Written>>,
    ) -> Result<Declaration> {
        let old = self.relations.get(name).map(|it| it.declaration.clone());
        let old = old.as_ref().map(Declaration::version).unwrap_or_default();
        Version { text, written: written.as_deref() }.check_imported(old).map_err(EngineError::Statement)?;
        self.read_declaration(text, name, written)
    }

    /// Reads a statement for `name` that may have come from a masked export. Its variables are filled
    /// in first, since it may not parse without their values.
    pub(super) fn read_declaration(
        &self,
        text: &str,
        name: &str,
        written: Option<Arc<Written>>,
    ) -> Result<Declaration> {
        let old = self.relations.get(name).map(|it| it.declaration.clone()).filter(|it| it.written.is_some());
        let new = Version { text, written: written.as_deref() };
        let completed = old.map(|old| STATEMENT.complete(new, old.version())).transpose();
        let parse = |text| Declaration::parse(text, name, Origin::Api, &self.settings.limits);
        match &completed.map_err(EngineError::Statement)?.flatten() {
            Some(completed) => Ok(parse(&completed.text)?.written_as(completed.written.clone())),
            None => Ok(parse(text)?.written_as(written)),
        }
    }

    /// With `object`, a relation of the other kind counts as missing.
    pub(super) fn declared(&self, name: &str, object: Option<Object>) -> Result<Declared> {
        let found = self.relations.get(name).map(|declared| declared.clone());
        match (found, object) {
            (Some(found), Some(object)) if !found.declaration.relation.answers_to(object) => {
                Err(wrong_object(&found.declaration.relation))
            }
            (Some(found), _) => Ok(found),
            (None, _) => {
                Err(EngineError::not_found(object.map_or("The stream or table", Object::title), name, &self.names()))
            }
        }
    }

    pub(super) fn keyed_table(&self, name: &str) -> Result<Arc<KeyedTable>> {
        self.declared(name, None)?.keyed_table().cloned()
    }
}

impl Declared {
    pub fn keyed_table(&self) -> Result<&Arc<KeyedTable>> {
        self.table.as_ref().map(|(_, table)| table).ok_or_else(|| {
            let name = &self.declaration.relation.name;
            EngineError::Statement(format!("`{name}` holds no rows of its own; only a memory table with a KEY does"))
        })
    }
}

pub fn wrong_object(relation: &Relation) -> EngineError {
    let object = relation.object().title().to_lowercase();
    let plural = if relation.dictionary.is_some() { "dictionaries".to_owned() } else { format!("{object}s") };
    EngineError::NotFound(format!("`{}` is a {object}; use the statement or route for {plural}", relation.name))
}

/// The catalog for planning a rule that will not run: it builds no index.
pub struct DryRunCatalog<'a>(pub &'a Core);

impl Catalog for DryRunCatalog<'_> {
    fn schemas(&self) -> Schemas {
        self.0.schemas()
    }

    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.0.relation(name)
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }

    fn lookup(&self, _table: &str, _columns: &[Text]) -> Result<Arc<dyn Lookup>, String> {
        Ok(Arc::new(NeverProbed))
    }
}

pub struct NeverProbed;

impl Lookup for NeverProbed {
    fn probe(&self, _keys: &[Value], _answer: &mut dyn FnMut(Matches<'_>)) {}
}

impl Engine {
    pub fn declaration(&self, name: &str, object: Object) -> Result<Declaration> {
        self.core.declared(name, Some(object)).map(|declared| declared.declaration)
    }

    /// In the order of their names.
    pub fn declarations(&self, object: Object) -> Vec<Declaration> {
        let is_listed = |it: &Relation| it.object() == object || (object == Object::Link && it.link.is_some());
        let all = self.core.relations.iter().map(|declared| declared.declaration.clone());
        let mut found: Vec<_> = all.filter(|it| is_listed(&it.relation)).collect();
        found.sort_by(|left, right| left.relation.name.cmp(&right.relation.name));
        found
    }
}
