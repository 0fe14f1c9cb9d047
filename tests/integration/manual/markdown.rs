//! Reads the manual's pages, and tells their prose from their code blocks.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// One Markdown file.
pub struct Page {
    pub path: PathBuf,
    /// The lines outside code blocks.
    pub prose: Vec<String>,
    pub blocks: Vec<Block>,
}

/// A fenced code block.
pub struct Block {
    /// The page and line, for the message of a failure.
    pub location: String,
    /// The last heading above the block.
    pub heading: String,
    /// What follows the opening fence, such as `sql` or `sql syntax`.
    pub language: String,
    /// Where the reader is told to save the block, by a paragraph that ends in ``"`rules/a.sql`:"``.
    pub file: Option<String>,
    pub text: String,
}

impl Page {
    /// `path` is relative to the package's root, where cargo runs tests.
    pub fn read(path: impl Into<PathBuf>) -> Self {
        static FILE_NAME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"`([\w/-]+\.(?:sql|json|test|js|csv|toml))`:$").unwrap());
        let path = path.into();
        let text = fs::read_to_string(&path).unwrap();
        let mut page = Self { path, prose: Vec::new(), blocks: Vec::new() };
        let mut heading = "";
        let mut file = None;
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            if let Some(language) = line.strip_prefix("```") {
                let body = lines.by_ref().map(|(line, _)| line).take_while(|line| *line != "```");
                page.blocks.push(Block {
                    location: format!("{}:{number}", page.path.display()),
                    heading: heading.to_owned(),
                    language: language.to_owned(),
                    file: file.take(),
                    text: body.flat_map(|line| [line, "\n"]).collect(),
                });
            } else if !line.is_empty() {
                if line.starts_with('#') {
                    heading = line;
                }
                file = FILE_NAME.captures(line).map(|found| found[1].to_owned());
                page.prose.push(line.to_owned());
            }
        }
        page
    }

    pub fn all_under(folder: &str) -> Vec<Self> {
        let paths = files_under(Path::new(folder)).into_iter();
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).map(Self::read).collect()
    }
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}
