//! Gets the bundle that is to be migrated.

use std::path::Path;

use brooklet_core::compact::CompactCollect;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;
use brooklet_engine::ConfKind;
use serde_json::{Map, Value as Json};

use super::differences::nodes;
use super::files::parsed;
use crate::cli::Failure;
use crate::cli::remote::client::{Client, Refused, Remote, escaped};
use crate::ekuiper::bundle::{DataBundle, Part};
use crate::rule_files::read_text;

const FILE_NOTE: &str = "An export lacks what eKuiper reads from its etc folder and its variables, such as the default \
                         broker. Add the sets in its mqtt_source.yaml, sources and connections to those in etc, or keep the \
                         variables.";

/// Also gives what the user should know of it.
pub fn read(source: &str, remote: &Remote) -> Result<(DataBundle, Vec<String>), Failure> {
    let has_port = source.rsplit_once(':').is_some_and(|(_, port)| port.trim_end_matches('/').parse::<u16>().is_ok());
    if !Path::new(source).exists() && (source.contains("://") || has_port) {
        return fetch(&remote.ekuiper_client(source)?);
    }
    let text = read_text(source.as_ref(), Limits::default().document_bytes);
    let bundle =
        text.and_then(|text| parse(source, &text)).map_err(|reason| Diagnostic::new(format!("{source}: {reason}")))?;
    Ok((bundle, vec![FILE_NOTE.to_owned()]))
}

pub fn parse(file: &str, text: &str) -> Result<DataBundle, Diagnostic> {
    let is_json = text.trim_start().starts_with(['{', '[']);
    let bundle = match text.trim() {
        "" => DataBundle::default(),
        _ if is_json => DataBundle::from_json(text)?,
        // The YAML export is often saved under the name of the other.
        _ if file.to_lowercase().ends_with(".json") => {
            DataBundle::from_yaml(text).or_else(|_| DataBundle::from_json(text))?
        }
        _ => DataBundle::from_yaml(text)?,
    };
    if bundle.is_empty() {
        return Err(
            Diagnostic::new("it defines nothing").with_help("export again, or give the URL of the running eKuiper")
        );
    }
    Ok(bundle)
}

fn fetch(client: &Client) -> Result<(DataBundle, Vec<String>), Failure> {
    let is_missing = |failure: &Failure| failure.downcast_ref::<Refused>().is_some_and(|it| it.status.as_u16() == 404);
    let reply = match client.get("/data/export") {
        // Early releases export nothing more.
        Err(failure) if is_missing(&failure) => client.call("POST /ruleset/export", ()),
        reply => reply,
    };
    let mut bundle = DataBundle::from_json(&reply?.text()?)
        .map_err(|reason| Diagnostic::new(format!("the server's export: {reason}")))?;

    // A schema that was loaded from a file is exported without its text.
    let schemas = bundle.items().filter(|(part, ..)| *part == Part::Schemas);
    for (item, mut schema) in Vec::from_iter(schemas.map(|(_, item, text)| (item.to_owned(), parsed(text)))) {
        let name = schema["name"].as_str().filter(|_| schema["content"].as_str().is_none_or(str::is_empty));
        let asked = name.map(|name| client.get(&format!("/schemas/protobuf/{}", escaped(name)))?.json::<Json>());
        if let Some(Ok(shown)) = asked {
            schema["content"] = shown["content"].clone();
            bundle.insert(Part::Schemas, item, schema);
        }
    }

    // The sets in its files and variables are not exported, but can be asked for.
    let relations = super::report::relations(&bundle).filter_map(|(.., it)| it.ok());
    let mut connectors = relations.map(|it| it.relation.options.source_type.to_string()).collect_set();
    for (.., rule) in bundle.items().filter(|(part, ..)| *part == Part::Rules) {
        connectors.extend(nodes(&parsed(rule), "source").map(|(connector, _)| connector.to_lowercase()));
    }
    let sources = connectors.iter().map(|it| (ConfKind::Sources, it.as_str()));
    let mut notes = Vec::new();
    let connections = ["mqtt", "edgex", "kafka"].map(|connector| (ConfKind::Connections, connector));
    for (kind, connector) in sources.chain(connections) {
        let mentions: String = bundle.items().map(|(.., text)| text.to_lowercase()).collect();
        let spelling = if connector == "redissub" { "redisSub" } else { connector };
        let path = format!("/metadata/{}/yaml/{}", kind.word(), escaped(spelling));
        let sets = match client.get(&path).and_then(|reply| reply.json::<Option<Map<String, Json>>>()) {
            Ok(sets) => sets.unwrap_or_default(),
            // Most types have no file.
            Err(failure) if failure.is::<Refused>() && (connector, kind) != ("mqtt", ConfKind::Sources) => continue,
            Err(failure) => {
                notes.push(format!("GET {path} failed ({failure}). Copy that type's YAML file into etc."));
                continue;
            }
        };
        for (key, set) in sets {
            let part = Part::Config(kind);
            let name = format!("{spelling}.{key}");
            let is_used = key == "default" || mentions.contains(&key.to_lowercase());
            if is_used && set.is_object() && bundle.get(part, &name).is_none() {
                bundle.insert(part, name, set);
            }
        }
    }
    Ok((bundle, notes))
}
