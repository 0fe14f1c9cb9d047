//! The columns that a query names, against the rows that have come.

use brooklet_core::data::{Row, Text, Value, counted, nearest};
use brooklet_plan::Mention;
use brooklet_sql::Span;
use indexmap::IndexSet;

use super::evidence::Evidence;
use super::finding::{Cause, Finding};
use super::words;

/// A query may name thousands.
const MAX_FINDINGS: usize = 8;

pub fn check(evidence: &Evidence<'_>) -> Vec<Finding> {
    let mut seen = IndexSet::new();
    // Those of `WHERE` come first, since they are the ones that stop rows.
    let deciding = evidence.condition().into_iter().flat_map(|condition| mentions_in(evidence, &condition.span));
    let distinct = deciding.chain(&evidence.mentions).filter(|it| seen.insert((&it.column, &it.members, &it.holders)));
    distinct.filter_map(|mention| absence(evidence, mention)).take(MAX_FINDINGS).collect()
}

fn path(mention: &Mention) -> impl Iterator<Item = &str> {
    [&mention.column].into_iter().chain(&mention.members).map(Text::as_str)
}

pub fn name(mention: &Mention) -> String {
    dotted(path(mention))
}

fn dotted<'a>(path: impl Iterator<Item = &'a str>) -> String {
    path.collect::<Vec<_>>().join(".")
}

fn object(value: &Value) -> Option<&Row> {
    if let Value::Object(row) = value { Some(row) } else { None }
}

fn names<'a>(rows: &[&'a Row]) -> IndexSet<&'a str> {
    rows.iter().flat_map(|row| row.view().iter()).map(|(name, _)| name).collect()
}

pub fn absence(evidence: &Evidence<'_>, mention: &Mention) -> Option<Finding> {
    let may_have_it = |holder: &Text| {
        let default = evidence.relation(holder).and_then(|it| it.schema.field(&mention.column)?.default.clone());
        evidence.rows(holder).is_empty() || default.is_some()
    };
    if mention.holders.iter().any(may_have_it) {
        return None;
    }
    let mut rows: Vec<_> = mention.holders.iter().flat_map(|holder| evidence.rows(holder)).collect();
    let all = rows.len() as u64;
    for (depth, name) in path(mention).enumerate() {
        let values: Vec<_> = rows.iter().filter_map(|row| row.get(name)).collect();
        if values.is_empty() {
            let holders = words::list(mention.holders.iter().map(|holder| format!("`{holder}`")));
            let column = dotted(path(mention).take(depth + 1));
            let rows_seen = counted(all, "row");
            let message = format!("`{column}` is absent in {all} of {rows_seen} of {holders}.");
            let remedy = suggestion(&rows, &path(mention).take(depth).collect::<Vec<_>>(), name);
            return Some(Finding::new(Cause::AbsentColumn, message, remedy));
        }
        rows = values.into_iter().filter_map(object).collect();
        if rows.is_empty() {
            break;
        }
    }
    None
}

/// `rows` are the objects at `parents`, none of which has `name`.
fn suggestion(rows: &[&Row], parents: &[&str], name: &str) -> String {
    let known = names(rows);
    let within = |outer: &&str| {
        let inner: Vec<_> = rows.iter().filter_map(|row| object(row.get(outer)?)).collect();
        Some(format!("{outer}.{}", nearest(name, names(&inner))?))
    };
    let near = nearest(name, known.iter().copied()).map(str::to_owned).or_else(|| known.iter().find_map(within));
    match near {
        Some(near) => format!("Did you mean `{}`?", dotted(parents.iter().copied().chain([near.as_str()]))),
        None if known.is_empty() => "Those rows have no columns at all; look at what the sender sends.".to_owned(),
        None => format!("Those rows have {}.", words::list(known.iter().map(|name| format!("`{name}`")))),
    }
}

pub fn mentions_in<'a>(evidence: &'a Evidence<'_>, span: &Span) -> impl Iterator<Item = &'a Mention> {
    evidence.mentions.iter().filter(|it| span.start <= it.span.start && it.span.end <= span.end)
}

/// What the sampled rows hold for `mention`, without nulls.
pub fn values<'a>(evidence: &'a Evidence<'_>, mention: &'a Mention) -> Vec<&'a Value> {
    let value = |row: &'a Row| {
        mention.members.iter().try_fold(row.get(&mention.column)?, |value, member| object(value)?.get(member))
    };
    let rows = mention.holders.iter().flat_map(|holder| evidence.rows(holder));
    rows.filter_map(value).filter(|value| !value.is_null()).collect()
}

/// " Lately `temp` was from 18 to 21.", or nothing where no row has been sampled.
pub fn seen<'a>(evidence: &Evidence<'_>, mentions: impl Iterator<Item = &'a Mention>) -> String {
    let sampled = mentions.filter(|it| it.holders.iter().any(|holder| !evidence.rows(holder).is_empty()));
    let describe = |mention: &Mention| {
        let holder = match &mention.holders[..] {
            [only] if !evidence.joins().is_empty() => Some(only.as_str()),
            _ => None,
        };
        format!("`{}` was {}", dotted(holder.into_iter().chain(path(mention))), range(&values(evidence, mention)))
    };
    let described: IndexSet<_> = sampled.take(MAX_FINDINGS).map(describe).collect();
    if described.is_empty() { String::new() } else { format!(" Lately {}.", Vec::from_iter(described).join("; ")) }
}

fn range(values: &[&Value]) -> String {
    let numbers: Option<Vec<_>> = values.iter().map(|&value| Some((value.as_f64()?, value))).collect();
    let extremes = numbers.and_then(|numbers| {
        let by_size = |left: &&(f64, _), right: &&(f64, _)| left.0.total_cmp(&right.0);
        Some([numbers.iter().min_by(by_size)?, numbers.iter().max_by(by_size)?].map(|(_, it)| words::value(it)))
    });
    match extremes {
        _ if values.is_empty() => "always absent or null".to_owned(),
        Some([least, most]) if least != most => format!("from {least} to {most}"),
        _ => words::list(values.iter().map(|value| words::value(value))),
    }
}
