//! The JSON Schema of rule files, by which editors complete and check them.
//!
//! Invariant: the schema accepts every file that loads without a word about an unknown name. So it is as lenient as
//! the loader: names match in any case, a number or a flag may be text or a variable, and null or `""` means unset.
//! It is the same in every build, since a file may be meant for a gateway that has other connectors.

pub mod properties;
#[cfg(test)]
mod tests;

use brooklet_connector::{Descriptor, Property, PropertyType, Role};
use brooklet_core::compact::CompactCollect;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use self::properties::{
    ABOUT, ADVANCED, DEFINITION, ENGINE_TYPES, GRAPH, GRAPH_NODE, OPTIONS, RESTART_STRATEGY, SENDING, SHAPING,
    TOLERATED_BY_TYPE, TOLERATED_OPTIONS, TOLERATED_PROPERTIES,
};

/// The name under which the schema lies among rule files.
pub const FILE_NAME: &str = "brooklet.schema.json";
const TITLE: &str = "Brooklet rule file";
/// Matches a text that names a variable, and so may turn into any other.
const HAS_VARIABLE: &str = r"\$\{";

/// The schema as it is saved.
pub fn text() -> String {
    format!("{:#}\n", document())
}

/// Whether `text` is the schema, of this release or another.
pub fn is_schema(text: &str) -> bool {
    #[derive(Deserialize)]
    struct Heading {
        title: String,
    }
    text.contains(TITLE) && serde_json::from_str::<Heading>(text).is_ok_and(|heading| heading.title == TITLE)
}

/// It keeps to draft 7, which is the newest that all common editors read.
pub fn document() -> Json {
    let has_section = ["streams", "tables", "dictionaries", "rules"].map(|name| json!({"required": [name]}));
    let mut definitions = json!({
        "rule": rule(),
        "ruleOrText": {"if": {"type": "string"}, "else": reference("rule")},
        "ruleset": ruleset(),
        "options": options(),
        "graph": graph(),
        "action": action(),
        "commonProperties": {"properties": described(common_properties())},
        "text": {"type": ["string", "number", "boolean", "null"]},
        "flag": {
            "type": ["boolean", "string", "null"],
            "pattern": format!(r"^\s*({}|{})\s*$|^$|{HAS_VARIABLE}", any_case("true"), any_case("false")),
        },
        "number": {"type": ["number", "string", "null"], "pattern": format!(r"^\s*[-+._0-9]|^$|{HAS_VARIABLE}")},
        "object": or_unset("object"),
        "list": or_unset("array"),
        "any": {},
    });
    for sink in sinks() {
        definitions[format!("sink.{}", sink.name)] = sink_properties(sink);
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": TITLE,
        "description": "A rule, a list of rules, or a ruleset",
        "type": ["object", "array"],
        "items": reference("ruleOrText"),
        "if": {"anyOf": has_section},
        "then": reference("ruleset"),
        "else": reference("rule"),
        "definitions": definitions,
    })
}

fn sinks() -> impl Iterator<Item = &'static Descriptor> {
    brooklet_connectors::descriptors().chain(&ENGINE_TYPES).filter(|descriptor| descriptor.has_role(Role::Sink))
}

fn common_properties() -> impl Iterator<Item = &'static Property> {
    SHAPING.iter().chain(SENDING).chain(ADVANCED)
}

/// A list also comes here, since `required` holds for whatever is no object. Other members stay free, because an
/// export of eKuiper has more.
fn ruleset() -> Json {
    let section =
        |doc: &str, item: Json| json!({"description": doc, "type": ["object", "null"], "additionalProperties": item});
    let statement = || json!({"type": "string"});
    json!({
        "properties": {
            "streams": section("The CREATE statement of each stream, by its name", statement()),
            "tables": section("The CREATE statement of each table, by its name", statement()),
            "dictionaries": section("The CREATE statement of each dictionary, by its name", statement()),
            "rules": section("Each rule, by its id", reference("ruleOrText")),
        },
    })
}

fn rule() -> Json {
    // Management clients add `uid` to the rules that they store.
    let mut rule = closed_object(DEFINITION.iter().chain(ABOUT), &["uid"]);
    rule["type"] = json!("object");
    let mut actions = or_unset("array");
    actions["items"] = json!({"type": "object", "allOf": [reference("action")]});
    set_shape(&mut rule, "actions", actions);
    set_shape(&mut rule, "options", reference("options"));
    set_shape(&mut rule, "graph", reference("graph"));
    set_shape(&mut rule, "description", reference("any"));
    rule
}

fn options() -> Json {
    let mut options = closed_object(OPTIONS.iter(), TOLERATED_OPTIONS);
    let dead_letter = json!({"type": ["string", "object", "null"], "allOf": [reference("action")]});
    set_shape(&mut options, "deadLetter", dead_letter);
    set_shape(&mut options, "cronDatetimeRange", reference("list"));
    set_shape(&mut options, "restartStrategy", closed_object(RESTART_STRATEGY.iter(), &[]));
    options
}

/// Only a sink's properties are checked. Other members stay free, because graph editors keep their layout there.
fn graph() -> Json {
    let is_of_type = |sink: &Descriptor| {
        json!({
            "if": {"properties": {"nodeType": {"const": sink.name}}, "required": ["nodeType"]},
            "then": {"properties": {"props": sink_reference(sink)}},
        })
    };
    let names: Vec<_> = sinks().map(|sink| sink.name).collect();
    let node = json!({
        "type": "object",
        "properties": described(GRAPH_NODE.iter()),
        "if": {"properties": {"type": {"const": "sink"}}, "required": ["type"]},
        "then": {
            "properties": {"nodeType": {"anyOf": [{"enum": names}, {"pattern": HAS_VARIABLE}]}},
            "allOf": sinks().map(is_of_type).collect::<Json>(),
        },
    });
    let mut graph = or_unset("object");
    graph["properties"] = described(GRAPH.iter()).into();
    set_shape(&mut graph, "nodes", json!({"type": "object", "additionalProperties": node}));
    graph
}

/// Unlike the name of a property, the type of an action must be spelt exactly.
fn action() -> Json {
    let types = sinks().map(|sink| (sink.name.to_owned(), sink_reference(sink))).collect_members();
    json!({"properties": types, "patternProperties": {HAS_VARIABLE: true}, "additionalProperties": false})
}

fn sink_properties(sink: &Descriptor) -> Json {
    let mut tolerated: Vec<_> = common_properties().map(|property| property.name).collect();
    tolerated.extend(TOLERATED_PROPERTIES);
    tolerated.extend(TOLERATED_BY_TYPE.iter().filter(|(sink_type, _)| *sink_type == sink.name).map(|(_, name)| *name));
    let mut schema = closed_object(sink.properties(Role::Sink), &tolerated);
    schema["allOf"] = json!([reference("commonProperties")]);
    schema
}

/// An object with no other members than `properties` and `tolerated`, in any case.
fn closed_object(properties: impl Iterator<Item = &'static Property>, tolerated: &[&str]) -> Json {
    let properties = described(properties);
    let names: Vec<_> = properties.keys().map(String::as_str).chain(tolerated.iter().copied()).map(any_case).collect();
    let known = format!("^({})$|{HAS_VARIABLE}", names.join("|"));
    let mut schema = or_unset("object");
    schema["properties"] = properties.into();
    schema["patternProperties"][known] = true.into();
    schema["additionalProperties"] = false.into();
    schema
}

/// The schema of each property, by its name.
fn described(properties: impl Iterator<Item = &'static Property>) -> Map<String, Json> {
    properties.map(|property| (property.name.to_owned(), property_schema(property))).collect_members()
}

fn property_schema(property: &Property) -> Json {
    let shape = match property.value_type {
        PropertyType::Text => "text",
        PropertyType::Flag => "flag",
        PropertyType::Count | PropertyType::Duration => "number",
        PropertyType::Object => "object",
        PropertyType::TextList => "list",
        PropertyType::Any => "any",
    };
    // In draft 7, whatever stands beside a `$ref` is ignored.
    let mut schema = json!({"description": property.doc, "allOf": [reference(shape)]});
    if let Some(default) = property.default {
        let typed = serde_json::from_str::<Json>(default).ok().filter(|_| property.value_type != PropertyType::Text);
        schema["default"] = typed.unwrap_or_else(|| default.into());
    }
    schema
}

/// Gives the member `name` of `object` a shape that no [`PropertyType`] has.
fn set_shape(object: &mut Json, name: &str, shape: Json) {
    object["properties"][name]["allOf"] = json!([shape]);
}

/// A value of `json_type`, or null, or the empty string.
fn or_unset(json_type: &str) -> Json {
    json!({"type": [json_type, "null", "string"], "maxLength": 0})
}

fn reference(definition: &str) -> Json {
    json!({"$ref": format!("#/definitions/{definition}")})
}

fn sink_reference(sink: &Descriptor) -> Json {
    reference(&format!("sink.{}", sink.name))
}

/// A pattern for `word` in any case. The patterns of JSON Schema have no flag for that.
fn any_case(word: &str) -> String {
    let class = |it: char| match it.is_ascii_alphabetic() {
        true => format!("[{}{}]", it.to_ascii_lowercase(), it.to_ascii_uppercase()),
        false => format!("[{it}]"),
    };
    word.chars().map(class).collect()
}
