//! Rule JSON, as eKuiper's users write it.
//!
//! A definition keeps its text, and is parsed again for each start: a tree of JSON costs several
//! times its text, and a gateway may hold ten thousand rules.

use std::sync::Arc;

use brooklet_core::diagnostic::Step;
use brooklet_core::secrets::{KnownSecrets, UnknownSecret, hide_value, restore_value};
use brooklet_core::settings::{Props, Review, SettingError};
use brooklet_plan::Graph;
use serde_json::{Map, Value as Json};

use crate::error::{EngineError, Result};
use crate::variables::{Form, Syntax, Version, Written};

const MAX_ID_LENGTH: usize = 128;
/// The members of a rule that hold connectors' properties. Among the options, `deadLetter` does.
const WITH_SECRETS: [&str; 3] = ["actions", "graph", "options"];
const RULE: Form = Form { syntax: Syntax::Json, hide: hide_in_rule, restore: restore_in_rule };

#[derive(Clone, Debug, PartialEq)]
pub struct RuleDefinition {
    pub id: String,
    pub text: Box<str>,
    /// The JSON before its variables were filled in, if it has any.
    pub written: Option<Arc<Written>>,
    pub name: Option<String>,
    pub version: String,
    pub tags: Vec<String>,
    pub triggered: bool,
    /// A temporary rule is never stored.
    pub is_temp: bool,
}

/// A sink's type and properties.
pub type Action = (String, Map<String, Json>);

pub struct RuleBody {
    /// Empty for a graph rule.
    pub sql: String,
    pub graph: Option<Graph>,
    pub actions: Vec<Action>,
    /// For each action, the path to its properties in the rule's JSON.
    pub action_paths: Vec<Vec<Step>>,
    pub options: Map<String, Json>,
    /// Of the rule's own members.
    pub review: Review,
}

impl RuleDefinition {
    /// `named` is the id that a route or a ruleset's key gives; the text's own must agree with it.
    pub fn parse(text: &str, named: Option<&str>) -> Result<Self> {
        read(text.trim_start_matches('\u{feff}'), named)
            .map(|(definition, _)| definition)
            .map_err(EngineError::InvalidRule)
    }

    pub fn body(&self) -> Result<RuleBody> {
        read(&self.text, Some(&self.id)).map(|(_, body)| body).map_err(EngineError::InvalidRule)
    }

    /// Takes on the form in which it was written. That gets the real id, by which the rule is sent back.
    pub fn written_as(self, written: Option<Arc<Written>>) -> Self {
        let with_id = |written: Arc<Written>| {
            let text = match serde_json::from_str::<Map<String, Json>>(&written.text) {
                Ok(members) if members.get("id").is_some_and(|id| *id == self.id) => return written,
                Ok(members) => with_member(members, "id", self.id.as_str().into()),
                // One variable holds the whole rule.
                Err(_) => self.text.to_string(),
            };
            written.with_text(text)
        };
        Self { written: written.map(with_id), ..self }
    }

    pub fn version(&self) -> Version<'_> {
        Version { text: &self.text, written: self.written.as_deref() }
    }

    /// With a member of its JSON set.
    pub fn with(&self, name: &str, value: &Json) -> Result<Self> {
        let changed = |text: &str| with_member(serde_json::from_str(text).unwrap_or_default(), name, value.clone());
        let written = self.written.as_ref().map(|written| written.with_text(changed(&written.text)));
        Ok(Self::parse(&changed(&self.text), Some(&self.id))?.written_as(written))
    }

    /// With each mask and variable replaced by what it stands for in the definition that this one replaces.
    pub fn with_secrets_of(self, old: Option<&Self>) -> Result<Self> {
        let completed = RULE.complete(self.version(), old.map(Self::version).unwrap_or_default());
        let Some(completed) = completed.map_err(EngineError::invalid)? else { return Ok(self) };
        Ok(Self::parse(&completed.text, Some(&self.id))?.written_as(completed.written))
    }

    /// Whether its query uses `props()` or a variable, so that its results may show what a reader may not see.
    pub fn query_reads_environment(&self) -> bool {
        let query_of =
            |text: &str| member_of(text, "sql").filter(|sql| *sql != "").or_else(|| member_of(text, "graph"));
        let query = query_of(&self.text);
        let has_variables = self.written.as_ref().is_some_and(|written| query_of(&written.text) != query);
        has_variables || query.as_ref().is_some_and(calls_props)
    }

    pub fn add_secrets_to(&self, known: &KnownSecrets) {
        self.written.iter().for_each(|written| written.add_to(known));
        let members: Map<String, Json> = serde_json::from_str(&self.text).unwrap_or_default();
        let has_secrets = |name: &str| WITH_SECRETS.iter().any(|it| it.eq_ignore_ascii_case(name));
        members.iter().filter(|(name, _)| has_secrets(name)).for_each(|(_, value)| known.add_props(value));
    }
}

/// Whether any SQL in a query, which may be a graph, calls `props()`.
fn calls_props(query: &Json) -> bool {
    match query {
        Json::String(sql) => brooklet_sql::reads_environment(sql),
        Json::Array(items) => items.iter().any(calls_props),
        Json::Object(members) => members.values().any(calls_props),
        _ => false,
    }
}

/// A rule's JSON without the secrets of its connectors. One that has none stays as it was written.
pub fn hide_in_rule(text: &str) -> String {
    WITH_SECRETS.into_iter().fold(text.to_owned(), |text, name| {
        match member_of(&text, name).and_then(|value| Some(hide_value(name, &value)).filter(|shown| *shown != value)) {
            Some(shown) => with_member(serde_json::from_str(&text).unwrap_or_default(), name, shown),
            None => text,
        }
    })
}

fn restore_in_rule(new: &str, old: &str) -> Result<String, UnknownSecret> {
    let mut text = new.to_owned();
    for name in WITH_SECRETS {
        let Some(mut value) = member_of(&text, name) else { continue };
        restore_value(&mut value, &member_of(old, name).unwrap_or_default())?;
        text = with_member(serde_json::from_str(&text).unwrap_or_default(), name, value);
    }
    Ok(text)
}

fn member_of(text: &str, name: &'static str) -> Option<Json> {
    let members: Map<String, Json> = serde_json::from_str(text).ok()?;
    Props::new(&members).take(name).ok()?
}

fn with_member(mut members: Map<String, Json>, name: &str, value: Json) -> String {
    members.retain(|known, _| !known.eq_ignore_ascii_case(name));
    members.insert(name.to_owned(), value);
    Json::Object(members).to_string()
}

fn read(text: &str, named: Option<&str>) -> Result<(RuleDefinition, RuleBody), SettingError> {
    let members: Map<String, Json> = serde_json::from_str(text).map_err(|error| {
        SettingError::new(format!("a rule must be a JSON object with `id`, `sql` and `actions`: {error}"))
    })?;
    let mut props = Props::new(&members);
    let (id, text) = match (props.take::<String>("id")?, named) {
        (Some(id), Some(named)) if id != named => {
            return Err(SettingError::about(
                "id",
                format!("the rule's `id` is `{id}`, but it is given as `{named}`; make them agree"),
            ));
        }
        (Some(id), _) => (id, text.to_owned()),
        (None, Some(named)) => (named.to_owned(), with_member(members, "id", named.into())),
        (None, None) => return Err(SettingError::new("the rule has no `id`; give it a name")),
    };
    check_id(&id).map_err(|error| error.under(Step::members("id")))?;
    let definition = RuleDefinition {
        id,
        text: text.into(),
        written: None,
        name: props.take("name")?,
        version: props.take_or("version", String::new())?,
        tags: props.take_or("tags", Vec::new())?,
        triggered: props.take_or("triggered", true)?,
        is_temp: props.take_or("temp", false)?,
    };
    let graph = props.take("graph")?.as_ref().map(Graph::read).transpose();
    let graph = graph.map_err(|error| error.in_property("graph"))?;
    let action_paths = match &graph {
        None => action_paths(props.peek("actions")),
        Some(graph) => graph.sinks().into_iter().map(|node| Graph::path_of(&node.name)).collect(),
    };
    let (sql, actions) = match &graph {
        None => (props.require("sql")?, read_actions(props.take("actions")?)?),
        Some(graph) => {
            let has_actions =
                props.take::<Json>("actions")?.is_some_and(|it| it.as_array().is_none_or(|it| !it.is_empty()));
            if props.take::<Json>("sql")?.is_some() || has_actions {
                return Err(SettingError::about("graph", "a rule has `sql` and `actions`, or `graph`, and not both"));
            }
            (String::new(), graph.sinks().into_iter().map(|it| (it.node_type.clone(), it.props.clone())).collect())
        }
    };
    let options = props.take_or("options", Map::new())?;
    props.take::<Json>("description")?;
    props.take::<Json>("$schema")?;
    // Clients add members of their own, such as `uid`. A slip for one of these either fails or changes no result.
    props.allow_lookalikes_of(&["id", "sql", "name", "tags", "description", "$schema"]);
    Ok((definition, RuleBody { sql, graph, actions, action_paths, options, review: props.review() }))
}

pub fn check_id(id: &str) -> Result<(), SettingError> {
    check_name("a rule's id", id)
}

pub fn check_name(what: &str, id: &str) -> Result<(), SettingError> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    if id.is_empty() || id.len() > MAX_ID_LENGTH || !id.chars().all(is_plain) {
        return Err(SettingError::new(format!(
            "{id:.200?} cannot be {what}; use up to {MAX_ID_LENGTH} letters, digits, `_` and `-`"
        )));
    }
    Ok(())
}

/// In the order of [`read_actions`]. One item of the list may hold several sinks.
fn action_paths(actions: Option<&Json>) -> Vec<Vec<Step>> {
    let mut paths = Vec::new();
    for (index, item) in actions.and_then(Json::as_array).into_iter().flatten().enumerate() {
        for sink_type in item.as_object().into_iter().flat_map(Map::keys) {
            paths.push(vec![Step::member("actions"), Step::Index(index), Step::member(sink_type)]);
        }
    }
    paths
}

pub fn read_actions(actions: Option<Json>) -> Result<Vec<Action>, SettingError> {
    let misshapen =
        || SettingError::about("actions", r#"`actions` must list at least one sink, such as [{"log": {}}]"#);
    let Some(Json::Array(items)) = actions else { return Err(misshapen()) };
    let mut actions = Vec::new();
    for item in items {
        let Json::Object(sinks) = item else { return Err(misshapen()) };
        for (sink_type, props) in sinks {
            match props {
                Json::Object(props) => actions.push((sink_type, props)),
                Json::Null => actions.push((sink_type, Map::new())),
                _ => {
                    return Err(SettingError::about(
                        "actions",
                        format!("the properties of the `{sink_type}` action must be an object"),
                    ));
                }
            }
        }
    }
    if actions.is_empty() { Err(misshapen()) } else { Ok(actions) }
}
