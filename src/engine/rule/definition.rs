//! Rule JSON, as eKuiper's users write it.
//!
//! A definition keeps its text, and is parsed again for each start: a tree of JSON costs several
//! times its text, and a gateway may hold ten thousand rules.

use serde_json::{Map, Value as Json};

use crate::engine::error::{EngineError, Result};
use crate::plan::Graph;
use crate::secrets::{HIDDEN, hide_value, restore_value};
use crate::settings::{Props, Review, SettingError};

const LONGEST_ID: usize = 128;
/// The members of a rule that hold connectors' properties. Among the options, `deadLetter` does.
const WITH_SECRETS: [&str; 3] = ["actions", "graph", "options"];

#[derive(Clone, Debug, PartialEq)]
pub struct RuleDefinition {
    pub id: String,
    pub text: Box<str>,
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
    pub options: Map<String, Json>,
    /// Of the rule's own members.
    pub review: Review,
}

impl RuleDefinition {
    /// `named` is the id that a route or a ruleset's key gives; the text's own must agree with it.
    pub fn parse(text: &str, named: Option<&str>) -> Result<Self> {
        read(text.trim_start_matches('\u{feff}'), named).map(|(definition, _)| definition).map_err(EngineError::invalid)
    }

    pub fn body(&self) -> Result<RuleBody> {
        read(&self.text, Some(&self.id)).map(|(_, body)| body).map_err(EngineError::invalid)
    }

    pub fn text_with(&self, name: &str, value: Json) -> String {
        with_member(serde_json::from_str(&self.text).unwrap_or_default(), name, value)
    }

    /// With each mask replaced by the secret that it stands for in the definition that this one replaces.
    pub fn with_secrets_of(self, old: Option<&Self>) -> Result<Self> {
        if !self.text.contains(HIDDEN) {
            return Ok(self);
        }
        let mut text = self.text.to_string();
        for name in WITH_SECRETS {
            let Some(mut value) = member_of(&text, name) else { continue };
            restore_value(&mut value, &old.and_then(|old| member_of(&old.text, name)).unwrap_or_default())
                .map_err(EngineError::invalid)?;
            text = with_member(serde_json::from_str(&text).unwrap_or_default(), name, value);
        }
        Self::parse(&text, Some(&self.id))
    }
}

/// A rule's JSON without the secrets of its connectors. One that has none stays as it was written.
pub fn hide_in_rule(text: String) -> String {
    WITH_SECRETS.into_iter().fold(text, |text, name| {
        match member_of(&text, name).and_then(|value| Some(hide_value(name, &value)).filter(|shown| *shown != value)) {
            Some(shown) => with_member(serde_json::from_str(&text).unwrap_or_default(), name, shown),
            None => text,
        }
    })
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
        SettingError(format!("a rule must be a JSON object with `id`, `sql` and `actions`: {error}"))
    })?;
    let mut props = Props::new(&members);
    let (id, text) = match (props.take::<String>("id")?, named) {
        (Some(id), Some(named)) if id != named => {
            return Err(SettingError(format!(
                "the rule's `id` is `{id}`, but it is given as `{named}`; make them agree"
            )));
        }
        (Some(id), _) => (id, text.to_owned()),
        (None, Some(named)) => (named.to_owned(), with_member(members, "id", named.into())),
        (None, None) => return Err(SettingError("the rule has no `id`; give it a name".to_owned())),
    };
    check_id(&id)?;
    let definition = RuleDefinition {
        id,
        text: text.into(),
        name: props.take("name")?,
        version: props.take_or("version", String::new())?,
        tags: props.take_or("tags", Vec::new())?,
        triggered: props.take_or("triggered", true)?,
        is_temp: props.take_or("temp", false)?,
    };
    let graph = props.take("graph")?.as_ref().map(Graph::read).transpose();
    let graph = graph.map_err(|error| SettingError(format!("in `graph`, {error}")))?;
    let (sql, actions) = match &graph {
        None => (props.require("sql")?, read_actions(props.take("actions")?)?),
        Some(graph) => {
            let has_actions =
                props.take::<Json>("actions")?.is_some_and(|it| it.as_array().is_none_or(|it| !it.is_empty()));
            if props.take::<Json>("sql")?.is_some() || has_actions {
                return Err(SettingError("a rule has `sql` and `actions`, or `graph`, and not both".to_owned()));
            }
            (String::new(), graph.sinks().into_iter().map(|it| (it.node_type.clone(), it.props.clone())).collect())
        }
    };
    let options = props.take_or("options", Map::new())?;
    props.take::<Json>("description")?;
    // Clients add members of their own, such as `uid`. A slip for one of these either fails or changes no result.
    props.allow_lookalikes_of(&["id", "sql", "name", "tags", "description"]);
    Ok((definition, RuleBody { sql, graph, actions, options, review: props.review() }))
}

pub fn check_id(id: &str) -> Result<(), SettingError> {
    check_name("a rule's id", id)
}

pub fn check_name(what: &str, id: &str) -> Result<(), SettingError> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    if id.is_empty() || id.len() > LONGEST_ID || !id.chars().all(is_plain) {
        return Err(SettingError(format!(
            "{id:.200?} cannot be {what}; use up to {LONGEST_ID} letters, digits, `_` and `-`"
        )));
    }
    Ok(())
}

pub fn read_actions(actions: Option<Json>) -> Result<Vec<Action>, SettingError> {
    let misshapen = || SettingError(r#"`actions` must list at least one sink, such as [{"log": {}}]"#.to_owned());
    let Some(Json::Array(items)) = actions else { return Err(misshapen()) };
    let mut actions = Vec::new();
    for item in items {
        let Json::Object(sinks) = item else { return Err(misshapen()) };
        for (sink_type, props) in sinks {
            match props {
                Json::Object(props) => actions.push((sink_type, props)),
                Json::Null => actions.push((sink_type, Map::new())),
                _ => return Err(SettingError(format!("the properties of the `{sink_type}` action must be an object"))),
            }
        }
    }
    if actions.is_empty() { Err(misshapen()) } else { Ok(actions) }
}
