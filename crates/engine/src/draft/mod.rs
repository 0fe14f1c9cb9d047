//! Changes to the catalog, checked against each other before any takes effect.
//!
//! One REST call, a whole ruleset and an edit of several rule files are each one draft, and so one
//! write to the disk. A step that fails leaves the draft as it was.

mod alter;
mod links;
mod schemas;
mod scripts;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_connector::{MEMORY, QUEUE, Role};
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;
use brooklet_core::diagnostic::Step;
use brooklet_core::settings::Review;
use brooklet_expr::{Scripts, SharedFunction};
use brooklet_plan::{Catalog as _, NeverProbed, Plan, PlanError, Relation, RelationKind};
use brooklet_sql::Object;
use brooklet_table::Lookup;
use parking_lot::Mutex;

use super::catalog::{Catalog, Declaration, Dropping, Origin, wrong_object};
use super::conf_keys::SetChanges;
use super::dependencies::{Dependencies, Edges, Graph};
use super::error::{EngineError, Result};
use super::planner::Planner;
use super::queues::queue_reading;
use super::refusal::{RelationRefusal, RuleRefusal, StaleVersion};
use super::rule::{RuleDefinition, prepare, prepare_new};

/// What to do where the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Refuse,
    Replace,
}

/// The difference between a catalog and the next one.
#[derive(Default)]
pub struct Changes {
    /// `None` drops.
    pub relations: BTreeMap<Text, Option<Declaration>>,
    pub rules: BTreeMap<Text, Option<NewRule>>,
    pub sets: Option<SetChanges>,
    /// All of them, if any has changed.
    pub schemas: Option<Schemas>,
    /// All of them, if any may have changed.
    pub scripts: Option<Scripts>,
}

/// A rule that a draft has checked.
pub struct NewRule {
    pub definition: RuleDefinition,
    pub origin: Origin,
    pub dependencies: Dependencies,
    pub warnings: Vec<String>,
}

/// Changes that have been checked and are not yet in force. As a planner's catalog, it has them.
pub struct Draft {
    /// The catalog that the changes are to be made to.
    base: Arc<Catalog>,
    /// Sees the drafted property sets.
    planner: Arc<Planner>,
    /// With the drafted rules, so that cycles are found across both.
    graph: Graph,
    changes: Changes,
    /// The ids of the scripts that planning has asked for.
    called_scripts: Mutex<BTreeSet<Text>>,
}

impl Draft {
    pub(crate) fn new(planner: Arc<Planner>) -> Self {
        let base = planner.catalog();
        Self {
            graph: base.graph().clone(),
            base,
            planner,
            changes: Changes::default(),
            called_scripts: Mutex::default(),
        }
    }

    pub fn finish(self) -> Changes {
        self.changes
    }

    /// Checks definitions with the drafted property sets.
    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// To be called before the definitions that use the sets are put.
    pub fn change_sets(&mut self, sets: SetChanges) {
        let drafted = self.changes.sets.get_or_insert_default();
        drafted.extend(sets);
        let catalog = Catalog::clone(&self.base).with_conf_keys(self.base.conf_keys().with(drafted));
        self.planner = Arc::new(self.planner.against(catalog));
    }

    fn set_schemas(&mut self, schemas: Schemas) {
        self.changes.schemas = Some(schemas);
    }

    pub fn declaration(&self, name: &str) -> Option<Declaration> {
        let drafted = self.changes.relations.get(name).cloned();
        drafted.unwrap_or_else(|| self.base.find(name).map(|declared| declared.declaration.clone()))
    }

    /// Whether it is, or was before this draft, a lookup table.
    fn may_be_linked(&self, name: &str) -> bool {
        self.relation(name).into_iter().chain(self.base.relation(name)).any(|it| it.kind == RelationKind::LookupTable)
    }

    /// The rules that name `relation`.
    pub fn users(&self, relation: &str) -> Vec<Text> {
        self.graph.users(relation)
    }

    /// The rules that the draft puts, or whose streams or tables it redefines.
    pub(crate) fn affected_rules(&self) -> BTreeSet<Text> {
        let put = self.changes.rules.iter().filter(|(_, rule)| rule.is_some()).map(|(id, _)| id.clone());
        put.chain(self.changes.relations.keys().flat_map(|name| self.users(name))).collect_set()
    }

    /// The plan that a rule would have after the draft. It cannot run.
    pub(crate) fn plan_of(&self, id: &str) -> Option<Plan> {
        let definition = match self.changes.rules.get(id) {
            Some(drafted) => &drafted.as_ref()?.definition,
            None => &self.base.find_rule(id)?.definition,
        };
        prepare(&self.planner, definition, self).ok().map(|prepared| prepared.plan)
    }

    /// Refuses a new definition of `relation` that would break a rule which the draft leaves alone.
    pub fn check_users(&self, relation: &str) -> Result<()> {
        for id in self.users(relation).iter().filter(|id| !self.changes.rules.contains_key(*id)) {
            let rule = self.base.rule(id)?;
            if let Err(error) = prepare_new(&self.planner, &rule.definition, self)
                && let Ok(before) = prepare(&self.planner, &rule.definition, &*self.base)
                && !before.diagnostics.contains(&error.clone().into())
            {
                return Err(RelationRefusal::BreaksRule { rule: id.clone(), cause: Box::new(error.into()) }.into());
            }
        }
        Ok(())
    }

    pub fn put_relation(&mut self, declaration: Declaration, on_conflict: OnConflict) -> Result<()> {
        self.put_declaration(declaration, on_conflict, Dropping::Refused)
    }

    fn put_declaration(&mut self, declaration: Declaration, on_conflict: OnConflict, dropping: Dropping) -> Result<()> {
        let replaced = self.declaration(&declaration.relation.name);
        // A file is all there is to its definitions, so it cannot lean on an earlier one.
        let stored = self.base.find(&declaration.relation.name).map(|it| it.declaration.clone());
        let is_stored = stored.as_ref().is_some_and(|stored| stored.sql == declaration.sql);
        let lender = stored.filter(|_| declaration.origin == Origin::Api);
        let declaration = declaration.with_secrets_of(lender.as_ref(), &self.planner.settings().limits)?;
        declaration.add_secrets_to(self.planner.secrets());
        let new = &*declaration.relation;
        if let Some(warning) = declaration.version().unfilled_variable() {
            tracing::warn!("in `{}`, {warning}", new.name);
        }
        if let Some(Declaration { relation: old, origin, .. }) = replaced {
            origin.admit(&declaration.origin, &new.name).map_err(RelationRefusal::OwnedByFile)?;
            if declaration.origin == Origin::Api {
                check_replacement(&old, new, on_conflict)?;
            }
        }
        self.base.check_rows_survive(new, dropping)?;
        self.check_links(new)?;
        let source_type = new.options.source_type.as_str();
        let check_review = |review: Review| if is_stored { Ok(()) } else { review.check() };
        match (new.kind, declaration.keyed_topic()?) {
            // A view is checked once all that it may read has been put.
            _ if new.link.is_some() || new.view.is_some() => Ok(()),
            _ if new.bucket.is_some() => self.planner.bucket(new).and_then(|(_, review)| check_review(review)),
            (RelationKind::LookupTable, None) => {
                self.planner.check_remote(new, self).and_then(|checked| check_review(checked.review))
            }
            _ if source_type == QUEUE => queue_reading(&self.planner, new).map(drop),
            _ if source_type == MEMORY => Ok(()),
            _ => self
                .planner
                .connectors()
                .find(Role::Source, source_type)
                .map(drop)
                .map_err(|it| it.under(Step::members("TYPE"))),
        }
        .map_err(EngineError::InvalidStatement)?;
        self.changes.relations.insert(new.name.clone(), Some(declaration));
        Ok(())
    }

    /// Replaces by name, unless that would delete rows.
    pub fn import_relation(&mut self, declaration: Declaration) -> Result<()> {
        self.base.check_import_keeps_rows(&declaration.relation)?;
        self.put_relation(declaration, OnConflict::Replace)
    }

    pub fn drop_relation(&mut self, name: &str, object: Object, changer: &Origin) -> Result<()> {
        let old = self.declaration(name).ok_or_else(|| EngineError::not_found(object.title(), name, &self.names()))?;
        if !old.relation.answers_to(object) {
            return Err(wrong_object(&old.relation));
        }
        old.origin.admit(changer, name).map_err(RelationRefusal::OwnedByFile)?;
        self.changes.relations.insert(name.into(), None);
        Ok(())
    }

    /// The owner and the version of the rule that has this id now.
    fn incumbent(&self, id: &str) -> Option<(Origin, String)> {
        match self.changes.rules.get(id) {
            Some(drafted) => drafted.as_ref().map(|rule| (rule.origin.clone(), rule.definition.version.clone())),
            None => self.base.find_rule(id).map(|rule| (rule.origin.clone(), rule.definition.version.clone())),
        }
    }

    pub fn put_rule(
        &mut self,
        definition: RuleDefinition,
        origin: Origin,
        on_conflict: OnConflict,
    ) -> Result<&NewRule> {
        let id = Text::from(&definition.id);
        if let Some((owner, version)) = self.incumbent(&id) {
            owner.admit(&origin, &id).map_err(RuleRefusal::OwnedByFile)?;
            if on_conflict == OnConflict::Refuse {
                return Err(RuleRefusal::Exists(id).into());
            }
            if origin == Origin::Api {
                check_version(&id, &version, &definition.version).map_err(RuleRefusal::StaleVersion)?;
            }
        }
        let lender = self.base.find_rule(&id).cloned().filter(|_| origin == Origin::Api);
        let definition = definition.with_secrets_of(lender.as_ref().map(|rule| &rule.definition))?;
        definition.add_secrets_to(self.planner.secrets());
        let prepared = prepare_new(&self.planner, &definition, self)?;
        let dependencies = prepared.dependencies();
        let graph = self.graph.clone().with(&id, dependencies.clone());
        check_dependencies(&graph, &id)?;
        self.graph = graph;
        Ok(self.changes.rules.entry(id).or_default().insert(NewRule {
            definition,
            origin,
            dependencies,
            warnings: prepared.warnings,
        }))
    }

    pub fn drop_rule(&mut self, id: &str, changer: &Origin) -> Result<()> {
        match self.incumbent(id) {
            Some((owner, _)) => owner.admit(changer, id).map_err(RuleRefusal::OwnedByFile)?,
            // What is kept for a rule whose file has gone can be deleted by anyone.
            None if self.base.absent_rules().contains_key(id) => {}
            None => return Err(self.base.unknown_rule(id)),
        }
        self.graph = std::mem::take(&mut self.graph).without(id);
        self.changes.rules.insert(id.into(), None);
        Ok(())
    }
}

pub fn check_dependencies(graph: &Graph, rule: &str) -> Result<()> {
    if let Some(cycle) = graph.cycle(rule, Edges::Certain) {
        return Err(RuleRefusal::Cycle(cycle.into_iter().map(Text::from).collect()).into());
    }
    let is_wired = graph.get(rule).is_some_and(|it| !it.writes.is_empty() || it.partitioning.gathers.is_some());
    if is_wired { super::partitioning::refuse_partial_input(graph) } else { Ok(()) }
}

fn check_replacement(old: &Relation, new: &Relation, on_conflict: OnConflict) -> Result<(), RelationRefusal> {
    let name = old.name.clone();
    let object = old.object().title();
    if old.object() != new.object() || old.link.is_some() != new.link.is_some() {
        return Err(RelationRefusal::ExistsAsOtherKind { object, name });
    }
    if on_conflict == OnConflict::Refuse {
        return Err(RelationRefusal::Exists { object, name });
    }
    check_version(&name, &old.options.version, &new.options.version).map_err(RelationRefusal::StaleVersion)
}

fn check_version(name: &str, old: &str, new: &str) -> Result<(), StaleVersion> {
    if new > old || (new.is_empty() && old.is_empty()) {
        return Ok(());
    }
    Err(StaleVersion { name: name.into(), old: old.to_owned(), new: new.to_owned() })
}

impl brooklet_plan::Catalog for Draft {
    fn schemas(&self) -> Schemas {
        self.changes.schemas.clone().unwrap_or_else(|| self.base.schemas())
    }

    fn scripts(&self) -> Scripts {
        self.changes.scripts.clone().unwrap_or_else(|| self.base.scripts())
    }

    fn function(&self, name: &str) -> Option<SharedFunction> {
        let scripts = self.scripts();
        let (script, _) = scripts.called_as(name)?;
        self.called_scripts.lock().insert(script.id.clone());
        scripts.function(name)
    }

    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.declaration(name).map(|declaration| declaration.relation)
    }

    fn names(&self) -> Vec<String> {
        let mut names = self.base.names();
        names.extend(self.changes.relations.keys().map(Text::to_string));
        names.retain(|name| self.declaration(name).is_some());
        names
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        let target =
            self.relation(table).and_then(|it| it.link.as_ref().map_or(Some(it.clone()), |to| self.relation(to)));
        target.map_or(Ok(()), |relation| self.planner.check_join(&relation, columns))?;
        Ok(Arc::new(NeverProbed))
    }
}
