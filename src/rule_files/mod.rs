//! The rules folder: `*.sql` files of definitions, `*.json` files of rules, `*.js` functions and `*.proto` schemas.
//!
//! Invariant: a file takes effect whole or not at all. What it declared is stored like anything made
//! through REST, so its last good version keeps running while it is broken, even over a restart.

mod apply;
mod check;
mod contents;
mod guard;
mod init;
mod listing;
mod schema_files;
mod scripts;
mod sync;
mod text;
mod undeclared;
mod variables;
mod watch;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

pub use apply::{Applied, Change, Submission, apply};
use brooklet_core::data::Text;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_engine::{Catalog, Engine, EngineError, INIT_FILE, Origin, Planner, Result, blocking};
pub use check::{Checked, FileDiagnostic};
use contents::Contents;
use guard::guard_rules;
pub use listing::Listing;
use schemars::JsonSchema;
pub use scripts::{script_file_text, scripts_in};
pub use text::{read_text, read_text_from};
pub use variables::{EnvFileError, SiteVariables};

/// Why a file cannot take effect, in the form for a reply or a log.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, JsonSchema)]
pub struct FileProblem {
    pub file: Text,
    pub line: Option<usize>,
    pub message: String,
    /// What `message` was made from, where that has a location.
    #[serde(skip)]
    pub cause: Option<Box<Diagnostic>>,
}

impl FileProblem {
    pub fn new(file: Text, line: Option<usize>, message: String) -> Self {
        Self { file, line, message, cause: None }
    }
}

impl fmt::Display for FileProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// Keeps an engine in step with a folder.
#[derive(Clone)]
pub struct RuleFolder {
    engine: Engine,
    path: PathBuf,
    /// Marked as changed when they are replaced, which wakes the watcher.
    variables: tokio::sync::watch::Sender<SiteVariables>,
    problems: std::sync::Arc<parking_lot::Mutex<Vec<FileProblem>>>,
    /// Those of the schemas' files and of each folder's `init.json`, when it was last imported.
    init_problems: std::sync::Arc<parking_lot::Mutex<BTreeMap<&'static str, Vec<FileProblem>>>>,
}

/// Every file by name, with what it declares or what is wrong with it. A folder that cannot be
/// listed stands for its files; the rules folder itself has the empty name.
type Files = Vec<(Text, Result<Contents, FileProblem>)>;

impl RuleFolder {
    pub fn new(engine: &Engine, path: &Path) -> Self {
        guard_rules(engine.planner().file_roots(), [path], []);
        Self {
            engine: engine.clone(),
            path: path.to_owned(),
            variables: tokio::sync::watch::Sender::new(SiteVariables::default()),
            problems: Default::default(),
            init_problems: Default::default(),
        }
    }

    pub fn with_variables(self, variables: SiteVariables) -> Self {
        self.replace_variables(variables);
        self
    }

    /// A folder that is being watched is then loaded again.
    pub fn replace_variables(&self, variables: SiteVariables) {
        self.variables.send_replace(variables);
    }

    fn variables(&self) -> SiteVariables {
        self.variables.borrow().clone()
    }

    /// Reads every file and applies what has changed. New problems are logged.
    pub async fn load(&self) -> Result<()> {
        let is_first = self.init_problems.lock().is_empty();
        if is_first {
            let problems = self.load_schema_files().await?;
            self.init_problems.lock().insert("schemas", problems);
        }
        let mut problems = self.sync().await?;
        // Each kind of file may need what the other declares.
        if self.load_init_files(is_first).await? && !problems.is_empty() {
            problems = self.sync().await?;
        }
        problems.extend(self.init_problems.lock().values().flatten().cloned());
        let mut known = self.problems.lock();
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            tracing::error!("{problem}");
        }
        *known = problems;
        Ok(())
    }

    async fn sync(&self) -> Result<Vec<FileProblem>> {
        let folder = self.path.clone();
        let planner = self.engine.planner().clone();
        let is_needed = has_definitions_from_files(&self.engine.catalog());
        let variables = self.variables();
        let files = blocking(move || read_folder(&folder, is_needed, &variables, &planner)).await?;
        self.engine.in_transaction(|controller| Box::pin(sync::sync_files(controller, files))).await
    }

    /// What was wrong at the last load.
    pub fn problems(&self) -> Vec<FileProblem> {
        let shown = |it: &FileProblem| FileProblem { message: self.engine.secrets().redact(&it.message), ..it.clone() };
        self.problems.lock().iter().map(shown).collect()
    }
}

fn has_definitions_from_files(catalog: &Catalog) -> bool {
    catalog.relations().any(|it| it.declaration.origin != Origin::Api)
        || catalog.rules().any(|rule| rule.origin != Origin::Api)
        || catalog.scripts().iter().any(|script| script.owner.is_some())
}

/// Unless it `is_needed`, the folder may be missing.
fn read_folder(folder: &Path, is_needed: bool, variables: &SiteVariables, planner: &Planner) -> Result<Files> {
    let limits = &planner.settings().limits;
    let name_of = |path: &Path| Text::from(path.strip_prefix(folder).unwrap_or(path).to_string_lossy());
    let Listing { files: paths, folders, unreadable } = Listing::of(folder);
    guard_rules(planner.file_roots(), folders.iter().map(PathBuf::as_path), paths.iter().map(PathBuf::as_path));
    let mut files = Files::new();
    for (path, error) in unreadable {
        if path == folder && !is_needed {
            return match error.kind() {
                std::io::ErrorKind::NotFound => Ok(files),
                _ => Err(EngineError::invalid(format!("cannot list the rules in {}: {error}", folder.display()))),
            };
        }
        let message = format!(
            "the folder cannot be listed ({error}), so what its files declared stays; an empty folder removes that"
        );
        files.push((name_of(&path), Err(FileProblem::new(path.to_string_lossy().into(), None, message))));
    }
    for path in paths.into_iter().filter(|path| *path != folder.join(INIT_FILE)) {
        let name = name_of(&path);
        let problem = |message| FileProblem::new(name.clone(), None, message);
        let variable = |name: &str| variables.get(name);
        let text = read_text(&path, limits.document_bytes).map_err(|error| problem(error.text()));
        files.push((name.clone(), text.and_then(|text| Contents::read(&name, &text, &variable, limits))));
    }
    Ok(files)
}
