//! Holds what came out against what a test expects.

use brooklet_core::compact::CompactSort;
use serde_json::Value as Json;
use similar::{Algorithm, ChangeTag, capture_diff_slices};

use super::script::Item;
use super::syntax::{Word, payload_bytes, split_word, write_payload};

/// In expected JSON, stands for any value.
pub const ANY: &str = "<any>";
/// How many equal lines a diff shows on each side of a change.
const CONTEXT: usize = 3;

/// A message, a row or an error.
#[derive(Clone)]
pub struct Output {
    /// Its topic, sink or rule. A table's row has none.
    pub label: Option<Word>,
    pub payload: Vec<u8>,
}

/// An output in the form in which it is compared.
struct Meaning {
    label: Option<Word>,
    content: Result<Json, Vec<u8>>,
}

impl Meaning {
    fn of(Output { label, payload }: Output) -> Self {
        Self { label, content: serde_json::from_slice(&payload).map_err(|_| payload) }
    }

    fn read(line: &str, has_label: bool) -> Self {
        let (label, rest) = split_word(line).filter(|_| has_label).map_or((None, line), |(it, rest)| (Some(it), rest));
        Self::of(Output { label, payload: payload_bytes(rest).unwrap_or_else(|_| rest.into()) })
    }

    fn admits(&self, actual: &Self) -> bool {
        self.label == actual.label
            && match (&self.content, &actual.content) {
                (Ok(expected), Ok(actual)) => admits(expected, actual),
                (expected, actual) => expected == actual,
            }
    }
}

fn admits(expected: &Json, actual: &Json) -> bool {
    match (expected, actual) {
        (Json::String(text), _) if text == ANY => true,
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| admits(a, b)),
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| admits(a, b)))
        }
        _ => expected == actual,
    }
}

impl Output {
    pub fn line(&self) -> String {
        let payload = write_payload(&self.payload);
        self.label.as_ref().map_or_else(|| payload.clone(), |label| format!("{label} {payload}"))
    }
}

pub enum Line<'a> {
    /// An output that this item describes.
    Expected(&'a Item),
    Other(String),
}

impl Line<'_> {
    pub fn text(&self) -> &str {
        match self {
            Self::Expected(item) => &item.text,
            Self::Other(text) => text,
        }
    }
}

/// The outputs, each in the words of an expected item where one fits. Without `is_ordered`, those come
/// first and in the items' order.
pub fn describe(outputs: Vec<Output>, items: &[Item], is_ordered: bool) -> Vec<Line<'_>> {
    let has_label = outputs.first().is_some_and(|output| output.label.is_some());
    let mut unused: Vec<_> = items.iter().map(|item| Some(Meaning::read(&item.text, has_label))).collect();
    let mut lines = Vec::new();
    let mut first_unused = 0;
    for output in outputs {
        let text = output.line();
        let actual = Meaning::of(output);
        first_unused += unused[first_unused..].iter().take_while(|it| it.is_none()).count();
        match (first_unused..items.len()).find(|&at| unused[at].as_ref().is_some_and(|it| it.admits(&actual))) {
            Some(at) => {
                unused[at] = None;
                lines.push((at, Line::Expected(&items[at])));
            }
            None => lines.push((usize::MAX, Line::Other(text))),
        }
    }
    if !is_ordered {
        lines.compact_sort_by(|a, b| (a.0, a.1.text()).cmp(&(b.0, b.1.text())));
    }
    lines.into_iter().map(|(_, line)| line).collect()
}

/// Lines that start with `-` were expected and did not come, and those with `+` came unexpected.
/// Empty where all is as expected.
pub fn diff(items: &[Item], lines: &[Line<'_>]) -> Vec<String> {
    let expected: Vec<_> = items.iter().map(|item| item.text.as_str()).collect();
    let actual: Vec<_> = lines.iter().map(Line::text).collect();
    let mut shown = Vec::new();
    for group in similar::group_diff_ops(capture_diff_slices(Algorithm::Myers, &expected, &actual), CONTEXT) {
        if !shown.is_empty() {
            shown.push("  …".to_owned());
        }
        for change in group.iter().flat_map(|op| op.iter_changes(&expected, &actual)) {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            shown.push(format!("{sign} {}", change.value().replace('\n', " ")));
        }
    }
    shown
}
