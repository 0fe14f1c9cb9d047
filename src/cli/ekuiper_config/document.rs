//! One of eKuiper's YAML files, with the variables that belong to it laid over it.

use std::collections::BTreeMap;
use std::path::Path;

use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;
use brooklet_engine::variables::fill_in_json;
use serde_json::{Map, Value as Json};

use crate::ekuiper::yaml::parse_yaml;
use crate::rule_files::read_text;

pub type Members = Map<String, Json>;
pub type Variables = BTreeMap<String, String>;

/// The file before its variables are filled in. One that is not there is empty.
pub fn read_as_written(path: &Path) -> Result<Members, Diagnostic> {
    if !path.exists() {
        return Ok(Members::new());
    }
    let members =
        read_text(path, Limits::default().document_bytes).and_then(|text| parse_yaml(&text).map_err(Diagnostic::new));
    members.map_err(|reason| Diagnostic::new(format!("{}: {reason}", path.display())))
}

pub fn read_file(path: &Path, variables: &Variables) -> Result<Members, Diagnostic> {
    let filled = fill_in_json(&read_as_written(path)?.into(), &|name| variables.get(name).cloned());
    let filled = filled.map_err(|reason| Diagnostic::new(format!("{}: {reason}", path.display())))?;
    Ok(filled.as_object().cloned().unwrap_or_default())
}

/// Sets what each variable `STEM__KEY__KEY…` names. An empty one is unset.
pub fn overlay(members: &mut Members, stem: &str, variables: &Variables) -> Result<(), Diagnostic> {
    let prefix = format!("{}__", stem.to_uppercase());
    for (name, text) in variables.iter().filter(|(_, text)| !text.trim().is_empty()) {
        let Some(path) = name.strip_prefix(&prefix) else { continue };
        set(members, &path.to_lowercase(), value_of(text.trim())).map_err(|NotASection(key)| {
            Diagnostic::new(format!("the variable {name} goes into `{key}`, which is a value and not a section"))
        })?;
    }
    Ok(())
}

/// A key that holds a value, where a variable needs a section.
struct NotASection(String);

fn set(members: &mut Members, path: &str, value: Json) -> Result<(), NotASection> {
    let (key, rest) = path.split_once("__").map_or((path, None), |(key, rest)| (key, Some(rest)));
    let key = members.keys().find(|known| known.eq_ignore_ascii_case(key)).map_or(key, String::as_str).to_owned();
    let slot = members.entry(&key).or_insert(Json::Null);
    let Some(rest) = rest else {
        *slot = value;
        return Ok(());
    };
    if slot.is_null() {
        *slot = Members::new().into();
    }
    set(slot.as_object_mut().ok_or(NotASection(key))?, rest, value)
}

/// A number that would not be written back the same stays text, so the password 007 keeps its zeros.
fn value_of(text: &str) -> Json {
    if let Some(list) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let items = || list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(scalar_of).collect();
        return serde_json::from_str(text).unwrap_or_else(|_| items());
    }
    scalar_of(text)
}

fn scalar_of(text: &str) -> Json {
    let number = || text.parse::<serde_json::Number>().ok().filter(|it| it.to_string() == text).map(Json::Number);
    text.to_lowercase().parse().ok().map(Json::Bool).or_else(number).unwrap_or_else(|| text.into())
}
