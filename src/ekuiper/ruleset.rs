//! eKuiper's ruleset: streams, tables and rules, each a map from a name to its text.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::compact::{CompactCollect, CompactSort};
use brooklet_core::secrets::Secrets;
use brooklet_engine::variables::Written;
use brooklet_engine::{Engine, EngineError, OnConflict, Origin, Result};
use brooklet_sql::Object;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use crate::ekuiper::bundle::{DataBundle, Part};

type Items<'a> = Option<BTreeMap<String, &'a RawValue>>;

/// The items are left unparsed, so that each can fail alone and be found in the text.
#[derive(Deserialize)]
pub struct Ruleset<'a> {
    #[serde(borrow)]
    pub streams: Items<'a>,
    #[serde(borrow)]
    pub tables: Items<'a>,
    #[serde(borrow)]
    pub dictionaries: Items<'a>,
    #[serde(borrow)]
    pub rules: Items<'a>,
}

/// eKuiper writes an item as a string that holds its text. A rule may also be a plain object.
pub fn item_text(item: &RawValue) -> String {
    serde_json::from_str(item.get()).unwrap_or_else(|_| item.get().to_owned())
}

/// What a bundle that is given as a ruleset holds in vain, each item with the reason.
pub fn beyond_a_ruleset(text: &str) -> Vec<String> {
    let bundle = DataBundle::from_json(text).unwrap_or_default();
    let others = bundle.items().filter(|(part, ..)| !part.is_relation() && *part != Part::Rules);
    let reason = |part: Part| part.lack().unwrap_or("a ruleset cannot hold it; send the bundle to POST /data/import");
    others.map(|(part, name, _)| format!("{name} in {}: {}", part.name(), reason(part))).collect()
}

/// How those items of a ruleset were written that had variables, by name.
#[derive(Default)]
pub struct WrittenItems {
    pub relations: BTreeMap<String, Arc<Written>>,
    pub rules: BTreeMap<String, Arc<Written>>,
}

#[derive(Default)]
pub struct Imported {
    pub streams: usize,
    pub tables: usize,
    pub rules: usize,
    /// Each item that was left out, with the reason.
    pub skipped: Vec<String>,
}

type Counter = fn(&mut Imported) -> &mut usize;

impl Imported {
    fn count(&mut self, name: &str, outcome: Result<()>, counter: Counter) {
        match outcome {
            Ok(()) => *counter(self) += 1,
            Err(error) => self.skipped.push(format!("{name}: {error}")),
        }
    }
}

/// Replaces by name, and skips what is wrong.
pub async fn import_ruleset(engine: &Engine, text: String) -> Result<Imported> {
    import_written_ruleset(engine, text, WrittenItems::default()).await
}

/// For a ruleset whose variables have been filled in.
pub async fn import_written_ruleset(engine: &Engine, text: String, written: WrittenItems) -> Result<Imported> {
    engine
        .in_transaction(move |controller| {
            Box::pin(async move {
                let catalog = controller.catalog();
                let limits = controller.planner().settings().limits;
                let Ruleset { streams, tables, dictionaries, rules } =
                    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
                        Ok(Ruleset { streams: None, tables: None, dictionaries: None, rules: None }) => {
                            Err("it has none of them".to_owned())
                        }
                        parsed => parsed.map_err(|error| error.to_string()),
                    }
                    .map_err(|cause| {
                        EngineError::invalid(format!(
                            "a ruleset is an object with `streams`, `tables` and `rules`: {cause}"
                        ))
                    })?;
                let mut draft = controller.draft();
                let mut imported = Imported { skipped: beyond_a_ruleset(&text), ..Imported::default() };
                let mut relations = Vec::new();
                for (items, counter) in [
                    (&streams, (|it| &mut it.streams) as Counter),
                    (&tables, |it| &mut it.tables),
                    (&dictionaries, |it| &mut it.tables),
                ] {
                    for (name, item) in items.iter().flatten() {
                        relations.push((
                            name,
                            catalog.import_declaration(
                                &item_text(item),
                                name,
                                written.relations.get(name).cloned(),
                                &limits,
                            ),
                            counter,
                        ));
                    }
                }
                relations
                    .compact_sort_by_key(|(_, parsed, _)| parsed.as_ref().is_ok_and(|it| it.relation.link.is_some()));
                for (name, parsed, counter) in &relations {
                    let put = parsed.clone().and_then(|it| draft.import_relation(it));
                    imported.count(name, put, *counter);
                }
                for (id, item) in rules.iter().flatten() {
                    let definition = catalog.import_rule(&item_text(item), id, written.rules.get(id).cloned());
                    let put = definition.and_then(|it| draft.put_rule(it, Origin::Api, OnConflict::Replace).map(drop));
                    imported.count(id, put, |it| &mut it.rules);
                }
                relations.iter().try_for_each(|(name, ..)| draft.check_dependents(name))?;
                let changes = draft.finish();
                controller.commit(changes).await.map(|_| imported)
            })
        })
        .await
}

pub fn export_ruleset(engine: &Engine, secrets: Secrets) -> Json {
    let relations = |object| -> Map<_, _> {
        let stored = engine.catalog().declarations(object).into_iter().filter(|it| !it.relation.options.temp);
        stored.map(|it| (it.relation.name.to_string(), json!(it.text(secrets)))).collect_members()
    };
    let catalog = engine.catalog();
    let stored = catalog.rules().filter(|rule| !rule.definition.is_temp);
    let rules = stored.map(|rule| (rule.definition.id.clone(), json!(rule.text(secrets)))).collect_members();
    let mut streams = relations(Object::Stream);
    streams.extend(relations(Object::View));
    let mut ruleset = json!({"streams": streams, "tables": relations(Object::Table), "rules": rules});
    if let Some(dictionaries) = Some(relations(Object::Dictionary)).filter(|all| !all.is_empty()) {
        ruleset["dictionaries"] = dictionaries.into();
    }
    ruleset
}
