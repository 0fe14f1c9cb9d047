//! Numbers, times and values as a finding shows them.

use brooklet_core::data::{DateTime, Timestamp, Value};
use brooklet_engine::{Node, Role};
use indexmap::IndexSet;
use jiff::SignedDuration;
use jiff::tz::TimeZone;

const SHOWN_CHARACTERS: usize = 60;
const SHOWN_ITEMS: usize = 4;

/// "the last row", "the last 2 rows".
pub fn last_rows(number: u64) -> String {
    if number == 1 { "the last row".to_owned() } else { format!("the last {number} rows") }
}

pub fn time(time: Timestamp, zone: &TimeZone) -> String {
    DateTime::from_millis(time, zone).map_or_else(|| time.to_string(), |time| time.to_string())
}

/// "1m 30s". Only a span below a second shows its milliseconds.
pub fn span(millis: i64) -> String {
    let millis = millis.max(0);
    format!("{:#}", SignedDuration::from_millis(if millis < 1000 { millis } else { millis - millis % 1000 }))
}

/// As JSON, so that `7` and `"7"` look different.
pub fn value(value: &Value) -> String {
    let text = value.to_json().to_string();
    text.char_indices().nth(SHOWN_CHARACTERS).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// The first few that differ.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect::<IndexSet<_>>().into_iter().collect();
    let last = match items.len() {
        0 | 1 => return items.concat(),
        ..=SHOWN_ITEMS => items.pop().unwrap_or_default(),
        all => format!("{} more", all - SHOWN_ITEMS),
    };
    items.truncate(SHOWN_ITEMS);
    format!("{} and {last}", items.join(", "))
}

/// "source readings", "filter", "join assets", "sink mqtt".
pub fn stage(node: &Node) -> String {
    match node.role {
        Role::Operator if node.name.ends_with(&format!("_{}", node.kind)) => node.kind.to_string(),
        Role::Operator => format!("{} {}", node.kind, node.name),
        role => format!("{} {}", role.name(), node.kind),
    }
}

/// A stage as a sentence has it, after "the".
pub fn step(node: &Node) -> String {
    match (node.role, node.kind.as_str()) {
        (Role::Sink, kind) => format!("{} sink", kind.replace("deadLetter_", "dead-letter ")),
        (_, "project") => "select list".to_owned(),
        (_, "preprocessor") => "check of declared types".to_owned(),
        (_, "filter" | "window" | "watermark") => stage(node),
        _ => format!("step `{}`", stage(node)),
    }
}
