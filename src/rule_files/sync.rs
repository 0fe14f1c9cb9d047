//! Brings the catalog in line with the rule files.
//!
//! All files go into one draft, streams and tables before rules, so the order of files does not
//! matter and a definition can move from one to another. A file that fails is set aside, and the
//! draft is made again without it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Row, Text, hex};
use brooklet_engine::{Catalog, Changes, Controller, Declaration, Draft, OnConflict, Origin, Result, Stage, Write};
use brooklet_plan::{Relation, rows_of_insert};
use brooklet_store::Section;
use sha2::{Digest, Sha256};

use super::contents::Contents;
use super::undeclared::reason_to_stay;
use super::{FileProblem, Files, scripts};

/// The rows of one INSERT.
pub(super) struct Seed {
    /// Where it stands, for an error.
    pub location: FileProblem,
    pub table: Text,
    pub rows: Vec<Row>,
    /// Stored once the rows are in, so that a restart does not undo later changes to them.
    pub mark: String,
    is_persistent: bool,
}

struct Attempt {
    changes: Changes,
    seeds: Vec<Seed>,
    /// Definitions that no file declares any more, but that rules or rows still need.
    lingering: Vec<FileProblem>,
}

pub(super) const MARK_PREFIX: &str = "inserted/";

/// A mark names its file too, but an INSERT that moves to another has still run.
pub(super) fn digest_of(mark: &str) -> String {
    mark.rsplit('/').next().unwrap_or_default().to_owned()
}

/// The end of the mark that the INSERT with this text leaves once it has run on `table`.
pub(super) fn digest_of_insert(table: &Relation, text: &str) -> String {
    let digest = Sha256::digest(format!("{:?} {:?} {text}", table.options.datasource, table.options.key));
    hex(&digest[..16])
}

/// Whether `name` is a broken file, or lies below one or below a folder that cannot be listed.
fn is_within(broken: &BTreeMap<Text, FileProblem>, name: &str) -> bool {
    Path::new(name).ancestors().any(|it| broken.contains_key(&*it.to_string_lossy()))
}

pub(super) async fn sync_files(controller: &mut Controller, files: Files) -> Result<Vec<FileProblem>> {
    let mut good = BTreeMap::new();
    let mut broken = BTreeMap::new();
    for (name, contents) in files {
        match contents {
            Ok(contents) => drop(good.insert(name, contents)),
            Err(problem) => drop(broken.insert(name, problem)),
        }
    }
    let catalog = controller.catalog();
    let Attempt { changes, seeds, lingering } = loop {
        match attempt(controller.draft(), &catalog, &good, &broken) {
            Ok(attempt) => break attempt,
            Err(problem) => {
                good.remove(&problem.file);
                broken.insert(problem.file.clone(), problem);
            }
        }
    };
    if !(changes.relations.is_empty() && changes.rules.is_empty()) {
        tracing::info!(streams_and_tables = changes.relations.len(), rules = changes.rules.len(), "rule files changed");
    }
    // Tables are filled before the rules that join them start.
    let (declared, is_boot): (HashSet<_>, _) =
        (changes.relations.keys().cloned().collect(), controller.stage() == Stage::Loading);
    let users = controller.users_of_changed_schemas(&changes);
    let mut touched = controller.install(changes).await?;
    touched.extend(users);
    let refused = sow(controller, seeds, &broken, |seed| declared.contains(&seed.table) || is_boot).await;
    controller.restart(touched).await;
    Ok(broken.into_values().chain(lingering).chain(refused?).collect())
}

/// Runs each INSERT that has not run before. One into a table that is not stored runs again
/// where `is_table_new` says so.
async fn sow(
    controller: &mut Controller,
    seeds: Vec<Seed>,
    broken: &BTreeMap<Text, FileProblem>,
    is_table_new: impl Fn(&Seed) -> bool,
) -> Result<Vec<FileProblem>> {
    let stored = controller.store().list(Section::Settings)?.into_iter().map(|(name, _)| name);
    let mut stale: HashSet<_> = stored.filter(|name| name.starts_with(MARK_PREFIX)).collect();
    let mut writes = Vec::<Write>::new();
    let mut problems = Vec::new();
    let done: HashSet<_> = stale.iter().map(|mark| digest_of(mark)).collect();
    for seed in seeds {
        let is_marked = stale.remove(&seed.mark);
        if done.contains(&digest_of(&seed.mark)) && (seed.is_persistent || !is_table_new(&seed)) {
            writes.extend((!is_marked).then(|| (Section::Settings, seed.mark, Some(Vec::new()))));
            continue;
        }
        match controller.catalog().keyed_table(&seed.table)?.insert_all(&seed.rows) {
            Ok(()) => writes.push((Section::Settings, seed.mark, Some(Vec::new()))),
            Err(error) => problems.push(FileProblem { message: error.to_string(), ..seed.location }),
        }
    }
    stale.retain(|mark| !is_within(broken, &mark[MARK_PREFIX.len()..]));
    writes.extend(stale.into_iter().map(|mark| (Section::Settings, mark, None)));
    controller.checkpoint().await?;
    controller.write(writes).await.map(|()| problems)
}

fn attempt(
    mut draft: Draft,
    catalog: &Catalog,
    good: &BTreeMap<Text, Contents>,
    broken: &BTreeMap<Text, FileProblem>,
) -> Result<Attempt, FileProblem> {
    // What a broken file declared stays as it is. All else is declared afresh or goes.
    let is_open = |origin: &Origin| matches!(origin, Origin::File(file) if !is_within(broken, file));
    let relations = catalog.relations().map(|declared| declared.declaration.clone());
    let old_relations: Vec<_> = relations.filter(|it| is_open(&it.origin)).collect();
    let old_rules: Vec<_> = catalog.rules().filter(|rule| is_open(&rule.origin)).collect();
    // Neither can fail: each definition exists, and is dropped by its owner.
    old_relations.iter().for_each(|it| _ = draft.drop_relation(&it.relation.name, it.relation.object(), &it.origin));
    old_rules.iter().for_each(|rule| _ = draft.drop_rule(&rule.definition.id, &rule.origin));

    draft.drop_schemas(|_, schema| schema.owner.as_ref().is_some_and(|file| !is_within(broken, file)));
    let (files, schemas): (Vec<_>, Vec<_>) = good.values().filter_map(|it| Some((it, it.schema.clone()?))).unzip();
    draft.put_schemas(&schemas, OnConflict::Replace).map_err(|(index, error)| files[index].whole_problem(error))?;
    let orphaned_scripts = scripts::declare(&mut draft, good.values(), |file| !is_within(broken, file))?;

    // A definition that stays where it was goes first, so that a clash is the newcomer's fault.
    // Dictionaries go last, since they may name tables.
    let is_settled = |new: &Declaration| {
        old_relations.iter().any(|it| it.relation.name == new.relation.name && it.origin == new.origin)
    };
    let mut relations: Vec<_> =
        good.values().flat_map(|file| file.relations.iter().map(move |item| (file, item))).collect();
    relations.compact_sort_by_key(|(_, (_, declaration))| (declaration.relation.is_remote(), !is_settled(declaration)));
    let put = |draft: &mut Draft, &(file, (line, new)): &(&Contents, &(usize, Declaration))| {
        draft.put_relation(new.clone(), OnConflict::Replace).map_err(|error| file.problem(*line, error))
    };
    let (links, others): (Vec<_>, Vec<_>) = relations.iter().partition(|(_, (_, new))| new.relation.link.is_some());
    others.iter().try_for_each(|item| put(&mut draft, item))?;
    // Until the rules are drafted it is not known which of these are still needed.
    let is_link_again = |name: &Text| links.iter().any(|(_, (_, link))| link.relation.name == *name);
    let is_orphan = |name: &Text| draft.declaration(name).is_none() && !is_link_again(name);
    let mut orphans: Vec<_> = old_relations.iter().filter(|it| is_orphan(&it.relation.name)).collect();
    // A link comes after its target, and goes before it.
    orphans.compact_sort_by_key(|it| it.relation.link.is_none());
    orphans.iter().rev().for_each(|&orphan| _ = draft.put_relation(orphan.clone(), OnConflict::Replace));
    links.iter().try_for_each(|item| put(&mut draft, item))?;
    // What breaks a view that has not changed is the fault of the file that has.
    let is_edited = |new: &Declaration| catalog.declaration(&new.relation.name).is_none_or(|old| old.sql != new.sql);
    for (file, (line, new)) in relations.iter().filter(|(_, (_, new))| is_edited(new)) {
        draft.check_view(&new.relation.name).map_err(|error| file.about_view(*line, error))?;
    }
    let is_redefined = |new: &Declaration| is_edited(new) && catalog.find(&new.relation.name).is_some();
    for (file, (line, new)) in relations.iter().filter(|(_, (_, new))| is_redefined(new)) {
        draft.check_views_reading(&new.relation.name).map_err(|error| file.problem(*line, error))?;
    }

    let mut rules: Vec<_> = good.values().flat_map(|file| file.rules.iter().map(move |item| (file, item))).collect();
    let old_rule = |id: &str| catalog.find_rule(id);
    rules.compact_sort_by_cached_key(|(file, (_, new))| {
        !old_rule(&new.id).is_some_and(|old| old.origin == file.origin() && old.definition == *new)
    });
    for (file, (line, definition)) in rules {
        let put = draft.put_rule(definition.clone(), file.origin(), OnConflict::Replace);
        put.map_err(|error| file.problem(*line, format!("rule `{}`: {error}", definition.id)))?;
    }

    for (file, (line, new)) in relations {
        if catalog.find(&new.relation.name).is_some_and(|old| old.declaration.sql != new.sql) {
            let name = &new.relation.name;
            let checked = draft.check_users(name).and_then(|()| draft.check_dependents(name));
            checked.map_err(|error| file.problem(*line, error))?;
        }
        for note in new.relation.notes.iter().filter(|_| catalog.find(&new.relation.name).is_none()) {
            tracing::warn!(file = %file.file, line, "{}", note.to_string().escape_debug());
        }
    }

    scripts::check_callers(&draft, good.values())?;
    let mut lingering = scripts::drop_uncalled(&mut draft, &orphaned_scripts);
    let orphan_names: Vec<_> = orphans.iter().map(|orphan| &orphan.relation.name).collect();
    for Declaration { relation, origin, .. } in orphans {
        match (reason_to_stay(relation, &orphan_names, &draft, catalog), origin) {
            (Some(reason), Origin::File(file)) => {
                let message = format!("`{}` is no longer declared, but stays {reason}", relation.name);
                lingering.push(FileProblem::new(file.clone(), None, message));
            }
            _ => _ = draft.drop_relation(&relation.name, relation.object(), origin),
        }
    }
    let seeds = good.values().map(|file| seeds(file, &draft)).collect::<Result<Vec<_>, _>>()?;

    let mut changes = draft.finish();
    changes.relations.retain(|name, new| {
        let old = catalog.find(name);
        !new.as_ref()
            .zip(old)
            .is_some_and(|(new, old)| new.has_text_of(&old.declaration) && new.origin == old.declaration.origin)
    });
    changes.rules.retain(|id, new| {
        !new.as_ref()
            .zip(old_rule(id))
            .is_some_and(|(new, old)| new.definition == old.definition && new.origin == old.origin)
    });
    Ok(Attempt { changes, seeds: seeds.into_iter().flatten().collect(), lingering })
}

pub(super) fn seeds(file: &Contents, draft: &Draft) -> Result<Vec<Seed>, FileProblem> {
    let mut seeds = Vec::new();
    for (line, insert, span) in &file.inserts {
        let table = &insert.table.text;
        let declaration = draft.declaration(table).filter(|it| matches!(it.keyed_topic(), Ok(Some(_))));
        let Declaration { relation, .. } = declaration.ok_or_else(|| {
            file.problem(*line, format!("INSERT in a file needs a memory table with a KEY, and `{table}` is not one"))
        })?;
        if relation.bucket.is_some() {
            let remedy = "fill it once, with `brooklet import` or `brooklet sql`";
            return Err(file
                .problem(*line, format!("`{table}` is shared, and each new node would repeat this INSERT; {remedy}")));
        }
        let rows = rows_of_insert(insert, &relation, &draft.planner().plan_options());
        let rows = rows.map_err(|error| file.diagnosed(*line, error.located(&file.text)))?;
        let options = &relation.options;
        let digest = digest_of_insert(&relation, &file.text[span.clone()]);
        seeds.push(Seed {
            location: file.problem(*line, ""),
            table: table.clone(),
            rows,
            mark: format!("{MARK_PREFIX}{}/{digest}", file.file),
            is_persistent: options.persist && !options.temp,
        });
    }
    Ok(seeds)
}
