//! The definition of one stream or table, and who owns it.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::secrets::{KnownSecrets, Secrets};
use brooklet_core::settings::Limits;
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Relation, RelationKind};
use brooklet_sql::{self as sql, Create, Statement};
use brooklet_table::KeyedTable;
use serde::{Deserialize, Serialize};

use crate::error::{EngineError, Result};
use crate::refusal::OwnedByFile;
use crate::variables::{Form, Syntax, Version, Written};

/// Who made a definition, and so may change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Api,
    /// By its name in the rules folder.
    File(Text),
}

/// A stream or table as it was defined.
#[derive(Clone)]
pub struct Declaration {
    pub relation: Arc<Relation>,
    /// The CREATE statement.
    pub sql: Arc<str>,
    /// The statement before its variables were filled in, if it has any.
    pub written: Option<Arc<Written>>,
    pub origin: Origin,
}

pub(super) const STATEMENT: Form =
    Form { syntax: Syntax::Sql, hide: sql::hide_in_definition, restore: sql::restore_definition };

/// A declaration that is in the catalog.
#[derive(Clone)]
pub struct Declared {
    pub declaration: Declaration,
    /// The rows of a keyed table.
    pub table: Option<(TopicFilter, Arc<KeyedTable>)>,
}

impl Origin {
    /// Refuses a change by anyone but the file that owns the definition. A file may take over one
    /// that was made through REST.
    pub fn admit(&self, changer: &Self, name: &str) -> Result<(), OwnedByFile> {
        match self {
            Self::File(file) if self != changer => Err(OwnedByFile { name: name.into(), file: file.clone() }),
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
            _ => Err(EngineError::statement(format!("expected one CREATE statement for `{name}`"))),
        }
    }

    pub fn written_as(self, written: Option<Arc<Written>>) -> Self {
        Self { written, ..self }
    }

    pub(crate) fn version(&self) -> Version<'_> {
        Version { text: &self.sql, written: self.written.as_deref() }
    }

    pub fn has_text_of(&self, other: &Self) -> bool {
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

    pub(crate) fn add_secrets_to(&self, known: &KnownSecrets) {
        self.written.iter().for_each(|written| written.add_to(known));
        sql::learn_secrets(&self.sql, known);
    }

    pub fn text(&self, secrets: Secrets) -> String {
        if secrets == Secrets::Shown { self.sql.to_string() } else { self.shown() }
    }

    /// With each mask and variable replaced by what it stands for in the declaration that this one replaces.
    pub(crate) fn with_secrets_of(self, old: Option<&Self>, limits: &Limits) -> Result<Self> {
        let completed = STATEMENT.complete(self.version(), old.map(Self::version).unwrap_or_default());
        let Some(completed) = completed.map_err(EngineError::statement)? else { return Ok(self) };
        Ok(Self::parse(&completed.text, &self.relation.name, self.origin, limits)?.written_as(completed.written))
    }

    /// The topic of a table whose rows are kept here.
    pub fn keyed_topic(&self) -> Result<Option<TopicFilter>> {
        let Relation { kind, options, .. } = &*self.relation;
        let is_keyed = *kind == RelationKind::LookupTable && options.source_type == "memory";
        is_keyed.then(|| TopicFilter::parse(&options.datasource)).transpose().map_err(EngineError::statement)
    }
}

impl Declared {
    /// Whether it is the mutable stream `old` with other columns, and so has its rows in another place.
    pub(crate) fn succeeds(&self, old: &Self) -> bool {
        let layouts = self.declaration.relation.mutable.as_ref().zip(old.declaration.relation.mutable.as_ref());
        layouts.is_some_and(|(new, old)| new.identity() != old.identity())
    }

    pub fn keyed_table(&self) -> Result<&Arc<KeyedTable>> {
        self.table.as_ref().map(|(_, table)| table).ok_or_else(|| {
            let name = &self.declaration.relation.name;
            EngineError::statement(format!("`{name}` holds no rows of its own; only a memory table with a KEY does"))
        })
    }
}

pub fn wrong_object(relation: &Relation) -> EngineError {
    let object = relation.object().title().to_lowercase();
    let plural = if relation.dictionary.is_some() { "dictionaries".to_owned() } else { format!("{object}s") };
    EngineError::NotFound(format!("`{}` is a {object}; use the statement or route for {plural}", relation.name))
}
