//! Takes out the tuning that eKuiper's manager and its YAML export fill in, whether or not anyone chose it.
//!
//! Each would give a warning here, and so hide the rules that really differ among all the others.
//! The one default that must be written out here, a rest action's method, is filled in.

use serde_json::{Map, Value as Json};

use super::files::parsed;
use crate::ekuiper::bundle::{DataBundle, Part};

/// Each name with the values, as text, at which it asks for nothing.
type Defaults = &'static [(&'static str, &'static [&'static str])];

const OF_RULES: Defaults = &[("concurrency", &["0", "1"])];
/// eKuiper writes a `qos` of 0 into every rule that has none, and here that would make the rule lose data in a crash.
const WITHOUT_QOS: Defaults = &[("qos", &["0"]), ("checkpointInterval", &["0", "300000", "300s", "5m", "5m0s"])];
const OF_CONNECTORS: Defaults = &[
    ("bufferLength", &["0", "1024"]),
    ("bufferPageSize", &["0", "256"]),
    ("concurrency", &["0", "1"]),
    ("enableCache", &["false"]),
    ("maxAttempts", &["0", "1", "3"]),
    ("resendPriority", &["0"]),
];

fn member<'a>(object: &'a mut Json, name: &str) -> Option<&'a mut Json> {
    object.as_object_mut()?.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn remove(members: &mut Map<String, Json>, defaults: Defaults) {
    members.retain(|name, value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        !defaults.iter().any(|(known, values)| known.eq_ignore_ascii_case(name) && values.contains(&text.as_str()))
    });
}

/// Whether nothing in it is switched on.
fn is_off(value: &Json) -> bool {
    match value {
        Json::Object(members) => members.values().all(is_off),
        Json::Array(items) => items.is_empty(),
        other => other.is_null() || *other == false || *other == 0 || *other == "",
    }
}

fn tidy_options(options: &mut Json) {
    let has_qos = member(options, "qos").is_some_and(|qos| !is_off(qos));
    let Some(members) = options.as_object_mut() else { return };
    remove(members, OF_RULES);
    if !has_qos {
        remove(members, WITHOUT_QOS);
    }
    members.retain(|name, value| match name.to_lowercase().as_str() {
        "planoptimizestrategy" | "experiment" => !is_off(value),
        "restartstrategy" => member(value, "attempts").is_some_and(|attempts| !is_off(attempts)),
        _ => true,
    });
}

fn tidy_connector(props: &mut Json) {
    if let Some(members) = props.as_object_mut() {
        remove(members, OF_CONNECTORS);
        // It says which form of the manager the properties were copied from.
        members.retain(|name, _| !name.eq_ignore_ascii_case("resourceId"));
    }
}

fn tidy_sink(sink_type: &str, props: &mut Json) {
    tidy_connector(props);
    let has_method = member(props, "method").is_some_and(|method| !is_off(method));
    if let Some(members) = props.as_object_mut().filter(|_| sink_type.eq_ignore_ascii_case("rest") && !has_method) {
        members.retain(|name, _| !name.eq_ignore_ascii_case("method"));
        members.insert("method".to_owned(), "get".into());
    }
}

fn tidy_rule(rule: &mut Json) {
    member(rule, "options").into_iter().for_each(tidy_options);
    let actions = member(rule, "actions").and_then(Json::as_array_mut).into_iter().flatten();
    actions.filter_map(Json::as_object_mut).flatten().for_each(|(sink_type, props)| tidy_sink(sink_type, props));
    let nodes = member(rule, "graph").and_then(|graph| member(graph, "nodes")).and_then(Json::as_object_mut);
    let sinks = nodes.into_iter().flat_map(Map::values_mut).filter(|node| node["type"] == "sink");
    for node in sinks {
        let sink_type = node["nodeType"].as_str().unwrap_or_default().to_owned();
        member(node, "props").into_iter().for_each(|props| tidy_sink(&sink_type, props));
    }
}

pub fn without_defaults(bundle: &DataBundle) -> DataBundle {
    let mut tidied = bundle.clone();
    for (part, name, text) in bundle.items() {
        let tidy = match part {
            Part::Rules => tidy_rule,
            Part::Config(_) => tidy_connector,
            _ => continue,
        };
        let mut item = parsed(text);
        // Anything else is left for the report to refuse.
        if item.is_object() {
            tidy(&mut item);
            tidied.insert(part, name, item);
        }
    }
    tidied
}
