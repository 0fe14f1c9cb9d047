//! eKuiper's data bundle: every definition and named set of properties in one document, as JSON or YAML.

mod export;
mod import;
mod yaml;

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_engine::{ConfKind, unsupported};
pub use export::{export_bundle, export_rules};
pub use import::{ImportError, Scope as ImportScope, import_bundle, spared_tables_warning};
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use crate::ekuiper::ruleset::item_text;
use crate::json_habits::habit_at;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Streams,
    Tables,
    Dictionaries,
    Rules,
    /// Its items are named `connector.key`.
    Config(ConfKind),
    Schemas,
    Uploads,
    NativePlugins,
    PortablePlugins,
    Services,
    Scripts,
}

/// With their names in JSON.
const PARTS: [(&str, Part); 13] = [
    ("streams", Part::Streams),
    ("tables", Part::Tables),
    ("dictionaries", Part::Dictionaries),
    ("rules", Part::Rules),
    ("sourceConfig", Part::Config(ConfKind::Sources)),
    ("sinkConfig", Part::Config(ConfKind::Sinks)),
    ("connectionConfig", Part::Config(ConfKind::Connections)),
    ("Schema", Part::Schemas),
    ("uploads", Part::Uploads),
    ("nativePlugins", Part::NativePlugins),
    ("portablePlugins", Part::PortablePlugins),
    ("Service", Part::Services),
    ("scripts", Part::Scripts),
];

impl Part {
    pub fn name(self) -> &'static str {
        PARTS.iter().find(|(_, part)| *part == self).map_or("", |(name, _)| name)
    }

    pub fn is_relation(self) -> bool {
        matches!(self, Self::Streams | Self::Tables | Self::Dictionaries)
    }

    /// Why no item of this part can be taken in, if so.
    pub fn lack(self) -> Option<&'static str> {
        match self {
            Self::NativePlugins | Self::PortablePlugins => Some(unsupported::PLUGINS),
            Self::Services => Some(unsupported::SERVICES),
            Self::Uploads => Some(unsupported::UPLOADS),
            _ => None,
        }
    }
}

/// A text for each item: its definition or, for an import that failed, what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataBundle(BTreeMap<(Part, String), String>);

/// The members of a document that are parts. An import may delete whatever the bundle lacks, so one
/// that is mistyped, or another kind of document, must not pass for an empty one.
fn known_parts<T>(members: Vec<(String, T)>, holds_items: impl Fn(&T) -> bool) -> Result<Vec<(Part, T)>, Diagnostic> {
    let find = |name: &str| PARTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, part)| *part);
    let has_parts = members.iter().any(|(name, _)| find(name).is_some());
    if let Some((name, _)) = members.iter().find(|(name, it)| find(name).is_none() && (holds_items(it) || !has_parts)) {
        let names = PARTS.map(|(name, _)| name);
        let hint = brooklet_core::data::did_you_mean(name, names);
        return Err(Diagnostic::new(format!(
            "{name:.100?} is not a part of a bundle; the parts are {}{hint}",
            names.join(", ")
        )));
    }
    Ok(members.into_iter().filter_map(|(name, value)| Some((find(&name)?, value))).collect())
}

impl DataBundle {
    pub fn insert(&mut self, part: Part, name: impl Into<String>, text: impl ToString) {
        self.0.insert((part, name.into()), text.to_string());
    }

    pub fn get(&self, part: Part, name: &str) -> Option<&str> {
        self.0.get(&(part, name.to_owned())).map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// By part, and then by name.
    pub fn items(&self) -> impl Iterator<Item = (Part, &str, &str)> {
        self.0.iter().map(|((part, name), text)| (*part, name.as_str(), text.as_str()))
    }

    pub fn from_json(text: &str) -> Result<Self, Diagnostic> {
        let text = text.trim_start_matches('\u{feff}');
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(|error| {
            let habit = habit_at(text, &error);
            Diagnostic::new(format!("a bundle is a JSON object with `streams`, `tables` and `rules`{habit}: {error}"))
        })?;
        let mut bundle = Self::default();
        for (part, items) in known_parts(members.into_iter().collect(), |it| it.get().starts_with('{'))? {
            let items: Option<BTreeMap<String, &RawValue>> = serde_json::from_str(items.get()).map_err(|_| {
                Diagnostic::new(format!("`{}` must be an object, with a member for each item", part.name()))
            })?;
            for (name, item) in items.into_iter().flatten() {
                let Part::Config(_) = part else {
                    bundle.insert(part, name, item_text(item));
                    continue;
                };
                let sets: Option<Map<String, Json>> = serde_json::from_str(&item_text(item)).map_err(|_| {
                    Diagnostic::new(format!("`{name}` in `{}` must hold an object, of properties by key", part.name()))
                })?;
                sets.into_iter().flatten().for_each(|(key, set)| bundle.insert(part, format!("{name}.{key}"), set));
            }
        }
        Ok(bundle)
    }

    pub fn to_json(&self) -> Json {
        let mut outer = Self::default();
        let mut sets = BTreeMap::<_, Map<_, _>>::new();
        for (part, name, text) in self.items() {
            match name.split_once('.').filter(|_| matches!(part, Part::Config(_))) {
                Some((connector, key)) => {
                    _ = sets.entry((part, connector)).or_default().insert(key.into(), parsed(text))
                }
                None => outer.insert(part, name, text),
            }
        }
        sets.into_iter().for_each(|((part, connector), sets)| outer.insert(part, connector, Json::from(sets)));
        outer.texts()
    }

    /// Every part that eKuiper has, each with the texts of its items as they are.
    pub fn texts(&self) -> Json {
        let shared = PARTS.iter().filter(|(_, part)| *part != Part::Dictionaries);
        let mut document: Json = shared.map(|(name, _)| (*name, json!({}))).collect_members().into();
        self.items().for_each(|(part, name, text)| document[part.name()][name] = text.into());
        document
    }
}

fn parsed(text: &str) -> Json {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}
