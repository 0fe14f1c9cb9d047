//! The stream or table of a source node.

use std::sync::Arc;

use brooklet_core::data::did_you_mean;
use brooklet_core::diagnostic::{Kind, Step};
use brooklet_core::settings::{Limits, Props};
use brooklet_sql::{self as sql, CreateOption, Name, Parsed, Statement};
use serde_json::Value as Json;

use super::shape::Node;
use crate::options::OPTIONS;
use crate::{Catalog, PlanError, Relation, RelationKind};

/// A stream with no declared columns, whose name need not be one that SQL could give.
pub fn schemaless(name: &str, options: Vec<(&str, String)>) -> Result<Relation, PlanError> {
    let Some(Parsed { statement: Statement::Create(mut create), .. }) =
        sql::parse(r#"CREATE STREAM node () WITH (TYPE="memory")"#, &Limits::default())?.pop()
    else {
        unreachable!("the statement is a CREATE")
    };
    let option = |(name, value): (&str, String)| CreateOption {
        name: Name { text: name.into(), span: 0..0 },
        value: value.into(),
    };
    create.options.get_or_insert_default().extend(options.into_iter().map(option));
    let relation = Relation::define(&create).map_err(PlanError::without_span)?;
    Ok(Relation { name: name.into(), ..relation })
}

/// Also says whether the node declares it, and does not name one in the catalog.
pub fn relation(node: &Node, props: &mut Props, catalog: &dyn Catalog) -> Result<(Arc<Relation>, bool), PlanError> {
    let is_table = props.take_choice("sourceType", &[("stream", false), ("table", true)])?.unwrap_or(false);
    if let Some(name) = props.take::<String>("sourceName")? {
        let relation = catalog.relation(&name).ok_or_else(|| {
            let hint = did_you_mean(&name, catalog.names().iter().map(String::as_str));
            PlanError::new(format!("there is no stream or table named `{name}`{hint}"))
                .with_kind(Kind::Missing(name.as_str().into()))
                .under(Step::members("sourceName"))
        })?;
        if is_table == (relation.kind == RelationKind::Stream) {
            let word = if is_table { "stream" } else { "table" };
            return Err(PlanError::new(format!("`{name}` is a {word}; set `sourceType` to \"{word}\"")));
        }
        return Ok((relation, false));
    }
    if is_table {
        return Err(PlanError::new("a table cannot be declared in a graph; create it, and give its `sourceName`"));
    }
    let mut options = Vec::new();
    for (in_sql, in_json, _) in OPTIONS {
        let text = |value: Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        options.extend(props.take::<Json>(in_json)?.or(props.take(in_sql)?).map(|value| (in_sql, text(value))));
    }
    if let (Some(schema), Some(message)) = (props.take::<String>("schemaName")?, props.take::<String>("schemaMessage")?)
    {
        options.insert(0, ("SCHEMAID", format!("{schema}.{message}")));
    }
    options.push(("TYPE", node.node_type.clone()));
    Ok((Arc::new(schemaless(&node.name, options)?), true))
}
