//! The rules folder: `*.sql` files of definitions, and `*.json` files of rules.
//!
//! Invariant: a file takes effect whole or not at all. What it declared is stored like anything made
//! through REST, so its last good version keeps running while it is broken, even over a restart.

mod contents;
mod sync;
mod text;
mod watch;

use std::fmt;
use std::path::{Path, PathBuf};

use contents::Contents;
pub use text::read_text;

use super::error::{EngineError, Result};
use super::{Engine, blocking};
use crate::data::Text;
use crate::settings::Limits;

/// Links could otherwise lead round in a circle.
const DEEPEST_FOLDER: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct FileProblem {
    pub file: Text,
    pub line: Option<usize>,
    pub message: String,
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
    problems: std::sync::Arc<parking_lot::Mutex<Vec<FileProblem>>>,
}

/// Every file by name, with what it declares or what is wrong with it.
type Files = Vec<(Text, Result<Contents, FileProblem>)>;

impl RuleFolder {
    pub fn new(engine: &Engine, path: &Path) -> Self {
        Self { engine: engine.clone(), path: path.to_owned(), problems: Default::default() }
    }

    /// Reads every file and applies what has changed. New problems are logged.
    pub async fn load(&self) -> Result<()> {
        let (folder, limits) = (self.path.clone(), *self.engine.limits());
        let files = blocking(move || read_folder(&folder, &limits)).await?;
        let problems = self.engine.in_turn(|control| Box::pin(control.sync_files(files))).await?;
        let mut known = self.problems.lock();
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            tracing::error!("{problem}");
        }
        *known = problems;
        Ok(())
    }

    /// What was wrong at the last load.
    pub fn problems(&self) -> Vec<FileProblem> {
        self.problems.lock().clone()
    }
}

fn read_folder(folder: &Path, limits: &Limits) -> Result<Files> {
    let mut paths = Vec::new();
    match list(folder, 0, &mut paths) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && !folder.exists() => {}
        // Taking an unreadable folder for an empty one would stop every rule in it.
        listed => listed
            .map_err(|error| EngineError::Invalid(format!("cannot list the rules in {}: {error}", folder.display())))?,
    }
    paths.sort();
    let read = |path: &PathBuf| {
        let name = Text::from(path.strip_prefix(folder).unwrap_or(path).to_string_lossy());
        let text = read_text(path, limits.document_bytes).map_err(|message| FileProblem {
            file: name.clone(),
            line: None,
            message,
        });
        let variable = |name: &str| std::env::var(name).ok();
        (name.clone(), text.and_then(|text| Contents::read(&name, &text, &variable, limits)))
    };
    Ok(paths.iter().map(read).collect())
}

fn list(folder: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // Editors and container platforms keep their working copies under such names.
        if name.starts_with(['.', '#', '~']) {
            continue;
        }
        if path.is_dir() && depth < DEEPEST_FOLDER {
            list(&path, depth + 1, paths)?;
        } else if name.ends_with(".json") || name.ends_with(".sql") {
            paths.push(path);
        }
    }
    Ok(())
}
