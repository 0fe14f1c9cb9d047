//! The functions and connectors of this build, from which the editor makes its completions and forms.

use brooklet_connector::{Descriptor, Property, PropertyType, Role};
use brooklet_engine::Engine;
use brooklet_expr::Function;
use schemars::JsonSchema;
use serde::Serialize;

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
    sink: Option<Vec<FormField>>,
    /// The properties that say where a sink writes.
    destination: Vec<&'static str>,
}

/// One property of a connector.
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
    present.map(|connector| ConnectorForm::of(connector.descriptor())).collect()
}

impl ConnectorForm {
    fn of(descriptor: &Descriptor) -> Self {
        let fields = |role| descriptor.has_role(role).then(|| descriptor.properties(role).map(FormField::of).collect());
        Self {
            name: descriptor.name,
            source: fields(Role::Source),
            sink: fields(Role::Sink),
            destination: [descriptor.target_properties, descriptor.server_properties].concat(),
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
