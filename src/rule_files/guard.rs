//! Keeps rules from writing the files that definitions and settings are read from.
//!
//! A path may be rendered from a row, so without this a device could define streams and rules.

use std::path::Path;

use super::init::INIT_FILE;
use super::listing::RULE_EXTENSIONS;
use super::schema_files::SCHEMA_FOLDER;
use crate::engine::Settings;
use brooklet_connector::file::FileRoots;

/// The files and folders of settings in the etc folder.
const CONFIGURATION: [&str; 6] = ["brooklet.toml", "kuiper.yaml", "mqtt_source.yaml", "sources", "connections", "mgmt"];

/// `etc` is the folder that the configuration is in.
pub fn guarded_roots(settings: &Settings, etc: Option<&Path>) -> FileRoots {
    let roots = FileRoots::new(&settings.data, settings.file_roots.clone());
    for home in etc.into_iter().chain([settings.data.as_path()]) {
        roots.protect(&home.join(INIT_FILE), &[]);
        roots.protect(&home.join(SCHEMA_FOLDER), &[]);
    }
    if let Some(etc) = etc {
        CONFIGURATION.iter().for_each(|name| roots.protect(&etc.join(name), &[]));
    }
    roots
}

/// Guards the folders of rule files, and the targets of those `files` that are links.
pub(super) fn guard_rules<'a>(
    roots: &FileRoots,
    folders: impl IntoIterator<Item = &'a Path>,
    files: impl IntoIterator<Item = &'a Path>,
) {
    folders.into_iter().for_each(|folder| roots.protect(folder, &RULE_EXTENSIONS));
    files.into_iter().filter(|file| file.is_symlink()).for_each(|file| roots.protect(file, &[]));
}
