//! The bundle as YAML, whose items are objects and not texts.

use brooklet_core::compact::CompactCollect;
use brooklet_core::diagnostic::Diagnostic;
use serde_json::{Value as Json, json};

use super::{DataBundle, Part, known_parts, parsed};
use crate::ekuiper::yaml::{parse_yaml, write_yaml};

impl DataBundle {
    pub fn from_yaml(text: &str) -> Result<Self, Diagnostic> {
        let members =
            parse_yaml(text).map_err(|reason| Diagnostic::new(format!("the bundle cannot be read: {reason}")))?;
        let mut bundle = Self::default();
        for (part, items) in known_parts(members.into_iter().collect(), Json::is_object)? {
            let items = match items {
                Json::Object(items) => items,
                Json::Null => continue,
                _ => {
                    return Err(Diagnostic::new(format!(
                        "`{}` must be a mapping, with a member for each item",
                        part.name()
                    )));
                }
            };
            for (name, item) in &items {
                let short = match part {
                    Part::Config(kind) => name.strip_prefix(kind.word()).and_then(|rest| rest.strip_prefix('.')),
                    _ => None,
                };
                let item = item.get("sql").filter(|_| part.is_relation()).unwrap_or(item);
                let text = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                bundle.insert(part, short.unwrap_or(name), text);
            }
        }
        Ok(bundle)
    }

    pub fn to_yaml(&self) -> Result<String, Diagnostic> {
        let mut document = ["streams", "rules"].into_iter().map(|name| (name, json!({}))).collect_members();
        for (part, name, text) in self.items() {
            let (section, name, item) = match part {
                Part::Config(kind) => (part.name(), format!("{}.{name}", kind.word()), parsed(text)),
                Part::Schemas => ("schema", name.to_owned(), parsed(text)),
                _ if part.is_relation() => (part.name(), name.to_owned(), json!({"sql": text})),
                _ => (part.name(), name.to_owned(), parsed(text)),
            };
            document.entry(section).or_insert(Json::Null)[name] = item;
        }
        write_yaml(&document).map_err(Diagnostic::new)
    }
}
