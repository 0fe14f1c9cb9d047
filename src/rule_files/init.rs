//! eKuiper's `init.json`: a ruleset that is imported once, and again whenever the file changes.
//!
//! Unlike a rule file it owns nothing. What it made can be changed through REST, a bad item is
//! skipped, and taking an item out of it deletes nothing.

use std::path::{Path, PathBuf};

use brooklet_core::diagnostic::Diagnostic;
use brooklet_engine::variables::{Syntax, fill_in};
use brooklet_engine::{EngineError, INIT_FILE, Result, blocking};
use brooklet_store::Section;
use serde_json::{Map, Value as Json};
use sha2::{Digest, Sha256};

use super::text::read_text;
use super::{FileProblem, RuleFolder, SiteVariables};
use crate::ekuiper::ruleset::{Ruleset, WrittenItems, beyond_a_ruleset, import_written_ruleset, item_text};
use crate::json_habits::habit_at;

struct InitFile {
    /// With its variables filled in.
    ruleset: String,
    written: WrittenItems,
    /// The items whose variables could not be.
    skipped: Vec<String>,
    /// Differs when the file has been touched, or a variable has changed.
    stamp: Vec<u8>,
}

fn read(path: &Path, limit: usize, variables: &SiteVariables) -> Result<Option<InitFile>, Diagnostic> {
    let modified = match path.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        found => found.and_then(|it| it.modified()).map_err(Diagnostic::new)?,
    };
    let text = read_text(path, limit)?;
    let Ruleset { streams, tables, dictionaries, rules } = serde_json::from_str(&text).map_err(|error| {
        let habit = habit_at(&text, &error);
        Diagnostic::new(format!(
            "not a ruleset, which is an object with `streams`, `tables` and `rules` in JSON{habit}: {error}"
        ))
    })?;
    let mut ruleset = Map::new();
    let mut skipped = beyond_a_ruleset(&text);
    let mut written = WrittenItems::default();
    for (part, items) in [("streams", streams), ("tables", tables), ("dictionaries", dictionaries), ("rules", rules)] {
        let (Some(items), mut filled) = (items, Map::new()) else { continue };
        for (name, item) in items {
            // eKuiper has no variables, so this is a dollar sign and a template.
            let text = item_text(item).replace("${{", "$${{");
            let syntax = if part == "rules" { Syntax::Json } else { Syntax::Sql };
            match fill_in(&text, syntax, &|name| variables.get(name)) {
                Ok(item) => {
                    let items = if part == "rules" { &mut written.rules } else { &mut written.relations };
                    items.extend(item.written().map(|it| (name.clone(), it)));
                    filled.insert(name, item.text.into());
                }
                Err((_, reason)) => skipped.push(format!("{name}: {reason}")),
            }
        }
        ruleset.insert(part.to_owned(), filled.into());
    }
    let ruleset = Json::from(ruleset).to_string();
    let millis = modified.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis();
    let stamp = Sha256::digest(format!("{millis} {ruleset}")).to_vec();
    Ok(Some(InitFile { ruleset, written, skipped, stamp }))
}

impl RuleFolder {
    /// Returns whether any was imported. Those in the data and etc folders are looked at only at the start.
    pub(super) async fn load_init_files(&self, is_first: bool) -> Result<bool> {
        let planner = self.engine.planner();
        let at_start = [("data", Some(&planner.settings().data)), ("etc", planner.presets().folder.as_ref())];
        let mut has_imported = false;
        for (location, folder) in at_start.into_iter().filter(|_| is_first).chain([("rules", Some(&self.path))]) {
            let Some(path) = folder.map(|folder| folder.join(INIT_FILE)) else { continue };
            let messages = match self.load_init_file(location, path.clone()).await {
                Ok(None) if path.exists() => None,
                Ok(skipped) => {
                    has_imported |= skipped.is_some();
                    Some(skipped.into_iter().flatten().map(|item| format!("skipped {item}")).collect())
                }
                Err(error) if error.is_server_fault() || matches!(error, EngineError::ShuttingDown) => {
                    return Err(error);
                }
                Err(refusal) => Some(vec![refusal.to_string()]),
            };
            let problem = |message| FileProblem::new(format!("{location}/{INIT_FILE}").into(), None, message);
            let mut known = self.init_problems.lock();
            let known = known.entry(location).or_default();
            messages.into_iter().for_each(|messages| *known = messages.into_iter().map(problem).collect());
        }
        Ok(has_imported)
    }

    /// Returns the items that were skipped, if it was imported.
    async fn load_init_file(&self, location: &str, path: PathBuf) -> Result<Option<Vec<String>>> {
        let mark = format!("initialized/{location}");
        let limit = self.engine.limits().document_bytes;
        let store = self.engine.store().clone();
        let name = mark.clone();
        let variables = self.variables();
        let changed = blocking(move || {
            let file = read(&path, limit, &variables).map_err(EngineError::invalid)?;
            let done = store.get(Section::Settings, &name)?;
            Ok::<_, EngineError>(file.filter(|file| Some(&file.stamp) != done.as_ref()))
        });
        let Some(InitFile { ruleset, written, mut skipped, stamp }) = changed.await? else { return Ok(None) };
        let mut imported = import_written_ruleset(&self.engine, ruleset, written).await?;
        let streams = imported.streams;
        let tables = imported.tables;
        let rules = imported.rules;
        tracing::info!(streams, tables, rules, "imported {INIT_FILE} from the {location} folder");
        skipped.append(&mut imported.skipped);
        let store = self.engine.store().clone();
        blocking(move || store.write([(Section::Settings, mark, Some(stamp))])).await?;
        Ok(Some(skipped))
    }
}
