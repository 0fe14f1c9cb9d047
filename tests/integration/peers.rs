//! The independent programs that `.ci/run` installs in `target/peers`, and their scripts in `tests/peers`.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The tests of `brooklet-connectors` share this file, so the manifest may be a member's.
fn in_workspace(path: &str) -> PathBuf {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find(|folder| folder.join("tests/peers").is_dir()).unwrap().join(path)
}

/// Runs `tests/peers/SCRIPT` with the packages of `requirements.txt`.
pub fn python(script: &str) -> Command {
    let program =
        std::env::var_os("BROOKLET_PEER_PYTHON").map_or(in_workspace("target/peers/bin/python"), PathBuf::from);
    let mut command = Command::new(program);
    command.arg("-u").arg(in_workspace("tests/peers").join(script));
    command
}

/// The folder that holds the packages of `package.json`.
pub fn node_modules() -> PathBuf {
    std::env::var_os("NODE_PATH").map_or(in_workspace("target/peers/node_modules"), PathBuf::from)
}
