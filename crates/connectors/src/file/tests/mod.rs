mod growing;
mod sink;
mod source;
#[cfg(feature = "xlsx")]
mod workbook;

use std::fs;
use std::path::{Path, PathBuf};

use brooklet_core::settings::Props;
use serde_json::Value as Json;
use tempfile::TempDir;

use super::FileRoots;

/// A data folder that is the only root, with room beside it.
struct Site {
    outside: TempDir,
    data: PathBuf,
    roots: FileRoots,
}

impl Site {
    fn new() -> Self {
        let outside = tempfile::tempdir().unwrap();
        let data = outside.path().canonicalize().unwrap().join("gateway [1]");
        fs::create_dir(&data).unwrap();
        Self { roots: FileRoots::new(&data, []), outside, data }
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.data.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.data.join(name)).unwrap()
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.data.join(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Makes a message the same on every machine.
    fn relative(&self, message: &str) -> String {
        message.replace(&format!("{}/", self.data.display()), "")
    }
}

fn props(members: &Json) -> Props {
    Props::new(members.as_object().unwrap())
}

#[test]
#[cfg(unix)]
fn paths_stay_inside_the_roots() {
    use std::os::unix::fs::symlink;

    let site = Site::new();
    site.write("in/a", "");
    symlink(site.outside.path(), site.data.join("out")).unwrap();
    symlink(site.outside.path().join("unborn"), site.data.join("dangling")).unwrap();
    symlink("in", site.data.join("alias")).unwrap();
    symlink("store", site.data.join("back door")).unwrap();
    site.write("store/lock", "");
    let resolve = |path: &str| site.roots.resolve(Path::new(path)).map_err(|error| error.to_string());
    for path in ["in/a", "data/in/a", "./data/in/a", "new/../in/a", "alias/a", "out/gateway [1]/in/a"] {
        assert_eq!(resolve(path), Ok(site.data.join("in/a")), "{path}");
    }
    for path in ["..", "new/../../x", "out/x", "alias/../../x", "new/../out/x", "../gateway [1]x/a", "/"] {
        assert!(resolve(path).unwrap_err().ends_with("add its folder to `file_roots`"), "{path}");
    }
    assert!(resolve("dangling").unwrap_err().starts_with("cannot follow a link"));
    for path in ["store/brooklet.redb", "back door/lock"] {
        assert!(resolve(path).unwrap_err().contains("Brooklet's own files"), "{path}");
    }
}
