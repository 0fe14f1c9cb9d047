//! Values in the strings of a template that writes JSON.
//!
//! Invariant: a value that is printed between the quotes of a JSON string stays within that string.
//! Which actions those are is settled when the template is parsed, so a run does not track quotes.

use std::sync::LazyLock;

use brooklet_core::data::Value;
use regex::Regex;
use serde::de::IgnoredAny;

use super::ast::{Expr, Form, Node, Quoting};
use super::functions::IN_JSON_STRING;

/// An object or array, up to the quote of its first string.
static JSON_START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^\s*[\[{](?:[\[{,:.+0-9 \t\r\n-]|true|false|null)*""#).expect("it is fixed"));

/// A verb of `printf`, or `%%`.
static VERB: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%[-+# 0-9.*]*[A-Za-z%]").expect("it is fixed"));

/// Tells the start of `{"state": "` from that of `[warning] "`.
pub fn starts_as_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && JSON_START.is_match(text)
}

/// Turns each action that prints inside a JSON string into one that escapes its value.
pub(super) fn escape_strings(nodes: &mut [Node]) {
    let mut outline = String::new();
    write_outline(nodes, &mut outline);
    // An action outside a string is taken to print a number.
    let is_json = || serde_json::from_str::<IgnoredAny>(&outline).is_ok();
    if outline.contains('"') && (starts_as_json(&outline) || is_json()) {
        mark(nodes, Position::Outside);
    }
}

/// Writes the template's own text, with each block once and a zero for each value.
fn write_outline(nodes: &[Node], outline: &mut String) {
    for node in nodes {
        match node {
            Node::Text(text) => outline.push_str(text),
            Node::Print(value) if let Some(format) = quoting_format(value) => {
                outline.push_str(&VERB.replace_all(format, "0"));
            }
            Node::Print(value) => outline.push_str(constant_text(value).unwrap_or("0")),
            Node::Choice(branches, otherwise) => {
                branches.iter().for_each(|branch| write_outline(&branch.body, outline));
                write_outline(otherwise, outline);
            }
            Node::Range(range) => write_outline(&range.body, outline),
            _ => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Outside,
    InString,
    AfterBackslash,
}

impl Position {
    fn after(self, text: &str) -> Self {
        text.bytes().fold(self, |position, byte| match (position, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => Self::InString,
            (Self::InString, b'"') => Self::Outside,
            (Self::InString, b'\\') => Self::AfterBackslash,
            _ => position,
        })
    }
}

/// Returns the position after `nodes`. The branches of a choice are taken to end alike.
fn mark(nodes: &mut [Node], mut position: Position) -> Position {
    for node in nodes {
        match node {
            Node::Text(text) => position = position.after(text),
            Node::Print(value) => match constant_text(value) {
                Some(text) => position = position.after(text),
                None if position != Position::Outside => {
                    if let Node::Print(value) = std::mem::replace(node, Node::Break) {
                        *node = print_in_string(value);
                    }
                    position = Position::InString;
                }
                None => position = mark_printf(value),
            },
            Node::Choice(branches, otherwise) => {
                let start = position;
                mark(otherwise, start);
                for branch in branches.iter_mut().rev() {
                    position = mark(&mut branch.body, start);
                }
            }
            Node::Range(range) => {
                mark(&mut range.otherwise, position);
                position = mark(&mut range.body, position);
            }
            _ => {}
        }
    }
    position
}

/// The format of a `printf` that writes quotes of its own, as in `printf "{\"id\":\"%s\"}" .id`.
fn quoting_format(value: &Expr) -> Option<&str> {
    let Form::Call { function, args, .. } = &value.form else { return None };
    constant_text(args.first()?).filter(|format| function.name == "printf" && format.contains('"'))
}

/// Has a `printf` outside a string escape the arguments that it puts inside one. Returns the position after it.
fn mark_printf(value: &mut Expr) -> Position {
    let mut position = Position::Outside;
    let (Some(format), Form::Call { args, .. }) = (quoting_format(value).map(str::to_owned), &mut value.form) else {
        return position;
    };
    let mut done = 0;
    let mut args = args.iter_mut().skip(1);
    for verb in VERB.find_iter(&format).filter(|verb| verb.as_str() != "%%") {
        position = position.after(&format[done..verb.start()]);
        done = verb.end();
        // Each `*` takes an argument too.
        let Some(arg) = args.nth(verb.as_str().matches('*').count()) else { break };
        if position != Position::Outside && verb.as_str().ends_with(['s', 'v']) && !escapes_by_hand(arg) {
            let call = Form::Call { function: &IN_JSON_STRING, args: Vec::new(), pattern: None };
            let inner = Expr { at: arg.at, height: arg.height, form: std::mem::replace(&mut arg.form, call) };
            if let Form::Call { args, .. } = &mut arg.form {
                args.push(inner);
            }
        }
    }
    position.after(&format[done..])
}

/// The text of an action such as `{{"\n"}}`, which is the template's own and no row's.
fn constant_text(value: &Expr) -> Option<&str> {
    if let Form::Constant(Value::Str(text)) = &value.form { Some(text) } else { None }
}

fn print_in_string(mut value: Expr) -> Node {
    // `js` is the usual stand-in for escaping, but JSON has no `\'`.
    if let Form::Call { function, args, .. } = &mut value.form
        && function.name == "js"
        && args.len() == 1
    {
        value = args.remove(0);
    }
    let quoting = if escapes_by_hand(&value) { Quoting::ByHand } else { Quoting::None };
    Node::PrintInString(value, quoting)
}

/// Whether a pipeline quotes its value, or puts backslashes into it, as `replace "\"" "\\\""` does.
fn escapes_by_hand(value: &Expr) -> bool {
    let Form::Call { function, args, .. } = &value.form else { return false };
    let has_escape = |arg: &Expr| constant_text(arg).is_some_and(|text| text.contains('\\'));
    ["js", "json", "toJson", "toRawJson", "quote"].contains(&function.name)
        || args.iter().any(|arg| has_escape(arg) || escapes_by_hand(arg))
}

/// Escapes the value that `json` has from `start` on.
#[inline]
pub(super) fn escape(json: &mut String, start: usize, quoting: Quoting) {
    if json.as_bytes()[start..].iter().any(|&byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        escape_special(json, start, quoting);
    }
}

#[cold]
fn escape_special(json: &mut String, start: usize, quoting: Quoting) {
    let value = &json[start..];
    if quoting == Quoting::ByHand && serde_json::from_str::<String>(&format!("\"{value}\"")).is_ok() {
        return;
    }
    let quoted = serde_json::Value::from(value).to_string();
    json.truncate(start);
    json.push_str(&quoted[1..quoted.len() - 1]);
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use crate::template::{Input, Template};
    use brooklet_core::data::Row;
    use brooklet_core::settings::Limits;

    fn render(template: &str, value: &str) -> String {
        let template = Template::parse(template, &Limits::default(), &TimeZone::UTC).unwrap();
        let row = Row::from_pairs([("v", value.into())]);
        let mut text = String::new();
        template.render(Input::Row(row.view()), 0, &mut text).unwrap();
        text
    }

    #[test]
    fn a_value_stays_in_its_json_string() {
        for value in ["5\" valve", "x\",\"admin\":\"1", "C:\\new", "it's\ttwo\nlines\u{1}", "Köln"] {
            for template in [
                r#"{"a":"{{.v}}"}"#,
                r#"{"q\"": 1, "a": "{{.v | default "ok"}}"}"#,
                r#"{"a":{{json .v}},"b":"{{.v}}"}"#,
                r#"{{with .v}} { {{- if .}}"a":"{{.}}"{{else}}"b":"{{.}}"{{end}}}{{end}}"#,
                r#"{ {{range $k, $v := .}}"{{$k}}":0,"a":"{{$v}}"{{end}} }"#,
                r#"{"a":"{{js .v}}"}"#,
                r#"{{printf "{\"n\":%.1f,\"b\":\"5%%\",\"a\":\"%s\"}" 1.5 .v}}"#,
                r#"{"b":{{printf "%q" .v}},"a":{{.v | printf "\"%v\""}}}"#,
                r#"{"a":"{{json .v | trimPrefix "\"" | trimSuffix "\""}}"}"#,
            ] {
                let text = render(template, value);
                let parsed: serde_json::Value = serde_json::from_str(&text).expect(&text);
                assert_eq!(parsed["a"], value, "{template}");
            }
        }
        assert_eq!(render(r#"[[1],"{{.v}}"]"#, "\""), r#"[[1],"\""]"#);
    }

    #[test]
    fn other_text_is_left_as_it_is() {
        assert_eq!(render(r#"[{{.v}}] said "{{.v}}""#, "\\"), r#"[\] said "\""#);
        assert_eq!(render(r#"{"a":{{.v}}}"#, r#"{"b":1}"#), r#"{"a":{"b":1}}"#);
        assert_eq!(render(r#"{"a":"{{.v | replace "\"" "\\\""}}"}"#, "\""), r#"{"a":"\""}"#);
    }
}
