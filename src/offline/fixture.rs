//! A gateway's folder, for the tests of the offline commands.

use std::path::PathBuf;

use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;
use tempfile::TempDir;

use super::Site;

pub struct Folder {
    pub site: Site,
    home: TempDir,
}

impl Folder {
    /// The names are relative to the rules folder.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let site = Site {
            rules: home.path().join("rules"),
            data: home.path().join("data"),
            file_roots: vec![home.path().join("rules")],
            limits: Limits::default(),
            zone: TimeZone::UTC,
            broker: "127.0.0.1:1883".to_owned(),
            has_own_broker: true,
            presets: Default::default(),
            variables: Default::default(),
        };
        let folder = Self { site, home };
        files.iter().for_each(|(name, text)| _ = folder.write(name, text));
        folder
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.site.rules.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Without the part of each path that differs from run to run.
    pub fn shorten(&self, text: &str) -> String {
        text.replace(&format!("{}/", self.home.path().display()), "")
    }
}

/// `text` as editors on other systems save it.
pub fn saved_forms(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    vec![
        ("CRLF", windows.into()),
        ("BOM", format!("\u{feff}{text}").into()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("BOM and CRLF", marked.into()),
    ]
}
