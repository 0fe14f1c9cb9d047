//! What a query can read: each stream, view and table, with the columns that it is known to have.

use brooklet_core::data::{Envelope, RowRef, Text};
use brooklet_core::secrets::Secrets;
use brooklet_engine::{Declaration, Engine, EngineError, MetricsSource, Origin, Result, Role, blocking};
use brooklet_sql::Object;
use foldhash::HashMap;
use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Serialize;

/// Devices that use ids as keys have no end of columns.
const MAX_SEEN_COLUMNS: usize = 200;

/// One stream, view or table.
#[derive(Serialize, JsonSchema)]
pub struct RelationSummary {
    name: Text,
    /// `stream`, `view` or `table`.
    kind: &'static str,
    connector: Text,
    /// Its statement, without secrets.
    sql: String,
    /// The rule file that owns it.
    file: Option<Text>,
    /// Those that it declares or, if it declares none, those that running rules have lately read from it,
    /// or that a table's first rows have.
    columns: Vec<KnownColumn>,
    /// The rules that read it.
    rules: Vec<String>,
}

/// One column of a stream, view or table.
#[derive(Serialize, JsonSchema)]
struct KnownColumn {
    name: Text,
    /// Null if it is not declared.
    r#type: Option<String>,
}

/// What the rules say of one relation.
#[derive(Default)]
struct Usage {
    rules: Vec<String>,
    seen_columns: IndexSet<Text>,
}

impl Usage {
    fn see(&mut self, row: RowRef<'_>) {
        for (name, _) in row.iter() {
            if self.seen_columns.len() < MAX_SEEN_COLUMNS {
                self.seen_columns.insert(Text::from(name));
            }
        }
    }
}

pub async fn relations(engine: &Engine) -> Result<Vec<RelationSummary>> {
    let engine = engine.clone();
    blocking(move || {
        let mut usages = usages(&engine);
        let catalog = engine.catalog();
        let summaries = catalog.relations().map(|declared| {
            let relation = &declared.declaration.relation;
            let mut usage = usages.remove(&relation.name).unwrap_or_default();
            if let Some((_, table)) = declared.table.as_ref().filter(|_| relation.schema.fields.is_empty()) {
                // A table that cannot be read has no columns to offer.
                _ = table.scan(&[], Envelope::default(), |first_piece| {
                    first_piece.events().for_each(|event| usage.see(event.row));
                    false
                });
            }
            RelationSummary::of(&declared.declaration, usage)
        });
        Ok::<Vec<_>, EngineError>(summaries.collect())
    })
    .await
}

fn usages(engine: &Engine) -> HashMap<Text, Usage> {
    let catalog = engine.catalog();
    let mut usages = HashMap::<Text, Usage>::default();
    for rule in catalog.rules() {
        let id = &rule.definition.id;
        let Some(dependencies) = catalog.graph().get(id) else { continue };
        let mut lacks_columns = false;
        for name in &dependencies.relations {
            let usage = usages.entry(name.clone()).or_default();
            usage.rules.push(id.clone());
            lacks_columns |= usage.seen_columns.is_empty();
        }
        let metrics_source = rule.status.state().metrics_source.clone();
        let (MetricsSource::Live(metrics), true) = (metrics_source, lacks_columns) else { continue };
        for (source, sample) in metrics.metrics_snapshot().of(Role::Source).zip(metrics.samples()) {
            let usage = usages.entry(source.kind.clone()).or_default();
            sample.rows.iter().for_each(|row| usage.see(row.view()));
        }
    }
    usages
}

impl RelationSummary {
    fn of(declaration: &Declaration, usage: Usage) -> Self {
        let relation = declaration.shown_relation();
        let declared = relation.schema.fields.iter();
        let mut columns: Vec<_> =
            declared.map(|it| KnownColumn { name: it.name.clone(), r#type: Some(it.data_type.to_string()) }).collect();
        if columns.is_empty() {
            columns.extend(usage.seen_columns.into_iter().map(|name| KnownColumn { name, r#type: None }));
        }
        Self {
            name: declaration.relation.name.clone(),
            kind: match relation.object() {
                Object::Stream => "stream",
                Object::View => "view",
                _ => "table",
            },
            connector: relation.options.source_type.clone(),
            sql: declaration.text(Secrets::Hidden),
            file: if let Origin::File(file) = &declaration.origin { Some(file.clone()) } else { None },
            columns,
            rules: usage.rules,
        }
    }
}
