//! Rewrites the stored definitions of format 1 that asked for something which they did not get.
//!
//! Such definitions were accepted with a warning, and are now refused. Invariant: a rewritten definition says what
//! the old one really did, so it gives the same results. One that needs no rewrite keeps its text to the byte.

mod properties;
mod query;
mod relation;
mod rule;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_core::data::Text;
use brooklet_plan::{Catalog, NeverProbed, PlanError, PlanOptions, Relation};
use brooklet_store::{Section, Store};
use brooklet_table::Lookup;
use serde_json::{Map, Value as Json};

use self::properties::SetUsage;
pub use self::query::rewrite_select;
use crate::catalog::{Declaration, Origin};
use crate::conf_keys::SetChanges;
use crate::error::Result;
use crate::planner::Planner;
use crate::records::{self, Write};

/// The text of one definition while it is rewritten, and what has been changed in it.
pub struct Rewrite {
    pub text: String,
    pub changes: Vec<String>,
}

/// What every rewrite may consult. As a catalog, it has the stored streams and tables.
struct Context<'a> {
    planner: &'a Planner,
    relations: BTreeMap<Text, Arc<Relation>>,
    options: PlanOptions,
}

/// Returns the records to replace and the rewritten property sets, and logs each change. It changes nothing.
/// The catalog of `planner` must have its property sets and schemas, and needs no stream, table or rule.
pub fn rewrite(planner: &Planner, store: &Store) -> Result<(Vec<Write>, SetChanges)> {
    let options =
        PlanOptions { limits: records::limits_for_stored(&planner.settings().limits), ..planner.plan_options() };
    let mut context = Context { planner, relations: BTreeMap::new(), options };
    let mut usage = SetUsage::default();
    let mut writes = Vec::new();

    let mut relations = Record::load_all(store, Section::Relations, "sql")?;
    for Record { name, rewrite, .. } in &mut relations {
        relation::remove_unique(rewrite);
        if let Some(relation) = context.parse_relation(name, &rewrite.text) {
            context.relations.insert(relation.name.clone(), relation);
        }
    }
    for mut record in relations {
        relation::rewrite(&record.name, &mut record.rewrite, &context, &mut usage);
        writes.extend(record.finish());
    }
    for mut record in Record::load_all(store, Section::Rules, "json")? {
        rule::rewrite(&record.name, &mut record.rewrite, &context, &mut usage);
        writes.extend(record.finish());
    }
    Ok((writes, usage.rewrite_sets(planner)))
}

fn log_changes(name: &str, changes: &[String]) {
    for change in changes {
        let change = change.replace(char::is_control, " ");
        tracing::warn!("`{name}` was rewritten to say what it has been doing: {change}");
    }
}

/// A stored definition: an object, of which one member is its text.
struct Record {
    section: Section,
    name: String,
    members: Map<String, Json>,
    text_member: &'static str,
    rewrite: Rewrite,
}

impl Record {
    fn load_all(store: &Store, section: Section, text_member: &'static str) -> Result<Vec<Self>> {
        let load = |(name, bytes): (String, Vec<u8>)| {
            let members: Map<String, Json> = records::decode(&name, &bytes)?;
            let rewrite = Rewrite::of(members.get(text_member).and_then(Json::as_str).unwrap_or_default());
            Ok(Self { section, name, members, text_member, rewrite })
        };
        store.list(section)?.into_iter().map(load).collect()
    }

    /// `None` where nothing has changed.
    fn finish(mut self) -> Option<Write> {
        if self.rewrite.changes.is_empty() {
            return None;
        }
        log_changes(&self.name, &self.rewrite.changes);
        self.members.insert(self.text_member.to_owned(), self.rewrite.text.into());
        Some((self.section, self.name, Some(records::encode(&self.members))))
    }
}

impl Rewrite {
    fn of(text: &str) -> Self {
        Self { text: text.to_owned(), changes: Vec::new() }
    }
}

impl Context<'_> {
    fn rewrite_select(&self, text: &str) -> Rewrite {
        rewrite_select(text, self, &self.options)
    }

    fn parse_relation(&self, name: &str, text: &str) -> Option<Arc<Relation>> {
        Declaration::parse(text, name, Origin::Api, &self.options.limits).ok().map(|declaration| declaration.relation)
    }
}

impl Catalog for Context<'_> {
    fn schemas(&self) -> Schemas {
        self.planner.schemas()
    }

    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.relations.get(name).cloned()
    }

    fn names(&self) -> Vec<String> {
        self.relations.keys().map(Text::to_string).collect()
    }

    fn lookup(&self, _table: &str, _columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        Ok(Arc::new(NeverProbed))
    }
}
