//! Rewrites a test file's expectations.
//!
//! Invariant: all else stays as its author saved it: comments, layout, line ends and encoding.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::compare::Line;
use super::script::Step;

const INDENT: &str = "  ";

pub struct Revision<'a> {
    lines: Vec<&'a str>,
    removed: BTreeSet<usize>,
    /// What goes after each line, by its number.
    added: BTreeMap<usize, Vec<String>>,
}

impl<'a> Revision<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { lines: text.lines().collect(), removed: BTreeSet::new(), added: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty()
    }

    /// Makes `lines` the items of `step`.
    pub fn replace(&mut self, step: &Step, lines: &[Line<'_>]) {
        let first = step.items.first().map(|item| self.lines[item.lines.start - 1]);
        let indent = first.map_or(INDENT, |line| &line[..line.len() - line.trim_start().len()]);
        // An item that stays where it was keeps the comments around it.
        let mut place = step.items.first().map_or(step.line, |item| item.lines.start - 1);
        self.removed.extend(step.items.iter().flat_map(|item| item.lines.clone()));
        self.added.entry(place).or_default();
        for line in lines {
            let written = match line {
                Line::Expected(item) => {
                    place = place.max(item.lines.start);
                    item.lines.clone().map(|number| self.lines[number - 1].to_owned()).collect()
                }
                Line::Other(text) => vec![format!("{indent}{text}")],
            };
            self.added.entry(place).or_default().extend(written);
        }
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let path = path.canonicalize()?;
        let before = std::fs::read(&path)?;
        let mut text = String::new();
        let end = if before.contains(&b'\r') { "\r\n" } else { "\n" };
        for (number, &line) in (1..).zip(&self.lines) {
            let kept = Some(line).filter(|_| !self.removed.contains(&number));
            let added = self.added.get(&number).into_iter().flatten().map(String::as_str);
            kept.into_iter().chain(added).for_each(|line| text.extend([line, end]));
        }
        let marked = || format!("\u{feff}{text}");
        let bytes: Vec<u8> = match Encoding::for_bom(&before) {
            Some((encoding, _)) if encoding == UTF_16LE => marked().encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Some((encoding, _)) if encoding == UTF_16BE => marked().encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Some(_) => marked().into(),
            None => text.into(),
        };
        // Written beside it first, so that a full disk cannot leave half a file.
        let draft = path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()));
        std::fs::write(&draft, bytes)
            .and_then(|()| std::fs::set_permissions(&draft, std::fs::metadata(&path)?.permissions()))
            .and_then(|()| std::fs::rename(&draft, &path))
            .inspect_err(|_| _ = std::fs::remove_file(&draft))
    }
}
