//! Rule files that are sent to the server, and not read from its own folder.
//!
//! Invariant: all the files make one draft, so their definitions take effect together or not at all.
//! What has not changed is not touched, and a table's rows go only where the submission says that they may.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::contents::Contents;
use super::listing::Listing;
use super::sync::{self, Seed, digest_of, seeds};
use super::{FileProblem, read_text};
use crate::data::Text;
use crate::engine::catalog::{Declaration, Origin};
use crate::engine::dictionaries::tables_of;
use crate::engine::draft::{Changes, Draft, OnConflict};
use crate::engine::error::{EngineError, Result};
use crate::engine::rule::{RuleDefinition, hide_in_rule};
use crate::engine::{Control, Core, Engine, blocking};
use crate::plan::{Catalog, Relation};
use crate::settings::Limits;
use crate::store::Section;
use crate::table::KeyedTable;

/// Followed by a table's name and the digest of an INSERT that has run on it.
const MARK_PREFIX: &str = "applied/";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Submission {
    /// Each file's text, by its name.
    pub files: BTreeMap<Text, String>,
    /// For `${NAME}`. The server's own environment is not read.
    pub variables: BTreeMap<String, String>,
    pub prune: bool,
    pub delete_rows: bool,
    pub dry_run: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Applied {
    pub changes: Vec<Change>,
    pub unchanged: usize,
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// `create`, `update`, `drop` or `insert`.
    pub action: String,
    pub object: String,
    pub name: Text,
    pub before: Option<String>,
    pub after: Option<String>,
    pub deleted_rows: usize,
    pub inserted_rows: usize,
}

impl Submission {
    /// The rule files in a folder, or one file, with the variables of this process that they name.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self, String> {
        let (folder, Listing { files, unreadable }) = match path.is_file() {
            true => (path.parent().unwrap_or(path), Listing { files: vec![path.to_owned()], unreadable: Vec::new() }),
            false => (path, Listing::of(path)),
        };
        if let Some((folder, error)) = unreadable.first() {
            return Err(format!("cannot list the rule files in {}: {error}", folder.display()));
        }
        let (mut submission, named, mut problems) = (Self::default(), RefCell::new(BTreeMap::new()), Vec::new());
        let variable = |name: &str| {
            std::env::var(name).ok().inspect(|value| drop(named.borrow_mut().insert(name.to_owned(), value.clone())))
        };
        for file in files {
            let name = Text::from(file.strip_prefix(folder).unwrap_or(&file).to_string_lossy());
            match read_text(&file, limits.document_bytes) {
                Ok(text) => {
                    problems.extend(Contents::read(&name, &text, &variable, limits).err().map(|it| it.to_string()));
                    submission.files.insert(name, text);
                }
                Err(cause) => problems.push(format!("{name}: {cause}")),
            }
        }
        if problems.is_empty() { Ok(Self { variables: named.take(), ..submission }) } else { Err(problems.join("\n")) }
    }

    fn contents(&self, limits: &Limits) -> Result<Vec<Contents>> {
        let variable = |name: &str| self.variables.get(name).cloned();
        let read = |(name, text): (&Text, &String)| Contents::read(name, text, &variable, limits);
        let files: Vec<_> = self.files.iter().map(read).collect::<Result<_, _>>().map_err(EngineError::invalid)?;
        let mut places = BTreeMap::new();
        for file in &files {
            let relations = file.relations.iter().map(|(line, it)| (line, false, it.relation.name.as_str()));
            for (line, is_rule, name) in relations.chain(file.rules.iter().map(|(line, it)| (line, true, &*it.id))) {
                if let Some(other) = places.insert((is_rule, name), &file.file) {
                    return Err(at(file, *line)(format!("`{name}` is also declared in {other}; rename or remove one")));
                }
            }
        }
        // With `prune`, a wrong path would otherwise empty the server.
        if places.is_empty() && (self.prune || files.iter().all(|file| file.inserts.is_empty())) {
            return Err(EngineError::invalid("no .sql or .json file there declares anything; check the path"));
        }
        Ok(files)
    }
}

fn at<E: ToString>(file: &Contents, line: usize) -> impl Fn(E) -> EngineError {
    move |error| EngineError::invalid(file.problem(line, error))
}

impl Engine {
    pub async fn apply(&self, submission: Submission) -> Result<Applied> {
        let limits = *self.limits();
        let (files, submission) =
            blocking(move || submission.contents(&limits).map(|files| (files, submission))).await?;
        self.in_turn(move |control| Box::pin(control.apply(files, submission))).await
    }
}

impl Control {
    async fn apply(&mut self, files: Vec<Contents>, submission: Submission) -> Result<Applied> {
        let core = self.core.clone();
        let mut draft = self.draft();
        let unchanged = draft_files(&mut draft, &core, &files, submission.prune)?;
        let seeds = files.iter().map(|file| seeds(file, &draft, &core)).collect::<Result<Vec<_>, _>>();
        let seeds: Vec<_> = seeds.map_err(EngineError::invalid)?.into_iter().flatten().collect();
        seeds.iter().try_for_each(|seed| try_out(seed, &draft, &core.settings.limits))?;
        let survivors: Vec<_> = draft.names().iter().filter_map(|name| draft.relation(name)).collect();
        let changes = draft.finish();

        let mut applied = Applied { unchanged, ..describe(&changes, &core, &survivors) };
        let losing: Vec<_> = applied.changes.iter().filter(|it| it.deleted_rows > 0).collect();
        if !(losing.is_empty() || submission.delete_rows) {
            let tables: Vec<_> = losing.iter().map(|it| format!("`{}` ({})", it.name, it.deleted_rows)).collect();
            let remedy = "leave those definitions as they are, or give `--delete-rows`";
            let reason = format!("this would delete the rows of {}; {remedy}", tables.join(", "));
            if !submission.dry_run {
                return Err(EngineError::Invalid(reason));
            }
            applied.warnings.push(reason);
        }
        let stored = core.store.list(Section::Settings)?.into_iter().map(|(name, _)| name);
        let (marks, others): (BTreeSet<_>, BTreeSet<_>) = stored.partition(|name| name.starts_with(MARK_PREFIX));
        let own_marks = others.iter().filter(|name| name.starts_with(sync::MARK_PREFIX));
        let done: BTreeSet<_> = marks.iter().chain(own_marks).map(|mark| digest_of(mark)).collect();
        let starts_empty = |table: &Text| {
            losing.iter().any(|it| it.name == *table) || core.keyed_table(table).map_or(true, |it| it.len() == 0)
        };
        let due: Vec<_> =
            seeds.iter().filter(|it| !done.contains(&digest_of(&it.mark)) || starts_empty(&it.table)).collect();
        applied.changes.extend(due.iter().map(|seed| Change {
            action: "insert".to_owned(),
            object: "table".to_owned(),
            name: seed.table.clone(),
            inserted_rows: seed.rows.len(),
            ..Change::default()
        }));
        if submission.dry_run || applied.changes.is_empty() {
            return Ok(applied);
        }

        let redefined: Vec<_> = changes.relations.keys().cloned().collect();
        // A link is switched under its rules. A stream's rules would go on with its old definition.
        let restarting =
            changes.relations.iter().filter(|(_, new)| new.as_ref().is_some_and(|it| it.relation.link.is_none()));
        let users: Vec<_> = restarting.flat_map(|(name, _)| self.graph.users(name)).collect();
        let mut touched = self.install(changes).await?;
        touched.extend(users.into_iter().filter(|id| self.runs.contains_key(id)));
        core.redefined.notify_one();
        // Tables are filled before the rules that join them start.
        let sown = self.sow_applied(&due, &seeds, marks, &redefined).await;
        self.restart(touched).await;
        sown.map(|()| applied).map_err(|error| {
            EngineError::Invalid(format!("the definitions are applied, but not every INSERT is: {error}"))
        })
    }

    /// Runs the INSERTs that are `due`. Only the marks of the latest submission are kept for each table.
    async fn sow_applied(
        &mut self,
        due: &[&Seed],
        all: &[Seed],
        marks: BTreeSet<String>,
        redefined: &[Text],
    ) -> Result<()> {
        for seed in due {
            let refused =
                |error: crate::data::RowError| FileProblem { message: error.to_string(), ..seed.place.clone() };
            self.core
                .keyed_table(&seed.table)?
                .insert_all(&seed.rows)
                .map_err(refused)
                .map_err(EngineError::invalid)?;
        }
        let current: BTreeSet<_> = all.iter().map(mark).collect();
        let tables: BTreeSet<_> = all.iter().map(|seed| &seed.table).chain(redefined).map(Text::as_str).collect();
        let is_ours = |mark: &&String| mark.split('/').nth(1).is_some_and(|table| tables.contains(table));
        let stale = marks.difference(&current).filter(is_ours).map(|mark| (Section::Settings, mark.clone(), None));
        let fresh = current.difference(&marks).map(|mark| (Section::Settings, mark.clone(), Some(Vec::new())));
        let writes = stale.chain(fresh).collect();
        self.checkpoint().await?;
        self.write(writes).await
    }
}

fn mark(seed: &Seed) -> String {
    format!("{MARK_PREFIX}{}/{}", seed.table, digest_of(&seed.mark))
}

/// Finds a row without a key before anything has changed.
fn try_out(seed: &Seed, draft: &Draft<'_>, limits: &Limits) -> Result<()> {
    let Some(table) = draft.relation(&seed.table).filter(|it| it.mutable.is_none()) else { return Ok(()) };
    let tried = KeyedTable::unsaved(&table.options.key, limits.table_bytes).insert_all(&seed.rows);
    tried.map_err(|error| EngineError::invalid(FileProblem { message: error.to_string(), ..seed.place.clone() }))
}

/// Returns how many definitions are already as the files have them.
fn draft_files(draft: &mut Draft<'_>, core: &Core, files: &[Contents], prunes: bool) -> Result<usize> {
    let mut relations: Vec<_> = files.iter().flat_map(|file| file.relations.iter().map(move |it| (file, it))).collect();
    let mut rules: Vec<_> = files.iter().flat_map(|file| file.rules.iter().map(move |it| (file, it))).collect();
    let declared = relations.len() + rules.len();
    let mut pruned: Vec<_> = core.relations.iter().filter(|_| prunes).map(|it| it.declaration.clone()).collect();
    let names: BTreeSet<_> = relations.iter().map(|(_, (_, new))| &new.relation.name).collect();
    pruned.retain(|old| old.origin == Origin::Api && !old.relation.options.temp && !names.contains(&old.relation.name));
    let ids: BTreeSet<_> = rules.iter().map(|(_, (_, new))| &new.id).collect();
    for old in core.sorted_rules().iter().filter(|old| prunes && !ids.contains(&old.definition.id)) {
        if old.origin == Origin::Api && !old.definition.is_temp {
            draft.drop_rule(&old.definition.id, &Origin::Api)?;
        }
    }
    pruned.iter().try_for_each(|old| draft.drop_relation(&old.relation.name, old.relation.object(), &Origin::Api))?;
    relations.retain(|(_, (_, new))| draft.declaration(&new.relation.name).is_none_or(|old| old.sql != new.sql));
    rules.retain(|(_, (_, new))| {
        core.rule(&new.id).map_or(true, |old| laid_out(&old.definition.text) != laid_out(&new.text))
    });

    // What changes is taken out first, so that no step is judged against a half of the old state.
    for (file, (line, new)) in rules.iter().filter(|(_, (_, new))| core.rules.contains_key(new.id.as_str())) {
        draft.drop_rule(&new.id, &Origin::Api).map_err(at(file, *line))?;
    }
    // Dictionaries may name tables, and links name both.
    relations.sort_by_key(|(_, (_, new))| (new.relation.link.is_some(), new.relation.is_remote()));
    for (file, (line, new)) in &relations {
        if let Some(old) = draft.relation(&new.relation.name) {
            draft.drop_relation(&old.name, old.object(), &Origin::Api).map_err(at(file, *line))?;
        }
        let new = Declaration { origin: Origin::Api, ..new.clone() };
        draft.put_relation(new, OnConflict::Replace).map_err(at(file, *line))?;
    }
    for (file, (line, new)) in &rules {
        let put = draft.put_rule(new.clone(), Origin::Api, OnConflict::Replace);
        put.map_err(|error| at(file, *line)(format!("rule `{}`: {error}", new.id)))?;
    }
    for (file, (line, Declaration { relation, .. })) in &relations {
        let checked = draft.check_users(&relation.name).and_then(|()| draft.check_joins_through_links(&relation.name));
        checked.map_err(at(file, *line))?;
    }
    pruned.iter().try_for_each(|old| refuse_if_needed(draft, &old.relation.name))?;
    Ok(declared - relations.len() - rules.len())
}

fn refuse_if_needed(draft: &Draft<'_>, name: &Text) -> Result<()> {
    let names_it = |it: &Relation| it.link.as_ref() == Some(name) || tables_of(it).contains(name);
    let dependant = || draft.names().into_iter().find(|other| draft.relation(other).is_some_and(|it| names_it(&it)));
    draft.users(name).first().map(Text::to_string).or_else(dependant).map_or(Ok(()), |user| {
        Err(EngineError::Invalid(format!("`{name}` cannot be pruned, because `{user}` uses it; declare it in a file")))
    })
}

/// One text for all the ways of writing the same JSON.
fn laid_out(json: &str) -> String {
    format!("{:#}", serde_json::from_str::<Json>(json).unwrap_or_default())
}

fn shown(rule: &RuleDefinition) -> String {
    laid_out(&hide_in_rule(rule.text.to_string()))
}

fn keeps_rows_of(new: &Relation, old: &Relation) -> bool {
    let store = |it: &Relation| match &it.mutable {
        Some(layout) => (layout.identity().into(), BTreeSet::new()),
        None => (it.options.datasource.clone(), it.options.key.iter().cloned().collect()),
    };
    let is_stored = |it: &Relation| it.options.persist && !it.options.temp;
    let is_alike = (new.kind, &new.options.source_type) == (old.kind, &old.options.source_type) && new.link.is_none();
    is_alike && store(new) == store(old) && (is_stored(new) || !is_stored(old))
}

/// `survivors` are all the relations that there will be.
fn describe(changes: &Changes, core: &Core, survivors: &[std::sync::Arc<Relation>]) -> Applied {
    let change = |object: &str, name: &Text, before: Option<String>, after: Option<String>| {
        let action = match (&before, &after) {
            (None, _) => "create",
            (_, None) => "drop",
            _ => "update",
        };
        Change {
            action: action.to_owned(),
            object: object.to_lowercase(),
            name: name.clone(),
            before,
            after,
            ..Change::default()
        }
    };
    let mut applied = Applied::default();
    for (name, new) in &changes.relations {
        let old = core.declared(name, None).ok();
        let lost = old.as_ref().filter(|old| !survivors.iter().any(|it| keeps_rows_of(it, &old.declaration.relation)));
        let deleted_rows = lost.and_then(|old| old.table.as_ref()).map_or(0, |(_, table)| table.len());
        let (old, new) = (old.as_ref().map(|old| &old.declaration), new.as_ref());
        let object = new.or(old).map_or("", |it| it.relation.object().title());
        let change = change(object, name, old.map(Declaration::shown), new.map(Declaration::shown));
        applied.changes.push(Change { deleted_rows, ..change });
        applied.warnings.extend(new.iter().flat_map(|it| &it.relation.notes).map(|note| format!("`{name}`: {note}")));
    }
    for (id, new) in &changes.rules {
        let before = core.rule(id).ok().map(|old| shown(&old.definition));
        applied.changes.push(change("rule", id, before, new.as_ref().map(|new| shown(&new.definition))));
        applied
            .warnings
            .extend(new.iter().flat_map(|it| &it.warnings).map(|warning| format!("rule `{id}`: {warning}")));
    }
    applied
}
