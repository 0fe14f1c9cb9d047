//! The `*.js` files of the rules folder, each of which declares the function of its name.

use std::path::Path;
use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::Text;
use brooklet_core::settings::Limits;
use brooklet_engine::{Draft, EngineError, OnConflict, ResourceRefusal};
use brooklet_expr::{Script, ScriptError, Scripts};
use brooklet_plan::Catalog as _;

use super::contents::Contents;
use super::{FileProblem, Listing, read_text};
use crate::ekuiper::scripts::INTERPRETER;

/// A line of its own that makes the function an aggregate.
const AGGREGATE_MARK: &str = "isAgg";

pub(super) fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("js"))
}

/// The script in the file `file`. Makers name their codecs like `em300-th.js`, which SQL then calls `em300_th`.
pub(super) fn script_of(file: &Text, text: &str) -> Arc<Script> {
    let stem = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
    let is_mark = |line: &str| {
        line.trim().strip_prefix("//").is_some_and(|comment| comment.trim().eq_ignore_ascii_case(AGGREGATE_MARK))
    };
    Arc::new(Script {
        id: stem.replace(['-', '.', ' '], "_").into(),
        description: String::new(),
        source: text.into(),
        is_aggregate: text.lines().any(is_mark),
        owner: Some(file.clone()),
    })
}

/// The text of a file that declares `script`.
pub fn script_file_text(script: &Script) -> String {
    let description = script.description.split(['\r', '\n', '\u{2028}', '\u{2029}']).filter(|line| !line.is_empty());
    let comments = description.chain(script.is_aggregate.then_some(AGGREGATE_MARK));
    comments.map(|line| format!("// {line}\n")).chain([format!("{}\n", script.source.trim_end())]).collect()
}

/// The scripts in `folder`, for a query that runs without an engine. One that is broken fails only where it is called.
pub fn scripts_in(folder: &Path, limits: &Limits, warn: impl Fn(String)) -> Scripts {
    let mut scripts = Scripts::new(INTERPRETER);
    for path in Listing::matching(folder, is_script).files {
        match read_text(&path, limits.document_bytes) {
            Ok(text) => scripts = scripts.with(script_of(&Text::from(path.to_string_lossy()), &text)),
            Err(error) => warn(format!("{}: {}", path.display(), error.text())),
        }
    }
    scripts
}

/// Drafts `script`, which is that of `file`.
pub(super) fn put(draft: &mut Draft, file: &Contents, script: Arc<Script>) -> Result<(), FileProblem> {
    draft.put_script(script, OnConflict::Replace).map_err(|error| match &error {
        EngineError::Resource(ResourceRefusal::Script(ScriptError::Load { line: Some(line), .. })) => {
            file.problem(*line, &error)
        }
        _ => file.whole_problem(error),
    })
}

/// Declares the scripts of `files` afresh, in place of those whose owner `is_open`. Returns those that no file declares
/// any more. They stay in the draft, since it is not yet known which of them rules still call.
pub(super) fn declare<'a>(
    draft: &mut Draft,
    files: impl Iterator<Item = &'a Contents>,
    is_open: impl Fn(&Text) -> bool,
) -> Result<Vec<Arc<Script>>, FileProblem> {
    let old = draft.scripts();
    let is_afresh = |script: &Script| script.owner.as_ref().is_some_and(&is_open);
    draft.drop_scripts(is_afresh);
    let mut declared = Vec::from_iter(files.filter_map(|file| Some((file, file.script.clone()?))));
    // A script that stays where it was goes first, so that a clash is the newcomer's fault.
    declared.compact_sort_by_key(|(_, new)| old.get(&new.id).is_none_or(|old| old.owner != new.owner));
    declared.into_iter().try_for_each(|(file, script)| put(draft, file, script))?;
    let new = draft.scripts();
    let orphans = Vec::from_iter(old.iter().filter(|script| new.get(&script.id).is_none()).cloned());
    // This cannot fail: each is stored as it is, and its name is free.
    orphans.iter().for_each(|orphan| _ = draft.put_script(orphan.clone(), OnConflict::Replace));
    Ok(orphans)
}

/// Refuses a file whose script would break a rule that no file declares.
pub(super) fn check_callers<'a>(
    draft: &Draft,
    mut files: impl Iterator<Item = &'a Contents>,
) -> Result<(), FileProblem> {
    files.try_for_each(|file| match &file.script {
        Some(script) => draft.check_callers(&script.id).map_err(|error| file.whole_problem(error)),
        None => Ok(()),
    })
}

/// Drops the `orphans` that no rule calls, and says which stay.
pub(super) fn drop_uncalled(draft: &mut Draft, orphans: &[Arc<Script>]) -> Vec<FileProblem> {
    let mut lingering = Vec::new();
    for orphan in orphans {
        match draft.callers_of(&orphan.id).first() {
            Some(rule) => {
                let message = format!("`{}` is no longer declared, but stays while rule `{rule}` uses it", orphan.id);
                lingering.push(FileProblem::new(orphan.owner.clone().unwrap_or_default(), None, message));
            }
            None => draft.drop_scripts(|script| script.id == orphan.id),
        }
    }
    lingering
}
