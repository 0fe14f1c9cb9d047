//! Keeps rules from writing the rule files.
//!
//! A path may be rendered from a row, so without this a device could define streams and rules.

use std::path::Path;

use super::listing::RULE_EXTENSIONS;
use brooklet_connector::file::FileRoots;

/// Guards the folders of rule files, and the targets of those `files` that are links.
pub(super) fn guard_rules<'a>(
    roots: &FileRoots,
    folders: impl IntoIterator<Item = &'a Path>,
    files: impl IntoIterator<Item = &'a Path>,
) {
    folders.into_iter().for_each(|folder| roots.protect(folder, &RULE_EXTENSIONS));
    files.into_iter().filter(|file| file.is_symlink()).for_each(|file| roots.protect(file, &[]));
}
