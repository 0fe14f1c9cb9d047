//! Rule files on their way from a command line to a server.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use brooklet_core::data::Text;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;
use brooklet_engine::{EngineError, Result};
use serde::{Deserialize, Serialize};

use crate::rule_files::contents::Contents;
use crate::rule_files::listing::Listing;
use crate::rule_files::{SiteVariables, read_text};

#[derive(Clone, Default, Serialize, Deserialize)]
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

impl Submission {
    /// The rule files in a folder, or one file, with those of `variables` that they name.
    pub fn read(path: &Path, variables: &SiteVariables, limits: &Limits) -> Result<Self, Diagnostic> {
        let (folder, Listing { files, unreadable, .. }) = match path.is_file() {
            true => (path.parent().unwrap_or(path), Listing { files: vec![path.to_owned()], ..Listing::default() }),
            false => (path, Listing::of(path)),
        };
        if let Some((folder, error)) = unreadable.first() {
            return Err(Diagnostic::new(format!("cannot list the rule files in {}: {error}", folder.display())));
        }
        let mut submission = Self::default();
        let named = RefCell::new(BTreeMap::new());
        let mut problems = Vec::new();
        let variable = |name: &str| {
            variables.get(name).inspect(|value| drop(named.borrow_mut().insert(name.to_owned(), value.clone())))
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
        if problems.is_empty() {
            Ok(Self { variables: named.take(), ..submission })
        } else {
            Err(Diagnostic::new(problems.join("\n")))
        }
    }

    pub(super) fn contents(&self, limits: &Limits) -> Result<Vec<Contents>> {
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
        let mut scripts = BTreeMap::new();
        for (file, script) in files.iter().filter_map(|file| Some((file, file.script.as_ref()?))) {
            if let Some(other) = scripts.insert(script.id.as_str().to_lowercase(), &file.file) {
                return Err(at(file, 1)(format!("`{}` is also declared in {other}; rename or remove one", script.id)));
            }
        }
        // With `prune`, a wrong path would otherwise empty the server.
        if places.is_empty()
            && (self.prune
                || files.iter().all(|file| file.inserts.is_empty() && file.schema.is_none() && file.script.is_none()))
        {
            return Err(EngineError::invalid("no .sql or .json file there declares anything; check the path"));
        }
        Ok(files)
    }
}

pub(super) fn at<E: ToString>(file: &Contents, line: usize) -> impl Fn(E) -> EngineError {
    move |error| EngineError::invalid(file.problem(line, error))
}
