//! From the catalog to a bundle.

use std::collections::BTreeSet;

use brooklet_core::secrets::{Secrets, hide_props};
use brooklet_core::settings::Props;
use brooklet_engine::{
    Catalog, ConfKind, Engine, EngineError, PROTOBUF, Planner, Prepared, Result, prepare, tables_of, without_connector,
};
use brooklet_sql::Object;
use serde_json::{Map, Value as Json};

use super::{DataBundle, Part};
use crate::ekuiper::schemas;
use crate::ekuiper::scripts::ScriptDefinition;

/// What some rules need. The sets of properties are named in lower case.
#[derive(Default)]
struct Needs {
    relations: BTreeSet<String>,
    schemas: BTreeSet<String>,
    scripts: BTreeSet<String>,
    sets: BTreeSet<(ConfKind, String)>,
}

fn item_name(schema: &str) -> String {
    format!("{PROTOBUF}_{schema}")
}

impl Needs {
    fn add_set(&mut self, kind: ConfKind, connector: &str, key: &str) {
        let key = without_connector(key, connector);
        self.sets.insert((kind, format!("{connector}.{key}").to_lowercase()));
    }

    fn add_named(&mut self, connector: &str, members: &Map<String, Json>) {
        for (property, kind) in [("connectionSelector", ConfKind::Connections), ("resourceId", ConfKind::Sinks)] {
            if let Ok(Some(key)) = Props::new(members).take::<String>(property) {
                self.add_set(kind, connector, &key);
            }
        }
    }

    fn add_rule(&mut self, planner: &Planner, id: &str) -> Result<()> {
        let catalog = planner.catalog();
        let definition = &catalog.rule(id)?.definition;
        let Prepared { plan, schemas, options, .. } = prepare(planner, definition, &*catalog)
            .map_err(|error| EngineError::invalid(format!("what rule `{id}` needs is not known: {error}")))?;
        self.schemas.extend(schemas.iter().map(|name| item_name(name)));
        self.scripts.extend(planner.scripts_called_by(definition).into_iter().map(String::from));
        let actions = definition.body()?.actions;
        actions.iter().chain(&options.dead_letter).for_each(|(sink, members)| self.add_named(sink, members));
        self.relations.extend(plan.views.iter().map(ToString::to_string));
        let mut unvisited: Vec<_> = plan.inputs.into_iter().map(|input| input.relation).chain(plan.lookups).collect();
        while let Some(relation) = unvisited.pop() {
            let options = &relation.options;
            for key in options.conf_key.as_deref().into_iter().chain(["default"]) {
                self.add_set(ConfKind::Sources, &options.source_type, key);
                let members = catalog.conf_keys().get(ConfKind::Sources, &options.source_type, key);
                self.add_named(&options.source_type, &members.unwrap_or_default());
            }
            self.add_named(&options.source_type, &options.extra);
            if self.relations.insert(relation.name.to_string()) {
                let link = catalog.relation(&relation.name).and_then(|it| it.link.clone());
                unvisited.extend(tables_of(&relation).iter().chain(&link).filter_map(|name| catalog.relation(name)));
            }
        }
        Ok(())
    }
}

/// Whatever is stored.
pub(super) fn export(catalog: &Catalog, secrets: Secrets) -> DataBundle {
    let mut bundle = DataBundle::default();
    for declared in catalog.relations().filter(|it| !it.declaration.relation.options.temp) {
        let declaration = &declared.declaration;
        let part = match declaration.relation.object() {
            Object::Stream | Object::View => Part::Streams,
            Object::Dictionary => Part::Dictionaries,
            Object::Table | Object::Link => Part::Tables,
        };
        bundle.insert(part, declaration.relation.name.as_str(), declaration.text(secrets));
    }
    for rule in catalog.rules().filter(|rule| !rule.definition.is_temp) {
        bundle.insert(Part::Rules, &rule.definition.id, rule.text(secrets));
    }
    for (name, file) in catalog.schemas().iter() {
        bundle.insert(Part::Schemas, item_name(name), serde_json::json!(schemas::shown(name, file)));
    }
    for script in catalog.scripts().iter() {
        bundle.insert(Part::Scripts, script.id.as_str(), serde_json::json!(ScriptDefinition::of(script)));
    }
    for (kind, connector, key, members) in catalog.conf_keys().stored() {
        let set = Json::from(if secrets == Secrets::Shown { members } else { hide_props(&members) });
        bundle.insert(Part::Config(kind), format!("{connector}.{key}"), set);
    }
    bundle
}

pub fn export_bundle(engine: &Engine, secrets: Secrets) -> DataBundle {
    export(&engine.catalog(), secrets)
}

/// These rules, and what they read or name.
pub fn export_rules(engine: &Engine, ids: &[String], secrets: Secrets) -> Result<DataBundle> {
    let mut needs = Needs::default();
    let mut bundle = export(&engine.catalog(), secrets);
    ids.iter().try_for_each(|id| needs.add_rule(engine.planner(), id))?;
    bundle.0.retain(|(part, name), _| match part {
        Part::Rules => ids.contains(name),
        Part::Schemas => needs.schemas.contains(name),
        Part::Scripts => needs.scripts.contains(name),
        Part::Config(kind) => needs.sets.contains(&(*kind, name.to_lowercase())),
        _ => part.is_relation() && needs.relations.contains(name),
    });
    Ok(bundle)
}
