//! The columns of a CSV file that is being added to.
//!
//! Invariant: a column keeps its position in a file for good, whatever becomes of the rule. The
//! header says where each is. What no header says is kept in a hidden file beside it, `.NAME.columns`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use brooklet_core::data::Text;
use indexmap::IndexSet;

use super::append::Appender;
use super::rewrite::Rewriter;

pub struct FileColumns {
    /// A header may have a name twice, or an empty one.
    names: Vec<Text>,
    /// How many of them the header has. `None` for a file without one.
    in_header: Option<usize>,
    /// How many of them a later run would find.
    saved: usize,
    /// That of the file when they were found.
    revision: u64,
}

fn record_path(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.columns", path.file_name().unwrap_or_default().display()))
}

fn read_record(path: &Path) -> Option<Vec<Text>> {
    let path = record_path(path);
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Written aside and renamed, so that a crash leaves no half of it.
fn write_record(path: &Path, names: &[Text]) -> io::Result<()> {
    let path = record_path(path);
    let draft = path.with_added_extension("new");
    _ = fs::remove_file(&draft);
    let mut file = fs::File::create_new(&draft)?;
    file.write_all(&serde_json::to_vec(names)?)?;
    file.sync_data()?;
    fs::rename(draft, path)
}

impl FileColumns {
    /// `of_rule` are the columns that the rule writes, which a new file takes.
    pub fn find(
        path: &Path,
        file: &Appender,
        rewriter: &Rewriter<'_>,
        of_rule: &[Text],
        has_header: bool,
        has_fields: bool,
    ) -> Self {
        let revision = file.revision;
        if file.is_empty() {
            // Any record is that of an earlier file of this name.
            _ = fs::remove_file(record_path(path));
            let in_header = has_header.then_some(of_rule.len());
            return Self { names: of_rule.to_vec(), in_header, saved: in_header.unwrap_or(0), revision };
        }
        let recorded = read_record(path);
        let first_line = rewriter.names(file.first_line().unwrap_or_default());
        if has_header || first_line.iter().all(|name| of_rule.contains(name)) {
            let in_header = Some(first_line.len());
            let names = recorded.filter(|names| names.starts_with(&first_line)).unwrap_or(first_line);
            return Self { saved: names.len(), names, in_header, revision };
        }
        if let Some(names) = recorded {
            return Self { saved: names.len(), names, in_header: None, revision };
        }
        // A file with neither is in the order of `fields`, or else of delimited messages, as eKuiper writes it.
        let mut names = of_rule.to_vec();
        if !has_fields {
            names.sort();
        }
        Self { names, in_header: None, saved: 0, revision }
    }

    /// False once others have emptied or replaced the file. Whatever they add to it is in its order.
    pub fn is_current(&self, file: &Appender) -> bool {
        !file.is_empty() && (self.revision == file.revision || self.saved == 0)
    }

    /// For each column of the file, where it is among `of_rule`. Those that the file lacks become its last.
    /// `None` where its header has none of them.
    pub fn place(&mut self, of_rule: &[Text]) -> Option<Vec<Option<usize>>> {
        if self.names == of_rule {
            return Some((0..of_rule.len()).map(Some).collect());
        }
        let position = |name: &Text| of_rule.iter().position(|own| own == name);
        if self.in_header.is_some_and(|count| self.names[..count].iter().all(|name| position(name).is_none())) {
            return None;
        }
        let known: IndexSet<_> = self.names.iter().collect();
        let new: Vec<_> = of_rule.iter().filter(|name| !known.contains(name)).cloned().collect();
        self.names.extend(new);
        Some(self.names.iter().map(position).collect())
    }

    /// Records the columns if a later run could not find them all. Rows matter more, so a failure is only logged.
    pub fn save(&mut self, path: &Path) {
        if self.saved < self.names.len() {
            self.saved = self.names.len();
            if let Err(error) = write_record(path, &self.names) {
                tracing::warn!("cannot record the order of the columns of {path:?}: {error}; list them in `fields`");
            }
        }
    }

    pub fn has_unnamed(&self) -> bool {
        self.in_header.is_some_and(|count| count < self.names.len())
    }

    /// How many cells each line has, even if they are empty.
    pub fn required_cells(&self) -> usize {
        self.in_header.unwrap_or(self.names.len())
    }
}
