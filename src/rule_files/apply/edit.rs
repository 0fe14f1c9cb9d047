//! What some rule files would change, for a backtest. Unlike a draft, it may change what the server's own files declare.

use std::collections::BTreeSet;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_engine::backtest::Edit;
use brooklet_engine::{Engine, EngineError, Origin, Result};
use brooklet_expr::Script;
use brooklet_plan::rows_of_insert;
use brooklet_store::Section;

use super::report::laid_out;
use super::submission::at;
use super::{MARK_PREFIX, Submission};
use crate::rule_files::sync::{self, digest_of, digest_of_insert};

impl Submission {
    /// `is_removed` says whether a rule of some origin goes, if the files do not declare it.
    pub fn edit(&self, engine: &Engine, is_removed: &dyn Fn(&Origin) -> bool) -> Result<Edit> {
        let files = self.contents(engine.limits())?;
        let catalog = engine.catalog();
        let mut edit = Edit::default();
        for (_, new) in files.iter().flat_map(|file| &file.relations) {
            let name = &new.relation.name;
            if catalog.declaration(name).is_none_or(|old| old.sql != new.sql) {
                edit.relations.insert(name.clone(), new.relation.clone());
            }
        }

        let mut declared = BTreeSet::new();
        for (_, new) in files.iter().flat_map(|file| &file.rules) {
            declared.insert(&new.id);
            if catalog.find_rule(&new.id).is_none_or(|old| laid_out(&old.definition.text) != laid_out(&new.text)) {
                edit.rules.insert(new.id.as_str().into(), Some(new.clone()));
            }
        }
        for old in catalog.rules().filter(|old| is_removed(&old.origin) && !old.definition.is_temp) {
            if !declared.contains(&old.definition.id) {
                edit.rules.insert(old.definition.id.as_str().into(), None);
            }
        }

        let schemas = files.iter().filter_map(|file| file.schema.clone());
        let schemas: Vec<_> = schemas.map(|(name, file)| (name, Some(file))).collect();
        edit.schemas = (!schemas.is_empty()).then(|| catalog.schemas().with(schemas));

        for (file, new) in files.iter().filter_map(|file| Some((file, file.script.as_ref()?))) {
            let is_same = |old: &Arc<Script>| old.source == new.source && old.is_aggregate == new.is_aggregate;
            let scripts = edit.scripts.clone().unwrap_or_else(|| catalog.scripts());
            if !scripts.get(&new.id).is_some_and(is_same) {
                scripts.check(new).map_err(|error| EngineError::invalid(file.whole_problem(error)))?;
                edit.scripts = Some(scripts.with(new.clone()));
            }
        }

        let settings = engine.store().names(Section::Settings)?;
        let is_mark = |name: &&String| name.starts_with(MARK_PREFIX) || name.starts_with(sync::MARK_PREFIX);
        let done = settings.iter().filter(is_mark).map(|mark| digest_of(mark)).collect_set();
        for file in &files {
            for (line, insert, span) in &file.inserts {
                let name = &insert.table.text;
                let Some(table) = edit.relations.get(name).cloned().or_else(|| catalog.relation(name)) else {
                    continue;
                };
                let has_run = done.contains(&digest_of_insert(&table, &file.text[span.clone()]));
                if has_run && catalog.find(name).is_some() {
                    continue;
                }
                let rows = rows_of_insert(insert, &table, &engine.planner().plan_options());
                let rows =
                    rows.map_err(|error| EngineError::invalid(error.located(&file.text))).map_err(at(file, *line))?;
                edit.new_rows.entry(name.clone()).or_default().extend(rows);
            }
        }
        Ok(edit)
    }
}
