//! The `.proto` files in `schemas/protobuf` of the data and etc folders, which eKuiper loads at its start.
//!
//! Like `init.json` they are imported when they have changed, and own nothing.

use std::path::Path;

use brooklet_engine::{Planner, Result, SCHEMA_FOLDER, blocking};
use brooklet_store::Section;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{FileProblem, RuleFolder, read_text};
use crate::ekuiper::bundle::{DataBundle, ImportError, ImportScope, Part, import_bundle};

const MARK: &str = "initialized/schemas";

fn problem(path: &Path, message: String) -> FileProblem {
    FileProblem::new(path.to_string_lossy().into(), None, message)
}

/// Each item is named by its file's path.
fn read_all(planner: &Planner) -> (DataBundle, Vec<FileProblem>) {
    let mut bundle = DataBundle::default();
    let mut problems = Vec::new();
    let homes = planner.presets().folder.iter().chain([&planner.settings().data]);
    let entries = homes.filter_map(|home| std::fs::read_dir(home.join(SCHEMA_FOLDER)).ok()).flatten().flatten();
    for path in entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "proto")) {
        // eKuiper writes a schema's version after its name.
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let (name, version) = stem.split_once('@').unwrap_or((&stem, ""));
        match read_text(&path, planner.settings().limits.document_bytes) {
            _ if name.starts_with('.') => {}
            Ok(content) => {
                let item = json!({"name": name, "content": content, "version": version});
                bundle.insert(Part::Schemas, path.to_string_lossy(), item);
            }
            Err(error) => problems.push(problem(&path, error.text())),
        }
    }
    (bundle, problems)
}

impl RuleFolder {
    /// Returns what is wrong with them. They may import each other, so all are taken in or none.
    pub(super) async fn load_schema_files(&self) -> Result<Vec<FileProblem>> {
        let planner = self.engine.planner().clone();
        let store = self.engine.store().clone();
        let read = blocking(move || store.get(Section::Settings, MARK).map(|done| (read_all(&planner), done)));
        let ((bundle, mut problems), done) = read.await?;
        let stamp = Sha256::digest(bundle.texts().to_string()).to_vec();
        if bundle.is_empty() || done.as_ref() == Some(&stamp) {
            return Ok(problems);
        }
        match import_bundle(&self.engine, bundle, ImportScope::Partial, || true).await {
            Ok(()) => {
                let store = self.engine.store().clone();
                blocking(move || store.write([(Section::Settings, MARK.to_owned(), Some(stamp))])).await?;
            }
            Err(ImportError::Items(failures)) => {
                problems.extend(failures.items().map(|(_, path, reason)| problem(path.as_ref(), reason.to_owned())));
            }
            Err(ImportError::Engine(error)) => return Err(error),
        }
        Ok(problems)
    }
}
