//! The files of the new gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use brooklet_core::compact::CompactSort;
use brooklet_core::settings::Props;
use brooklet_engine::ConfKind;
use serde_json::{Map, Value as Json};

use super::differences::sinks;
use super::report::Report;
use super::variables::Variables;
use crate::cli::Failure;
use crate::cli::ekuiper_config::{CONNECTION_FILE, source_file};
use crate::ekuiper::bundle::{DataBundle, Part};
use crate::ekuiper::scripts::ScriptDefinition;
use crate::ekuiper::yaml::write_yaml;
use crate::rule_files::script_file_text;

pub const SECRETS: &str = "secrets.env";
const REPORT: &str = "migration.txt";
/// The order in which a reader wants a rule's members. Any others follow.
const RULE_MEMBERS: [&str; 6] = ["id", "name", "sql", "graph", "actions", "options"];

/// By their paths within the gateway's folder.
#[derive(Default)]
pub struct Files {
    texts: BTreeMap<String, String>,
    /// In lower case, since some file systems know no other.
    taken: BTreeSet<String>,
}

pub fn parsed(text: &str) -> Json {
    serde_json::from_str(text).unwrap_or_default()
}

/// A name from the bundle, as one part of a path that is not hidden.
fn plain(name: &str) -> String {
    let kept = |it: char| if it.is_alphanumeric() || "-_".contains(it) { it } else { '_' };
    name.chars().take(60).map(kept).collect()
}

/// The text of an upload that the bundle holds, and whose name is that of a file.
pub fn upload(name: &str, item: &str) -> Option<String> {
    let is_plain = Path::new(name).file_name().is_some_and(|it| it == name) && !name.contains('\\');
    parsed(item)["content"].as_str().filter(|content| is_plain && !content.is_empty()).map(str::to_owned)
}

/// The folders outside the gateway's own that its file sources and sinks use.
pub fn file_roots(bundle: &DataBundle) -> Vec<PathBuf> {
    let text = |props: &Json, name| Props::new(props.as_object()?).take::<String>(name).ok()?;
    let mut roots = BTreeSet::new();
    for (part, name, item) in bundle.items() {
        let item = parsed(item);
        if part == Part::Config(ConfKind::Sources) && name.starts_with("file.") {
            roots.extend(["path", "moveTo"].into_iter().filter_map(|name| text(&item, name)).map(PathBuf::from));
        }
        let paths = sinks(&item).into_iter().filter(|(sink, _)| *sink == "file").filter_map(|(_, it)| text(it, "path"));
        roots.extend(paths.filter_map(|path| Some(PathBuf::from(path.split("{{").next()?.rsplit_once('/')?.0))));
    }
    let is_outside = |it: &PathBuf| it.is_absolute() && it.parent().is_some();
    roots.into_iter().filter(is_outside).collect()
}

fn rule_file(id: &str, text: &str, variables: &mut Variables) -> String {
    let mut members: Map<String, Json> = serde_json::from_str(text).unwrap_or_default();
    members.retain(|name, value| {
        !(value.is_null() || name.eq_ignore_ascii_case("id") || (name == "triggered" && *value == true))
    });
    members.insert("id".to_owned(), id.into());
    let mut members: Vec<_> = members.into_iter().collect();
    members.compact_sort_by_key(|(name, _)| RULE_MEMBERS.iter().position(|it| it == name).unwrap_or(usize::MAX));
    let line = |(name, value): (String, Json)| {
        let value = match &value {
            Json::String(text) => text.replace("${", "$${").into(),
            other => variables.take_from_json("", other),
        };
        format!("  {}: {}", Json::from(name), format!("{value:#}").replace('\n', "\n  "))
    };
    format!("{{\n{}\n}}\n", members.into_iter().map(line).collect::<Vec<_>>().join(",\n"))
}

impl Files {
    fn add(&mut self, folder: &str, name: &str, extension: &str, text: String) {
        let stem = format!("{folder}/{}", plain(name));
        let numbered =
            |number| if number == 1 { format!("{stem}.{extension}") } else { format!("{stem}-{number}.{extension}") };
        let path = (1..).map(numbered).find(|path| self.taken.insert(path.to_lowercase())).unwrap_or_default();
        self.texts.insert(path, text);
    }

    pub fn of(bundle: &DataBundle, report: &mut Report, file_roots: &[PathBuf]) -> Result<Self, Failure> {
        let mut files = Self::default();
        let mut variables = Variables::default();
        files.taken.insert("rules/init.json".to_owned());
        let mut configuration = BTreeMap::<PathBuf, Json>::new();
        for (part, name, text) in bundle.items() {
            let is_supported = report.is_supported(part, name);
            let folder = if is_supported { "rules" } else { "unsupported" };
            match (part, name.split_once('.')) {
                (Part::Rules, _) => files.add(folder, name, "json", rule_file(name, text, &mut variables)),
                _ if part.is_relation() => {
                    let statement = variables.take_from_statement(name, text.trim().trim_end_matches(';'));
                    let end =
                        if statement.lines().last().is_some_and(|it| it.contains("--")) { "\n;\n" } else { ";\n" };
                    files.add(&format!("{folder}/{}", part.name()), name, "sql", statement + end);
                }
                _ if !is_supported => {}
                (Part::Config(kind), Some((connector, key))) => {
                    let set = variables.take_from_json(connector, &parsed(text));
                    let connector = plain(connector);
                    match kind {
                        ConfKind::Sources => configuration.entry(source_file(&connector)).or_default()[key] = set,
                        _ => configuration.entry(CONNECTION_FILE.into()).or_default()[connector][key] = set,
                    }
                }
                (Part::Schemas, _) => {
                    let schema = parsed(text);
                    let [name, content] = ["name", "content"].map(|member| schema[member].as_str().unwrap_or_default());
                    files.add("rules", name, "proto", content.to_owned());
                }
                (Part::Scripts, _) => {
                    let script = ScriptDefinition::of_item(name, text)?.into_script();
                    files.add("rules", name, "js", script_file_text(&script));
                }
                (Part::Uploads, _) => {
                    files.texts.extend(upload(name, text).map(|it| (format!("data/uploads/{name}"), it)))
                }
                _ => {}
            }
        }
        for (path, sets) in configuration {
            files.texts.insert(format!("etc/{}", path.display()), write_yaml(&serde_json::from_value(sets)?)?);
        }
        if !file_roots.is_empty() {
            let roots = serde_json::to_string(file_roots)?;
            let text =
                format!("# Beside the data and rules folders, rules may use files in these.\nfile_roots = {roots}\n");
            files.texts.insert("etc/brooklet.toml".to_owned(), text);
        }
        let unknown: Vec<_> = variables.unknown().collect();
        if !unknown.is_empty() {
            report
                .notes
                .push(format!("These secrets were masked, so give their values in {SECRETS}: {}.", unknown.join(", ")));
        }
        files.texts.extend(Some(variables.file()).filter(|it| !it.is_empty()).map(|it| (SECRETS.to_owned(), it)));
        Ok(files)
    }

    /// Returns their paths.
    pub fn write(mut self, out: &Path, report: &str) -> Result<Vec<String>, Failure> {
        self.texts.insert(REPORT.to_owned(), format!("{report}\n"));
        if let Some(path) = self.texts.keys().map(|name| out.join(name)).find(|path| path.symlink_metadata().is_ok()) {
            return Err(format!(
                "{} is there already, so nothing was written; give `--out` a new folder",
                path.display()
            )
            .into());
        }
        for (name, text) in &self.texts {
            let path = out.join(name);
            let mut options = std::fs::File::options();
            // An upload may be a private key.
            #[cfg(unix)]
            if name == SECRETS || (name.starts_with("data/") && text.contains("PRIVATE KEY")) {
                std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            }
            let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
            let written =
                made.and_then(|()| options.write(true).create_new(true).open(&path)?.write_all(text.as_bytes()));
            written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        Ok(self.texts.into_keys().collect())
    }
}
