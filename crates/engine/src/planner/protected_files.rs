//! Keeps rules from writing the files that settings and definitions are read from at the start.
//!
//! A path may be rendered from a row, so without this a device could define streams and rules.

use std::path::Path;

use brooklet_connector::file::FileRoots;

use crate::Settings;

/// eKuiper's ruleset, in the data, etc or rules folder.
pub const INIT_FILE: &str = "init.json";
/// eKuiper's folder of `.proto` files, in the data or etc folder.
pub const SCHEMA_FOLDER: &str = "schemas/protobuf";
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
