//! The functions and connectors of this build, from which the editor makes its completions and forms.

use brooklet_connector::{Descriptor, Property, PropertyType, Role};
use brooklet_engine::Engine;
use brooklet_expr::Function;
use schemars::JsonSchema;
use serde::Serialize;

use crate::rule_schema::properties::{ABOUT, ENGINE_TYPES, OPTIONS, SENDING, SHAPING};

/// One built-in function.
#[derive(Serialize, JsonSchema)]
pub struct FunctionEntry {
    name: &'static str,
    signature: String,
    doc: &'static str,
}

/// One type of connector, as its descriptor gives it.
#[derive(Serialize, JsonSchema)]
pub struct ConnectorForm {
    name: &'static str,
    /// The properties of its sources. Null if it has no such role.
    source: Option<Vec<FormField>>,
    /// The properties of its sinks, and then those that it shares with other actions.
    sink: Option<Vec<FormField>>,
    /// The properties that a form shows first.
    main: Vec<&'static str>,
}

/// What a rule has beside its id, query and actions.
#[derive(Serialize, JsonSchema)]
pub struct RuleFields {
    options: Vec<FormField>,
    about: Vec<FormField>,
}

/// One property of a connector or a rule.
#[derive(Serialize, JsonSchema)]
struct FormField {
    name: &'static str,
    /// `text`, `flag`, `count`, `duration`, `object`, `list` or `any`.
    r#type: &'static str,
    default: Option<&'static str>,
    doc: &'static str,
    secret: bool,
}

pub fn functions() -> Vec<FunctionEntry> {
    let entry = |it: &Function| FunctionEntry { name: it.name, signature: it.signature(), doc: it.doc };
    Function::all().map(entry).collect()
}

pub fn connectors(engine: &Engine) -> Vec<ConnectorForm> {
    let present = engine.planner().connectors().all().filter(|connector| connector.is_built_in());
    let outside = present.map(|connector| ConnectorForm::of(connector.descriptor(), &[SHAPING, SENDING]));
    let own = ENGINE_TYPES.iter().map(|descriptor| ConnectorForm::of(descriptor, &[SHAPING]));
    outside.chain(own).collect()
}

pub fn rule_fields() -> RuleFields {
    RuleFields {
        options: OPTIONS.iter().map(FormField::of).collect(),
        about: ABOUT.iter().map(FormField::of).collect(),
    }
}

impl ConnectorForm {
    fn of(descriptor: &Descriptor, common_to_sinks: &[&'static [Property]]) -> Self {
        let of_source = descriptor.properties(Role::Source);
        let of_sink = descriptor.properties(Role::Sink).chain(common_to_sinks.iter().copied().flatten());
        Self {
            name: descriptor.name,
            source: descriptor.has_role(Role::Source).then(|| of_source.map(FormField::of).collect()),
            sink: descriptor.has_role(Role::Sink).then(|| of_sink.map(FormField::of).collect()),
            main: match descriptor.main_properties {
                [] => [descriptor.target_properties, descriptor.server_properties].concat(),
                named => named.to_vec(),
            },
        }
    }
}

impl FormField {
    fn of(property: &Property) -> Self {
        let r#type = match property.value_type {
            PropertyType::Text => "text",
            PropertyType::Flag => "flag",
            PropertyType::Count => "count",
            PropertyType::Duration => "duration",
            PropertyType::Object => "object",
            PropertyType::TextList => "list",
            PropertyType::Any => "any",
        };
        Self { name: property.name, r#type, default: property.default, doc: property.doc, secret: property.is_secret }
    }
}
