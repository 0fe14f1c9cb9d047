//! From a bundle to the catalog.
//!
//! Invariant: a bundle is one draft and one write to the disk. If any item fails, nothing changes.

use std::collections::BTreeSet;
use std::fmt;

use brooklet_core::compact::{CompactCollect, CompactSort};
use brooklet_core::data::Text;
use brooklet_core::secrets::Secrets;
use brooklet_engine::{
    Catalog, Controller, Declaration, Draft, Engine, EngineError, OnConflict, Origin, Planner, Result, RuleDefinition,
    SetChanges, checked_path, prepare,
};
use brooklet_plan::Catalog as _;
use serde_json::Value as Json;

use super::export::export;
use super::{DataBundle, Part};
use crate::ekuiper::schemas::SchemaRequest;
use crate::ekuiper::scripts::ScriptDefinition;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Whatever else was made through REST is deleted, except a table that has rows.
    Whole,
    /// Replaces by name.
    Partial,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// What is wrong with each item that failed.
    #[error("nothing was imported: {}", Listed(.0))]
    Items(DataBundle),
    #[error(transparent)]
    Engine(#[from] EngineError),
}

struct Listed<'a>(&'a DataBundle);

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.items().try_for_each(|(part, name, reason)| write!(f, "\n`{name}` in {}: {reason}", part.name()))
    }
}

/// Says which tables an import of `bundle` leaves in place, though the bundle lacks them.
pub fn spared_tables_warning(engine: &Engine, bundle: &DataBundle, scope: Scope) -> Option<String> {
    let names = Vec::from_iter(spared_tables(&engine.catalog(), bundle));
    (scope == Scope::Whole && !names.is_empty())
        .then(|| format!("not in the bundle, but kept for their rows: `{}`; DROP deletes them", names.join("`, `")))
}

/// `goes_ahead` is asked once every item has passed, and may still call the import off.
pub async fn import_bundle(
    engine: &Engine,
    bundle: DataBundle,
    scope: Scope,
    goes_ahead: impl FnOnce() -> bool + Send + 'static,
) -> Result<(), ImportError> {
    let failures =
        engine.in_transaction(move |controller| Box::pin(import(controller, bundle, scope, goes_ahead))).await?;
    if failures.is_empty() { Ok(()) } else { Err(ImportError::Items(failures)) }
}

/// Returns the failures.
async fn import(
    controller: &mut Controller,
    bundle: DataBundle,
    scope: Scope,
    goes_ahead: impl FnOnce() -> bool,
) -> Result<DataBundle> {
    let planner = controller.planner().clone();
    let catalog = controller.catalog();
    let current = [Secrets::Shown, Secrets::Hidden].map(|secrets| export(&catalog, secrets));
    let failures = DataBundle::default();
    let mut import = Import { planner: &planner, catalog: &catalog, bundle: &bundle, current, scope, failures };
    let staying = import.sound_rules_of_files();
    let mut draft = controller.draft();
    draft.change_sets(import.sets());
    import.draft(&mut draft, &staying);
    if !import.failures.is_empty() {
        return Ok(import.failures);
    }
    if !goes_ahead() {
        return Err(EngineError::invalid("the import was cancelled, and nothing has changed"));
    }
    controller.commit(draft.finish()).await?;
    Ok(DataBundle::default())
}

struct Import<'a> {
    planner: &'a Planner,
    catalog: &'a Catalog,
    bundle: &'a DataBundle,
    /// What is here now, with its secrets and without.
    current: [DataBundle; 2],
    scope: Scope,
    failures: DataBundle,
}

impl Import<'_> {
    fn note(&mut self, part: Part, name: &str, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failures.insert(part, name, self.planner.secrets().redact(&error.to_string()));
        }
    }

    /// A file's definition may come back from an export, and so may a version that is here already.
    fn is_left_alone(&self, part: Part, name: &str, text: &str, owner: Option<Origin>) -> bool {
        self.current.iter().any(|bundle| bundle.get(part, name) == Some(text))
            && (self.scope == Scope::Partial || owner != Some(Origin::Api))
    }

    fn sets(&mut self) -> SetChanges {
        let mut changes =
            if self.scope == Scope::Whole { self.planner.conf_keys().deleting_all() } else { SetChanges::new() };
        for (part, name, text) in self.bundle.items() {
            let Part::Config(kind) = part else { continue };
            let outcome = match (name.split_once('.'), serde_json::from_str(text)) {
                (Some((connector, key)), Ok(Json::Object(mut members))) => {
                    checked_path(kind, connector, key, Some(&members)).and_then(|path| {
                        self.planner.conf_keys().restore_secrets(&path, &mut members)?;
                        changes.insert(path, Some(members));
                        Ok(())
                    })
                }
                (None, _) => Err(EngineError::invalid(format!("name it as in {}.mqtt.KEY", kind.word()))),
                _ => Err(EngineError::invalid("its properties must be an object")),
            };
            self.note(part, name, outcome);
        }
        changes
    }

    /// The rules that a whole import leaves, and must not break.
    fn sound_rules_of_files(&self) -> Vec<RuleDefinition> {
        let rules = self.catalog.rules();
        let staying = rules.filter(|rule| self.scope == Scope::Whole && rule.origin != Origin::Api);
        staying
            .map(|rule| rule.definition.clone())
            .filter(|it| prepare(self.planner, it, self.catalog).is_ok())
            .collect()
    }

    fn draft(&mut self, draft: &mut Draft, staying: &[RuleDefinition]) {
        let Self { catalog, bundle, .. } = *self;
        if self.scope == Scope::Whole {
            clear(catalog, bundle, draft);
        }
        bundle.items().filter_map(|(part, name, _)| Some((part, name, part.lack()?))).for_each(|(part, name, why)| {
            self.failures.insert(part, name, why);
        });
        self.draft_schemas(draft);
        let scripts = self.draft_scripts(draft);
        let relations = self.draft_relations(draft);
        for (part, id, text) in bundle.items().filter(|(part, ..)| *part == Part::Rules) {
            if !self.is_left_alone(part, id, text, catalog.find_rule(id).map(|rule| rule.origin.clone())) {
                let definition = catalog.import_rule(text, id, None);
                let put = definition.and_then(|it| draft.put_rule(it, Origin::Api, OnConflict::Replace).map(drop));
                self.note(part, id, put);
            }
        }
        relations.into_iter().for_each(|(part, name)| self.note(part, &name, draft.check_dependents(&name)));
        scripts.iter().for_each(|id| self.note(Part::Scripts, id, draft.check_callers(id)));
        for rule in staying {
            if let Err(error) = prepare(draft.planner(), rule, draft) {
                let reason = format!("it is in a rule file, and would break ({error}); import with `partial=1`");
                self.failures.insert(Part::Rules, &rule.id, reason);
            }
        }
    }

    fn draft_schemas(&mut self, draft: &mut Draft) {
        let mut items = Vec::new();
        let mut files = Vec::new();
        let old = draft.schemas();
        for (part, item, text) in self.bundle.items().filter(|(part, ..)| *part == Part::Schemas) {
            let request = serde_json::from_str::<SchemaRequest>(text).map_err(EngineError::invalid);
            match request.and_then(|request| request.resolve(self.planner)) {
                // A rule file's schema may come back from an export.
                Ok((name, new)) if old.get(&name).is_some_and(|it| it.owner.is_some() && it.content == new.content) => {
                }
                Ok(file) => {
                    items.push(item);
                    files.push(file);
                }
                Err(error) => self.note(part, item, Err(error)),
            }
        }
        if let Err((index, error)) = draft.put_schemas(&files, OnConflict::Replace) {
            self.note(Part::Schemas, items[index], Err(error));
        }
    }

    /// Returns those that it has put.
    fn draft_scripts(&mut self, draft: &mut Draft) -> Vec<String> {
        let old = draft.scripts();
        let mut put = Vec::new();
        for (part, id, text) in self.bundle.items().filter(|(part, ..)| *part == Part::Scripts) {
            let is_of_file = old.get(id).is_some_and(|script| script.owner.is_some());
            // A rule file's script may come back from an export.
            if is_of_file && self.current[0].get(part, id) == Some(text) {
                continue;
            }
            let script = ScriptDefinition::of_item(id, text).map(ScriptDefinition::into_script);
            self.note(part, id, script.and_then(|script| draft.put_script(script, OnConflict::Replace)));
            put.push(id.to_owned());
        }
        put
    }

    /// Returns those that it has put.
    fn draft_relations(&mut self, draft: &mut Draft) -> Vec<(Part, String)> {
        let mut relations = Vec::new();
        let mut seen = BTreeSet::new();
        for (part, name, text) in self.bundle.items().filter(|(part, ..)| part.is_relation()) {
            let old = self.catalog.find(name).map(|it| it.declaration.clone());
            if !seen.insert(name) {
                self.failures.insert(part, name, "the bundle has two streams or tables of this name; rename one");
            } else if !self.is_left_alone(part, name, text, old.as_ref().map(|it| it.origin.clone())) {
                match self.catalog.import_declaration(text, name, None, &self.planner.settings().limits) {
                    Ok(declaration) => relations.push((part, name.to_owned(), declaration)),
                    Err(error) => self.note(part, name, Err(error)),
                }
            }
        }
        // A dictionary may name tables, and a link either.
        relations.compact_sort_by_key(|(.., it)| (it.relation.link.is_some(), it.relation.is_remote()));
        let put = |(part, name, declaration): (Part, String, Declaration)| {
            self.note(part, &name, draft.import_relation(declaration));
            (part, name)
        };
        relations.into_iter().map(put).collect()
    }
}

/// Drops whatever was made through REST. What a file owns refuses, and so stays.
fn clear(catalog: &Catalog, bundle: &DataBundle, draft: &mut Draft) {
    draft.drop_schemas(|_, file| file.owner.is_none());
    draft.drop_scripts(|script| script.owner.is_none());
    catalog.rules().for_each(|rule| _ = draft.drop_rule(&rule.definition.id, &Origin::Api));
    let relations: Vec<_> = catalog.relations().map(|it| it.declaration.relation.clone()).collect();
    let kept = spared_tables(catalog, bundle);
    for relation in relations.iter().filter(|relation| !kept.contains(&relation.name)) {
        _ = draft.drop_relation(&relation.name, relation.object(), &Origin::Api);
    }
}

/// The tables that a whole import would drop, but for their rows.
fn spared_tables(catalog: &Catalog, bundle: &DataBundle) -> BTreeSet<Text> {
    let named = bundle.items().filter(|(part, ..)| part.is_relation()).map(|(_, name, _)| name).collect_set();
    let of_api = catalog.relations().filter(|it| it.declaration.origin == Origin::Api);
    let names: Vec<_> = of_api.map(|it| it.declaration.relation.name.clone()).collect();
    names
        .into_iter()
        .filter(|name| !named.contains(name.as_str()) && catalog.table_with_rows(name).is_some())
        .collect_set()
}
