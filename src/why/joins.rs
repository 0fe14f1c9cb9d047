//! Joins that find nothing.

use brooklet_core::data::{Key, Value, counted};
use brooklet_engine::{Node, Role};
use brooklet_plan::Mention;
use brooklet_plan::operator::insight::{Insight, JoinInsight};

use super::evidence::{Evidence, StepCounts};
use super::finding::{Cause, Finding};
use super::{columns, sources, words};

pub fn check(evidence: &Evidence<'_>, node: &Node, insight: Option<&Insight>) -> Option<Finding> {
    match insight {
        Some(Insight::Join(join)) => {
            let written = evidence.select.as_ref().and_then(|select| select.sources().nth(join.table.0.into()));
            let name = written.map_or(node.name.as_str(), |table| table.name.text.as_str());
            let is_snapshot = written.is_some_and(|table| table.is_bounded);
            empty_table(evidence, node, join, name).or_else(|| misses(evidence, join, name, is_snapshot))
        }
        _ => no_pairs(evidence, node),
    }
}

fn empty_table(evidence: &Evidence<'_>, node: &Node, join: &JoinInsight, name: &str) -> Option<Finding> {
    let rows = node.metric("table_rows").or_else(|| Some(evidence.sample(name)?.rows.len() as u64));
    rows.filter(|&rows| rows == 0)?;
    let relation = &evidence.engine.catalog().followed(name).ok()?.declaration.relation;
    let remedy = match (node.metric("table_rows"), relation.options.datasource.as_str()) {
        _ if relation.bucket.is_some() => format!(
            r#"Fill it with `brooklet import {name} FILE`, with INSERT, or with the action {{"nats": {{"table": "{name}"}}}}."#
        ),
        (Some(_), source) => {
            format!("It holds only what `{source}` has given since the rule started; check that source.")
        }
        (None, topic) => format!(
            "Fill it with `brooklet import {name} FILE`, with INSERT, or from a rule that writes the memory topic `{topic}`."
        ),
    };
    let message = format!("The table `{name}` is empty, so the join with it finds nothing.");
    Some(Finding::new(Cause::EmptyTable, message, remedy).stopping(!join.is_outer))
}

/// The columns that the conditions of the joins name.
fn joined_on<'a>(evidence: &'a Evidence<'_>) -> impl Iterator<Item = &'a Mention> {
    let conditions = evidence.joins().iter().filter_map(|join| join.on.as_ref());
    conditions.flat_map(|on| columns::mentions_in(evidence, &on.span))
}

fn misses(evidence: &Evidence<'_>, join: &JoinInsight, name: &str, is_snapshot: bool) -> Option<Finding> {
    let passage = StepCounts::from(join.misses);
    // An outer join is meant to miss now and then.
    let misses_all = evidence.is_blocked(passage);
    if !misses_all && (join.is_outer || join.misses.dropped == 0 || !evidence.is_news(join.last_miss)) {
        return None;
    }
    let how_many = match misses_all && passage.passed > 0 {
        true => words::last_rows(passage.dry),
        false => format!("{} of {}", join.misses.dropped, counted(passage.rows, "row")),
    };
    let mut message = format!("The join with `{name}` found no match for {how_many}.");
    if join.keys.iter().any(|key| !key.is_empty()) {
        message += &format!(" It looked for {}.", words::list(join.keys.iter().map(shown)));
    }
    let held = joined_on(evidence)
        .find(|it| matches!(&it.holders[..], [only] if only.as_str() == name))
        .map(|it| (it, columns::values(evidence, it)));
    let held = held.filter(|(_, values)| !values.is_empty());
    if let Some((mention, values)) = &held {
        let examples = words::list(values.iter().take(3).map(|value| words::value(value)));
        message += &format!(" The table's `{}` holds the likes of {examples}.", mention.column);
    }
    let remedy = match slip(&join.keys, held.as_ref().map_or(&[], |(_, values)| values)) {
        Some(remedy) => remedy,
        None if is_snapshot => {
            "The rule joins the table as it was at its start; restart it to see new rows.".to_owned()
        }
        None if join.is_outer => "Add those keys to the table, or mend the join's ON.".to_owned(),
        None => "Add those keys to the table, mend the join's ON, or use LEFT JOIN to keep such rows.".to_owned(),
    };
    Some(Finding::new(Cause::JoinMisses, message, remedy).stopping(misses_all && !join.is_outer))
}

fn shown(key: &Key) -> String {
    match &key[..] {
        [only] => words::value(only),
        parts => format!("({})", parts.iter().map(words::value).collect::<Vec<_>>().join(", ")),
    }
}

/// What keeps the keys that were sought from equalling those that are `held`, where that is plain.
fn slip(keys: &[Key], held: &[&Value]) -> Option<String> {
    if keys.iter().flatten().any(Value::is_null) {
        return Some("A null matches nothing; check the column that the key comes from.".to_owned());
    }
    let plain = |value: &Value| value.to_string().trim().trim_start_matches('0').to_lowercase();
    let sought = keys.iter().filter(|key| key.len() == 1).map(|key| &key[0]).filter(|it| !held.contains(it));
    let mut pairs = sought.flat_map(|sought| held.iter().map(move |&held| (sought, held)));
    let (sought, held) = pairs.find(|(sought, held)| plain(sought) == plain(held))?;
    let remedy = match sought.kind() == held.kind() {
        true => "case, spaces and leading zeros count",
        false => "declare the table's column with the rows' type, or cast() the key",
    };
    Some(format!("The key {} is not the table's {}: {remedy}.", words::value(sought), words::value(held)))
}

/// Of a join of streams.
fn no_pairs(evidence: &Evidence<'_>, node: &Node) -> Option<Finding> {
    let mut streams = evidence.metrics_snapshot.of(Role::Source).filter(|source| sources::is_stream(evidence, source));
    if !evidence.is_blocked(&node.counts) || streams.any(|stream| stream.counts.records_out == 0) {
        return None;
    }
    let seen = columns::seen(evidence, joined_on(evidence));
    let message = format!("The join of streams has made no pair of {}.{seen}", words::last_rows(node.counts.dry));
    let remedy = "Both sides need equal keys, of one type, and times within the join's bound or window.";
    Some(Finding::new(Cause::JoinMisses, message, remedy).stopping(true))
}
