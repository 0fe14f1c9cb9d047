//! The columns of a CSV file that is being added to.
//!
//! Invariant: a column keeps its position in a file for good, whatever becomes of the rule. The
//! header says where each is. What no header says is kept in a hidden file beside it, `.NAME.columns`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use brooklet_codec::csv::Syntax;
use brooklet_core::compact::CompactSort;
use brooklet_core::data::Text;

use super::append::Appender;
use super::csv::{USUAL_DELIMITERS, is_same_name};
use super::rewrite::names_in;
use super::widen::widen;

pub struct FileColumns {
    pub delimiter: Text,
    /// A header may have a name twice, or an empty one.
    names: Vec<Text>,
    /// How many of them the header has. `None` for a file without one.
    in_header: Option<usize>,
    /// How many of them a later run would find.
    saved: usize,
    /// That of the file when they were found.
    revision: u64,
    /// How many of them there were when the header last could not be extended.
    not_widened: usize,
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

fn is_among(written: &Text, of_rule: &[Text]) -> bool {
    of_rule.iter().any(|name| name == written || is_same_name(written, name))
}

/// The delimiter by which a line names the most columns, and those names. Among equals it is the rule's.
fn split_header(line: &str, syntax: &Syntax, of_rule: &[Text]) -> (Text, Vec<Text>) {
    let split = |delimiter: &str| (Text::from(delimiter), names_in(line, &Syntax::exact(delimiter.into())));
    let merit = |(_, names): &(Text, Vec<Text>)| names.iter().filter(|name| is_among(name, of_rule)).count();
    let others = USUAL_DELIMITERS.into_iter().map(split);
    others.fold(split(&syntax.delimiter), |best, other| if merit(&other) > merit(&best) { other } else { best })
}

impl FileColumns {
    /// `of_rule` are the columns that the rule writes, which a new file takes.
    pub fn find(
        path: &Path,
        file: &Appender,
        syntax: &Syntax,
        of_rule: &[Text],
        has_header: bool,
        has_fields: bool,
    ) -> Self {
        let delimiter = syntax.delimiter.clone();
        let unnamed = Self {
            delimiter,
            names: of_rule.to_vec(),
            in_header: None,
            saved: 0,
            revision: file.revision,
            not_widened: 0,
        };
        if file.is_empty() {
            // Any record is that of an earlier file of this name.
            _ = fs::remove_file(record_path(path));
            let in_header = has_header.then_some(of_rule.len());
            return Self { in_header, saved: in_header.unwrap_or(0), ..unnamed };
        }
        let recorded = read_record(path);
        let (delimiter, first_line) = split_header(file.first_line().unwrap_or_default(), syntax, of_rule);
        if has_header || first_line.iter().all(|name| is_among(name, of_rule)) {
            let in_header = Some(first_line.len());
            let names = recorded.filter(|names| names.starts_with(&first_line)).unwrap_or(first_line);
            return Self { saved: names.len(), names, in_header, delimiter, ..unnamed };
        }
        if let Some(names) = recorded {
            return Self { saved: names.len(), names, ..unnamed };
        }
        // A file with neither is in the order of `fields`, or else of delimited messages, as eKuiper writes it.
        let mut names = of_rule.to_vec();
        if !has_fields {
            names.compact_sort();
        }
        Self { names, ..unnamed }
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
        let mut order: Vec<_> = self.names.iter().map(|name| of_rule.iter().position(|own| own == name)).collect();
        let in_header = self.in_header.unwrap_or(0);
        let mut new = Vec::new();
        for (position, own) in of_rule.iter().enumerate().filter(|(_, own)| !self.names.contains(own)) {
            match (0..in_header).find(|&at| order[at].is_none() && is_same_name(&self.names[at], own)) {
                Some(at) => order[at] = Some(position),
                None => new.push(position),
            }
        }
        if self.in_header.is_some() && order[..in_header].iter().all(Option::is_none) {
            return None;
        }
        self.names.extend(new.iter().map(|&position| of_rule[position].clone()));
        order.extend(new.into_iter().map(Some));
        Some(order)
    }

    /// Adds the columns that the header lacks to it. Rows matter more, so after a failure they stay unnamed.
    pub fn name_all(&mut self, path: &Path, file: &mut Appender) -> io::Result<()> {
        let count = self.names.len();
        let Some(named) = self.in_header.filter(|&named| named < count && self.not_widened < count) else {
            return Ok(());
        };
        if let Err(error) = widen(path, file.compression(), &self.delimiter, &self.names, named) {
            let lacking = self.names[named..].join(", ");
            tracing::warn!("cannot add {lacking:?} to the header of {path:?}: {error}; their cells go last, unnamed");
            self.not_widened = count;
            return Ok(());
        }
        _ = fs::remove_file(record_path(path));
        self.in_header = Some(count);
        self.saved = count;
        file.reopen(path)?;
        self.revision = file.revision;
        Ok(())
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

    /// How many cells each line has, even if they are empty.
    pub fn required_cells(&self) -> usize {
        self.in_header.unwrap_or(self.names.len())
    }
}
