//! The templates with secrets that a rule had before its edits.
//!
//! A kept message holds what its templates spelt out, such as a key in a URL. The definition that named the key may be
//! gone by the time that the message is shown, so these are stored to have it masked after a restart too.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{StateError, Text};
use brooklet_core::secrets::{KnownSecrets, hide_value};
use brooklet_store::{Section, Store, StoreError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::records::Write;
use crate::rule::RuleDefinition;

/// Starts the name of the setting that holds one rule's former templates.
const PREFIX: &str = "former templates/";
/// For each rule. Beyond this, the oldest version is forgotten.
const MAX_VERSIONS: usize = 256;

/// The templates of one version of a rule. Its other properties, such as a password, are in no message.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Templates {
    /// The rule's JSON, with nothing but templates in it.
    rule: Json,
    /// The variables whose values stand in them.
    variables: BTreeMap<String, String>,
}

impl Templates {
    /// `None` where the templates hold no secret.
    fn of(definition: &RuleDefinition) -> Option<Self> {
        let rule = only_templates("", serde_json::from_str(&definition.text).ok()?)?;
        let text = rule.to_string();
        let mut variables = definition.written.as_ref().map(|written| written.values.clone()).unwrap_or_default();
        variables.retain(|_, value| !value.is_empty() && text.contains(value.as_str()));
        let has_secrets = !variables.is_empty() || hide_value("actions", &rule) != rule;
        has_secrets.then_some(Self { rule, variables })
    }
}

/// What is left of the member `name` without all that is no template.
fn only_templates(name: &str, value: Json) -> Option<Json> {
    match value {
        Json::String(text) if text.contains("{{") || name.eq_ignore_ascii_case("dataTemplate") => Some(text.into()),
        Json::Array(items) => {
            let items = Vec::from_iter(items.into_iter().filter_map(|item| only_templates(name, item)));
            (!items.is_empty()).then_some(Json::Array(items))
        }
        Json::Object(members) => {
            let kept =
                members.into_iter().filter_map(|(name, value)| Some((name.clone(), only_templates(&name, value)?)));
            let members = kept.collect_members();
            (!members.is_empty()).then_some(Json::Object(members))
        }
        _ => None,
    }
}

/// The former templates of all rules, oldest first.
pub(crate) struct FormerTemplates(Mutex<BTreeMap<Text, Vec<Templates>>>);

/// What one rule's former templates are after a change.
pub(crate) struct FormerTemplatesUpdate {
    rule: Text,
    versions: Vec<Templates>,
}

impl FormerTemplatesUpdate {
    pub(crate) fn write(&self) -> Write {
        let record = serde_json::to_vec(&self.versions).ok().filter(|_| !self.versions.is_empty());
        (Section::Settings, format!("{PREFIX}{}", self.rule), record)
    }
}

impl FormerTemplates {
    /// It blocks.
    pub(super) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut rules: BTreeMap<Text, Vec<Templates>> = BTreeMap::new();
        for (name, record) in store.list(Section::Settings)? {
            let Some(rule) = name.strip_prefix(PREFIX) else { continue };
            let damaged = |_| store.damaged_log(&name, &StateError("it holds no templates"));
            rules.insert(rule.into(), serde_json::from_slice(&record).map_err(damaged)?);
        }
        Ok(Self(Mutex::new(rules)))
    }

    pub(crate) fn add_secrets_to(&self, known: &KnownSecrets) {
        for templates in self.0.lock().values().flatten() {
            templates.variables.iter().for_each(|(name, value)| known.add_variable(name, value));
            known.add_props(&templates.rule);
        }
    }

    /// For a rule that is edited, or whose file has gone. `None` where there is nothing new to remember.
    pub(crate) fn after_edit(
        &self,
        old: &RuleDefinition,
        new: Option<&RuleDefinition>,
    ) -> Option<FormerTemplatesUpdate> {
        let former = Templates::of(old)?;
        let is_still_known = new.filter(|new| !new.is_temp).and_then(Templates::of).as_ref() == Some(&former);
        let mut versions = self.0.lock().get(old.id.as_str()).cloned().unwrap_or_default();
        if old.is_temp || is_still_known || versions.contains(&former) {
            return None;
        }
        if versions.len() >= MAX_VERSIONS {
            versions.remove(0);
        }
        versions.push(former);
        Some(FormerTemplatesUpdate { rule: old.id.as_str().into(), versions })
    }

    /// For a rule that is deleted with its messages.
    pub(crate) fn after_deletion(&self, rule: &Text) -> Option<FormerTemplatesUpdate> {
        let has_any = self.0.lock().contains_key(rule);
        has_any.then(|| FormerTemplatesUpdate { rule: rule.clone(), versions: Vec::new() })
    }

    /// Once the update's write is on disk.
    pub(crate) fn adopt(&self, update: FormerTemplatesUpdate) {
        let mut rules = self.0.lock();
        if update.versions.is_empty() {
            rules.remove(&update.rule);
        } else {
            rules.insert(update.rule, update.versions);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_can_be_in_a_message_is_remembered() {
        let of = |action: Json| {
            let rule = json!({"id": "r", "sql": "SELECT * FROM s", "actions": [action]});
            Templates::of(&RuleDefinition::parse(&rule.to_string(), None).unwrap()).map(|it| it.rule)
        };
        let url = "http://h/K3y12345/{{.id}}";
        let kept = of(json!({"rest": {"url": url, "headers": {"X-Key": "fixed"}}}));
        assert_eq!(kept, Some(json!({"actions": [{"rest": {"url": url}}]})));
        assert_eq!(of(json!({"mqtt": {"topic": "out/{{.id}}", "password": "hunter2"}})), None);
    }
}
