//! Finds the rule files in a folder.
//!
//! Invariant: a folder that cannot be listed never passes for an empty one, which would delete its
//! rules and whatever they have not yet delivered.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use brooklet_core::compact::CompactSort;

pub const RULE_EXTENSIONS: [&str; 4] = ["json", "sql", "js", "proto"];

#[derive(Default)]
pub struct Listing {
    /// In order.
    pub files: Vec<PathBuf>,
    /// The root, and each folder below it.
    pub folders: Vec<PathBuf>,
    pub unreadable: Vec<(PathBuf, io::Error)>,
}

impl Listing {
    pub fn of(root: &Path) -> Self {
        Self::matching(root, is_rule_file)
    }

    pub fn matching(root: &Path, is_wanted: fn(&Path) -> bool) -> Self {
        let mut listing = Self::default();
        let mut visited = HashSet::new();
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            listing.folders.push(folder.clone());
            match entries(&folder, &mut visited) {
                Ok(entries) => {
                    let (inner, files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|path| path.is_dir());
                    folders.extend(inner.into_iter().rev());
                    listing.files.extend(files.into_iter().filter(|path| is_wanted(path)));
                }
                Err(error) => listing.unreadable.push((folder, error)),
            }
        }
        listing.files.compact_sort();
        listing
    }
}

/// In order. A folder to which links lead again has none.
fn entries(folder: &Path, visited: &mut HashSet<PathBuf>) -> io::Result<Vec<PathBuf>> {
    if !visited.insert(folder.canonicalize()?) {
        return Ok(Vec::new());
    }
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    // Editors and container platforms keep their working copies under such names.
    paths.retain(|path| !path.file_name().unwrap_or_default().to_string_lossy().starts_with(['.', '#', '~']));
    paths.compact_sort();
    Ok(paths)
}

fn is_rule_file(path: &Path) -> bool {
    let has_extension =
        path.extension().is_some_and(|it| RULE_EXTENSIONS.iter().any(|known| it.eq_ignore_ascii_case(known)));
    has_extension && !path.ends_with(crate::rule_schema::FILE_NAME)
}
