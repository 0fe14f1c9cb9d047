//! `import ruleset|data` and `export ruleset|data`, as eKuiper's command has them.

use std::path::{Path, PathBuf};

use brooklet_core::secrets::{HIDDEN, references};
use clap::ArgAction;
use serde_json::{Value as Json, json};

use super::client::Remote;
use super::kuiper::with_client;
use super::rules::{confirm, read_document};
use super::transfer::{Access, save};
use crate::cli::saved::check_export_name;
use crate::cli::{Failure, output};

/// Users write a space for the dash. [`is_meant`] tells these from the import and export of a table.
#[derive(clap::Subcommand)]
pub enum Verb {
    /// Import streams, tables and rules, replacing those of the same names
    #[command(hide = true, override_usage = "brooklet import ruleset [OPTIONS] -f <FILE>")]
    ImportRuleset(Import),
    /// Replace all the server's definitions and settings by those of an export; tables with rows stay
    #[command(hide = true, override_usage = "brooklet import data [OPTIONS] -f <FILE>")]
    ImportData {
        /// Keep what the file does not name
        #[arg(short, long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value_t = false, default_missing_value = "true")]
        partial: bool,
        /// eKuiper's restart after the import, which is not needed here
        #[arg(short, long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value_t = false, default_missing_value = "true")]
        stop: bool,
        #[command(flatten)]
        import: Import,
    },
    /// Write the streams, tables and rules to a file
    #[command(hide = true, override_usage = "brooklet export ruleset [OPTIONS] <FILE>")]
    ExportRuleset(Export),
    /// Write all definitions and settings to a file
    #[command(
        hide = true,
        override_usage = "brooklet export data [OPTIONS] <FILE>\n       brooklet export data --format csv    (a table of that name)"
    )]
    ExportData {
        /// Only these rules and what they need, as in '["rule1", "rule2"]'
        #[arg(short, long, value_name = "JSON")]
        rules: Option<String>,
        #[command(flatten)]
        export: Export,
    },
}

#[derive(clap::Args)]
#[group(id = "definitions")]
pub struct Import {
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[group(id = "definitions")]
pub struct Export {
    /// `-` for standard output
    file: PathBuf,
    /// Write passwords and tokens as they are, and not as [HIDDEN], to a file that only you can read
    #[arg(long)]
    secrets: bool,
    #[command(flatten)]
    remote: Remote,
}

/// Whether a command line is about definitions, and not about a table named `ruleset` or `data`.
pub fn is_meant(words: &[String]) -> bool {
    let [verb, object, rest @ ..] = words else { return false };
    let names_rows = |word: &String| {
        word.starts_with("--format") || [".csv", ".jsonl", ".ndjson"].iter().any(|it| word.to_lowercase().ends_with(it))
    };
    let is_ours =
        |word: &String| word.starts_with("-f") || ["--file", "-h", "--help"].iter().any(|it| word.starts_with(it));
    ["ruleset", "data"].contains(&object.as_str())
        && (verb == "import" && rest.iter().any(is_ours) || verb == "export" && !rest.iter().any(names_rows))
}

pub fn run(verb: &Verb) -> Result<(), Failure> {
    match verb {
        Verb::ImportRuleset(import) => import.send("POST /ruleset/import", |summary| match summary.split_once('\n') {
            Some((done, skipped)) => Err(format!("{done}, but\n{skipped}").into()),
            None => confirm(&import.remote, &summary),
        }),
        Verb::ImportData { partial, stop, import } => {
            let call = format!("POST /data/import?partial={}&stop={}", u8::from(*partial), u8::from(*stop));
            import.send(&call, |reply| output::line(format!("{:#}", serde_json::from_str::<Json>(&reply)?)))
        }
        Verb::ExportRuleset(export) => export.fetch("POST /ruleset/export", "", |ruleset| {
            let count = |kind: &str| ruleset[kind].as_object().map_or(0, |items| items.len());
            let tables = count("tables") + count("dictionaries");
            format!("exported {} streams, {tables} tables and {} rules", count("streams"), count("rules"))
        }),
        Verb::ExportData { rules, export } => {
            let ids = rules.as_deref().map_or(Ok(Vec::<String>::new()), serde_json::from_str);
            let ids = ids.map_err(|error| format!(r#"`--rules` must be a list such as '["rule1"]': {error}"#))?;
            let (method, body) = if ids.is_empty() { ("GET", String::new()) } else { ("POST", json!(ids).to_string()) };
            export.fetch(&format!("{method} /data/export"), &body, |_| "export configuration success".to_owned())
        }
    }
}

impl Import {
    fn send(&self, call: &str, report: impl FnOnce(String) -> Result<(), Failure>) -> Result<(), Failure> {
        with_client(&self.remote, |client| {
            report(client.call(call, json!({"content": read_document(&self.file)?}).to_string())?.text()?)
        })
    }
}

impl Export {
    fn fetch(&self, call: &str, body: &str, summary: impl FnOnce(&Json) -> String) -> Result<(), Failure> {
        with_client(&self.remote, |client| {
            check_export_name(&self.file, "json")?;
            let query = if self.secrets { "?secrets=true" } else { "" };
            let exported: Json = client.call(&format!("{call}{query}"), body.to_owned())?.json()?;
            let text = format!("{exported:#}\n");
            if !self.secrets && text.contains(HIDDEN) {
                output::note(format!("warning: secrets are written as {HIDDEN}; for another server, give `--secrets`"));
            }
            if let Some(name) = references(&text).next().filter(|_| !self.secrets) {
                output::note(format!(
                    "warning: variables are written as ${{{name}}}; for their values, give `--secrets`"
                ));
            }
            if self.file == Path::new("-") {
                return output::line(text.trim_end());
            }
            let access = if self.secrets { Access::Owner } else { Access::AsBefore };
            save(&self.file, access, |write| write(text.as_bytes()))?;
            confirm(&self.remote, &summary(&exported))
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_table_may_be_named_data() {
        let is_meant = |line: &str| super::is_meant(&line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        for line in
            ["import data -f a.json -p true", "import ruleset --file=a", "export data a.json", "export ruleset a"]
        {
            assert!(is_meant(line), "{line}");
        }
        for line in
            ["import data a.json --format json", "export data a.CSV", "export data --format json", "export sites"]
        {
            assert!(!is_meant(line), "{line}");
        }
    }
}
