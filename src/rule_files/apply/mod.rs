//! Rule files that are sent to the server, and not read from its own folder.
//!
//! Invariant: all the files make one draft, so their definitions take effect together or not at all.
//! What has not changed is not touched, and a table's rows go only where the submission says that they may.

mod edit;
mod report;
mod submission;

use std::collections::BTreeSet;
use std::sync::Arc;

use brooklet_codec::SchemaFile;
use brooklet_core::compact::{CompactCollect, CompactSort};
use brooklet_core::data::{RowError, Text, counted};
use brooklet_core::settings::Limits;
use brooklet_engine::{
    Catalog, Controller, Declaration, Draft, Engine, EngineError, OnConflict, Origin, Result, RuleDefinition, blocking,
    tables_of,
};
use brooklet_expr::Script;
use brooklet_plan::{Catalog as _, Relation};
use brooklet_store::Section;
use brooklet_table::KeyedTable;
pub use report::{Applied, Change};
use report::{describe, laid_out};
pub use submission::Submission;
use submission::at;

use super::contents::Contents;
use super::sync::{self, Seed, digest_of, seeds};
use super::{FileProblem, scripts};

/// Followed by a table's name and the digest of an INSERT that has run on it.
const MARK_PREFIX: &str = "applied/";

pub async fn apply(engine: &Engine, submission: Submission) -> Result<Applied> {
    let limits = *engine.limits();
    let (files, submission) = blocking(move || submission.contents(&limits).map(|files| (files, submission))).await?;
    engine.in_transaction(move |controller| Box::pin(apply_files(controller, files, submission))).await
}

async fn apply_files(controller: &mut Controller, files: Vec<Contents>, submission: Submission) -> Result<Applied> {
    let catalog = controller.catalog();
    let mut draft = controller.draft();
    let mut unchanged = draft_schemas(&mut draft, &files)? + draft_scripts(&mut draft, &files)?;
    unchanged += draft_files(&mut draft, &catalog, &files, submission.prune)?;
    scripts::check_callers(&draft, files.iter()).map_err(EngineError::invalid)?;
    if submission.prune {
        prune_scripts(&mut draft, &files)?;
    }
    let seeds = files.iter().map(|file| seeds(file, &draft)).collect::<Result<Vec<_>, _>>();
    let seeds: Vec<_> = seeds.map_err(EngineError::invalid)?.into_iter().flatten().collect();
    seeds.iter().try_for_each(|seed| try_out(seed, &draft, &controller.planner().settings().limits))?;
    let survivors: Vec<_> = draft.names().iter().filter_map(|name| draft.relation(name)).collect();
    let state_losses = controller.foresee_losses(&draft);
    let changes = draft.finish();

    let mut applied = Applied { unchanged, ..describe(&changes, &catalog, &survivors) };
    applied.warnings.extend(state_losses.iter().map(|(id, warning)| format!("rule `{id}`: {warning}")));
    let losing: Vec<_> = applied.changes.iter().filter(|it| it.deleted_rows > 0).collect();
    if !(losing.is_empty() || submission.delete_rows) {
        let tables: Vec<_> = losing.iter().map(|it| format!("`{}` ({})", it.name, it.deleted_rows)).collect();
        let remedy = "leave those definitions as they are, or give `--delete-rows`";
        let reason = format!("this would delete the rows of {}; {remedy}", tables.join(", "));
        if !submission.dry_run {
            return Err(EngineError::invalid(reason));
        }
        applied.warnings.push(reason);
    }
    let stored = controller.store().list(Section::Settings)?.into_iter().map(|(name, _)| name);
    let (marks, others): (BTreeSet<_>, BTreeSet<_>) = stored.partition(|name| name.starts_with(MARK_PREFIX));
    let own_marks = others.iter().filter(|name| name.starts_with(sync::MARK_PREFIX));
    let done = marks.iter().chain(own_marks).map(|mark| digest_of(mark)).collect_set();
    let starts_empty = |table: &Text| {
        losing.iter().any(|it| it.name == *table) || catalog.keyed_table(table).map_or(true, |it| it.is_empty())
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
    let mut users: Vec<_> = restarting.flat_map(|(name, _)| catalog.graph().users(name)).collect();
    users.extend(controller.users_of_changed_schemas(&changes));
    let mut touched = controller.install(changes).await?;
    if let messages @ 1.. = controller.last_dropped().messages {
        applied.warnings.push(format!("dropping rules has deleted {}", counted(messages, "undelivered message")));
    }
    touched.extend(users.into_iter().filter(|id| controller.is_running(id)));
    controller.announce_change();
    // Tables are filled before the rules that join them start.
    let sown = sow_applied(controller, &due, &seeds, marks, &redefined).await;
    controller.restart(touched).await;
    sown.map(|()| applied)
        .map_err(|error| EngineError::invalid(format!("the definitions are applied, but not every INSERT is: {error}")))
}

/// Runs the INSERTs that are `due`. Only the marks of the latest submission are kept for each table.
async fn sow_applied(
    controller: &mut Controller,
    due: &[&Seed],
    all: &[Seed],
    marks: BTreeSet<String>,
    redefined: &[Text],
) -> Result<()> {
    for seed in due {
        let refused = |error: RowError| FileProblem { message: error.to_string(), ..seed.location.clone() };
        controller
            .catalog()
            .keyed_table(&seed.table)?
            .insert_all(&seed.rows)
            .map_err(refused)
            .map_err(EngineError::invalid)?;
    }
    let current = all.iter().map(mark).collect_set();
    let tables = all.iter().map(|seed| &seed.table).chain(redefined).map(Text::as_str).collect_set();
    let is_ours = |mark: &&String| mark.split('/').nth(1).is_some_and(|table| tables.contains(table));
    let stale = marks.difference(&current).filter(is_ours).map(|mark| (Section::Settings, mark.clone(), None));
    let fresh = current.difference(&marks).map(|mark| (Section::Settings, mark.clone(), Some(Vec::new())));
    let writes = stale.chain(fresh).collect();
    controller.checkpoint().await?;
    controller.write(writes).await
}

fn mark(seed: &Seed) -> String {
    format!("{MARK_PREFIX}{}/{}", seed.table, digest_of(&seed.mark))
}

/// Finds a row without a key before anything has changed.
fn try_out(seed: &Seed, draft: &Draft, limits: &Limits) -> Result<()> {
    let Some(table) = draft.relation(&seed.table).filter(|it| it.mutable.is_none()) else { return Ok(()) };
    let tried = KeyedTable::unsaved(&table.options.key, limits.table_bytes).insert_all(&seed.rows);
    tried.map_err(|error| EngineError::invalid(FileProblem { message: error.to_string(), ..seed.location.clone() }))
}

/// Returns how many schemas are already as the files have them.
fn draft_schemas(draft: &mut Draft, files: &[Contents]) -> Result<usize> {
    let old = draft.schemas();
    let all = files.iter().filter_map(|file| Some((file, file.schema.as_ref()?)));
    let changed = all.clone().filter(|(_, (name, new))| old.get(name).is_none_or(|old| old.content != new.content));
    let (files, schemas): (Vec<_>, Vec<_>) =
        changed.map(|(file, (name, new))| (file, (name.clone(), SchemaFile { owner: None, ..new.clone() }))).unzip();
    let put = draft.put_schemas(&schemas, OnConflict::Replace);
    put.map_err(|(index, error)| EngineError::invalid(files[index].whole_problem(error)))?;
    Ok(all.count() - schemas.len())
}

/// Returns how many scripts are already as the files have them.
fn draft_scripts(draft: &mut Draft, files: &[Contents]) -> Result<usize> {
    let old = draft.scripts();
    let mut unchanged = 0;
    for (file, new) in files.iter().filter_map(|file| Some((file, file.script.as_ref()?))) {
        if old.get(&new.id).is_some_and(|old| old.source == new.source && old.is_aggregate == new.is_aggregate) {
            unchanged += 1;
        } else {
            let script = Arc::new(Script { owner: None, ..Script::clone(new) });
            scripts::put(draft, file, script).map_err(EngineError::invalid)?;
        }
    }
    Ok(unchanged)
}

fn prune_scripts(draft: &mut Draft, files: &[Contents]) -> Result<()> {
    let is_declared = |id: &str| files.iter().flat_map(|file| &file.script).any(|new| new.id.eq_ignore_ascii_case(id));
    let all = draft.scripts();
    let mut pruned = all.iter().filter(|old| old.owner.is_none() && !is_declared(&old.id));
    pruned.try_for_each(|old| draft.drop_script(&old.id))
}

/// Returns how many definitions are already as the files have them.
fn draft_files(draft: &mut Draft, catalog: &Catalog, files: &[Contents], prunes: bool) -> Result<usize> {
    let mut relations: Vec<_> = files.iter().flat_map(|file| file.relations.iter().map(move |it| (file, it))).collect();
    let mut rules: Vec<_> = files.iter().flat_map(|file| file.rules.iter().map(move |it| (file, it))).collect();
    let declared = relations.len() + rules.len();
    let mut pruned: Vec<_> = catalog.relations().filter(|_| prunes).map(|it| it.declaration.clone()).collect();
    let names = relations.iter().map(|(_, (_, new))| &new.relation.name).collect_set();
    pruned.retain(|old| old.origin == Origin::Api && !old.relation.options.temp && !names.contains(&old.relation.name));
    let ids = rules.iter().map(|(_, (_, new))| &new.id).collect_set();
    for old in catalog.rules().filter(|old| prunes && !ids.contains(&old.definition.id)) {
        if old.origin == Origin::Api && !old.definition.is_temp {
            draft.drop_rule(&old.definition.id, &Origin::Api)?;
        }
    }
    pruned.iter().try_for_each(|old| draft.drop_relation(&old.relation.name, old.relation.object(), &Origin::Api))?;
    relations.retain(|(_, (_, new))| draft.declaration(&new.relation.name).is_none_or(|old| !old.has_text_of(new)));
    rules.retain(|(_, (_, new))| {
        let texts = |rule: &RuleDefinition| [laid_out(&rule.text), laid_out(rule.version().as_written())];
        catalog.rule(&new.id).map_or(true, |old| texts(&old.definition) != texts(new))
    });

    // What changes is taken out first, so that no step is judged against a half of the old state.
    for (file, (line, new)) in rules.iter().filter(|(_, (_, new))| catalog.find_rule(&new.id).is_some()) {
        draft.drop_rule(&new.id, &Origin::Api).map_err(at(file, *line))?;
    }
    // Dictionaries may name tables, and links name both.
    relations.compact_sort_by_key(|(_, (_, new))| (new.relation.link.is_some(), new.relation.is_remote()));
    for (file, (line, new)) in &relations {
        if let Some(old) = draft.relation(&new.relation.name) {
            draft.drop_relation(&old.name, old.object(), &Origin::Api).map_err(at(file, *line))?;
        }
        let new = Declaration { origin: Origin::Api, ..new.clone() };
        draft.put_relation(new, OnConflict::Replace).map_err(at(file, *line))?;
    }
    for (file, (line, new)) in &relations {
        draft.check_view(&new.relation.name).map_err(|error| EngineError::invalid(file.about_view(*line, error)))?;
    }
    for (file, (line, new)) in &rules {
        let put = draft.put_rule(new.clone(), Origin::Api, OnConflict::Replace);
        put.map_err(|error| at(file, *line)(format!("rule `{}`: {error}", new.id)))?;
    }
    for (file, (line, Declaration { relation, .. })) in &relations {
        let checked = draft.check_users(&relation.name).and_then(|()| draft.check_dependents(&relation.name));
        checked.map_err(at(file, *line))?;
    }
    pruned.iter().try_for_each(|old| refuse_if_needed(draft, &old.relation.name))?;
    Ok(declared - relations.len() - rules.len())
}

fn refuse_if_needed(draft: &Draft, name: &Text) -> Result<()> {
    let names_it = |it: &Relation| it.link.as_ref() == Some(name) || tables_of(it).contains(name);
    let dependant = || draft.names().into_iter().find(|other| draft.relation(other).is_some_and(|it| names_it(&it)));
    let reader = draft.users(name).into_iter().chain(draft.views_reading(name)).next();
    reader.map(String::from).or_else(dependant).map_or(Ok(()), |user| {
        Err(EngineError::invalid(format!("`{name}` cannot be pruned, because `{user}` uses it; declare it in a file")))
    })
}
